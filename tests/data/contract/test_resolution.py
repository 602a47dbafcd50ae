"""Tests pixel sizes in meters for several CRSs, and resampling under a memory limit."""

from pathlib import Path

import numpy as np
import pytest
from affine import Affine

from msjax.data.contract import resolution
from msjax.data.raster.metadata import RasterMetadata
from msjax.data.raster.raster_file import RasterFile
from tests.sentinel2 import create_scene, write_image


@pytest.mark.parametrize(
    ("crs", "transform", "expected"),
    [
        ("EPSG:32633", (10, 0, 500_000, 0, -20, 5_000_000), (20, 10)),
        ("EPSG:32633", (6, 8, 500_000, 8, -6, 5_000_000), (10, 10)),
        ("EPSG:2263", (10, 0, 1_000_000, 0, -10, 200_000), (3.048, 3.048)),  # The CRS is in feet.
        ("EPSG:3857", (10, 0, 0, 0, -10, 8_400_000), (5, 5)),  # Web Mercator at 60 degrees N.
        ("EPSG:4326", (1e-4, 0, 10, 0, -1e-4, 60), (11.14, 5.58)),
    ],
)
def test_pixel_size_is_in_meters_for_any_crs(crs, transform, expected):
    metadata = RasterMetadata(Path("a.tif"), (8, 8), (), crs, Affine(*transform))
    assert resolution.measure_pixel_size(metadata) == pytest.approx(expected, rel=0.01)


def test_downsampling_in_several_reads_equals_the_area_average(tmp_path, monkeypatch):
    values, _ = create_scene(32)
    source = RasterFile(write_image(tmp_path / "scene.tif", values))
    raster = resolution.ResampledRaster(source, (16, 16))
    # A limit of a quarter of the source forces `read` to split the window.
    monkeypatch.setattr(resolution, "_MAX_VALUES_PER_READ", values.size // 4)
    expected = values.reshape(16, 2, 16, 2, 4).mean((1, 3))
    np.testing.assert_allclose(raster.read(raster.metadata.full_window), expected, rtol=1e-6)
