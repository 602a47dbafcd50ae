"""Tests reading Landsat products and Sentinel-2 products, which are SAFE directories.

`read_training_pixel` and `read_model_pixels` return one pixel by band name, as training and
prediction read it.
"""

import dataclasses
import logging
import shutil

import numpy as np
import pytest

from msjax.data.config import ReadOptions
from msjax.data.raster.raster_file import RasterFile
from msjax.data.raster.window import Window
from msjax.data.readers.scenes import find_input_rasters
from tests import products
from tests.assertions import raises_user_error
from tests.pixel_readers import (
    list_training_examples,
    read_model_pixels,
    read_training_colors,
    read_training_pixel,
)
from tests.products import write_categorical_band, write_continuous_band
from tests.synthetic import BANDS, create_model_metadata, make_utm_profile, write_raster

LANDSAT7_ID = "LE07_L2SP_008059_20011201_20200825_02_T1"
SAFE_REFLECTANCES = {"B02": 0.11, "B03": 0.12, "B04": 0.13, "B08": 0.17, "B11": 0.21}


def compute_landsat_reflectance(band_number):
    return round((10_000 + 1000 * band_number) * 2.75e-5 - 0.2, 4)


@pytest.mark.parametrize("satellite", ["LT05", "LE07", "LC08", "LC09"])
def test_landsat_directory_defaults_to_reflective_bands(tmp_path, caplog, satellite):
    root = products.write_landsat(tmp_path / "a", satellite + products.LANDSAT_ID[4:])
    is_landsat_8_or_9 = satellite[3] in "89"
    numbers = [number for number in range(1, 8) if is_landsat_8_or_9 or number != 6]
    expected = {f"B{number}": compute_landsat_reflectance(number) for number in numbers}
    with caplog.at_level(logging.INFO):
        assert read_training_pixel(root) == expected
    thermal = "B10" if is_landsat_8_or_9 else "B6"
    assert all(name in caplog.text for name in ("QA_PIXEL", "ST_TRAD", thermal))
    assert read_training_pixel(root, bands=thermal)[thermal] == pytest.approx(299.3929, abs=1e-3)
    (pixel,) = read_model_pixels(root, create_model_metadata(), stack=False)
    assert pixel["red"] == compute_landsat_reflectance(4 if is_landsat_8_or_9 else 3)


def test_landsat_tar_and_glob_give_the_same_values_as_the_directory(tmp_path):
    root = products.write_landsat(tmp_path / "a")
    archive = shutil.make_archive(tmp_path / "b", "tar", root)
    expected = read_training_pixel(root)
    assert read_training_pixel(archive) == read_training_pixel(root / "*_B*.TIF") == expected
    with raises_user_error("sentinel2", "landsat8", key="data.sensor"):
        read_training_pixel(root, sensor="sentinel2")


def test_panchromatic_band_does_not_define_the_grid(tmp_path):
    for number, pixel_size in ((2, 30), (3, 30), (8, 15)):
        path = tmp_path / f"{products.LANDSAT_ID.replace('L2SP', 'L1TP')}_B{number}.TIF"
        plane = np.full((120 // pixel_size, 120 // pixel_size), number, np.uint16)
        write_raster(path, plane, **make_utm_profile(pixel_size=pixel_size))
    assert read_training_pixel(tmp_path) == {"B2": 2, "B3": 3}
    assert read_training_pixel(tmp_path, bands="pan") == {"B8": 8}
    (example,), _ = list_training_examples(tmp_path)
    assert example.raster.metadata.shape == (4, 4)


@pytest.mark.parametrize("level", ["1C", "2A"])
def test_safe_directory_and_zip_read_each_band_at_its_finest_resolution(tmp_path, level):
    root = products.write_safe(tmp_path / "a", level=level)
    write_raster(root / "HTML" / "banner.png", np.ones((2, 2), np.uint8), driver="PNG")
    archive = shutil.make_archive(root, "zip", root.parent, root.name)
    for path in (root, archive, root.parent):  # The parent contains both copies.
        assert read_training_pixel(path) == SAFE_REFLECTANCES
        expected = {"red": 0.13, "green": 0.12, "blue": 0.11, "nir": 0.17}
        assert read_model_pixels(path, create_model_metadata()) == [expected]


def test_products_in_one_directory_are_separately_calibrated_scenes(tmp_path):
    root, bands = tmp_path / "a", ("B04", "B08")
    without_offset = products.write_safe(root, baseline="02.12", bands=bands)
    with_offset = products.write_safe(tmp_path, bands=bands, left=100)
    shutil.make_archive(root / with_offset.name, "zip", tmp_path, with_offset.name)
    model_metadata = create_model_metadata(((0, 1),), bands=("red", "nir"))
    assert read_model_pixels(root, model_metadata) == [{"red": 0.13, "nir": 0.17}] * 2
    rasters = find_input_rasters([root], ReadOptions(), stack=False)
    expected_paths = [without_offset, root / f"{with_offset.name}.zip"]
    assert [raster.metadata.path for raster in rasters] == expected_paths

    mask_paths = [
        write_categorical_band(tmp_path / "masks" / f"{product.stem}.tif", left=left)
        for product, left in ((without_offset, 0), (with_offset, 100))
    ]
    examples, _ = list_training_examples(root, labels=str(tmp_path / "masks"))
    assert [example.label_source.path for example in examples] == mask_paths
    examples, _ = list_training_examples(root, labels=str(mask_paths[0]))
    assert len(examples) == 2


def test_landsat_7_and_8_are_matched_by_wavelength_and_not_by_id(tmp_path):
    root = products.write_landsat(tmp_path / "a")
    products.write_landsat(root, LANDSAT7_ID, left=100)
    examples, _ = list_training_examples(root, bands="red")
    actual = [example.raster.read(Window(0, 0, 1, 1)).item() for example in examples]
    expected = [compute_landsat_reflectance(4), compute_landsat_reflectance(3)]
    assert actual == pytest.approx(expected, abs=1e-4)
    with raises_user_error(key="data.bands"):
        list_training_examples(root)


def test_model_with_reader_version_1_reads_products_as_stored_values(tmp_path):
    landsat_root = products.write_landsat(tmp_path / "a")
    safe_root = products.write_safe(tmp_path, baseline="02.12")
    model_metadata = dataclasses.replace(create_model_metadata(), reader_version=1)
    assert read_model_pixels(landsat_root, model_metadata)[0]["red"] == 14_000
    assert read_model_pixels(safe_root, model_metadata)[0]["red"] == 1300
    names = ("SR_B4", "QA_PIXEL")
    model_metadata = dataclasses.replace(
        create_model_metadata(((0, 1),), bands=names), reader_version=1, file_descriptions=names
    )
    assert read_model_pixels(landsat_root, model_metadata) == [{"SR_B4": 14_000, "QA_PIXEL": 7}]


@pytest.mark.parametrize(
    ("sensor", "names", "ids"),
    [
        (
            "landsat8",
            "coastal blue green red nir08 swir16 swir22 lwir11",
            "B1 B2 B3 B4 B5 B6 B7 B10",
        ),
        (
            "sentinel2",
            "blue green red rededge1 rededge2 rededge3 nir nir08 nir09",
            "B02 B03 B04 B05 B06 B07 B08 B8A B09",
        ),
    ],
)
def test_stac_common_names_identify_band_files(tmp_path, sensor, names, ids):
    band_ids = dict(zip(names.split(), ids.split(), strict=True))
    pixel = {name: 100 * index for index, name in enumerate(band_ids, 1)}
    for name, value in pixel.items():
        write_continuous_band(tmp_path / f"{name}.tif", value)
    write_categorical_band(tmp_path / "scl.tif")
    write_raster(tmp_path / "visual.tif", np.ones((12, 12, 3), np.uint8), **make_utm_profile())
    assert read_training_pixel(tmp_path) == pixel
    expected = {band_ids[name]: value for name, value in pixel.items()}
    assert read_training_pixel(tmp_path, sensor=sensor) == expected
    colors = read_training_colors(tmp_path)
    assert colors["nir"] == pixel.get("nir", pixel["nir08"])
    assert read_model_pixels(tmp_path, create_model_metadata(), stack=False) == [colors]


def test_file_with_another_footprint_next_to_a_product_is_excluded(tmp_path):
    root = products.write_landsat(tmp_path / "a")
    write_categorical_band(root / "survey.tif", left=30)
    assert len(read_training_pixel(root)) == 7


def test_offset_tags_that_contradict_only_some_files_are_rejected(tmp_path):
    """The tag declares an offset of 1,000, which a stored value of 300 cannot include."""
    for name, value in (("dark", 300), ("bright", 3000)):
        values = np.full((4, 4, 2), value, np.uint16)
        products.write_tagged_raster(tmp_path / f"{name}.tif", values, {"BOA_ADD_OFFSET": -1000})
    assert RasterFile(tmp_path / "dark.tif").metadata.bands[0].offset == 0
    with raises_user_error("bright.tif", key="data.offset", path="dark.tif"):
        list_training_examples(tmp_path)
    examples, _ = list_training_examples(tmp_path, scale=(1e-4,))
    assert len(examples) == 2


@pytest.mark.parametrize(
    "stem", [f"{products.LANDSAT_ID}_B2_B5_stack", "T33XWJ_20220413T150759_B02_B08"]
)
def test_multiband_file_named_like_a_band_file_is_one_raster(tmp_path, stem):
    path = write_raster(tmp_path / f"{stem}.tif", np.full((4, 4, 4), [1, 2, 3, 4], np.uint16))
    expected = dict(zip(BANDS, (1, 2, 3, 4), strict=True))
    assert read_training_pixel(path, bands=BANDS) == expected
    assert read_model_pixels(path, create_model_metadata()) == [expected]
