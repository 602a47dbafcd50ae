"""Detects placeholder georeferences: dummy coordinates that a tool wrote to every exported chip.

Such chips appear to overlap, and would all be assigned to one split. A site is a set of rasters
that are connected by overlaps. Its coverage is its area divided by that of its largest raster.
"""

import dataclasses
import functools
import logging
from collections.abc import Sequence

import numpy as np
import shapely
from rasterio.enums import Resampling

from msjax.core.errors import UserError
from msjax.data.example_spec import ExampleSpec
from msjax.data.labels.label_codes import OUTSIDE_EXTENT_CODE
from msjax.data.raster import resampling
from msjax.data.raster.window import Window
from msjax.data.splits.footprints import (
    compute_footprints,
    get_georeferenced_metadata,
    is_georeferenced,
)
from msjax.data.splits.overlap import compute_coverage, find_sites

_log = logging.getLogger(__name__)

# A site can be a placeholder only if it contains this fraction of the georeferenced rasters.
_MIN_SITE_FRACTION = 0.8
_MIN_OVERLAP_DEPTH = 5  # The mean number of rasters that cover each point of the site.
_MAX_SINGLE_FOOTPRINT_COVERAGE = 1.5  # Below this, the rasters have essentially one footprint.
_MAX_PLACEHOLDER_COVERAGE = 12  # The coordinates of a larger site are trusted.
# The side in pixels of a raster that can be divided into 4 x 4 blocks of the smallest tile size.
_MIN_DIVISIBLE_SIZE = 64
# The number of overlapping pairs that are correlated, and the side in pixels of the compared area.
_SAMPLED_PAIR_COUNT, _MAX_SAMPLED_SIZE = 9, 256
_MIN_CORRELATION = 0.5  # The median correlation at which the rasters depict the same location.


def mark_placeholders(sources: Sequence[ExampleSpec]) -> list[ExampleSpec]:
    """Sets `has_placeholder_georeference` on `sources`, which are full rasters.

    Coordinates are placeholders if nearly all rasters overlap on one small site but appear to be
    unrelated: they have separate label files, and their pixels and labels are uncorrelated.
    """
    indices = np.flatnonzero([is_georeferenced(source) for source in sources])
    if len(indices) < 2:
        return list(sources)
    if sources[0].label_source and sources[0].label_source is sources[1].label_source:
        return list(sources)
    footprints = compute_footprints([sources[index] for index in indices.tolist()])
    site_ids = find_sites(footprints)
    is_in_largest_site = site_ids == np.bincount(site_ids).argmax()
    if is_in_largest_site.mean() < _MIN_SITE_FRACTION:
        return list(sources)
    site_indices = indices[is_in_largest_site].tolist()
    site_sources = [sources[index] for index in site_indices]
    if not _is_placeholder_site(site_sources, footprints[is_in_largest_site]):
        return list(sources)
    _log.info(
        "%d rasters, such as %s, have the same coordinates, which are treated as placeholders.",
        len(site_sources),
        site_sources[0].raster.metadata.path,
    )
    placeholder_indices = set(site_indices)
    return [
        dataclasses.replace(source, has_placeholder_georeference=index in placeholder_indices)
        for index, source in enumerate(sources)
    ]


def _is_placeholder_site(sources: Sequence[ExampleSpec], footprints: np.ndarray) -> bool:
    coverage = compute_coverage(footprints)
    is_single_footprint = coverage < _MAX_SINGLE_FOOTPRINT_COVERAGE
    if sources[0].label is not None:
        if len({source.label for source in sources}) == 1:
            return False
        if is_single_footprint:  # Chips of different classes cannot depict the same location.
            return True
    # Unrelated tiles with equal masks are correlated, and would be treated as one site. If that
    # site is too small to divide into blocks, only correlation within each class counts.
    max_size = max(min(source.window.shape) for source in sources)
    is_indivisible = is_single_footprint and max_size < _MIN_DIVISIBLE_SIZE
    has_little_overlap = len(sources) < _MIN_OVERLAP_DEPTH * coverage - 0.5
    if not is_indivisible and (coverage > _MAX_PLACEHOLDER_COVERAGE or has_little_overlap):
        return False
    correlations = [
        _correlate_sources(sources[first], sources[second], within_classes=is_indivisible)
        for first, second in _sample_overlapping_pairs(footprints)
    ]
    return bool(np.median(correlations) < _MIN_CORRELATION)


def _sample_overlapping_pairs(footprints: np.ndarray) -> list[tuple[int, int]]:
    """Pairs each sampled footprint with a random neighbor of at least half the maximum overlap."""
    tree, generator = shapely.STRtree(footprints), np.random.default_rng(0)
    pairs = []
    for index in generator.permutation(len(footprints))[:_SAMPLED_PAIR_COUNT].tolist():
        neighbors = generator.permutation(tree.query(footprints[index], "intersects"))
        neighbors = neighbors[neighbors != index]
        areas = shapely.area(shapely.intersection(footprints[neighbors], footprints[index]))
        pairs.append((index, int(neighbors[np.argmax(areas >= areas.max() / 2)])))
    return pairs


def _correlate_sources(first: ExampleSpec, second: ExampleSpec, *, within_classes: bool) -> float:
    """Returns the highest correlation of any band, or of the labels, where two sources overlap.

    With `within_classes`, only the residuals from each class's mean are correlated.
    """
    grid, second_metadata = get_georeferenced_metadata(first), get_georeferenced_metadata(second)
    try:
        overlap = resampling.find_covering_window(
            grid, second_metadata, second_metadata.full_window
        )
    except UserError:
        return 0
    window = _crop_center(overlap or grid.full_window, _MAX_SAMPLED_SIZE)
    features = [
        resampling.read_resampled(
            functools.partial(_read_features, source, within_classes=within_classes),
            get_georeferenced_metadata(source),
            grid,
            window,
            Resampling.nearest,
        ).reshape(window.area, -1)
        for source in (first, second)
    ]
    pair = np.array(features, float)
    centered = np.nan_to_num(_subtract_band_means(np.where(np.isnan(pair).any(0), np.nan, pair)))
    norms = np.linalg.norm(centered, axis=1).prod(0)
    return float((centered.prod(0).sum(0) / np.where(norms > 0, norms, np.inf)).max())


def _crop_center(window: Window, max_size: int) -> Window:
    height, width = min(window.height, max_size), min(window.width, max_size)
    top, left = (
        window.top + (window.height - height) // 2,
        window.left + (window.width - width) // 2,
    )
    return Window(top, left, height, width)


def _read_features(source: ExampleSpec, window: Window, *, within_classes: bool) -> np.ndarray:
    """Reads the features [H, W, F] to correlate: the bands, and the label values if there are any.

    With `within_classes`, they are only the bands, minus the mean of each pixel's class.
    """
    example = dataclasses.replace(source, crop_window=window)
    values = example.read_values()
    if source.label_source is None:
        return values
    codes = example.read_label_codes()
    if not within_classes:
        return np.dstack([values, np.where(codes == OUTSIDE_EXTENT_CODE, np.nan, codes)])
    for code in np.unique(codes):
        values[codes == code] = _subtract_band_means(values[codes == code])
    return values


def _subtract_band_means(pixels: np.ndarray) -> np.ndarray:
    """Subtracts each band's mean from `pixels` [..., N, C], ignoring NaN."""
    counts = np.count_nonzero(~np.isnan(pixels), axis=-2, keepdims=True)
    return pixels - np.nansum(pixels, -2, float, keepdims=True) / np.maximum(counts, 1)
