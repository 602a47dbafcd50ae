"""Synthetic datasets with a known ground truth, and helpers that run msjax on them."""

import csv
import math
import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np
import pyogrio
import rasterio
import shapely
from rasterio.errors import NotGeoreferencedWarning

from msjax import config
from msjax.core.bands import Band
from msjax.data.config import DataConfig, PrepareConfig
from msjax.data.dataset import load_dataset
from msjax.data.dataset_index import build_dataset_index
from msjax.data.normalization import Scaling
from msjax.main import main
from msjax.models.config import ModelConfig
from msjax.models.initialization import initialize_model
from msjax.models.metadata import ModelMetadata
from msjax.models.model import Model
from msjax.study import model_metadata

# These names test the escaping of Matplotlib math text, HTML and spreadsheet formulas.
CLASSES = ("$x_1$", "<script>", "=1+1")
BANDS = ("red", "green", "blue", "nir")
SMALL_STUDY_OVERRIDES = {
    "data.sensor": "naip",
    "model.backbone": "resnet18",
    "model.pretrained": "none",
    "model.width": 4,
    "model.depth": 1,
    "seeds": 1,
    "train.epochs": 25,
    "train.batch_size": 16,
    "train.optimizer": "adam",
    "train.learning_rate": 0.01,
    "corruptions.names": "gaussian_noise",
    "corruptions.severities": "1,5",
    "attacks.budgets": "0,128",
    "attacks.steps": 3,
    "attacks.strong_steps": 5,
}


def write_raster(path, values, *, descriptions=None, scale=None, offset=None, tags=None, **profile):
    """Writes `values` [H, W] or [H, W, C] as a raster, and returns `path`."""
    planes = np.atleast_3d(values).transpose(2, 0, 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    band_count, height, width = planes.shape
    profile = {"driver": "GTiff", **profile}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        with rasterio.open(
            path, "w", width=width, height=height, count=band_count, dtype=planes.dtype, **profile
        ) as dataset:
            dataset.write(planes)
            if tags:
                dataset.update_tags(**tags)
            if descriptions:
                dataset.descriptions = descriptions
            if scale:
                dataset.scales, dataset.offsets = [scale] * band_count, [offset or 0] * band_count
    return path


def read_raster(path):
    """Reads the stored values as [H, W, C], or as [H, W] for one band."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        with rasterio.open(path) as dataset:
            return dataset.read().transpose(1, 2, 0).squeeze()


def write_chips(
    root, *, count=30, bands=4, signal_band=3, side=8, classes=CLASSES, save=write_raster
):
    """Writes `count` noise chips per class directory. `signal_band` is 2000 higher per class."""
    generator = np.random.default_rng(0)
    for label, name in enumerate(classes):
        for index in range(count):
            values = generator.integers(500, 1500, (side, side, bands)).astype(np.uint16)
            values[..., signal_band] += 2000 * label
            save(root / name / f"chip{label}_{index:02}.tif", values)
    return root


def write_planted_chips(root, *, bands, seed=0, count=30, side=8):
    """Writes chips of eight classes, with one bit of the class index in each of three bands.

    A set bit shifts its band by one standard deviation of the noise. The band order is random.

    Returns:
        The wavelength of each channel, and the three informative channels in wavelength order.
    """
    generator = np.random.default_rng(seed)
    wavelengths = 1000 + 5 * generator.permutation(bands)
    signal_channels = generator.permutation(bands)[:3]
    for label in range(8):
        for index in range(count):
            values = generator.normal(2000, 100, (side, side, bands))
            values[..., signal_channels] += 100 * ((label >> np.arange(3)) & 1)
            write_raster(root / f"class{label}" / f"{index}.tif", values.astype(np.uint16))
    return wavelengths.tolist(), sorted(signal_channels.tolist(), key=wavelengths.__getitem__)


def generate_scene(height, width, *, classes=2, seed=0, cell_size=16):
    """Returns a noise image [H, W, 4] and a label mask [H, W] of squares with random classes.

    Only the last band depends on the class.
    """
    generator = np.random.default_rng(seed)
    row_count, column_count = math.ceil(height / cell_size), math.ceil(width / cell_size)
    cells = generator.permutation(row_count * column_count).reshape(row_count, -1) % classes
    mask = cells.repeat(cell_size, 0).repeat(cell_size, 1)[:height, :width]
    values = generator.integers(500, 1500, (height, width, 4))
    values[..., 3] += 2000 * mask
    return values.astype(np.uint16), mask.astype(np.uint8)


def write_tiles(root, *, count=10, side=32, classes=2, save_mask=write_raster):
    """Writes `count` scenes of `generate_scene` to images/ and masks/."""
    for index in range(count):
        values, mask = generate_scene(side, side, classes=classes, seed=index)
        write_raster(root / "images" / f"tile{index:02}.tif", values)
        save_mask(root / "masks" / f"tile{index:02}.tif", mask)
    return root


def make_utm_profile(left=0, top=0, pixel_size=10):
    """Returns a UTM georeference, offset by `left` and `top` 10 m pixels from a fixed origin."""
    easting, northing = 500_000 + 10 * left, 5_000_000 - 10 * top
    transform = rasterio.Affine(pixel_size, 0, easting, 0, -pixel_size, northing)
    return {"crs": "EPSG:32633", "transform": transform}


def make_rectangle(top, left, height, width):
    """Returns the polygon of a pixel window, in a raster with the default `make_utm_profile`."""
    transform = make_utm_profile()["transform"]
    return shapely.box(*(transform @ (left, top + height)), *(transform @ (left + width, top)))


def write_shapes(path, shapes, crs="EPSG:32633", **columns):
    """Writes Shapely geometries, with a list of values for each column."""
    path.parent.mkdir(parents=True, exist_ok=True)
    fields = [
        np.array(values, object if isinstance(values[0], str) else None)
        for values in columns.values()
    ]
    pyogrio.raw.write(
        path,
        shapely.to_wkb(shapes),
        fields,
        list(columns),
        geometry_type=shapes[0].geom_type,
        crs=crs,
    )
    return path


def open_dataset(path, **data_options):
    """Loads the dataset at `path`. `data_options` are fields of `DataConfig`."""
    data_config = DataConfig(path=str(path), **data_options)
    dataset_index = build_dataset_index(data_config, PrepareConfig())
    return load_dataset(dataset_index, data_config, Path(tempfile.gettempdir()))


def assemble_label_map(dataset, shape):
    """Mosaics the class indices of one scene's tiles to `shape`, with -1 for unlabeled pixels."""
    mosaic = np.full(np.add(shape, dataset.image_shape), -1)
    for index, example in enumerate(dataset.examples):
        window = example.window
        labels = dataset.class_map.get_class_indices(dataset.label_codes[index])
        mosaic[window.top : window.bottom, window.left : window.right] = labels
    height, width = shape
    return mosaic[:height, :width]


def _build_overrides(path, overrides):
    """Returns the overrides of a small study. In the keys, a double underscore stands for a dot."""
    dotted_overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    return SMALL_STUDY_OVERRIDES | {"data.path": path} | dotted_overrides


def build_arguments(path, workdir, command="study", **overrides):
    """Returns the command line of a small study. `train__epochs` stands for `train.epochs`."""
    flags = [
        f"--config.{key}={value}"
        for key, value in _build_overrides(path, overrides).items()
        if value is not None
    ]
    return [command, "--config=folder", f"--workdir={workdir}", *flags]


def run_command(*args, **overrides):
    """Runs the command of `build_arguments` in this process, and returns its exit status."""
    return main(build_arguments(*args, **overrides))


def read_csv_rows(path, **filters):
    """Returns the rows of a CSV file whose columns have the values in `filters`."""
    with path.open(newline="", encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if filters.items() <= row.items()]


def read_summary_value(workdir, **filters):
    """Returns the value of the single row of summary.csv that matches `filters`."""
    (row,) = read_csv_rows(workdir / "summary.csv", **filters)
    return float(row["value"])


def create_untrained_model(path, *, band_names=None, is_initialized=False, **overrides):
    """Returns a small model that expects the bands, units and resolution of the dataset at `path`.

    It has weights only if `is_initialized`. In `overrides`, `data__size` stands for `data.size`.
    """
    overrides = _build_overrides(path, {"data__sensor": "sentinel2"} | overrides)
    study_config = config.build_config({}, {key: str(value) for key, value in overrides.items()})
    dataset_index = build_dataset_index(study_config.data, study_config.prepare)
    dataset = load_dataset(dataset_index, study_config.data, Path(tempfile.gettempdir()))
    bands = [band for band in dataset.bands if band_names is None or band.name in band_names]
    base_metadata = model_metadata.create_base_metadata(study_config, dataset, dataset_index)
    metadata = model_metadata.derive_metadata(base_metadata, (bands,))
    if is_initialized:
        return initialize_model(jax.random.key(0), metadata, {})
    return Model(metadata, None)


def create_model_metadata(branches=((0, 1, 2, 3),), *, bands=BANDS, classes=CLASSES, **options):
    """Returns the metadata of a small model for 8-bit input.

    `branches` lists the channel indices of each encoder. `options` are fields of `ModelConfig`; if
    they include `head`, the task is segmentation.
    """
    bands = tuple(map(Band, bands))
    scaling = Scaling(
        low=(0.0,) * len(bands),
        high=(255.0,) * len(bands),
        mean=(0.5,) * len(bands),
        std=(0.25,) * len(bands),
        dimmest=(0.0,) * len(bands),
        brightest=(1.0,) * len(bands),
        is_8_bit=True,
    )
    defaults = {"backbone": "resnet18", "pretrained": "none", "width": 4, "depth": 1}
    codes = tuple(range(len(classes))) if "head" in options else None
    model_config = ModelConfig(**defaults | options)
    return ModelMetadata(model_config, bands, branches, classes, scaling, bands, codes=codes)


def create_random_model(*args, seed=0, **options):
    """Returns a randomly initialized model. The arguments are those of `create_model_metadata`."""
    return initialize_model(jax.random.key(seed), create_model_metadata(*args, **options), {})


def sample_uniform(*shape, seed=0):
    """Returns float32 values in [0, 1)."""
    return np.random.default_rng(seed).random(shape, np.float32)


def compute_relative_error(actual, expected):
    """Returns the maximum absolute difference, divided by the maximum magnitude of `expected`."""
    return np.abs(np.asarray(actual) - np.asarray(expected)).max() / np.abs(expected).max()
