"""Divides large connected sets of overlapping examples into disjoint spatial blocks.

A unit is a set of examples that is assigned to a single split. A stratum is a set of examples, such
as a class, that every split must sample from. A footprint is the ground polygon of an example.
"""

import enum
import itertools
import math
from typing import NamedTuple

import numpy as np
import shapely

from msjax.data.splits.overlap import find_connected_components, group_indices_by_id

BORDER = -1  # The unit id of an example that overlaps a block without belonging to it.

# A unit is divided if it contains more than this fraction of any stratum.
_MAX_UNDIVIDED_FRACTION = 0.2
# A division is insufficient if one of its units contains more than this fraction of any stratum.
_MAX_UNIT_FRACTION = 1 / 3
# The number of test units in an ideal division, and in a sufficient one.
_TARGET_TEST_UNIT_COUNT, _MIN_TEST_UNIT_COUNT = 10, 5
_MIN_RETAINED_FRACTION = 0.5  # The fraction of non-border examples in an ideal division.
# Footprints that are offset by up to this fraction of their size count as the same position, as
# for two acquisition dates of one tile.
_POSITION_TOLERANCE = 0.25


class _Quality(enum.IntEnum):
    INSUFFICIENT = 0
    SUFFICIENT = 1
    IDEAL = 2


class _Rank(NamedTuple):
    """The sort key of a candidate division; greater is better.

    Attributes:
        split_count: The number of splits, up to 3, that can contain every stratum.
        quality: Whether there are enough test units and retained examples.
        unit_count: The tie-breaker among insufficient divisions; 0 for other divisions.
    """

    split_count: int
    quality: _Quality
    unit_count: int = 0


def divide_units(
    unit_ids: np.ndarray,
    group_ids: np.ndarray,
    footprints: np.ndarray,
    strata: np.ndarray,
    test_fraction: float,
) -> np.ndarray:
    """Divides the units that are too large for the split fractions to be met.

    It uses the largest blocks that give 10 test units and retain half of the examples; or else the
    largest that give 5; or else those that give the most units.

    Args:
        unit_ids: Ids [N] that are equal for examples connected by overlaps and groups.
        group_ids: Ids [N] that are equal for examples that must not be separated.
        footprints: The polygon [N] of each example.
        strata: A mask [N, K] of the sets of examples, such as classes, that each split needs.
        test_fraction: The fraction of the units that will be held out for testing.

    Returns:
        A new unit id for each example, or `BORDER`. Different units do not overlap.
    """
    strata = strata[:, strata.any(0)]
    is_large_unit = (_compute_unit_fractions(unit_ids, strata) > _MAX_UNDIVIDED_FRACTION).any(1)
    indices = np.flatnonzero(is_large_unit[unit_ids])
    local_group_ids = find_connected_components(group_ids[indices].tolist())
    if len(set(local_group_ids)) == len(set(unit_ids[indices])):  # One group per unit: indivisible.
        return unit_ids

    best_ids, best_rank = unit_ids, _rank_division(unit_ids, strata, test_fraction)
    for radius in _list_block_radii(len(indices)):
        if best_rank.split_count == 3 and best_rank.quality == _Quality.IDEAL:
            break
        block_ids = _build_blocks(footprints[indices], local_group_ids, unit_ids[indices], radius)
        candidate_ids = unit_ids.copy()
        candidate_ids[indices] = np.where(
            block_ids == BORDER, BORDER, unit_ids.max() + 1 + block_ids
        )
        if (rank := _rank_division(candidate_ids, strata, test_fraction)) > best_rank:
            best_ids, best_rank = candidate_ids, rank
    return best_ids


def _list_block_radii(example_count: int) -> list[float]:
    """Returns decreasing candidate block radii, as multiples of a footprint's size."""
    exponents = range(math.ceil(math.log2(example_count)) + 2, -2, -1)
    # Powers of sqrt(2), in units of half a footprint: ..., 11, 8, 6, 4, 3, 2, 1, 0.
    steps = dict.fromkeys([*(round(2 ** (exponent / 2)) for exponent in exponents), 0])
    return [step / 2 + _POSITION_TOLERANCE for step in steps]


def _rank_division(unit_ids: np.ndarray, strata: np.ndarray, test_fraction: float) -> _Rank:
    is_retained = unit_ids != BORDER
    fractions = _compute_unit_fractions(unit_ids[is_retained], strata[is_retained])
    unit_count = int(fractions.any(1).sum())
    test_unit_count = round(unit_count * test_fraction)
    split_count = min(int(np.count_nonzero(fractions, axis=0).min()), 3)
    if fractions.max() > _MAX_UNIT_FRACTION or test_unit_count < _MIN_TEST_UNIT_COUNT:
        return _Rank(split_count, _Quality.INSUFFICIENT, unit_count)
    if test_unit_count < _TARGET_TEST_UNIT_COUNT or is_retained.mean() < _MIN_RETAINED_FRACTION:
        return _Rank(split_count, _Quality.SUFFICIENT)
    return _Rank(split_count, _Quality.IDEAL)


def _compute_unit_fractions(unit_ids: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Returns the fraction [units, strata] of each stratum that each unit contains."""
    counts = np.column_stack([np.bincount(unit_ids, stratum) for stratum in strata.T])
    return counts / np.maximum(counts.sum(0), 1)


def _build_blocks(
    footprints: np.ndarray, group_ids: np.ndarray, unit_ids: np.ndarray, radius: float
) -> np.ndarray:
    """Returns each example's block id or `BORDER`, assigned greedily from the top left.

    A block consists of a seed group, and the unassigned groups of its unit whose centers are within
    `radius` times the seed's size. This needs no knowledge of the tile grid or the stride.
    """
    groups, bounds = group_indices_by_id(group_ids), shapely.bounds(footprints)
    min_corners = np.array([bounds[indices, :2].min(0) for indices in groups])
    max_corners = np.array([bounds[indices, 2:].max(0) for indices in groups])
    centers, sizes = (min_corners + max_corners) / 2, max_corners - min_corners
    group_unit_ids = unit_ids[[indices[0] for indices in groups]]
    center_tree = shapely.STRtree(shapely.points(centers))
    footprint_tree = shapely.STRtree(footprints)

    center_x, center_y = centers.T
    rows = np.round((center_y.max() - center_y) / np.median(sizes[:, 1]) / _POSITION_TOLERANCE)
    block_ids, is_available = np.full(len(group_ids), BORDER), np.ones(len(group_ids), bool)
    block_counter = itertools.count()
    for seed in np.lexsort((center_x, rows)):
        if not is_available[groups[seed]].any():
            continue
        extent = radius * sizes[seed]
        neighbors = center_tree.query(shapely.box(*centers[seed] - extent, *centers[seed] + extent))
        neighbors = neighbors[group_unit_ids[neighbors] == group_unit_ids[seed]]
        indices = np.concatenate([groups[neighbor] for neighbor in neighbors])
        indices = indices[is_available[indices]]
        block_ids[indices] = next(block_counter)
        block_footprint = shapely.union_all(footprints[indices])
        is_available[footprint_tree.query(block_footprint, "intersects")] = False
    return block_ids
