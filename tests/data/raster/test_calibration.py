"""Tests the conversion of stored values to physical units, such as reflectance.

The scale and offset come from GDAL tags, Landsat's MTL metadata file, or the MTD file in a
Sentinel-2 SAFE directory.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio

from msjax.data.config import ReadOptions
from msjax.data.raster.io import list_source_files
from msjax.data.raster.raster_file import RasterFile
from tests import products, synthetic
from tests.assertions import raises_user_error

DIGITAL_NUMBERS = np.full((4, 4), 20_000, np.uint16)


def read_pixel(path, **options):
    raster = RasterFile(path, ReadOptions(**options))
    return raster.read(raster.metadata.full_window)[-1, -1]


@pytest.mark.parametrize("suffix", ["txt", "xml", "json"])
def test_landsat_factors_are_read_from_the_mtl_group_of_the_processing_level(tmp_path, suffix):
    groups = {
        "IMAGE_ATTRIBUTES": {"SUN_ELEVATION": 30},
        "LEVEL2_SURFACE_REFLECTANCE_PARAMETERS": {
            "REFLECTANCE_MULT_BAND_4": 3e-5,
            "REFLECTANCE_ADD_BAND_4": -0.25,
        },
        "LEVEL1_RADIOMETRIC_RESCALING": {
            "REFLECTANCE_MULT_BAND_4": 2e-5,
            "REFLECTANCE_ADD_BAND_4": -0.1,
            "RADIANCE_MULT_BAND_10": 3e-4,
            "RADIANCE_ADD_BAND_10": 0.1,
        },
    }
    metadata_path = tmp_path / f"{products.LANDSAT_ID}_MTL.{suffix}"
    products.write_mtl(metadata_path, groups)
    for band, expected in {"SR_B4": 0.35, "B4": 0.6, "B10": 6.1, "ST_B10": 217.3604}.items():
        path = synthetic.write_raster(
            tmp_path / f"{products.LANDSAT_ID}_{band}.TIF", DIGITAL_NUMBERS
        )
        assert read_pixel(path) == pytest.approx([expected], rel=1e-5)
        assert (
            read_pixel(path, reader_version=1)
            == read_pixel(path, apply_calibration=False)
            == 20_000
        )
        assert list_source_files(path) == [path, metadata_path]


def test_level2_without_mtl_applies_fixed_factors_only_to_unscaled_integers(tmp_path):
    path = tmp_path / f"{products.LANDSAT_ID}_SR_B4.TIF"
    assert read_pixel(synthetic.write_raster(path, DIGITAL_NUMBERS)) == pytest.approx([0.35])
    assert read_pixel(
        synthetic.write_raster(path, np.float32(DIGITAL_NUMBERS / 1e5))
    ) == pytest.approx([0.2])
    assert read_pixel(synthetic.write_raster(path, DIGITAL_NUMBERS, scale=1e-5)) == pytest.approx(
        [0.2]
    )


@pytest.mark.parametrize(("stored", "expected"), [(20_000, 0.35), (900, 900)])
def test_earth_engine_landsat_export_is_calibrated_unless_already_scaled(
    tmp_path, stored, expected
):
    values = np.full((4, 4, 2), stored, np.float32)
    path = synthetic.write_raster(tmp_path / "a.tif", values, descriptions=("SR_B4", "QA_PIXEL"))
    assert read_pixel(path) == pytest.approx([expected, stored])


def test_zero_in_earth_engine_landsat_export_is_nodata_even_if_qa_band_is_nonzero(tmp_path):
    values = np.full((4, 4, 2), (20_000, 1), np.uint16)
    values[-1, -1, 0] = 0
    path = synthetic.write_raster(tmp_path / "a.tif", values, descriptions=("SR_B4", "QA_PIXEL"))
    assert np.isnan(read_pixel(path)[0])


@pytest.mark.parametrize(("level", "baseline"), [("2A", "04.00"), ("2A", "02.12"), ("1C", "05.00")])
def test_safe_band_is_reflectance_in_directory_and_zip(tmp_path, level, baseline):
    root = products.write_safe(tmp_path, level=level, baseline=baseline, bands=["B04"])
    archive = Path(shutil.make_archive(tmp_path / "a", "zip", tmp_path, root.name))
    path = min(root.rglob("T33*B04*.jp2"))
    for raster in (RasterFile(path), RasterFile(archive / path.relative_to(tmp_path))):
        values = raster.read(raster.metadata.full_window)
        np.testing.assert_allclose(values[6:], 0.13, rtol=1e-5)
        assert np.isnan(values[:6]).all()
    assert root / f"MTD_MSIL{level}.xml" in list_source_files(path)
    assert list_source_files(raster.path) == [archive]


def test_malformed_metadata_is_rejected_unless_calibration_is_disabled(tmp_path):
    root = products.write_safe(tmp_path, bands=["B04"])
    (root / "MTD_MSIL2A.xml").write_text("<n1:Product")
    path = min(root.rglob("T33*B04*.jp2"))
    with raises_user_error(path=root / "MTD_MSIL2A.xml"):
        read_pixel(path)
    # The stored value: 0.13 x 10,000, plus the offset of 1,003 that `write_safe` gives B04.
    assert read_pixel(path, apply_calibration=False) == 2303


@pytest.mark.parametrize(
    ("stored", "tags", "band_tags", "expected"),
    [
        (np.uint16(1300), {"BOA_ADD_OFFSET": -1000}, (), 0.03),
        (np.uint16(980), {"BOA_ADD_OFFSET": -1000}, (), -0.002),
        (np.int16(1300), {"QUANTIFICATION_VALUE": 1000}, [{"RADIO_ADD_OFFSET": -1000}], 0.3),
        (np.uint16(1300), {"BOA_ADD_OFFSET_B4": -1100}, (), 0.02),
        (np.uint16(1300), {"PROCESSING_BASELINE": "03.01"}, (), 0.13),
        (np.uint16(300), {"BOA_ADD_OFFSET": -1000}, (), 0.03),  # The offset was already removed.
        (np.uint16(1300), {"BOA_ADD_OFFSET": -1000, "id": "COPERNICUS/S2_SR_HARMONIZED"}, (), 0.13),
        (np.float32(0.13), {"BOA_ADD_OFFSET": -1000}, (), 0.13),
    ],
)
def test_sentinel2_offset_tags_determine_calibration(tmp_path, stored, tags, band_tags, expected):
    path = products.write_tagged_raster(
        tmp_path / "a.tif", np.full((4, 4), stored), tags, band_tags, descriptions=["B04"]
    )
    assert read_pixel(path) == pytest.approx([expected], abs=1e-6)


def test_source_files_include_sidecars(tmp_path):
    path = synthetic.write_raster(tmp_path / "a.tif", DIGITAL_NUMBERS)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as dataset:
        dataset.write_mask(DIGITAL_NUMBERS > 0)
    (tmp_path / "a.tif.aux.xml").write_text(
        '<PAMDataset><Metadata><MDI key="a">b</MDI></Metadata></PAMDataset>'
    )
    (tmp_path / "a.tfw").write_text("10\n0\n0\n-10\n5\n5\n")
    assert set(list_source_files(path)) == set(tmp_path.iterdir())
