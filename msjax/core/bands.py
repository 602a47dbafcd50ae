"""Spectral bands, their common names, and lookups by name or wavelength.

A common name is a sensor-independent band name, such as `red` or `swir16`. Wavelengths are in
nanometers. A `key` parameter is for error messages: it is the config key, or the Python argument in
backticks, that supplied the value.
"""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from msjax.core.errors import UserError, make_unknown_name_error

RGB = ("red", "green", "blue")
# (center wavelength, tolerance) of each color. A band within the tolerance can get it as an alias.
COLOR_WAVELENGTHS = {"red": (660, 40), "green": (550, 35), "blue": (475, 35), "nir": (842, 80)}
COLOR_INITIALS = {"r": "red", "g": "green", "b": "blue", "n": "nir"}

_MIN_PLAUSIBLE_WAVELENGTH = 100  # Smaller values are assumed to be in micrometers.
_NOMINAL_CENTER_TOLERANCE = 0.015  # As a fraction of a common name's nominal center wavelength.
# Bands of two sensors are equivalent only if the ratio of their wavelengths is below this.
_MAX_EQUIVALENT_WAVELENGTH_RATIO = 1.15


class SpectralRange(NamedTuple):
    """The center wavelengths that a common name covers, and its nominal (typical) center."""

    low: float
    center: float
    high: float

    def contains_wavelength(self, wavelength: float) -> bool:
        """Returns whether `wavelength` is in the range, including its ends."""
        return self.low <= wavelength <= self.high


# The common names of STAC's electro-optical extension, and Landsat's swir1, swir2 and thermal.
COMMON_NAMES = {
    "coastal": SpectralRange(400, 443, 455),
    "blue": SpectralRange(450, 485, 520),
    "green": SpectralRange(515, 560, 590),
    "yellow": SpectralRange(585, 605, 625),
    "red": SpectralRange(620, 660, 695),
    "rededge": SpectralRange(690, 725, 795),
    **dict.fromkeys(("rededge1", "rededge071"), SpectralRange(690, 704, 720)),
    **dict.fromkeys(("rededge2", "rededge075"), SpectralRange(730, 740, 760)),
    **dict.fromkeys(("rededge3", "rededge078"), SpectralRange(770, 783, 795)),
    "nir": SpectralRange(785, 842, 920),
    "nir08": SpectralRange(820, 865, 890),
    "nir09": SpectralRange(900, 945, 1000),
    "cirrus": SpectralRange(1350, 1375, 1400),
    **dict.fromkeys(("swir16", "swir1"), SpectralRange(1550, 1610, 1750)),
    **dict.fromkeys(("swir22", "swir2"), SpectralRange(2080, 2200, 2350)),
    **dict.fromkeys(("lwir", "thermal"), SpectralRange(10300, 11450, 12500)),
    "lwir11": SpectralRange(10300, 10900, 11500),
    "lwir12": SpectralRange(11500, 12000, 12500),
    "pan": SpectralRange(400, 640, 900),
}


@functools.lru_cache(4096)
def normalize_band_name(name: str) -> str:
    """Returns `name` without case, separators or zero padding: 'B04' and 'B_4' both give 'b4'."""
    return re.sub(r"^b0(?=\d$)", "b", re.sub(r"[\s_-]", "", name.casefold()))


@dataclasses.dataclass(frozen=True)
class Band:
    """One spectral band.

    Attributes:
        name: The name in results and reports.
        wavelength: The center wavelength in nanometers, if known.
        alias: A second name, such as `red` for Sentinel-2's B04.
    """

    name: str
    wavelength: float | None = None
    alias: str | None = None

    def has_name(self, name: str) -> bool:
        """Returns whether `name` is the band's name or alias, ignoring case and separators."""
        return any(
            normalize_band_name(name) == normalize_band_name(candidate)
            for candidate in (self.name, self.alias)
            if candidate
        )

    @property
    def rgb_index(self) -> int | None:
        """0, 1 or 2 for a red, green or blue band, and None for any other."""
        return next((index for index, name in enumerate(RGB) if self.has_name(name)), None)


class BandName(str):
    """A band name that references its `Band`, so that `model.bands` also carries wavelengths."""

    band: Band

    @classmethod
    def from_band(cls, band: Band) -> BandName:
        """Returns `band.name` as a `BandName` that references `band`."""
        name = cls(band.name)
        name.band = band
        return name


def assign_wavelengths(
    bands: Sequence[Band], wavelengths: Sequence[float], key: str | None = None
) -> tuple[Band, ...]:
    """Returns `bands` with center wavelengths, and with color aliases inferred from them.

    If no band is named after a color, the nearest band within the color's tolerance gets it as an
    alias, unless that band already has an alias or a color name.

    Args:
        bands: The bands.
        wavelengths: The center wavelength of each band.
        key: The source of `wavelengths`, if the user gave them. Only then is their unit checked.

    Raises:
        UserError: If the lengths differ, or the user's wavelengths appear to be micrometers.
    """
    if len(wavelengths) != len(bands):
        raise UserError(
            f"{key} has {len(wavelengths)} values for {len(bands)} bands. Give one for each band.",
            key=key and key.strip("`"),
        )
    if key and max(wavelengths) < _MIN_PLAUSIBLE_WAVELENGTH:
        raise UserError(
            f"{key} must be in nanometers, but the largest value is {max(wavelengths):g}. "
            "Multiply micrometers by 1000.",
            key=key.strip("`"),
        )
    result = [
        dataclasses.replace(band, wavelength=wavelength)
        for band, wavelength in zip(bands, wavelengths, strict=True)
    ]
    for color, (center, tolerance) in COLOR_WAVELENGTHS.items():
        distances = [abs(wavelength - center) for wavelength in wavelengths]
        index = distances.index(min(distances))
        nearest = result[index]
        can_take_alias = not nearest.alias and not any(map(nearest.has_name, COLOR_WAVELENGTHS))
        is_color_missing = find_band_by_name(color, result) is None
        if distances[index] <= tolerance and can_take_alias and is_color_missing:
            result[index] = dataclasses.replace(nearest, alias=color)
    return tuple(result)


def get_spectral_range(band: Band) -> SpectralRange | None:
    """Returns the range of the band's common name, unless its wavelength is outside that range."""
    for name in filter(None, (band.alias, band.name)):
        spectral_range = COMMON_NAMES.get(normalize_band_name(name))
        if spectral_range and (
            not band.wavelength or spectral_range.contains_wavelength(band.wavelength)
        ):
            return spectral_range
    return None


def get_center_wavelength(band: Band) -> float | None:
    """Returns the wavelength of `band`, or else the nominal center of its common name.

    A panchromatic band gives None, because it overlaps other bands.
    """
    if band.has_name("pan"):
        return None
    spectral_range = get_spectral_range(band)
    return band.wavelength or (spectral_range.center if spectral_range else None)


def find_band_by_name(name: str, bands: Sequence[Band]) -> int | None:
    """Returns the index of the first band with this name or alias, or None."""
    return next((index for index, band in enumerate(bands) if band.has_name(name)), None)


def find_band(name: str, bands: Sequence[Band]) -> int | None:
    """Returns the index of the band that `name` denotes, or None.

    If no band has that name or alias, and `name` is a common name, bands are matched by wavelength.
    If several match, as for rededge on Sentinel-2, the result is None unless one of them is at the
    nominal center.
    """
    if (named_index := find_band_by_name(name, bands)) is not None:
        return named_index
    common_name = normalize_band_name(name)
    if common_name not in COMMON_NAMES or common_name == "pan":
        return None
    spectral_range = COMMON_NAMES[common_name]
    candidates = [
        (abs(center / spectral_range.center - 1), index)
        for index, band in enumerate(bands)
        if (center := get_center_wavelength(band)) and spectral_range.contains_wavelength(center)
    ]
    if not candidates:
        return None
    relative_error, index = min(candidates)
    return index if len(candidates) == 1 or relative_error < _NOMINAL_CENTER_TOLERANCE else None


def find_rgb_indices(bands: Sequence[Band]) -> list[int]:
    """Returns the indices of red, green and blue, or an empty list if any of them is missing."""
    indices = [index for name in RGB if (index := find_band_by_name(name, bands)) is not None]
    return indices if len(indices) == len(RGB) else []


def find_equivalent_band(target: Band, bands: Sequence[Band]) -> int | None:
    """Returns the index in `bands` of the equivalent of `target`, or None. Sensors may differ.

    The alias is tried before the name, because an id such as B4 is red on one satellite and NIR
    on another. Wavelengths, where both are known, must agree within 15%.
    """
    for name in filter(None, (target.alias, target.name)):
        if (index := find_band_by_name(name, bands)) is None:
            continue
        if not target.wavelength or not (wavelength := bands[index].wavelength):
            return index
        shorter, longer = sorted((target.wavelength, wavelength))
        if longer < _MAX_EQUIVALENT_WAVELENGTH_RATIO * shorter:
            return index
    return None


def get_band_indices(names: Sequence[str], bands: Sequence[Band], key: str) -> tuple[int, ...]:
    """Returns the index in `bands` of each of `names`, as `find_band` resolves them.

    Raises:
        UserError: If a name matches no band.
    """
    indices = []
    for name in names:
        if (index := find_band(name, bands)) is None:
            raise make_unknown_name_error(key, "band", name, (band.name for band in bands))
        indices.append(index)
    return tuple(indices)


def sort_by_wavelength(bands: Sequence[Band]) -> tuple[Band, ...]:
    """Returns `bands` by increasing wavelength, or in the given order if any is unknown."""
    if any(band.wavelength is None for band in bands):
        return tuple(bands)
    return tuple(sorted(bands, key=lambda band: band.wavelength or 0))
