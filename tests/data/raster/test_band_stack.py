"""Tests stacking single-band files into one raster, and selecting bands from a raster."""

import numpy as np
import pytest

from msjax.data.raster.band_inference import infer_bands
from msjax.data.raster.band_stack import BandStack, BandSubset
from msjax.data.raster.raster_file import RasterFile
from tests import synthetic
from tests.assertions import raises_user_error
from tests.synthetic import make_utm_profile, write_raster


def read_all(raster):
    return raster.read(raster.metadata.full_window)


def test_band_files_are_resampled_to_the_finest_grid(tmp_path):
    directory = tmp_path / "scene"
    values, mask = synthetic.generate_scene(64, 64, cell_size=8)
    values[:6] = 0
    for channel, name in enumerate(("B04", "B03", "B02", "B08")):
        # The comma, spaces and double suffix must not affect the parsing of the band name.
        path = directory / f"T33, {name} x.jp2.tif"
        write_raster(path, values[..., channel], **make_utm_profile())
    ramp = np.tile(np.arange(32, dtype=np.uint16) * 200 + 100, (32, 1))
    ramp[:3] = 0
    write_raster(
        directory / "T33, B11 x.jp2.tif", ramp, nodata=0, **make_utm_profile(pixel_size=20)
    )
    labels_path = write_raster(tmp_path / "labels.tif", mask, **make_utm_profile())

    dataset = synthetic.open_dataset(
        directory, labels=str(labels_path), sensor="sentinel2", tile=16
    )
    assert [band.name for band in dataset.bands] == ["B02", "B03", "B04", "B08", "B11"]
    actual = read_all(dataset.examples[0].raster)
    np.testing.assert_array_equal(actual[6:, :, :4], values[6:, :, [2, 1, 0, 3]])
    np.testing.assert_allclose(actual[6:, 1:-1, 4], np.tile(np.arange(1, 63) * 100 + 50, (58, 1)))
    assert np.isnan(actual[:6]).all()
    np.testing.assert_array_equal(dataset.values[5], actual[16:32, 16:32])


def test_one_directory_per_band_gives_the_same_dataset_as_multiband_files(tmp_path):
    for index in range(10):
        values, mask = synthetic.generate_scene(32, 32, seed=index)
        planes = dict(zip(synthetic.BANDS, values.transpose(2, 0, 1), strict=True)) | {"gt": mask}
        for name, plane in planes.items():
            write_raster(tmp_path / "bands" / f"train_{name}" / f"{name}_patch_{index}.TIF", plane)
    actual = synthetic.open_dataset(tmp_path / "bands", sensor="naip")
    expected = synthetic.open_dataset(synthetic.write_tiles(tmp_path / "multiband"), sensor="naip")
    assert actual.fingerprint == expected.fingerprint


def test_band_files_with_disjoint_footprints_are_rejected(tmp_path):
    for name, left in (("red", 0), ("nir", 900)):
        write_raster(tmp_path / f"{name}.tif", np.ones((9, 9), np.uint8), **make_utm_profile(left))
    with raises_user_error("nir.tif", path="red.tif"):
        synthetic.open_dataset(tmp_path)


def test_alpha_band_masks_the_other_bands(tmp_path):
    values = np.full((8, 8, 4), 255, np.uint8)
    values[:3, :, 3] = 0
    raster = RasterFile(write_raster(tmp_path / "a.tif", values, photometric="RGB", alpha="YES"))
    assert len(infer_bands(raster.metadata, None, (), "")) == 3
    nodata_mask = np.isnan(read_all(BandSubset(raster, [0, 1, 2]))).all(-1)
    np.testing.assert_array_equal(nodata_mask, values[..., 3] == 0)


@pytest.mark.parametrize("fill", [0, -9999])
def test_undeclared_nodata_is_excluded_from_interpolation(tmp_path, fill):
    plane = np.full((16, 16), 900, np.int16)
    plane[:5] = fill
    rasters = []
    for name, step in (("a", 1), ("b", 1), ("c", 2)):
        profile = make_utm_profile(pixel_size=10 * step)
        path = write_raster(tmp_path / f"{name}.tif", plane[step - 1 :: step, ::step], **profile)
        rasters.append(RasterFile(path))
    actual = read_all(BandStack(rasters, names="abc"))
    assert np.isnan(actual[:4]).all()
    assert set(np.round(actual[~np.isnan(actual)]).tolist()) == {900}
    assert not np.isnan(actual[5:]).any()
