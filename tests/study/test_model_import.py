"""A study gives an imported model the units, pixel size and class order of its training."""

import dataclasses

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import traverse_util

import msjax
from msjax.data.config import DataConfig
from msjax.main import main
from msjax.models import serialization
from msjax.models.initialization import initialize_model
from msjax.study import model_import
from msjax.study.model_metadata import measure_training_split
from msjax.study.workdir import Workdir
from tests import synthetic
from tests.assertions import raises_user_error
from tests.sentinel2 import OFFSET_TAGS, create_scene, write_image, write_tiles

NUMERIC_ORDER = tuple(map(str, range(11)))


def import_into_study(model, data_path, tmp_path, **settings):
    """Returns the model as the study adapted it, or the exit status if the command failed."""
    serialization.save_model(model, tmp_path / "network")
    settings = {"data__sensor": "sentinel2", "imported": tmp_path / "network"} | settings
    status = synthetic.run_command(data_path, tmp_path / "study", "train", **settings)
    return status or msjax.load(tmp_path / "study/models/network-seed0")


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    return write_tiles(tmp_path_factory.mktemp("imported") / "tiles")


@pytest.fixture(scope="module")
def model(tiles):
    return synthetic.create_untrained_model(tiles, is_initialized=True)


def write_offset_tiles(root, **tags):
    """Writes tiles with Sentinel-2's radiometric offset of 1000, which `tags` may declare."""

    def write_tile(index, path, values, **options):
        write_image(path, values + 1000, tags=tags, **options)

    return write_tiles(root, write_tile)


def test_imported_model_gives_the_same_logits_on_data_with_a_declared_offset(model, tmp_path):
    data_path = write_offset_tiles(tmp_path / "tiles", **OFFSET_TAGS)
    imported = import_into_study(model, data_path, tmp_path)
    assert max(imported.metadata.scaling.high) < 1
    scene = write_image(tmp_path / "scene.tif", create_scene(32)[0])
    np.testing.assert_allclose(
        imported(imported.read(scene)[0]), model(model.read(scene)[0]), atol=1e-4
    )


def test_data_with_an_undeclared_offset_is_rejected(model, tmp_path, capsys):
    assert import_into_study(model, write_offset_tiles(tmp_path / "tiles"), tmp_path) == 2
    assert "data.offset" in capsys.readouterr().err.splitlines()[-1]


def test_segmenter_keeps_the_size_that_its_tiles_were_resized_to(model, tiles, tmp_path, capsys):
    model = model.replace(metadata=dataclasses.replace(model.metadata, shape=(64, 64)))
    assert import_into_study(model, tiles, tmp_path, data__size=32) == 2
    assert "data.size=64" in capsys.readouterr().err.splitlines()[-1]
    assert import_into_study(model, tiles, tmp_path).metadata.shape == (64, 64)
    assert Workdir(tmp_path / "study").read_manifest().data.shape == (64, 64)


def test_segmenter_keeps_its_pixel_size_on_finer_data(model, tmp_path):
    for index in range(8):
        values, mask = (array.repeat(2, 0).repeat(2, 1) for array in create_scene(32, index))
        write_image(tmp_path / f"fine/images/{index}.tif", values, column=100 * index, size=5)
        synthetic.write_raster(
            tmp_path / f"fine/masks/{index}.tif",
            mask,
            **synthetic.make_utm_profile(100 * index, pixel_size=5),
        )
    metadata = import_into_study(model, tmp_path / "fine", tmp_path).metadata
    assert (metadata.tile, metadata.shape) == ((64, 64), (32, 32))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, list(range(11))),
        ({"has_named_classes": True}, [0, 1, 10, *range(2, 10)]),
        ({"reader_version": 1}, None),  # Older models do not record whether names were given.
    ],
)
def test_numeric_classes_follow_the_documented_order(changes, expected):
    study_metadata = synthetic.create_model_metadata(classes=tuple(sorted(NUMERIC_ORDER)))
    metadata = dataclasses.replace(
        synthetic.create_model_metadata(classes=NUMERIC_ORDER), **changes
    )
    if expected is None:
        with raises_user_error("`classes`", key="imported", path="network"):
            model_import.match_classes("network", metadata, study_metadata)
    else:
        assert model_import.match_classes("network", metadata, study_metadata) == expected


def test_imported_model_keeps_its_input_statistics(study, chips, tmp_path):
    metadata = serialization.read_metadata(study / "models/late-seed0")
    model_config = dataclasses.replace(metadata.settings, statistics="imagenet")
    source_metadata = dataclasses.replace(metadata, settings=model_config)
    model = initialize_model(jax.random.key(0), source_metadata, {})
    serialization.save_model(model, tmp_path / "network")
    dataset = synthetic.open_dataset(chips, sensor="naip")
    imported = model_import.adapt_imported_model(
        str(tmp_path / "network"), metadata, dataset, measure_training_split(dataset), DataConfig()
    )
    images = synthetic.sample_uniform(2, 8, 8, 4)
    np.testing.assert_allclose(imported(images), model(images), atol=1e-5)


def export_resnet18(model):
    """Returns a torchvision state dict of a ResNet of depth 1, with its classes reversed."""
    names = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
    state_dict = {}
    for collection in ("params", "batch_stats"):
        backbone = model.variables[collection]["encoders_0"]["backbone"]
        for (*modules, leaf), array in traverse_util.flatten_dict(backbone).items():
            name = ".".join(modules).replace("_", ".") + "." + names.get(leaf, leaf)
            state_dict[name] = array.transpose(3, 2, 0, 1) if array.ndim == 4 else array
    for name in [name for name in state_dict if ".0." in name and "downsample" not in name]:
        # A last BatchNorm of zeros makes the second block of each stage the identity.
        shape = state_dict[name.replace("conv1", "conv2")].shape
        value = 1 if "running_var" in name else 0
        state_dict[name.replace(".0.", ".1.")] = np.full(shape, value, np.float32)
    head = model.variables["params"]["head"]["logits"]
    state_dict |= {"fc.weight": head["kernel"].T[::-1], "fc.bias": head["bias"][::-1]}
    return {name: np.ascontiguousarray(array) for name, array in state_dict.items()}


def test_imported_state_dict_has_the_scores_of_its_source_model(study, chips, tmp_path, capsys):
    model = msjax.load(study / "models/early-seed0")
    safetensors.numpy.save_file(export_resnet18(model), tmp_path / "network.safetensors")
    scaling = model.metadata.scaling
    flags = {
        "weights": tmp_path / "network.safetensors",
        "output": tmp_path / "network",
        "architecture": "resnet18",
        "sensor": "naip",
        "scale": 10000,
        "mean": (np.multiply(scaling.mean, scaling.high) / 10000).tolist(),
        "std": (np.multiply(scaling.std, scaling.high) / 10000).tolist(),
        "classes": ",".join(synthetic.CLASSES[::-1]).replace("1+1", "two"),
    }
    # One class is misnamed above (`=two` for `=1+1`), so the first evaluation must fail.
    assert main(["import", *(f"--{key}={value}" for key, value in flags.items())]) == 0
    workdir = tmp_path / "study"
    settings = {"imported": tmp_path / "network", "analyses": "perceptual"}
    assert synthetic.run_command(chips, workdir, "evaluate", **settings) == 2
    assert "=two" in capsys.readouterr().err.splitlines()[-1]

    metadata_path = tmp_path / "network/model.json"
    metadata_path.write_text(metadata_path.read_text().replace("=two", "=1+1"))
    assert synthetic.run_command(chips, workdir, "evaluate", **settings) == 0
    for filters in (
        {"analysis": "clean", "metric": "accuracy"},
        {"bands": "nir", "metric": "drop"},
    ):
        (row,) = synthetic.read_csv_rows(study / "results.csv", model="early", seed="0", **filters)
        actual = synthetic.read_summary_value(workdir, model="network", **filters)
        assert actual == float(row["value"])
