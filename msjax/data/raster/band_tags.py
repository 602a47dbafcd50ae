"""Reads band names, wavelengths and color interpretations from a raster's tags."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rasterio.io import DatasetReader

from msjax.core.bands import COMMON_NAMES, RGB
from msjax.data.raster.descriptions import parse_wavelength

_NAME_KEYS = ("bandname", "band_name", "name", "common_name", "long_name", "description")
_WAVELENGTH_KEYS = ("wavelength", "central_wavelength", "center_wavelength", "wavelengths")


class BandTags(NamedTuple):
    """The metadata, other than the description, that identifies a band.

    Attributes:
        names: Other names, such as rioxarray's `long_name`.
        wavelength: The center wavelength in nanometers.
        color: GDAL's color interpretation, such as `red`. None if it may be only the default of
            the software that wrote the file.
    """

    names: tuple[str, ...] = ()
    wavelength: float | None = None
    color: str | None = None


def read_band_tags(dataset: DatasetReader) -> Iterator[BandTags]:
    """Yields the tags of each band of the rasterio `dataset`."""
    dataset_tags = _normalize_keys(dataset.tags())
    # These dataset tags can list one value for each band.
    list_tags = {
        key: values
        for key in ("long_name", *_WAVELENGTH_KEYS)
        if key in dataset_tags and len(values := _split_list(dataset_tags[key])) == dataset.count
    }
    unit_tags = {
        key: value for key, value in dataset_tags.items() if key.startswith("wavelength_unit")
    }
    for index, color in enumerate(_read_colors(dataset, dataset_tags)):
        tags = unit_tags | {key: values[index] for key, values in list_tags.items()}
        tags |= _normalize_keys(dataset.tags(index + 1, ns="IMAGERY") | dataset.tags(index + 1))
        names = tuple(tags[key] for key in _NAME_KEYS if tags.get(key))
        yield BandTags(names, _get_wavelength(tags), color)


def _normalize_keys(tags: Mapping[str, str]) -> dict[str, str]:
    return {key.lower(): value for key, value in tags.items()}


def _split_list(text: str) -> list[str]:
    """Splits the text of a Python tuple or list of strings, or of an ENVI list."""
    return re.findall(r"['\"](.*?)['\"]", text) or text.strip("()[]{} ").split(",")


def _get_wavelength(tags: Mapping[str, str]) -> float | None:
    """Returns the center wavelength in nanometers from a band's `tags`, or None."""
    unit = tags.get("wavelength_units") or tags.get("wavelength_unit") or "unknown"
    if text := next((tags[key] for key in _WAVELENGTH_KEYS if key in tags), None):
        if unit.lower() == "unknown":
            with contextlib.suppress(ValueError):  # Values below 100 are assumed to be micrometers.
                unit = "um" if float(text) < 100 else "nm"
        return parse_wavelength(f"{text} {unit}")
    text = tags.get("central_wavelength_um")
    return parse_wavelength(f"{text} um") if text else None


def _read_colors(dataset: DatasetReader, tags: Mapping[str, str]) -> list[str | None]:
    """Returns `BandTags.color` for each band."""
    names = [color.name if color.name in COMMON_NAMES else None for color in dataset.colorinterp]
    # GDAL tags any 8-bit file of 3 or 4 bands as RGB, and image libraries do so for every dtype.
    may_be_default = (
        dataset.dtypes[0] == "uint8"
        or dataset.driver not in ("GTiff", "VRT")
        or not dataset.crs
        or "tifffile" in tags.get("tifftag_software", "")
    )
    is_default = may_be_default and tuple(names[:3]) == RGB and not any(names[3:])
    # A single band that was extracted from such a file still has its default tag.
    return [None] * dataset.count if is_default or dataset.count == 1 else names
