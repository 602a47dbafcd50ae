"""Statistics and sanity checks of a dataset, computed before training."""

import dataclasses
import itertools
from collections.abc import Mapping

import numpy as np

from msjax.data.dataset import DecodedDataset
from msjax.data.example_spec import SPLITS
from msjax.data.inspection.label_offset import estimate_label_offset
from msjax.data.inspection.linear_baseline import fit_baseline
from msjax.data.splits.footprints import (
    compute_footprints,
    get_georeferenced_metadata,
    is_georeferenced,
)
from msjax.data.splits.overlap import find_overlapping
from msjax.data.subsampling import sample_evenly
from msjax.tasks import metrics

# Limits on the sample for the band statistics. The number of values is pixels times bands.
_MAX_SAMPLED_EXAMPLES = 512
_MAX_SAMPLED_PIXELS, _MAX_SAMPLED_VALUES = 2**21, 2**23
_MAX_TOLERATED_OFFSET = 2  # In pixels. A larger label offset causes a warning.


@dataclasses.dataclass(frozen=True)
class DatasetChecks:
    """Statistics of a dataset. Band statistics come from a sample of all splits.

    The field names are keys in study.json.

    Attributes:
        ranges: The minimum, median and maximum of each band, in the units of the rasters.
        nodata: The fraction of each band's pixels that are nodata.
        correlations: The correlation matrix of the bands.
        shared_footprints: For each pair of splits, the number of examples of the second that
            overlap the first on the ground; None if the coordinates are missing or dummy values.
        majority: The test score of always predicting the majority class of the training split.
        baseline: The test score of `LinearBaseline`, a linear classifier of band values.
        label_rule: A description of which label values are classes, and which are ignored.
        placements: The number of rasters for each method of aligning labels with imagery.
        label_offset: The shift of the labels, in rows and columns, that best fits the baseline's
            predictions; None for classification, or if there are too few labeled pixels.
        warnings: Descriptions of probable defects in the data.
    """

    ranges: tuple[tuple[float, float, float], ...]
    nodata: tuple[float, ...]
    correlations: tuple[tuple[float, ...], ...]
    shared_footprints: dict[str, int] | None
    majority: float
    baseline: float
    label_rule: str | None
    placements: dict[str, int]
    label_offset: tuple[int, int] | None
    warnings: tuple[str, ...]


def run_checks(dataset: DecodedDataset, label_alignments: Mapping[str, int]) -> DatasetChecks:
    """Computes the statistics of `dataset`. `label_alignments` comes from its `DatasetIndex`."""
    pixels = _sample_pixels(dataset)
    ranges = np.array([_compute_range(band_values) for band_values in pixels.T])
    warnings = [
        f"The band {band.name} is constant or empty."
        for band, (minimum, _, maximum) in zip(dataset.bands, ranges, strict=True)
        if not maximum > minimum  # Also true for NaN.
    ]
    baseline = fit_baseline(dataset)
    offset = estimate_label_offset(dataset, baseline) if dataset.task.is_segmentation else None
    if offset and max(map(abs, offset)) > _MAX_TOLERATED_OFFSET:
        rows, columns = offset
        vertical, horizontal = "up" if rows < 0 else "down", "left" if columns < 0 else "right"
        warnings.append(
            f"The labels fit the imagery best when shifted {abs(rows)} rows {vertical} and "
            f"{abs(columns)} columns {horizontal}. Check their alignment."
        )
    return DatasetChecks(
        ranges=tuple(map(tuple, ranges.tolist())),
        nodata=tuple(np.isnan(pixels).mean(0).tolist()),
        correlations=tuple(map(tuple, _compute_correlations(pixels).round(4).tolist())),
        shared_footprints=_count_shared_footprints(dataset),
        majority=_compute_majority_score(dataset),
        baseline=baseline.compute_score(dataset, "test"),
        label_rule=dataset.class_map.rule if dataset.class_map else None,
        placements=dict(label_alignments),
        label_offset=offset,
        warnings=tuple(warnings),
    )


def _sample_pixels(dataset: DecodedDataset) -> np.ndarray:
    """Returns evenly spaced pixels [N, C] of evenly spaced examples."""
    indices = sample_evenly(np.arange(len(dataset.examples)), _MAX_SAMPLED_EXAMPLES)
    band_count = len(dataset.bands)
    max_pixel_count = min(_MAX_SAMPLED_PIXELS, _MAX_SAMPLED_VALUES // band_count) // len(indices)
    samples = []
    for index in indices:
        pixels = _read_without_padding(dataset, index).reshape(-1, band_count)
        samples.append(sample_evenly(pixels, max_pixel_count))
    return np.concatenate(samples)


def _read_without_padding(dataset: DecodedDataset, index: int) -> np.ndarray:
    """Reads the part [H, W, C] of a resized example that lies inside its raster."""
    example = dataset.examples[index]
    window, raster_shape = example.window, example.raster.metadata.shape
    origin = np.array([window.top, window.left])
    # The window may extend beyond the raster on any side. Compute the bounds of the part inside the
    # raster as fractions of the window, and scale them to the resized example.
    top, left = np.maximum(-origin, 0) * dataset.image_shape // window.shape
    bottom, right = np.minimum((raster_shape - origin) / window.shape, 1) * dataset.image_shape
    rows = slice(top, max(round(bottom), top + 1))
    columns = slice(left, max(round(right), left + 1))
    return dataset.values[index][rows, columns]


def _compute_range(values: np.ndarray) -> np.ndarray:
    """Returns the minimum, median and maximum, ignoring NaN; NaN if there are no other values."""
    values = values[~np.isnan(values)]
    return np.percentile(values, [0, 50, 100]) if values.size else np.full(3, np.nan)


def _compute_correlations(pixels: np.ndarray) -> np.ndarray:
    """Returns the correlation matrix [C, C] of the bands of `pixels` [N, C].

    The row and column of a constant or all-nodata band are NaN. Pixels that are nodata in any other
    band are ignored.
    """
    # The cost per pixel is quadratic in C, so keep only one pixel in C / 16 to make it linear.
    pixels = pixels[:: max(1, pixels.shape[1] // 16)]
    is_empty_band = np.isnan(pixels).all(0)
    pixels = np.where(is_empty_band, 0, pixels)  # Otherwise the next line would drop every pixel.
    pixels = pixels[~np.isnan(pixels).any(1)].astype(float)
    centered = pixels - pixels.sum(0) / max(len(pixels), 1)
    products = centered.T @ centered
    square_sums = products.diagonal()
    return metrics.divide_or_nan(products, np.sqrt(np.outer(square_sums, square_sums)))


def _compute_majority_score(dataset: DecodedDataset) -> float:
    majority_class = int(dataset.count_labels("train").argmax())
    counts = dataset.task.count_baseline_outcomes(dataset.count_labels("test"), majority_class)
    return float(dataset.task.metric.compute(counts))


def _count_shared_footprints(dataset: DecodedDataset) -> dict[str, int] | None:
    if not any(
        is_georeferenced(example) and get_georeferenced_metadata(example).crs
        for example in dataset.examples
    ):
        return None
    footprints = compute_footprints(dataset.examples)
    by_split = {name: footprints[dataset.splits == index] for index, name in enumerate(SPLITS)}
    return {
        f"{first} and {second}": int(find_overlapping(by_split[second], by_split[first]).sum())
        for first, second in itertools.combinations(SPLITS, 2)
    }
