import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.errors import NotGeoreferencedWarning

from msjax.data.config import ReadOptions
from msjax.data.raster import io
from msjax.data.raster.band_inference import infer_bands
from msjax.data.raster.band_stack import BandSubset
from msjax.data.raster.raster_file import RasterFile
from tests.assertions import raises_user_error
from tests.synthetic import generate_scene, make_utm_profile, write_raster


def read_metadata(path, **options):
    return RasterFile(path, ReadOptions(**options)).metadata


@pytest.mark.parametrize("shape", [(6, 16, 16), (16, 16, 6)])
def test_multipage_tiff_is_rejected(tmp_path, shape):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.ones(shape, np.uint16))
    with raises_user_error(f"{shape[0]} pages", path=path):
        read_metadata(path)
    assert len(read_metadata(path, reader_version=1).bands) == 1


def test_tiff_with_overviews_and_mask_is_not_rejected_as_multipage(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.ones((4, 4, 2), np.uint16), **make_utm_profile())
    with rasterio.open(path, "r+") as dataset:
        dataset.write_mask(True)
        dataset.build_overviews([2])
    assert len(read_metadata(path).bands) == 2


def test_subdatasets_are_rejected_and_listed(tmp_path):
    path = tmp_path / "a.gpkg"
    options = {"driver": "GPKG", "append_subdataset": "YES", **make_utm_profile()}
    for table in ("table_a", "table_b"):
        write_raster(path, np.ones((4, 4), np.uint8), raster_table=table, **options)
    with raises_user_error("table_a", "table_b", path=path):
        read_metadata(path)


def test_truncated_file_is_rejected_before_reading_pixels(tmp_path):
    path = write_raster(tmp_path / "a.tif", generate_scene(600, 600)[0], tiled=True, compress="lzw")
    path.write_bytes(path.read_bytes()[:-5000])
    with raises_user_error(path.stat().st_size, path=path):
        read_metadata(path)


def test_empty_file_is_rejected(tmp_path):
    path = tmp_path / "a.tif"
    path.touch()
    with raises_user_error(path=path):
        read_metadata(path)


def test_oversized_raster_is_rejected(tmp_path):
    path = tmp_path / "a.vrt"
    path.write_text(
        '<VRTDataset rasterXSize="2000000" rasterYSize="2000000">'
        '<VRTRasterBand dataType="Byte" band="1"/></VRTDataset>'
    )
    with raises_user_error(2000000, f"{io.MAX_SCENE_PIXELS:,}", path=path):
        read_metadata(path)


@pytest.mark.filterwarnings("error::rasterio.errors.NotGeoreferencedWarning")
def test_concurrent_reads_suppress_georeferencing_warning_and_restore_filters(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.ones((4, 4), np.uint8))
    expected_filters, thread_count = list(warnings.filters), 4
    barrier = threading.Barrier(thread_count, timeout=60)

    def read_shape(_):
        with io.open_raster(path) as dataset:
            barrier.wait()
            return dataset.shape

    with ThreadPoolExecutor(thread_count) as executor:
        assert set(executor.map(read_shape, range(4 * thread_count))) == {(4, 4)}
    assert warnings.filters == expected_filters
    with pytest.raises(NotGeoreferencedWarning):
        rasterio.open(path)


@pytest.mark.slow
def test_real_files_match_gdal():
    if "MSJAX_TEST_RASTERS" not in os.environ:
        pytest.skip("Set MSJAX_TEST_RASTERS to a directory of rasters.")
    paths = [
        path
        for path in Path(os.environ["MSJAX_TEST_RASTERS"]).rglob("*")
        if path.is_file() and path.suffix in (".tif", ".jp2", ".vrt", ".img", ".jpg", "")
    ]
    assert paths
    for path in paths:
        raster = RasterFile(path)
        band_count = len(infer_bands(raster.metadata, None, (), ""))
        actual = BandSubset(raster, range(band_count)).read(raster.metadata.full_window)
        with rasterio.open(path) as dataset:
            expected = dataset.read()[:band_count].transpose(1, 2, 0)
            valid_mask = dataset.dataset_mask() > 0
        np.testing.assert_array_equal(~np.isnan(actual).all(-1), valid_mask, str(path))
        np.testing.assert_array_equal(actual[valid_mask], expected[valid_mask], str(path))
