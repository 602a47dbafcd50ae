"""The bands of each supported sensor, and the default band groups.

Each `Band` is written as (name, center wavelength in nanometers, alias).
"""

from msjax.core.bands import RGB, Band, normalize_band_name
from msjax.core.errors import make_unknown_name_error

SENTINEL2_BANDS = (
    Band("B01", 442.7, "coastal"),
    Band("B02", 492.7, "blue"),
    Band("B03", 559.8, "green"),
    Band("B04", 664.6, "red"),
    Band("B05", 704.1),
    Band("B06", 740.5),
    Band("B07", 782.8),
    Band("B08", 832.8, "nir"),
    Band("B8A", 864.7),
    Band("B09", 945.1),
    Band("B10", 1373.5, "cirrus"),
    Band("B11", 1613.7, "swir1"),
    Band("B12", 2202.4, "swir2"),
)
_WORLDVIEW_VNIR = (
    Band("coastal", 425),
    Band("blue", 480),
    Band("green", 545),
    Band("yellow", 605),
    Band("red", 660),
    Band("red_edge", 725),
    Band("nir1", 832.5),
    Band("nir2", 950, "nir"),  # `nir` is NIR2, as in Godfrey et al. (2023).
)
_WORLDVIEW_SWIR = tuple(
    Band(f"swir{number}", wavelength)
    for number, wavelength in enumerate((1210, 1570, 1660, 1730, 2165, 2205, 2260, 2330), 1)
)
_LANDSAT5 = (
    Band("B1", 485, "blue"),
    Band("B2", 560, "green"),
    Band("B3", 660, "red"),
    Band("B4", 830, "nir"),
    Band("B5", 1650, "swir1"),
    Band("B6", 11450, "thermal"),
    Band("B7", 2215, "swir2"),
)
_LANDSAT7 = (
    Band("B1", 485, "blue"),
    Band("B2", 560, "green"),
    Band("B3", 660, "red"),
    Band("B4", 835, "nir"),
    Band("B5", 1650, "swir1"),
    Band("B6", 11450, "thermal"),
    Band("B7", 2220, "swir2"),
    Band("B8", 710, "pan"),
)
_LANDSAT8 = (
    Band("B1", 443, "coastal"),
    Band("B2", 482, "blue"),
    Band("B3", 561, "green"),
    Band("B4", 655, "red"),
    Band("B5", 865, "nir"),
    Band("B6", 1609, "swir1"),
    Band("B7", 2201, "swir2"),
    Band("B8", 590, "pan"),
    Band("B9", 1373, "cirrus"),
    Band("B10", 10895),
    Band("B11", 12005),
)

# For each sensor, its products: the band lists, in file order, in which its imagery is distributed.
# A file's band count identifies its product.
SENSORS: dict[str, tuple[tuple[Band, ...], ...]] = {
    # EuroSAT has the Sentinel-2 bands, with B8A last.
    "eurosat": ((*SENTINEL2_BANDS[:8], *SENTINEL2_BANDS[9:], SENTINEL2_BANDS[8]),),
    "sentinel2": (
        SENTINEL2_BANDS,
        (*SENTINEL2_BANDS[:10], *SENTINEL2_BANDS[11:]),  # Level-2A has no B10.
    ),
    "worldview2": (_WORLDVIEW_VNIR,),
    "worldview3": (_WORLDVIEW_VNIR, _WORLDVIEW_VNIR + _WORLDVIEW_SWIR),
    "landsat5": ((*_LANDSAT5[:5], _LANDSAT5[6]), _LANDSAT5),
    "landsat7": ((*_LANDSAT7[:5], _LANDSAT7[6]), _LANDSAT7[:7], _LANDSAT7),
    "landsat8": (_LANDSAT8[:7], _LANDSAT8),
    "landsat9": (_LANDSAT8[:7], _LANDSAT8),
    "naip": ((Band("red", 635), Band("green", 560), Band("blue", 460), Band("nir", 860)),),
}
# The band groups that a config may name without listing their bands.
DEFAULT_GROUPS = {
    "rgb": RGB,
    "nir": ("nir",),
    "vnir": tuple(band.name for band in _WORLDVIEW_VNIR),
    "swir": tuple(band.name for band in _WORLDVIEW_SWIR),
}


def get_sensor_products(sensor: str, key: str = "`sensor`") -> tuple[tuple[Band, ...], ...]:
    """Returns the bands of each product of a sensor.

    Args:
        sensor: A key of `SENSORS`. Case and separators are ignored, so 'Sentinel-2' is valid.
        key: The config key, or the argument in backticks, that supplied `sensor`.

    Raises:
        UserError: If the sensor is unknown.
    """
    if normalize_band_name(sensor) not in SENSORS:
        raise make_unknown_name_error(key, "sensor", sensor, SENSORS)
    return SENSORS[normalize_band_name(sensor)]


def get_sensor_bands(sensor: str, key: str = "`sensor`") -> tuple[Band, ...]:
    """Returns all bands of a sensor. The arguments are those of `get_sensor_products`."""
    return max(get_sensor_products(sensor, key), key=len)
