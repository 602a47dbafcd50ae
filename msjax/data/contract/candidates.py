"""Lists the conversions that could bring an input into the units of an input contract.

An input contract records the units and pixel size of a model's training data. An encoding is the
way in which a file stores reflectance, such as reflectance x 10,000 + 1,000. The floor of a
distribution is its lowest 1st percentile over all bands.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from msjax.data.contract.calibration import Conversion, has_physical_units, replace_calibration
from msjax.data.contract.distribution import (
    MAX_OFFSET_FLOOR,
    MIN_LANDSAT_FLOOR,
    MIN_OFFSET_FLOOR,
    Distribution,
)
from msjax.data.contract.schema import InputContract
from msjax.data.measures import Calibration
from msjax.data.raster.calibration import SENTINEL2_OFFSET, SENTINEL2_QUANTIFICATION
from msjax.data.raster.metadata import BandMetadata

_MAX_REFLECTANCE = 3  # A calibrated band with larger values has other units, such as kelvin.
_TO_REFLECTANCE = Calibration(1 / SENTINEL2_QUANTIFICATION)  # From reflectance x 10,000.


def list_candidate_conversions(
    actual: Distribution,
    bands: Sequence[BandMetadata],
    contract: InputContract,
    *,
    has_unit_overrides: bool,
) -> Iterator[Conversion]:
    """Yields the conversions that the input's and the training files' encodings allow, best first.

    Args:
        actual: The distribution of the input's values, as `Raster.read` returns them.
        bands: The metadata of the input's bands.
        contract: The expected units of those bands.
        has_unit_overrides: Whether the user set the input's scale or offset.
    """
    identity = (Calibration(),) * len(bands)
    is_physical = has_physical_units(bands)
    declared = tuple(band.calibration for band in bands)
    matches_training_files = not any(declared) or declared == contract.metadata_calibrations
    # A file from `msjax prepare` has physical units, but no calibration in its metadata.
    is_already_converted = has_unit_overrides or (is_physical and not any(declared))
    if contract.stated_calibrations and matches_training_files and not is_already_converted:
        yield replace_calibration(bands, contract.stated_calibrations)
    if contract.prefers_stored_values and not has_unit_overrides:
        yield replace_calibration(bands, identity)
    yield identity
    if is_physical:
        yield from _list_integer_encodings(
            actual, bands, contract.distribution, has_unit_overrides=has_unit_overrides
        )
    if not has_unit_overrides and may_lack_training_offset(bands, contract):
        yield (Calibration(SENTINEL2_QUANTIFICATION, SENTINEL2_OFFSET),) * len(bands)

    training_scales = {scale for scale, _ in filter(None, contract.metadata_calibrations)}
    may_be_scaled_reflectance = (
        training_scales == {_TO_REFLECTANCE.scale} and not actual.is_8_bit and not is_physical
    )
    if has_unit_overrides or may_be_scaled_reflectance:
        yield (_TO_REFLECTANCE,) * len(bands)


def may_lack_training_offset(bands: Sequence[BandMetadata], contract: InputContract) -> bool:
    """Returns whether the input has no Sentinel-2 offset, but the training files may have had one.

    That is the case if `bands` declare reflectance x 10,000 without an offset, and the training
    files declared no units and had their minimum near the offset.
    """
    expected = contract.distribution
    return (
        not contract.is_physical
        and expected.full_scale == SENTINEL2_QUANTIFICATION
        and MIN_OFFSET_FLOOR <= min(expected.dark.min) / SENTINEL2_OFFSET <= MAX_OFFSET_FLOOR
        and all(band.calibration == _TO_REFLECTANCE for band in bands)
    )


def get_zero_level(band: BandMetadata) -> float:
    """Returns the stored value of `band` that is read as 0."""
    return -band.offset / band.scale


def _list_integer_encodings(
    actual: Distribution,
    bands: Sequence[BandMetadata],
    expected: Distribution,
    *,
    has_unit_overrides: bool,
) -> Iterator[Conversion]:
    """Yields the conversions from physical units to stored values and to reflectance x 10,000."""
    conversions = []
    zero_levels = np.array([get_zero_level(band) for band in bands])
    # The zero level is the stored value of zero reflectance. Training values far below it cannot
    # have been in the input's encoding.
    is_above_zero_level = np.array(expected.dark.min) >= MIN_OFFSET_FLOOR * zero_levels
    if not expected.is_measured or is_above_zero_level[zero_levels > 0].all():
        conversions.append(replace_calibration(bands, (Calibration(),) * len(bands)))
    conversions.append(
        tuple(
            Calibration(SENTINEL2_QUANTIFICATION if bright < _MAX_REFLECTANCE else 1)
            for bright in actual.bright.typical
        )
    )
    # Landsat's stored values have the magnitude of reflectance x 10,000, but a far higher minimum.
    expects_landsat = min(expected.dark.min) >= MIN_LANDSAT_FLOOR and not has_unit_overrides
    for conversion in conversions:
        floor = min(actual.apply_calibrations(conversion).dark.typical)
        if not expects_landsat or floor >= MIN_LANDSAT_FLOOR:
            yield conversion
