"""Detects that an input is in a known encoding other than that of the training data.

An encoding is the way in which a file stores reflectance, such as reflectance x 10,000 + 1,000.
Its full scale is the multiplier. The floor of a band is its lowest 1st percentile.

Each hypothesis, such as Sentinel-2's offset or a factor of 10, is inverted on the input. It is
accepted if the input then resembles training examples, and does so far better than under any
plausible change of illumination.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from msjax.core.bands import Band
from msjax.data.contract.distribution import (
    MAX_OFFSET_FLOOR,
    MIN_OFFSET_FLOOR,
    Distribution,
    compute_noise_floor,
)
from msjax.data.measures import Calibration

# From the stored values of Landsat Collection 2, Level 2, to reflectance x 10,000.
_LANDSAT_CALIBRATION = Calibration(0.275, -2000)
# The full scales in which Sentinel-2 is distributed. Its offset is a tenth of the full scale.
_SENTINEL2_FULL_SCALES = (1, 10_000)
# Brightness factors that a change of illumination can explain.
_ILLUMINATION_GAINS = (0.4, 0.5, 0.63, 0.8, 1, 1.25, 1.6, 2, 2.5)
# Factors that are tested, with their inverses, as a difference in units.
_UNIT_GAINS = (4, 5, 6.5, 8, 10, 12.5, 16, 20, 25, 32, 40, 50, 64, 100, 256)

# Distances to the training examples are mean absolute log ratios, so 0.25 is about 28%.
_MIN_TESTED_DISTANCE = 0.08  # Closer input is accepted without testing any hypothesis.
_MAX_HYPOTHESIS_DISTANCE = 0.3  # A hypothesis must bring the input closer than this.
# The largest ratio of a hypothesis's distance to that under the best change of illumination.
_MAX_SMALL_SAMPLE_RATIO, _MAX_LARGE_SAMPLE_RATIO = 0.55, 0.75
_MIN_LARGE_SAMPLE_SIZE = 8  # The number of input examples from which the second ratio applies.

_MAX_CLOUD_ALBEDO = 1.3  # In multiples of the full scale.
_MAX_CLOUD_BAND_RATIO = 1.4  # Between the brightest and the darkest band below 900 nm.
_MIN_SINGLE_BAND_GAIN = 5  # One visible band that deviates from the rest this much is rejected.
_MIN_BAND_FRACTION = 0.8  # The fraction of bands that must be consistent with the offset.


class Mismatch(NamedTuple):
    """Evidence that a band is not in the expected units.

    Attributes:
        channel: The channel with the clearest evidence.
        cause: The likely cause. It completes the sentence "The values of the band ...".
        offset: The offset that would correct the values, if an offset is the cause.
    """

    channel: int
    cause: str
    offset: float | None = None


class _Hypothesis(NamedTuple):
    """A possible encoding: the calibration that undoes it, and its `Mismatch.cause`."""

    correction: Calibration
    cause: str


def find_encoding_mismatch(
    actual: Distribution, expected: Distribution, bands: Sequence[Band], is_used: np.ndarray
) -> Mismatch | None:
    """Returns the known encoding that explains `actual` best, or None if none explains it clearly.

    Args:
        actual: The distribution of the input.
        expected: The distribution of the training data.
        bands: The band of each channel of both.
        is_used: A mask [C] of the channels that the model reads.
    """
    if _has_sentinel2_offset(actual, expected):
        offset = expected.full_scale / 10
        channel = int(np.where(is_used, expected.dark.typical, np.inf).argmin())
        return Mismatch(channel, _describe_offset(offset), -offset)
    return _match_examples(actual, expected, bands, is_used) if expected.is_measured else None


def is_visible(band: Band) -> bool:
    """Returns whether `band` is known to be in the visible range."""
    return band.wavelength < 700 if band.wavelength else band.rgb_index is not None


def _describe_offset(offset: float) -> str:
    return f"appear to include the offset of {offset:g} that Sentinel-2 has had since 2022"


def _has_sentinel2_offset(actual: Distribution, expected: Distribution) -> bool:
    """Returns whether no value is below Sentinel-2's offset, unlike in the training data.

    This test also works for land cover that the training data lacks. It does not reject snow and
    cloud, because they are brighter than the training data even after subtracting the offset.
    """
    offset = expected.full_scale / 10
    floors = np.array(actual.dark.min)
    max_expected_floors = np.array(expected.dark.max)
    if expected.full_scale not in _SENTINEL2_FULL_SCALES or len(floors) < 3:
        return False
    if floors.min() < MIN_OFFSET_FLOOR * offset or min(expected.dark.min) > 2 * offset:
        return False
    corrected_floors = np.array(actual.dark.typical) - offset
    # After subtracting the offset, most floors must be in the training range. The margin is 15% of
    # that range's maximum, plus 10% of the offset.
    if np.mean(corrected_floors <= 1.15 * max_expected_floors + offset / 10) < _MIN_BAND_FRACTION:
        return False
    is_out_of_range = (actual.dark.max - max_expected_floors).max() > 0.15 * offset
    if not expected.is_measured:
        return bool(is_out_of_range)

    # The offset must explain the input nearly as well as the least-squares illumination gain does.
    gain = (actual.typical * expected.typical).sum() / np.square(actual.typical).sum()
    corrected_error, uncorrected_error, illumination_error = (
        np.abs(quantiles - expected.typical).mean()
        for quantiles in (actual.typical - offset, actual.typical, gain * actual.typical)
    )
    if corrected_error > 2 * illumination_error:
        return False

    # Where an image has shadow or water, the darkest pixels of most bands are at the offset.
    band_count = _count_bands_near_offset(floors, offset)
    max_expected_count = _count_bands_near_offset(np.array(expected.examples)[:, 0], offset).max()
    if band_count >= _MIN_BAND_FRACTION * len(floors) > max_expected_count:
        return True
    is_only_input_near_offset = band_count > 0 and max_expected_count == 0
    return bool(
        corrected_error < uncorrected_error and (is_out_of_range or is_only_input_near_offset)
    )


def _count_bands_near_offset(floors: np.ndarray, offset: float) -> np.ndarray:
    """Counts the bands of `floors` [..., C] that are near `offset`; 0 if any is well below it."""
    counts = (floors <= MAX_OFFSET_FLOOR * offset).sum(-1)
    return np.where(floors.min(-1) >= MIN_OFFSET_FLOOR * offset, counts, 0)


def _match_examples(
    actual: Distribution, expected: Distribution, bands: Sequence[Band], is_used: np.ndarray
) -> Mismatch | None:
    """Returns a `Mismatch` if a hypothesis brings the input close to the training examples."""
    examples, references = np.array(actual.examples), np.array(expected.examples)

    def compute_distance(correction: Calibration) -> float:
        corrected = examples * correction.scale + correction.offset
        return float(np.abs(_compute_log_ratios(corrected, references)).mean())

    log_ratios = _compute_log_ratios(examples, references)
    if np.abs(log_ratios).mean() < _MIN_TESTED_DISTANCE:
        return None
    illumination_distance = min(compute_distance(Calibration(gain)) for gain in _ILLUMINATION_GAINS)
    is_large_sample = len(examples) >= _MIN_LARGE_SAMPLE_SIZE
    max_ratio = _MAX_LARGE_SAMPLE_RATIO if is_large_sample else _MAX_SMALL_SAMPLE_RATIO
    scored_hypotheses = [
        (compute_distance(hypothesis.correction), hypothesis)
        for hypothesis in _list_hypotheses(actual, expected, bands)
    ]
    if scored_hypotheses:
        distance, (correction, cause) = min(scored_hypotheses)
        if distance < min(_MAX_HYPOTHESIS_DISTANCE, max_ratio * illumination_distance):
            channel = int((np.abs(log_ratios).mean((0, 1)) * is_used).argmax())
            return Mismatch(channel, cause, correction.offset if correction.scale == 1 else None)
    return _find_single_band_gain(np.median(log_ratios, (0, 1)), bands, is_used)


def _compute_log_ratios(examples: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Returns the log ratios [N, 3, C] of `examples` to their nearest of `references` [M, 3, C]."""
    noise_floor = compute_noise_floor(references)
    ratios = np.arcsinh(examples / noise_floor)[:, None] - np.arcsinh(references / noise_floor)
    nearest_indices = np.abs(ratios).mean((2, 3)).argmin(1)
    return ratios[np.arange(len(examples)), nearest_indices]


def _list_hypotheses(
    actual: Distribution, expected: Distribution, bands: Sequence[Band]
) -> Iterator[_Hypothesis]:
    """Yields the encodings that are consistent with the floor and the spectrum of the input."""
    floor, expected_floor = min(actual.dark.min), min(expected.dark.min)
    may_be_cloud = _is_cloud_like(actual, expected, bands)
    # Without a visible band, water cannot be distinguished from land that was scaled down.
    may_be_water = not any(map(is_visible, bands)) and (len(bands) < 3 or bool(bands[0].wavelength))
    for gain in _UNIT_GAINS:
        if not may_be_water:
            yield _Hypothesis(Calibration(gain), f"match the expected values divided by {gain:g}")
        if not may_be_cloud:
            yield _Hypothesis(Calibration(1 / gain), f"match the expected values times {gain:g}")

    if expected.full_scale in _SENTINEL2_FULL_SCALES:
        offset = expected.full_scale / 10
        if floor >= MIN_OFFSET_FLOOR * offset:
            yield _Hypothesis(Calibration(1, -offset), _describe_offset(offset))
        if expected_floor >= MIN_OFFSET_FLOOR * offset > floor or floor < -offset / 5:
            yield _Hypothesis(Calibration(1, offset), f"appear to lack an offset of {offset:g}")

    landsat_zero_level = -_LANDSAT_CALIBRATION.offset / _LANDSAT_CALIBRATION.scale
    if floor >= MIN_OFFSET_FLOOR * landsat_zero_level > expected_floor and not may_be_cloud:
        yield _Hypothesis(_LANDSAT_CALIBRATION, "appear to be unscaled Landsat Collection 2 values")
    if expected_floor >= MIN_OFFSET_FLOOR * landsat_zero_level > floor:
        yield _Hypothesis(
            Calibration(1 / _LANDSAT_CALIBRATION.scale, landsat_zero_level),
            "appear to be reflectance x 10,000, and not Landsat Collection 2 values",
        )


def _is_cloud_like(actual: Distribution, expected: Distribution, bands: Sequence[Band]) -> bool:
    """Returns whether the input is spectrally flat and physically possible, like snow or cloud."""
    medians = np.array(actual.median.typical)[[(band.wavelength or 0) < 900 for band in bands]]
    return bool(
        medians.size
        and medians.max() <= _MAX_CLOUD_BAND_RATIO * medians.min()
        and max(actual.bright.typical) <= _MAX_CLOUD_ALBEDO * expected.full_scale
    )


def _find_single_band_gain(
    log_ratios: np.ndarray, bands: Sequence[Band], is_used: np.ndarray
) -> Mismatch | None:
    """Returns a `Mismatch` if one visible band is an outlier in `log_ratios` [C], or else None."""
    channels = [channel for channel, band in enumerate(bands) if is_visible(band)]
    if len(channels) < 3:
        return None
    deviations = log_ratios[channels] - np.median(log_ratios[channels])
    index = int((np.abs(deviations) * is_used[channels]).argmax())
    if not is_used[channels[index]] or abs(deviations[index]) < np.log(_MIN_SINGLE_BAND_GAIN):
        return None
    gain = np.exp(deviations[index])
    return Mismatch(channels[index], f"are {gain:.2g} times what the other visible bands imply")
