import subprocess
import sys

import pytest

from msjax.core.band_names import resolve_band_names, resolve_groups
from msjax.core.bands import assign_wavelengths, get_band_indices, sort_by_wavelength
from msjax.core.sensors import get_sensor_products
from tests.assertions import raises_user_error


@pytest.mark.parametrize(
    ("sensor", "expected"),
    [("eurosat", (3, 2, 1, 7)), ("WorldView-3", (4, 2, 1, 7)), ("landsat8", (3, 2, 1, 4))],
)
def test_color_names_resolve_to_sensor_channels(sensor, expected):
    bands = get_sensor_products(sensor)[0]
    assert get_band_indices(("Red", "green", "BLUE", "nir"), bands, "`bands`") == expected


def test_eurosat_stores_b8a_last():
    (bands,) = get_sensor_products("eurosat")
    order = [bands.index(band) for band in sort_by_wavelength(bands)]
    assert order == [0, 1, 2, 3, 4, 5, 6, 7, 12, 8, 9, 10, 11]


@pytest.mark.parametrize(
    ("names", "expected"),
    [("B G R N", {"rgb", "nir"}), ("blue green red", {"rgb"}), ("B2 B3 B4 B8", set())],
)
def test_default_groups_require_unambiguous_names(names, expected):
    bands = resolve_band_names(names.split())
    assert set(resolve_groups({"rgb": (), "nir": ()}, bands)) == expected


def test_duplicate_band_is_rejected():
    with raises_user_error("B04", key="data.bands"):
        resolve_band_names(("B04", "red"), "sentinel2", "data.bands")
    with raises_user_error(key="groups.custom"):
        resolve_groups({"custom": ("B04", "red")}, get_sensor_products("sentinel2")[0])


@pytest.mark.parametrize(("wavelengths", "value"), [((480,), "2 bands"), ((0.48, 0.56), 0.56)])
def test_wavelengths_must_be_nanometers_for_each_band(wavelengths, value):
    with raises_user_error(value, key="data.wavelengths"):
        assign_wavelengths(resolve_band_names(("a", "b")), wavelengths, "data.wavelengths")


def test_imports_have_no_gdal_jax_or_warning_filter_side_effects():
    script = """
import sys, warnings
import msjax.core.band_names, msjax.data.measures
assert "rasterio" not in sys.modules
import msjax.data.raster.band_stack, msjax.data.raster.raster_file
assert "jax" not in sys.modules
assert "NotGeoreferencedWarning" not in repr(warnings.filters)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
