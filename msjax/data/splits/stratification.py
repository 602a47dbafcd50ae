"""Seeded, stratified assignment of units to splits.

A unit is a set of examples that must be in one split, such as a scene or a spatial block. Shapes
use N for examples, U for units and K for classes.
"""

from typing import NamedTuple

import numpy as np

TRAIN, VAL, TEST = range(3)
_UNASSIGNED = -1
_PROPOSALS_PER_UNIT, _MAX_PROPOSAL_COUNT = 40, 20_000  # The iterations of the local search.
_MISSING_CLASS_PENALTY = 1e6  # The cost of a split that lacks a class. It exceeds any imbalance.
_TOLERANCE = 1e-12  # For rounding errors in fractions and costs.


class Assignment(NamedTuple):
    """The splits of a dataset's examples.

    Attributes:
        indices: The indices [N] of the retained examples. The others are dropped, because they
            overlap a validation or test block without belonging to it.
        scene_ids: Ids [N] that are equal for examples that are not independent.
        splits: `TRAIN`, `VAL` or `TEST` [N].
    """

    indices: np.ndarray
    scene_ids: np.ndarray
    splits: np.ndarray


def count_units_per_class(label_counts: np.ndarray) -> np.ndarray:
    """Returns the number of units [K] that contain each class, from `label_counts` [U, K]."""
    return np.count_nonzero(label_counts, axis=0)


def stratify_units(
    label_counts: np.ndarray, fractions: tuple[float, float, float], seed: int
) -> np.ndarray:
    """Assigns units to splits so that each split gets its fraction of each class.

    Classes are processed from the rarest up, and each of their units goes to the split with the
    largest deficit of that class (iterative stratification; Sechidis et al. 2011). A class that
    occurs in fewer units than there are splits is assigned entirely to training.

    Args:
        label_counts: The number of labels [U, K] of each class in each unit.
        fractions: The target fractions of training, validation and test. A split with a fraction
            of 0 stays empty.
        seed: Determines the order in which units are assigned.

    Returns:
        `TRAIN`, `VAL` or `TEST` for each unit.
    """
    active_splits = np.flatnonzero(fractions)
    target_counts = np.outer(fractions, label_counts.sum(0))
    split_counts = np.zeros(target_counts.shape)
    splits = np.full(len(label_counts), _UNASSIGNED)
    order = np.random.default_rng(seed).permutation(len(label_counts))
    units_per_class = count_units_per_class(label_counts)
    for label in np.argsort(units_per_class, kind="stable"):
        is_rare = units_per_class[label] < len(active_splits)
        pending_units = order[(label_counts[order, label] > 0) & (splits[order] == _UNASSIGNED)]
        for assigned_count, unit in enumerate(pending_units):
            # The last units of a class are reserved for the splits that still lack it.
            empty_splits = active_splits[split_counts[active_splits, label] == 0]
            is_reserved = len(pending_units) - assigned_count <= len(empty_splits)
            candidates = empty_splits if is_reserved else active_splits
            deficits = (target_counts - split_counts)[candidates, label]
            splits[unit] = TRAIN if is_rare else candidates[deficits.argmax()]
            split_counts[splits[unit]] += label_counts[unit]
    return np.where(splits == _UNASSIGNED, TRAIN, splits)


def balance_units(
    splits: np.ndarray,
    label_counts: np.ndarray,
    extra_counts: np.ndarray,
    fractions: tuple[float, float, float],
    seed: int,
) -> np.ndarray:
    """Refines `splits` by local search, accepting random moves and swaps that improve the balance.

    `stratify_units` considers one class at a time, which is insufficient if a unit contains
    several. No step removes the last unit of a class from a split, or moves a rare class out of
    training.

    Args:
        splits: The result of `stratify_units`.
        label_counts: The number of labels [U, K] of each class in each unit.
        extra_counts: Other counts [U, M] to balance, such as the examples in each metadata stratum.
        fractions: The target fractions of training, validation and test.
        seed: Determines the proposed moves and swaps.

    Returns:
        `TRAIN`, `VAL` or `TEST` for each unit.
    """
    active_splits, splits = np.flatnonzero(fractions), splits.copy()
    is_rare = count_units_per_class(label_counts) < len(active_splits)
    movable_units = np.flatnonzero(label_counts.any(1) & ~label_counts[:, is_rare].any(1))
    counts = np.hstack([label_counts, extra_counts])
    unit_fractions = counts / np.maximum(counts.sum(0), 1)
    target_fractions = np.array(fractions)[:, None] * counts.any(0)
    split_fractions = np.stack([unit_fractions[splits == split].sum(0) for split in range(3)])

    def compute_cost(actual_fractions: np.ndarray) -> float:
        class_fractions = actual_fractions[active_splits, : label_counts.shape[1]]
        missing_count = np.count_nonzero(class_fractions[:, ~is_rare] < _TOLERANCE)
        squared_errors = np.square(actual_fractions - target_fractions)[active_splits].sum(1)
        relative_errors = squared_errors / np.array(fractions)[active_splits]
        return _MISSING_CLASS_PENALTY * missing_count + relative_errors.sum()

    generator, best_cost = np.random.default_rng(seed), compute_cost(split_fractions)
    for _ in range(min(_PROPOSALS_PER_UNIT * len(movable_units), _MAX_PROPOSAL_COUNT)):
        if generator.random() < 0.5:
            unit, partner = generator.choice(movable_units, 2)
        else:
            unit = partner = generator.choice(movable_units)
        if unit == partner:  # A move.
            destination, transfer = generator.choice(active_splits), unit_fractions[unit]
        else:  # A swap.
            destination, transfer = splits[partner], unit_fractions[unit] - unit_fractions[partner]
        source, proposal = splits[unit], split_fractions.copy()
        proposal[source] -= transfer
        proposal[destination] += transfer
        if (cost := compute_cost(proposal)) < best_cost - _TOLERANCE:
            split_fractions, best_cost = proposal, cost
            splits[partner] = source
            splits[unit] = destination
    return splits
