"""Tests whether a distribution of values can be in the units of the training data.

Land cover, season, snow and cloud change a band's level by up to two orders of magnitude, so
a large difference does not prove that the units differ. The tests here detect values that are
impossible in the training units. Those in signatures.py detect known encodings, such as
reflectance x 10,000 + 1,000. docs/predict.md describes both.

A signed band has substantially negative values, as decibels do. An auxiliary band is neither
optical nor radar, such as elevation.
"""

from collections.abc import Callable, Sequence

import numpy as np

from msjax.core.bands import Band
from msjax.data.contract.distribution import Distribution
from msjax.data.contract.quantities import Quantity, classify_bands
from msjax.data.contract.signatures import Mismatch, find_encoding_mismatch, is_visible

# Physical limits of optical and radar bands, in multiples of the value of 100% reflectance.
_MAX_ALBEDO, _MAX_BACKSCATTER = 1.5, 100
# In multiples of a band's training maximum: values below the first ratio are always accepted, and
# values above the second are always rejected. Between the two, the physical limits apply.
_ACCEPTED_BRIGHTNESS_RATIO, _MAX_BRIGHTNESS_RATIO = 3, 3000
# An input is rejected if all tested bands are this many times darker than the darkest training
# example.
_MAX_VISIBLE_RATIO, _MAX_INFRARED_RATIO = 5, 50
_MAX_UNMEASURED_RATIO = 20  # Replaces the visible ratio if the training distribution is estimated.
# An input is also rejected if any one band is this many times darker than its training median.
_MAX_SINGLE_BAND_RATIO = 1000
# The largest ratio between input and training magnitudes, for a signed and for an auxiliary band.
_MAX_SIGNED_RATIO, _MAX_AUXILIARY_RATIO = 10, 3000

_TOO_LARGE = "are too large for the same units"
_TOO_SMALL = "are too small for the same units"
_OPPOSITE_SIGN = "have the opposite sign, as decibels or standardized values would"

# Takes the actual and expected distributions, their bands, and a mask [C] of the used channels.
type _Comparison = Callable[
    [Distribution, Distribution, Sequence[Band], np.ndarray], Mismatch | None
]


def find_mismatch(
    actual: Distribution,
    expected: Distribution,
    bands: Sequence[Band],
    used_channels: Sequence[int],
    *,
    is_declared: bool,
) -> Mismatch | None:
    """Returns evidence that `actual` is not in the units of `expected`, or None.

    Args:
        actual: The distribution of the input.
        expected: The distribution of the training data.
        bands: The band of each channel of both.
        used_channels: The channels that the model reads. The others only help to detect an offset
            or a gain.
        is_declared: Whether metadata or an override defines the input's offset. Only the order of
            magnitude is then tested.
    """
    if actual.is_8_bit or expected.is_8_bit:
        return _compare_8_bit(actual, expected)
    spectral = (Quantity.OPTICAL, Quantity.UNKNOWN)
    comparisons: list[tuple[_Comparison, tuple[Quantity, ...]]] = [
        (_compare_magnitudes, spectral),
        (_compare_magnitudes, (Quantity.RADAR,)),
        (_compare_auxiliary, (Quantity.AUXILIARY,)),
    ]
    if not is_declared:
        comparisons.append((find_encoding_mismatch, spectral))

    quantities = classify_bands(bands, expected)
    is_nonzero = _get_nonzero_mask(actual) & _get_nonzero_mask(expected)
    for compare, tested_quantities in comparisons:
        channels = np.flatnonzero(np.isin(quantities, tested_quantities) & is_nonzero).tolist()
        is_used = np.isin(channels, used_channels)
        if not is_used.any():
            continue
        mismatch = compare(
            actual.select_channels(channels),
            expected.select_channels(channels),
            [bands[channel] for channel in channels],
            is_used,
        )
        if mismatch:
            return mismatch._replace(channel=channels[mismatch.channel])
    return None


def _compare_8_bit(actual: Distribution, expected: Distribution) -> Mismatch | None:
    """Tests that, if only one distribution is 8-bit, the other has a compatible range."""
    if actual.is_8_bit and expected.is_8_bit:
        return None
    if expected.is_8_bit and not 1 < max(actual.bright.max) <= 255:
        return Mismatch(int(np.argmax(actual.bright.max)), "cannot be 8-bit levels")
    if actual.is_8_bit and not 255 / 4 < max(expected.bright.max) <= 255 * 2:
        return Mismatch(int(np.argmax(expected.bright.max)), "are 8-bit levels without units")
    return None


def _compare_auxiliary(
    actual: Distribution, expected: Distribution, _: Sequence[Band], is_used: np.ndarray
) -> Mismatch | None:
    """Tests the magnitude of bands such as elevation or a spectral index.

    They vary widely, so only a very large factor is rejected, as for NDVI stored as NDVI x 10,000.
    """
    is_too_large, is_too_small = (
        np.abs(larger.typical).max(0) > _MAX_AUXILIARY_RATIO * _get_max_magnitudes(smaller)
        for larger, smaller in ((actual, expected), (expected, actual))
    )
    return _get_first_mismatch(is_used, {_TOO_LARGE: is_too_large, _TOO_SMALL: is_too_small})


def _compare_magnitudes(
    actual: Distribution, expected: Distribution, bands: Sequence[Band], is_used: np.ndarray
) -> Mismatch | None:
    """Tests the sign and the order of magnitude of optical or radar bands."""
    quantities = classify_bands(bands, expected)
    masks_by_cause = {
        _OPPOSITE_SIGN: _get_opposite_sign_mask(actual, expected, quantities),
        _TOO_LARGE: _get_too_large_mask(actual, expected, quantities),
        _TOO_SMALL: _get_too_small_mask(actual, expected, bands),
    }
    return _get_first_mismatch(is_used, masks_by_cause)


def _get_opposite_sign_mask(
    actual: Distribution, expected: Distribution, quantities: np.ndarray
) -> np.ndarray:
    """Returns a mask [C] of the bands whose sign contradicts that of the training data."""
    expected_maxima = np.array(expected.bright.max)
    # A band of unknown quantity may be a spectral index, which can reach -1.
    min_magnitudes = np.where(quantities == Quantity.UNKNOWN, 1, 0)
    lower_limits = np.where(
        quantities == Quantity.RADAR, -1, -np.maximum(expected_maxima, min_magnitudes)
    )
    lower_limits = np.minimum(lower_limits, 2 * np.array(expected.dark.min))
    # A typical median below -2 is too low for a spectral index, so it indicates decibels.
    expects_decibels = (np.array(expected.median.typical) < -2) & (np.array(expected.dark.max) < 0)
    return np.where(
        _get_signed_mask(expected),
        expects_decibels & (np.array(actual.dark.min) >= 0),
        np.array(actual.dark.typical) < lower_limits,
    )


def _get_too_large_mask(
    actual: Distribution, expected: Distribution, quantities: np.ndarray
) -> np.ndarray:
    """Returns a mask [C] of the bands whose values are too large for the expected units."""
    expected_maxima = np.array(expected.bright.max)
    physical_limits = (
        np.where(quantities == Quantity.RADAR, _MAX_BACKSCATTER, _MAX_ALBEDO) * expected.full_scale
    )
    upper_limits = np.maximum(physical_limits, _ACCEPTED_BRIGHTNESS_RATIO * expected_maxima)
    upper_limits = np.minimum(upper_limits, _MAX_BRIGHTNESS_RATIO * expected_maxima)
    # A spectral index can take any value from -1 to 1, even if the training range is narrower.
    signed_limits = _MAX_SIGNED_RATIO * np.maximum(_get_max_magnitudes(expected), 1)
    return np.where(
        _get_signed_mask(expected),
        np.abs(actual.typical).max(0) > signed_limits,
        np.array(actual.bright.typical) > upper_limits,
    )


def _get_too_small_mask(
    actual: Distribution, expected: Distribution, bands: Sequence[Band]
) -> np.ndarray:
    """Returns a mask [C] of the bands whose values are too small for the expected units."""
    is_signed = _get_signed_mask(expected)
    magnitudes = _get_max_magnitudes(actual)
    is_too_small = np.where(
        is_signed,
        _MAX_SIGNED_RATIO**2 * magnitudes < np.abs(expected.typical).max(0),
        _MAX_SINGLE_BAND_RATIO * magnitudes < expected.median.typical,
    )
    if _are_all_bands_too_dark(actual, expected, bands):
        return is_too_small | ~is_signed
    return is_too_small


def _are_all_bands_too_dark(
    actual: Distribution, expected: Distribution, bands: Sequence[Band]
) -> bool:
    """Returns whether the unsigned bands are all far darker than the darkest training example.

    Water and shadow are nearly black in the infrared, but not in all visible bands. So only the
    visible bands are tested, if there are any.
    """
    is_unsigned = ~_get_signed_mask(expected)
    is_tested = is_unsigned & np.array([is_visible(band) for band in bands])
    max_ratio = _MAX_VISIBLE_RATIO if expected.is_measured else _MAX_UNMEASURED_RATIO
    if not is_tested.any():
        is_tested = is_unsigned
        if is_tested.sum() < 3 or all(band.wavelength for band in bands):
            max_ratio = _MAX_INFRARED_RATIO
    is_too_dark = max_ratio * np.array(actual.bright.max) < expected.median.min
    return bool(is_tested.any() and is_too_dark[is_tested].all())


def _get_first_mismatch(
    is_used: np.ndarray, masks_by_cause: dict[str, np.ndarray]
) -> Mismatch | None:
    """Returns a `Mismatch` for the first mask [C] that is True at a used channel, or None."""
    for cause, mask in masks_by_cause.items():
        channels = np.flatnonzero(is_used & mask)
        if channels.size:
            return Mismatch(int(channels[0]), cause)
    return None


def _get_signed_mask(distribution: Distribution) -> np.ndarray:
    """Returns a mask [C] of the bands that are substantially negative, like decibels or indices."""
    dark, _, bright = distribution.typical
    return dark < -0.25 * np.abs(bright)


def _get_nonzero_mask(distribution: Distribution) -> np.ndarray:
    """Returns a mask [C] of the bands that have a nonzero value."""
    return np.any([distribution.dark.min, distribution.bright.max], 0)


def _get_max_magnitudes(distribution: Distribution) -> np.ndarray:
    """Returns the largest absolute quantile [C] of each band."""
    return np.abs([distribution.dark.min, distribution.bright.max]).max(0)
