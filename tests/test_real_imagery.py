"""On real imagery, a model accepts input in the units of its training data, and rejects others.

The environment variable MSJAX_TEST_DATA names the directory of the datasets.
"""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import rasterio

import msjax
from msjax.data.raster.raster_file import RasterFile
from msjax.models.input_overrides import InputOverrides
from msjax.models.input_reader import apply_input_contract
from tests import synthetic

ROOT = Path(os.environ.get("MSJAX_TEST_DATA", "missing"))
RGB_NIR = ("B02", "B03", "B04", "B08")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not ROOT.is_dir(), reason="MSJAX_TEST_DATA is not a directory"),
]


class Rejections(NamedTuple):
    """Whether all files jointly are rejected, and how many classes and files are on their own."""

    is_directory_rejected: bool
    rejected_class_count: int
    rejected_file_count: int


def is_rejected(model, paths, **overrides):
    rasters = [RasterFile(path) for path in paths]
    try:
        apply_input_contract(
            model.metadata,
            rasters,
            InputOverrides(**overrides),
            as_scenes=model.task.is_segmentation,
        )
    except msjax.UserError:
        return True
    return False


def count_rejections(model, paths):
    class_directories = {path.parent for path in paths}
    return Rejections(
        is_directory_rejected=is_rejected(model, paths),
        rejected_class_count=sum(
            is_rejected(model, directory.iterdir()) for directory in class_directories
        ),
        rejected_file_count=sum(is_rejected(model, [path]) for path in paths),
    )


def write_converted_chips(source_paths, root, channels, scale=1, offset=0):
    """Copies `channels` of each chip to `root`/CLASS, as value * scale + offset."""
    paths = []
    for source_path in source_paths:
        with rasterio.open(source_path) as dataset:
            values = dataset.read([channel + 1 for channel in channels]).transpose(1, 2, 0)
            profile = {"crs": dataset.crs, "transform": dataset.transform}
        converted = (values * float(scale) + offset).astype(np.float32)
        path = root / source_path.parent.name / source_path.name
        paths.append(synthetic.write_raster(path, converted, **profile))
    return paths


@pytest.mark.parametrize("channels", [range(13), (1, 2, 3, 7)], ids=["13_bands", "4_bands"])
def test_eurosat_is_accepted_only_in_its_training_units(tmp_path, channels):
    paths = sorted(ROOT.glob("eurosat_ms/*/*.tif"))
    train_paths, test_paths = paths[::2], paths[1::2]
    write_converted_chips(train_paths, tmp_path / "train", channels)
    bands = ",".join(RGB_NIR) if len(channels) == 4 else ""
    model = synthetic.create_untrained_model(
        tmp_path / "train", band_names=RGB_NIR, data__sensor="eurosat", data__bands=bands
    )

    def measure_rejections(name, **conversion):
        converted_paths = write_converted_chips(test_paths, tmp_path / name, channels, **conversion)
        rejections = count_rejections(model, converted_paths)
        print(f"\n{name}, of 10 classes and {len(test_paths)} files: {rejections}")
        return rejections

    rejections = measure_rejections("unchanged")
    assert (rejections.is_directory_rejected, rejections.rejected_class_count) == (False, 0)
    assert rejections.rejected_file_count < 2
    assert not measure_rejections("half as bright", scale=0.5).is_directory_rejected
    for name, conversion in {
        "plus 1,000": {"offset": 1000},
        "times 10": {"scale": 10},
        "divided by 10": {"scale": 0.1},
        "reflectance": {"scale": 1e-4},
        "Landsat": {"scale": 1 / 0.275, "offset": 7273},
    }.items():
        assert measure_rejections(name, **conversion).is_directory_rejected


def test_naip_is_accepted():
    model = synthetic.create_untrained_model(ROOT / "naip_trees", data__sensor="naip")
    paths = sorted(ROOT.glob("naip_trees/images/*.tif"))
    assert not is_rejected(model, paths)
    assert not any(is_rejected(model, [path]) for path in paths)


@pytest.mark.parametrize("held_out_index", [None, *range(4)])
def test_diverse_sentinel2_tiles_are_accepted_and_an_offset_is_rejected(tmp_path, held_out_index):
    root = ROOT / "terramesh_s1_s2"
    paths = sorted(root.glob("S2L2A/*.tif"))
    train_names = [path.name for index, path in enumerate(paths) if index != held_out_index]
    for source, target in (("S2L2A", "images"), ("LULC", "masks")):
        (tmp_path / "tiles" / target).mkdir(parents=True)
        for name in train_names:
            shutil.copy(root / source / name, tmp_path / "tiles" / target)
    model = synthetic.create_untrained_model(tmp_path / "tiles", band_names=RGB_NIR)
    assert not is_rejected(model, paths)
    assert not any(is_rejected(model, [path]) for path in paths)
    offset_paths = list(ROOT.glob("products/sentinel2_untagged_offset/*.tif"))
    assert is_rejected(model, offset_paths)
    assert not is_rejected(model, offset_paths, offset=(-1000,))


def test_cloudy_and_clear_landsat_patches_are_accepted_in_one_dataset():
    assert len(synthetic.open_dataset(ROOT / "cloud38", sensor="landsat8").examples) == 9


def test_landsat_product_is_prepared_as_reflectance(tmp_path):
    product = ROOT / "products/landsat8_c2_l2"
    status = synthetic.run_command(product, tmp_path, "prepare", data__sensor=None, data__tile=512)
    assert status == 0
    (path,) = tmp_path.glob("prepared/images/*.tif")
    with rasterio.open(path) as dataset:
        red = dataset.read(dataset.descriptions.index("B4") + 1)
    assert red[256, 256] == pytest.approx(0.07236, abs=1e-5)
