"""Per-band quantile statistics, from which the units of imagery are inferred.

An encoding is the way in which a file stores reflectance, such as reflectance x 10,000 + 1,000.
Its offset is the stored value of zero reflectance, and its full scale is the multiplier. The floor
of an image is its lowest 1st percentile over all bands.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from msjax.data.measures import Calibration

# The range of the floor of an image whose encoding has an offset, in multiples of that offset.
MIN_OFFSET_FLOOR = 0.85  # Noise and negative reflectance reach this far below the offset.
MAX_OFFSET_FLOOR = 1.7  # Shadow and water are no brighter than this.

MIN_LANDSAT_FLOOR = 4000  # Landsat stores zero reflectance as 5,000 or more; this leaves a margin.
MAX_REFLECTANCE = 2  # Larger values are integer encodings.

_MAX_8_BIT_VALUE = 300  # 255, with a margin.
_MAX_SCALED_REFLECTANCE = 16_000  # The largest plausible value of reflectance x 10,000.
_QUANTILES = np.array([0.01, 0.5, 0.99])
_MAX_SAMPLED_PIXELS = 1024  # Per example.
# The limit on the length of `Distribution.examples` depends on the band count, within this range.
_MIN_STORED_EXAMPLES, _MAX_STORED_EXAMPLES = 8, 64
_MAX_STORED_BAND_EXAMPLES = 2048  # The target limit on example count x band count.

type _ExampleQuantiles = tuple[tuple[tuple[float, ...], ...], ...]


class Range(NamedTuple):
    """The minimum, median (`typical`) and maximum of one statistic over examples, for each band."""

    min: tuple[float, ...]
    typical: tuple[float, ...]
    max: tuple[float, ...]

    @classmethod
    def from_array(cls, rows: np.ndarray) -> Range:
        """Returns the range whose three fields are the rows of an array [3, C]."""
        return cls(*map(tuple, rows.tolist()))


@dataclasses.dataclass(frozen=True)
class Distribution:
    """Quantile statistics of a set of examples. All statistics of a band without data are 0.

    The field names are keys of model.json.

    Attributes:
        dark: The range of the examples' 1st percentiles.
        median: The range of their medians.
        bright: The range of their 99th percentiles.
        is_8_bit: Whether the values are unitless levels from 0 to 255.
        examples: Those three quantiles [N, 3, C] of representative examples. Empty if the ranges
            were estimated from a model's normalization statistics, because it recorded no others.
    """

    dark: Range
    median: Range
    bright: Range
    is_8_bit: bool
    examples: tuple[tuple[tuple[float, ...], ...], ...] = ()

    @property
    def is_measured(self) -> bool:
        """Whether it was measured on examples, not estimated from normalization statistics."""
        return bool(self.examples)

    @property
    def typical(self) -> np.ndarray:
        """The median over examples of each of the three quantiles, [3, C]."""
        return np.array([self.dark.typical, self.median.typical, self.bright.typical])

    @property
    def full_scale(self) -> float:
        """The full scale of the encoding that these values fit: 1, 255, 10,000 or 65,535."""
        bright_level = np.median(self.bright.max)
        if bright_level <= MAX_REFLECTANCE:
            return 1
        if max(self.bright.max) <= _MAX_8_BIT_VALUE:
            return 255
        # Landsat's stored values have a high floor, and its clouds are far above 10,000.
        is_scaled_reflectance = (
            bright_level <= _MAX_SCALED_REFLECTANCE and min(self.dark.min) < MIN_LANDSAT_FLOOR
        )
        return 10_000 if is_scaled_reflectance else 65_535

    def format_range(self, channel: int) -> str:
        """Returns the lowest and highest quantile of `channel` as text."""
        return f"{self.dark.min[channel]:.4g} to {self.bright.max[channel]:.4g}"

    def apply_calibrations(self, calibrations: Sequence[Calibration]) -> Distribution:
        """Returns the distribution after a linear map of each band. Scales must be positive."""
        if all(calibration == Calibration() for calibration in calibrations):
            return self
        scales, offsets = np.array(calibrations).T
        converted = self._map_statistics(lambda values: values * scales + offsets)
        return dataclasses.replace(converted, is_8_bit=False)

    def select_channels(self, channels: Sequence[int]) -> Distribution:
        """Returns the distribution of `channels`, in that order."""
        if list(channels) == list(range(len(self.dark.min))):
            return self
        return self._map_statistics(lambda values: values[..., list(channels)])

    def compute_distance(self, other: Distribution) -> float:
        """Returns the mean absolute difference between the two `typical` arrays."""
        return float(np.abs(self.typical - other.typical).mean())

    def _map_statistics(self, function: Callable[[np.ndarray], np.ndarray]) -> Distribution:
        """Returns the distribution after applying `function` to every statistic [..., C]."""
        dark, median, bright = (
            Range.from_array(function(np.array(statistic)))
            for statistic in (self.dark, self.median, self.bright)
        )
        examples = _to_tuples(function(np.array(self.examples))) if self.examples else ()
        return Distribution(dark, median, bright, self.is_8_bit, examples)


def _to_tuples(quantiles: np.ndarray) -> _ExampleQuantiles:
    return tuple(tuple(map(tuple, example)) for example in quantiles.tolist())


def compute_quantiles(values: np.ndarray) -> np.ndarray:
    """Returns the 1st, 50th and 99th percentile [3, C] of the non-NaN pixels of [H, W, C]."""
    height, width, channel_count = values.shape
    stride = math.ceil(math.sqrt(height * width / _MAX_SAMPLED_PIXELS))
    pixels = np.sort(values[::stride, ::stride].reshape(-1, channel_count).T)  # NaN sorts last.
    last_indices = np.maximum((~np.isnan(pixels)).sum(1) - 1, 0)
    indices = np.rint(_QUANTILES[:, None] * last_indices).astype(int)
    return pixels[np.arange(channel_count), indices].astype(float)


def has_data(quantiles: np.ndarray) -> np.ndarray:
    """Returns a mask [N] of the examples in `quantiles` [N, 3, C] that have a valid pixel."""
    return ~np.isnan(quantiles).all((1, 2))


def summarize_quantiles(quantiles: np.ndarray, *, is_8_bit: bool) -> Distribution:
    """Returns the distribution of the examples that have these `quantiles` [N, 3, C]."""
    quantiles = quantiles[has_data(quantiles)]
    filled = np.where(np.isnan(quantiles).all(0), 0, quantiles)
    minima, medians, maxima = np.nanmin(filled, 0), np.nanmedian(filled, 0), np.nanmax(filled, 0)
    dark, median, bright = map(Range.from_array, np.stack([minima, medians, maxima], 1))
    examples = _select_representative_examples(np.where(np.isnan(filled), medians, filled))
    return Distribution(dark, median, bright, is_8_bit, _to_tuples(examples))


def compute_noise_floor(quantiles: np.ndarray) -> float:
    """Returns the magnitude below which ratios between `quantiles` [N, 3, C] are noise.

    `arcsinh(value / noise_floor)` is logarithmic above that magnitude, and linear below it.
    """
    # 2% of the mean 99th percentile. The lower bound prevents division by zero.
    return max(np.abs(quantiles[:, 2]).mean() / 50, 1e-30)


def _select_representative_examples(quantiles: np.ndarray) -> np.ndarray:
    """Returns a subset of `quantiles` [N, 3, C] that covers both common and rare examples."""
    count = _MAX_STORED_BAND_EXAMPLES // quantiles.shape[2]
    count = min(_MAX_STORED_EXAMPLES, max(count, _MIN_STORED_EXAMPLES))
    if len(quantiles) <= count:
        return quantiles
    features = np.arcsinh(quantiles / compute_noise_floor(quantiles)).reshape(len(quantiles), -1)
    # Half are evenly spaced in brightness rank, and the rest come from farthest-point sampling.
    brightness_order = np.argsort(features.mean(1), kind="stable")
    indices = brightness_order[np.linspace(0, len(features) - 1, count // 2).astype(int)].tolist()
    distances = np.min([np.abs(features - features[index]).sum(1) for index in indices], 0)
    while len(indices) < count:
        indices.append(int(distances.argmax()))
        distances = np.minimum(distances, np.abs(features - features[indices[-1]]).sum(1))
    return quantiles[indices]
