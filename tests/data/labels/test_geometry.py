"""Compares the pixels that a geometry covers with GDAL's rasterization."""

import numpy as np
import pytest
import shapely
from rasterio import features

from msjax.data.labels import geometry
from msjax.data.raster.window import Window, get_window_slices


@pytest.mark.parametrize("seed", range(5))
def test_pixels_of_a_shape_match_gdal(seed):
    generator = np.random.default_rng(seed)
    window = Window(top=4, left=7, height=20, width=20)
    for scale in (0.7, 6, 40):
        coordinates = generator.uniform(-5, 35, 2) + generator.normal(0, scale, (5, 2))
        points = shapely.MultiPoint(coordinates)
        for shape in (points, points.convex_hull):
            expected_mask = features.rasterize([shape], (30, 30))[get_window_slices(window)]
            actual_pixels = geometry.find_pixels(shape, window)
            np.testing.assert_array_equal(actual_pixels, expected_mask.nonzero())
            assert geometry.has_pixel(shape, window) == expected_mask.any()
