"""Per-band linear scaling to about [0, 1], fitted on the training split."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from msjax.data.array_store import ArrayStore

# Percentiles are exact up to these sizes. Beyond them, they come from a uniform random sample.
_MAX_SAMPLED_PIXELS, _MAX_SAMPLED_VALUES = 2**21, 2**25
_MIN_STANDARD_DEVIATION = 1e-6  # A band with a smaller value is treated as constant.


@dataclasses.dataclass(frozen=True)
class Scaling:
    """The map from raster values to model input. Each tuple has one entry for each band.

    The field names are keys in model.json and study.json.

    Attributes:
        low: The value that maps to 0.
        high: The value that maps to 1. Larger values are not clipped.
        mean: The mean of the scaled training data. It also replaces nodata.
        std: The standard deviation of the scaled training data.
        dimmest: The minimum, over the scaled training examples, of the mean absolute value.
        brightest: The maximum, over the scaled training examples, of the mean absolute value.
        is_8_bit: Whether the training files contained gray levels from 0 to 255.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    dimmest: tuple[float, ...]
    brightest: tuple[float, ...]
    is_8_bit: bool

    def select_channels(self, channels: Sequence[int]) -> Scaling:
        """Returns the scaling of the bands at the indices `channels`."""

        def select_entries(values: Sequence[float]) -> tuple[float, ...]:
            return tuple(values[channel] for channel in channels)

        return Scaling(
            low=select_entries(self.low),
            high=select_entries(self.high),
            mean=select_entries(self.mean),
            std=select_entries(self.std),
            dimmest=select_entries(self.dimmest),
            brightest=select_entries(self.brightest),
            is_8_bit=self.is_8_bit,
        )

    def apply(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scales `values` [..., C], which have NaN for nodata.

        Returns:
            The scaled images [..., C] with `mean` in place of nodata, and a mask [...] of the
            pixels that have data in any band.
        """
        low, high, mean = np.array([self.low, self.high, self.mean], np.float32)
        nodata_mask = np.isnan(values)
        images = (values - low) / (high - low)
        if not nodata_mask.any():
            return images, np.ones(values.shape[:-1], bool)
        return np.where(nodata_mask, mean, images), ~nodata_mask.all(-1)


def fit_scaling(values: ArrayStore, train_indices: np.ndarray, *, is_8_bit: bool) -> Scaling:
    """Fits the scaling to the examples [H, W, C] at `train_indices`, which have NaN for nodata.

    8-bit data is divided by 255. For other data, each band has `low` = min(0, 0.1th percentile) and
    `high` = 99.9th percentile.
    """
    band_count = values.shape[-1]
    ranges = [(0.0, 255.0)] * band_count if is_8_bit else _estimate_ranges(values, train_indices)
    low, high = np.array(ranges, np.float64).T

    counts, sums, square_sums = np.zeros((3, band_count))
    min_magnitude, max_magnitude = np.full(band_count, np.nan), np.zeros(band_count)
    for index in train_indices:
        pixels = (values[index].reshape(-1, band_count) - low) / (high - low)
        valid_counts = (~np.isnan(pixels)).sum(0)
        pixels = np.nan_to_num(pixels, copy=False)
        counts += valid_counts
        sums += pixels.sum(0)
        square_sums += np.square(pixels).sum(0)
        magnitude = np.abs(pixels).sum(0) / np.where(valid_counts, valid_counts, np.nan)
        min_magnitude = np.fmin(min_magnitude, magnitude)
        max_magnitude = np.fmax(max_magnitude, magnitude)
    mean, mean_square = sums / np.maximum(counts, 1), square_sums / np.maximum(counts, 1)
    std = np.sqrt(np.maximum(mean_square - mean**2, 0))
    std = np.where(std > _MIN_STANDARD_DEVIATION, std, 1)  # Avoids a later division by 0.
    return Scaling(
        low=tuple(low.tolist()),
        high=tuple(high.tolist()),
        mean=tuple(mean.tolist()),
        std=tuple(std.tolist()),
        dimmest=tuple(np.nan_to_num(min_magnitude).tolist()),
        brightest=tuple(max_magnitude.tolist()),
        is_8_bit=is_8_bit,
    )


def _estimate_ranges(values: ArrayStore, indices: np.ndarray) -> list[tuple[float, float]]:
    """Returns the values that map to 0 and 1 in each band, from a sample of the pixels."""
    height, width, band_count = values.shape
    max_pixel_count = min(_MAX_SAMPLED_PIXELS, _MAX_SAMPLED_VALUES // band_count)
    sampled_fraction = max_pixel_count / (len(indices) * height * width)
    generator, samples = np.random.default_rng(0), []
    for index in indices:
        pixels = values[index].reshape(-1, band_count)
        if sampled_fraction < 1:
            pixels = pixels[generator.random(len(pixels)) < sampled_fraction]
        samples.append(pixels)
    return [
        _compute_range(np.concatenate([pixels[:, channel] for pixels in samples]))
        for channel in range(band_count)
    ]


def _compute_range(sample: np.ndarray) -> tuple[float, float]:
    """Returns a nonempty range for one band, even if it is nearly constant or all nodata."""
    sample = sample[~np.isnan(sample)]
    if not sample.size:
        return 0, 1
    lower_percentile, upper_percentile, maximum = np.percentile(sample, [0.1, 99.9, 100])
    low = min(lower_percentile, 0)
    candidates = (upper_percentile, maximum, low + max(1, -low))
    return low, next(high for high in candidates if high > low)
