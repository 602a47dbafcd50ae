"""Splits a set of files into pairs of subsets whose units may differ.

The caller tests each pair. A file's level is its largest absolute quantile, and its floor is its
lowest 1st percentile over all bands. The offset is the value that Sentinel-2 has added since 2022:
1,000 in stored values, or 0.1 in reflectance.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from msjax.data.contract.distribution import (
    MAX_OFFSET_FLOOR,
    MAX_REFLECTANCE,
    MIN_OFFSET_FLOOR,
    has_data,
)

# Histogram bins of the files' floors, just below and just above the offset, in multiples of it.
_FLOOR_BIN_EDGES = (0.65, 0.95, MAX_OFFSET_FLOOR)
# A lower floor, in multiples of the offset, suggests that the offset was subtracted twice.
_MIN_PLAUSIBLE_FLOOR = -0.2
# The smallest ratio between two groups of files, in their overall level or in that of one band.
_MIN_OVERALL_RATIO, _MIN_BAND_RATIO = 2, 3.5


def list_partitions(
    file_quantiles: Sequence[np.ndarray],
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the file indices of a darker and a brighter subset whose units may differ.

    Files in other units are outliers in their overall level or in that of one band, or their
    floors are on the other side of the offset.

    Args:
        file_quantiles: For each file, the quantiles [N, 3, C] of its windows or examples.
    """
    quantiles = np.stack([_pool_quantiles(windows) for windows in file_quantiles])
    indices = np.flatnonzero(has_data(quantiles))
    if len(indices) < 2:
        return
    unique_masks = {mask.tobytes(): mask for mask in _list_brighter_masks(quantiles[indices])}
    for mask in unique_masks.values():
        if mask.any() and not mask.all():
            yield indices[~mask], indices[mask]


def _pool_quantiles(quantiles: np.ndarray) -> np.ndarray:
    """Reduces windows [N, 3, C] to their lowest 1st, median 50th and highest 99th percentile."""
    if len(quantiles) == 1:
        return quantiles[0]
    medians = np.ma.median(np.ma.masked_invalid(quantiles[:, 1]), 0).filled(np.nan)
    return np.stack([np.fmin.reduce(quantiles[:, 0]), medians, np.fmax.reduce(quantiles[:, 2])])


def _list_brighter_masks(quantiles: np.ndarray) -> Iterator[np.ndarray]:
    """Yields a mask [N] of the brighter files of each candidate partition of [N, 3, C]."""
    magnitudes = np.abs(quantiles).max(1)
    log_levels = np.log(np.where(magnitudes > 0, magnitudes, np.nan))
    overall_levels = np.fmax.reduce(log_levels, 1)
    is_reflectance = np.median(np.nan_to_num(overall_levels)) <= np.log(MAX_REFLECTANCE)
    offset = 0.1 if is_reflectance else 1000
    floors = np.fmin.reduce(quantiles[:, 0], 1) / offset
    yield floors >= _MIN_PLAUSIBLE_FLOOR

    # Without an offset, higher floors are rarer. Files with one add a mode just above the offset.
    counts, _ = np.histogram(floors, _FLOOR_BIN_EDGES)
    density_below, density_above = counts / np.diff(_FLOOR_BIN_EDGES)
    if density_above > density_below:
        is_above_offset = floors >= MIN_OFFSET_FLOOR
        yield is_above_offset
        # Bright files can have a high floor without an offset, so also test the brightest alone.
        yield overall_levels == overall_levels[is_above_offset].max()

    for threshold in _find_thresholds(overall_levels, _MIN_OVERALL_RATIO):
        yield overall_levels > threshold
    for band_levels in log_levels.T:
        for threshold in _find_thresholds(band_levels, _MIN_BAND_RATIO):
            yield band_levels > threshold


def _find_thresholds(log_levels: np.ndarray, min_ratio: float) -> list[float]:
    """Returns the thresholds that split `log_levels` [N] into well-separated groups.

    They are at the two widest gaps that exceed `min_ratio`, and at Otsu's threshold if the means
    on its two sides differ by more than `min_ratio` squared.
    """
    sorted_levels = np.sort(log_levels[~np.isnan(log_levels)])
    gaps = np.diff(sorted_levels)
    if not gaps.size:
        return []
    indices = [index for index in np.argsort(-gaps)[:2] if gaps[index] > np.log(min_ratio)]
    lower_counts = np.arange(1, len(sorted_levels))
    upper_counts = lower_counts[::-1]
    lower_means = np.cumsum(sorted_levels)[:-1] / lower_counts
    separations = (sorted_levels.sum() - lower_means * lower_counts) / upper_counts - lower_means
    otsu_index = (separations**2 * lower_counts * upper_counts).argmax()
    if separations[otsu_index] > 2 * np.log(min_ratio):
        indices.append(otsu_index)
    return sorted_levels[indices].tolist()
