import itertools

import numpy as np
import rasterio.windows

from msjax.data.raster.io import to_rasterio_window
from msjax.data.raster.window import Window, get_window_slices, intersect_windows


def test_intersection_matches_rasterio():
    first = Window(top=2, left=1, height=3, width=4)
    for top, left in itertools.product(range(-2, 7), repeat=2):
        second = Window(top, left, height=2, width=3)
        actual = intersect_windows(first, second)
        pair = to_rasterio_window(first), to_rasterio_window(second)
        if rasterio.windows.intersect(*pair):
            assert to_rasterio_window(actual) == rasterio.windows.intersection(*pair)
        else:
            assert actual is None


def test_slices_are_relative_to_the_enclosing_window():
    values = np.arange(80).reshape(8, 10)
    window = Window(top=1, left=2, height=3, width=4)
    np.testing.assert_array_equal(values[get_window_slices(window)], values[1:4, 2:6])
    padded_window = window.expand_by(2)
    assert padded_window == Window(top=-1, left=0, height=7, width=8)
    assert get_window_slices(window, within=padded_window) == (slice(2, 5), slice(2, 6))
