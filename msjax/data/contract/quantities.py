"""Classifies bands by the physical quantity that they measure, which bounds their values."""

import enum
from collections.abc import Sequence

import numpy as np

from msjax.core.bands import Band, get_center_wavelength
from msjax.data.contract.distribution import Distribution
from msjax.data.raster.descriptions import parse_description

_MAX_OPTICAL_LEVEL = 5  # The limit for an optical band, in multiples of 100% reflectance.


class Quantity(enum.IntEnum):
    """The kind of physical quantity that a band measures."""

    OPTICAL = enum.auto()
    RADAR = enum.auto()
    AUXILIARY = enum.auto()  # Such as elevation or NDVI: any sign, and no upper bound.
    UNKNOWN = enum.auto()  # Probably optical, but possibly any of the others.


def classify_bands(bands: Sequence[Band], expected: Distribution) -> np.ndarray:
    """Returns the `Quantity` [C] of each band, from its name or else from its training values."""
    quantities = np.array([_classify_by_name(band) for band in bands])
    is_auxiliary = np.array(expected.bright.max) > _MAX_OPTICAL_LEVEL * expected.full_scale
    if (quantities != Quantity.UNKNOWN).any():
        # If other bands are recognized, a name without a band number, such as "dem", is auxiliary.
        is_auxiliary |= [not parse_description(band.name).number for band in bands]
    return np.where((quantities == Quantity.UNKNOWN) & is_auxiliary, Quantity.AUXILIARY, quantities)


def _classify_by_name(band: Band) -> Quantity:
    description = parse_description(band.name)
    if description.band_id and not description.band_id.startswith("B"):  # A polarization, as in VV.
        return Quantity.RADAR
    if get_center_wavelength(band) or description.is_imagery:
        return Quantity.OPTICAL
    return Quantity.UNKNOWN
