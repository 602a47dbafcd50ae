"""Prepared (exported) tiles have the values, nodata, labels and metadata of their source.

Setting `prepare.white`, the input value that maps to 255, converts the tiles to 8 bits.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st

from msjax.data.config import PrepareConfig
from msjax.data.prepared import tiles
from msjax.data.raster import io
from msjax.data.raster.raster_file import RasterFile
from tests import synthetic
from tests.assertions import raises_user_error
from tests.prepared_data import (
    PREPARED_DIRECTORY,
    export_tiles,
    plan_export,
    read_values,
    run_prepare,
    write_scene,
)


def test_prepared_tiles_equal_directly_loaded_dataset():
    values, mask = synthetic.generate_scene(100, 70, classes=3)
    values[:5], mask[90:] = 0, 255
    profile = synthetic.make_utm_profile()
    scene_path = synthetic.write_raster(Path("raw/scene.tif"), values, **profile)
    labels_path = synthetic.write_raster(Path("raw/labels.tif"), mask, **profile)
    scene_bytes = scene_path.read_bytes()
    assert run_prepare(scene_path, f"data.labels={labels_path}", "data.tile=32") == 0
    direct = synthetic.open_dataset(scene_path, labels=str(labels_path), tile=32)
    prepared = synthetic.open_dataset(PREPARED_DIRECTORY)
    prepared_names = [example.name for example in prepared.examples]
    for direct_index, example in enumerate(direct.examples):
        index = prepared_names.index(f"{example.name}.tif")
        np.testing.assert_array_equal(prepared.values[index], direct.values[direct_index])
        np.testing.assert_array_equal(prepared.label_codes[index], direct.label_codes[direct_index])
    with rasterio.open(PREPARED_DIRECTORY / "images/scene_0_0.tif") as dataset:
        assert dataset.transform == profile["transform"]
    assert scene_path.read_bytes() == scene_bytes


@given(
    dtype=st.sampled_from(["uint8", "uint16", "int16", "int32", "float32"]),
    nodata=st.sampled_from([None, 0, 7]),
    white=st.sampled_from([None, 255]),
    seed=st.integers(0, 99),
)
def test_tile_has_values_and_nodata_of_source(tmp_path_factory, dtype, nodata, white, seed):
    directory = tmp_path_factory.mktemp("tile")
    values = np.random.default_rng(seed).choice([0, 7, 100, 200], (8, 8, 3)).astype(dtype)
    values[0] = 0
    scene_path = synthetic.write_raster(directory / "scene.tif", values, nodata=nodata)
    expected = read_values(scene_path)
    if nodata is not None:
        np.testing.assert_array_equal(np.isnan(expected), values == nodata)
    export = plan_export(
        scene_path, directory=directory / "tiles", tile=8, prepare={"white": white}
    )
    np.testing.assert_array_equal(export.preview().examples[0].read_values(), expected)
    np.testing.assert_array_equal(export.apply().examples[0].read_values(), expected)
    (path,) = directory.glob("tiles/images/*")
    np.testing.assert_array_equal(read_values(path), expected)
    assert RasterFile(path).metadata.is_8_bit == (dtype == "uint8" or white is not None)
    assert not tiles.is_user_file(path, is_listed=False)


def test_nodata_in_one_band_does_not_mask_other_bands():
    def write_chip(path, values):
        values[:4, :, 1] = 9999
        synthetic.write_raster(path, values, nodata=9999)

    root = synthetic.write_chips(Path("chips"), count=4, classes="ab", save=write_chip)
    export_tiles(root, tile=None)
    expected = read_values(root / "a/chip0_00.tif")
    np.testing.assert_array_equal(read_values(min(PREPARED_DIRECTORY.glob("a/*.tif"))), expected)


def test_8_bit_conversion_preserves_labels_where_one_band_is_nodata():
    values, mask = synthetic.generate_scene(32, 32)
    values[:, ::2, 3] = 9999
    profile = synthetic.make_utm_profile()
    scene_path = synthetic.write_raster(Path("scene.tif"), values, nodata=9999, **profile)
    labels_path = synthetic.write_raster(Path("labels.tif"), mask, **profile)
    export_tiles(scene_path, labels=str(labels_path), tile=8, prepare={"white": 4000})
    dataset = synthetic.open_dataset(PREPARED_DIRECTORY)
    assert dataset.label_counts.sum() == mask.size
    assert dataset.scaling.is_8_bit
    assert np.isnan(dataset.values[0]).mean((0, 1)).tolist() == [0, 0, 0, 0.5]


def test_saturated_pixel_in_dark_tile_is_not_nodata():
    values, _ = synthetic.generate_scene(32, 32)
    values[0, 0, 0], values[20:] = 65535, 60000
    export_tiles(synthetic.write_raster(Path("scene.tif"), values))
    actual = read_values(PREPARED_DIRECTORY / "images/scene_0_0.tif")
    np.testing.assert_array_equal(actual, values[:16, :16])


def test_prepared_chips_preserve_class_names_and_wavelengths():
    classes = ("grass+shrub", "open (water)", "v1.2")
    root = synthetic.write_chips(Path("chips").absolute(), count=4, classes=classes)
    assert synthetic.run_command(root, "run", "prepare") == 0
    assert synthetic.open_dataset(PREPARED_DIRECTORY).classes == classes
    with io.open_raster(min(PREPARED_DIRECTORY.glob("*/*.tif"))) as dataset:
        band_tags = [dataset.tags(band_number, "IMAGERY") for band_number in dataset.indexes]
        assert dataset.descriptions == synthetic.BANDS
    wavelengths = [float(tags["CENTRAL_WAVELENGTH_UM"]) for tags in band_tags]
    assert wavelengths == [0.635, 0.56, 0.46, 0.86]


def test_calibrated_scene_is_written_in_physical_units():
    scene_path = write_scene("scene.tif", scale=2.75e-5, offset=0.1)
    tile_path = PREPARED_DIRECTORY / "images/scene_0_0.tif"
    export_tiles(scene_path, tile=32)
    expected = synthetic.read_raster(scene_path) * 2.75e-5 + 0.1
    np.testing.assert_allclose(synthetic.read_raster(tile_path), expected, rtol=1e-6)
    assert all(band.is_physical for band in RasterFile(tile_path).metadata.bands)

    export_tiles(scene_path, tile=32, prepare={"white": 0.3})
    metadata = RasterFile(tile_path).metadata
    assert not any(band.is_physical for band in metadata.bands)
    assert PrepareConfig(**json.loads(metadata.preprocessing)) == PrepareConfig(white=0.3)


@pytest.mark.parametrize(
    ("scale", "prepare"),
    [
        (1e-4, {"white": 3000}),
        (1e-4, {"white": 10000, "gamma": 4}),
        (None, {"white": 0.3}),
        (None, {"white": 0.3, "clip": (1, 99)}),
    ],
)
def test_white_level_in_wrong_units_is_rejected(scale, prepare):
    scene_path = write_scene("scene.tif", scale=scale)
    with raises_user_error(key="prepare.white"):
        export_tiles(scene_path, prepare=prepare)
    assert not PREPARED_DIRECTORY.exists()
