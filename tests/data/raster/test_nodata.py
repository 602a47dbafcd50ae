"""Tests which stored values are read as nodata.

Fill is a value that marks missing pixels. It is untagged if the file does not declare it as nodata.
"""

import numpy as np
import pytest
import rasterio

from msjax.data.raster.band_stack import BandStack
from msjax.data.raster.nodata import RULE_DESCRIPTIONS, NodataRule
from msjax.data.raster.raster_file import RasterFile
from msjax.data.raster.window import Window
from tests import synthetic


def create_values(dtype):
    return np.random.default_rng(0).integers(10, 200, (32, 32, 3)).astype(dtype)


def read_nodata_mask(raster):
    return np.isnan(raster.read(raster.metadata.full_window))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("nodata", [0, 255])
def test_declared_nodata_masks_each_band_of_multiband_and_band_files(tmp_path, dtype, nodata):
    values = create_values(dtype)
    for band in range(3):
        values[band::8, :, band] = nodata
    multiband_file = RasterFile(
        synthetic.write_raster(tmp_path / "stack.tif", values, nodata=nodata)
    )
    band_files = [
        RasterFile(
            synthetic.write_raster(tmp_path / f"{band}.tif", values[..., band], nodata=nodata)
        )
        for band in range(3)
    ]
    for raster in (multiband_file, BandStack(band_files, names="abc")):
        np.testing.assert_array_equal(read_nodata_mask(raster), values == nodata)


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("uint16", 65535),
        ("int16", -32768),
        ("int16", 32767),
        ("int32", -(2**31)),
        ("float32", 65535),
    ],
)
def test_untagged_fill_at_dtype_limit_is_masked_per_band(tmp_path, dtype, fill):
    values = create_values(dtype)
    values[:4], values[10, :, 1] = fill, fill
    raster = RasterFile(synthetic.write_raster(tmp_path / "a.tif", values))
    np.testing.assert_array_equal(read_nodata_mask(raster), values == fill)


def test_saturation_in_full_range_data_is_not_fill(tmp_path):
    values = np.minimum(create_values("int32") * 400, 65535).astype(np.uint16)
    values[:8] = 65535
    raster = RasterFile(synthetic.write_raster(tmp_path / "a.tif", values))
    assert not read_nodata_mask(raster).any()
    assert not np.isnan(raster.read(Window(0, 0, 4, 4))).any()  # Entirely saturated.


def test_nodata_values_tag_applies_only_where_all_bands_match(tmp_path):
    values = create_values("uint8")
    values[0], values[1, :, 0] = 0, 0
    path = synthetic.write_raster(tmp_path / "a.tif", values, tags={"NODATA_VALUES": "0 0 0"})
    with rasterio.open(path) as dataset:
        expected = dataset.read_masks().transpose(1, 2, 0) == 0
    assert expected.sum() == 3 * 32
    np.testing.assert_array_equal(read_nodata_mask(RasterFile(path)), expected)


def test_zero_fill_is_detected_in_band_files_with_an_offset(tmp_path):
    values = create_values("uint16") + 1000
    values[0], values[1] = 0, 1000  # Fill, and a reflectance of exactly 0.
    band_files = [
        RasterFile(
            synthetic.write_raster(
                tmp_path / f"{band}.tif", values[..., band], scale=1e-4, offset=-0.1
            )
        )
        for band in range(3)
    ]
    np.testing.assert_array_equal(read_nodata_mask(BandStack(band_files, names="abc")), values == 0)


def test_fill_is_excluded_from_normalization_and_counted_per_rule(tmp_path):
    values, mask = synthetic.generate_scene(100, 100, cell_size=8)
    values[:5], values[5:8], values[50, :10, 2] = 65535, 0, 65535
    synthetic.write_raster(tmp_path / "labels.tif", mask)
    scene = synthetic.write_raster(tmp_path / "scene.tif", values)
    dataset = synthetic.open_dataset(scene, labels=str(tmp_path / "labels.tif"), tile=32, stride=24)
    assert max(dataset.scaling.high) < 3500
    counts = {exclusion.rule: exclusion.count for exclusion in dataset.exclusions}
    assert counts[RULE_DESCRIPTIONS[NodataRule.DTYPE_LIMIT]] == 510  # 5 rows and 10 pixels.
    assert counts[RULE_DESCRIPTIONS[NodataRule.ALL_BANDS_ZERO]] == 300  # 3 rows.
    assert RULE_DESCRIPTIONS[NodataRule.UNSPECIFIED] not in counts  # Padding is not excluded data.
