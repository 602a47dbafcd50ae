"""Assigns each example to a split: the user's if one is given, or else a stratified one.

Examples that overlap, are duplicates or share a group are statistically dependent. A unit is a set
of dependent examples, and is assigned to a single split. A unit that is too large is divided into
spatial blocks; an example that overlaps a block without belonging to it is a border example. The
validation and test splits are called held out. The final unit ids are returned as `scene_ids`.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from msjax.core.errors import UserError
from msjax.data.config import DataConfig
from msjax.data.example_spec import SPLITS, ExampleSpec
from msjax.data.splits import stratification
from msjax.data.splits.footprints import compute_footprints
from msjax.data.splits.grouping import uses_paper_split
from msjax.data.splits.metadata_strata import encode_metadata_column
from msjax.data.splits.overlap import find_connected_components, find_overlapping, find_sites
from msjax.data.splits.spatial_blocks import BORDER, divide_units
from msjax.data.splits.stratification import TRAIN, VAL, Assignment


class _LabeledExamples(NamedTuple):
    """The examples, their label counts [N, K], and the class names."""

    specs: Sequence[ExampleSpec]
    label_counts: np.ndarray
    classes: Sequence[str]

    @property
    def are_chip_files(self) -> bool:
        """Whether the examples are chips with one class each, not windows of labeled scenes."""
        return self.specs[0].label_source is None


@dataclasses.dataclass(frozen=True)
class _Dependencies:
    """The relations that make examples statistically dependent.

    Attributes:
        group_ids: Ids [N] that are equal for duplicates, and for the examples of one group.
        footprints: The polygon [N] of each example.
        are_groups_disjoint: Whether the groups are blocks of one raster, which no example crosses.
    """

    group_ids: np.ndarray
    footprints: np.ndarray
    are_groups_disjoint: bool

    def find_scene_ids(self, indices: np.ndarray, unit_ids: np.ndarray) -> np.ndarray:
        """Merges the `unit_ids` of the examples at `indices` that share a group or overlap."""
        if self.are_groups_disjoint:  # Only an optimization: there is nothing to merge.
            return find_connected_components(unit_ids.tolist())
        site_ids = find_sites(self.footprints[indices])
        return find_connected_components(
            unit_ids.tolist(), self.group_ids[indices].tolist(), site_ids.tolist()
        )

    def find_dependent_examples(self, indices: np.ndarray) -> np.ndarray:
        """Returns a mask [N] of the examples that overlap, or share a group with, `indices`."""
        overlaps = find_overlapping(self.footprints, self.footprints[indices])
        return overlaps | np.isin(self.group_ids, self.group_ids[indices])


def assign_splits(
    examples: Sequence[ExampleSpec],
    label_counts: np.ndarray,
    classes: Sequence[str],
    duplicate_ids: np.ndarray,
    config: DataConfig,
) -> Assignment:
    """Generates the splits that the user did not assign, keeping dependent examples together.

    Args:
        examples: The examples to assign. Their `split` is set if the user assigned one.
        label_counts: The number of labels [N, K] of each class in each example.
        classes: The class names.
        duplicate_ids: Ids [N] that are equal for duplicate examples.
        config: Provides the split fractions, the seed and the columns to balance.

    Raises:
        UserError: If there are too few independent examples for three splits.
    """
    dependencies = _find_dependencies(examples, duplicate_ids, config)
    indices = np.arange(len(examples))
    assignment = Assignment(
        indices=indices,
        scene_ids=dependencies.find_scene_ids(indices, dependencies.group_ids),
        splits=np.array([SPLITS.index(example.split or "train") for example in examples]),
    )
    if TRAIN in assignment.splits and VAL not in assignment.splits:
        inputs = _LabeledExamples(examples, label_counts, classes)
        assignment = _assign_held_out_splits(assignment, inputs, dependencies, config)
    for split_index, split in enumerate(SPLITS):
        if not label_counts[assignment.indices[assignment.splits == split_index]].any():
            raise _make_empty_split_error(split, examples, len(set(assignment.scene_ids)), config)
    return assignment


def _find_dependencies(
    examples: Sequence[ExampleSpec], duplicate_ids: np.ndarray, config: DataConfig
) -> _Dependencies:
    groups = [example.group for example in examples]
    return _Dependencies(
        group_ids=find_connected_components(groups, duplicate_ids.tolist()),
        footprints=compute_footprints(examples, use_georeferencing=not uses_paper_split(config)),
        are_groups_disjoint=(
            len({example.raster.metadata.path for example in examples}) == 1
            and not config.objects
            and not any(example.has_explicit_group for example in examples)
        ),
    )


def _assign_held_out_splits(
    initial: Assignment, examples: _LabeledExamples, dependencies: _Dependencies, config: DataConfig
) -> Assignment:
    """Moves training examples to validation and, unless the user gave the splits, to test."""
    train_indices = np.flatnonzero(initial.splits == TRAIN)
    train_counts = examples.label_counts[train_indices]
    unit_ids = initial.scene_ids.copy()
    unit_ids[train_indices] = divide_units(
        initial.scene_ids[train_indices],
        dependencies.group_ids[train_indices],
        dependencies.footprints[train_indices],
        strata=train_counts > 0 if examples.are_chip_files else train_counts.any(1, keepdims=True),
        test_fraction=config.test_fraction,
    )
    is_border = unit_ids == BORDER
    interior_indices = train_indices[~is_border[train_indices]]
    splits = initial.splits.copy()
    splits[interior_indices] = _sample_splits(examples, unit_ids, interior_indices, config)
    if (unit_ids == initial.scene_ids).all():
        return initial._replace(splits=splits)

    # Border examples are dropped if they depend on a held-out block. The others stay in training.
    held_out_indices = interior_indices[splits[interior_indices] != TRAIN]
    indices = np.flatnonzero(~(is_border & dependencies.find_dependent_examples(held_out_indices)))
    unit_ids[is_border] = unit_ids.max() + 1 + dependencies.group_ids[is_border]
    scene_ids = dependencies.find_scene_ids(indices, unit_ids[indices])
    return Assignment(indices, scene_ids, splits[indices])


def _sample_splits(
    examples: _LabeledExamples, unit_ids: np.ndarray, indices: np.ndarray, config: DataConfig
) -> np.ndarray:
    """Returns a stratified random split for the examples at `indices`, constant within a unit."""

    def sum_by_unit(values: np.ndarray) -> np.ndarray:
        sums = np.zeros((unit_ids.max() + 1, values.shape[1]), np.int64)
        np.add.at(sums, unit_ids[indices], values[indices])
        return sums

    test_fraction = 0 if examples.specs[0].split else config.test_fraction
    fractions = (1 - config.val_fraction - test_fraction, config.val_fraction, test_fraction)
    metadata_strata = [encode_metadata_column(examples.specs, column) for column in config.balance]
    unit_counts = sum_by_unit(examples.label_counts)
    if examples.are_chip_files:  # For labeled scenes, a rare class is not an error.
        _check_class_sizes(unit_counts, examples.classes, sum(map(bool, fractions)))
    unit_splits = stratification.stratify_units(unit_counts, fractions, config.split_seed)
    if metadata_strata or not examples.are_chip_files:
        is_labeled = examples.label_counts.sum(1, keepdims=True) > 0
        extra_counts = np.hstack([sum_by_unit(mask) for mask in (is_labeled, *metadata_strata)])
        unit_splits = stratification.balance_units(
            unit_splits, unit_counts, extra_counts, fractions, config.split_seed
        )
    return unit_splits[unit_ids[indices]]


def _check_class_sizes(unit_counts: np.ndarray, classes: Sequence[str], split_count: int) -> None:
    """Requires each class to occur in at least as many units as there are splits."""
    chip_counts = unit_counts.sum(0)
    units_per_class = stratification.count_units_per_class(unit_counts)
    for name, chip_count, unit_count in zip(classes, chip_counts, units_per_class, strict=True):
        if unit_count >= split_count:
            continue
        size, fix = f"{chip_count} usable chips", "Add chips or remove its directory"
        if unit_count < chip_count:
            size += f" that overlap or share a group, forming {unit_count} independent units"
            fix = "Add chips from other locations, or assign the splits in splits.csv"
        raise UserError(
            f"The class {name!r} in data.path is too small to split: it has {size}, and needs "
            f"{split_count}. {fix}.",
            key="data.path",
        )


def _make_empty_split_error(
    split: str, examples: Sequence[ExampleSpec], scene_count: int, config: DataConfig
) -> UserError:
    problem = f"The {split} split of data.path={config.path} is empty"
    if examples[0].split is not None:
        message = (
            f"{problem}. Assign some labeled images to {split}; if none is assigned to val, "
            "validation examples are sampled from train."
        )
        return UserError(message, key="data.path", path=config.path)
    if examples[0].block_grid_origin:
        fix = "Reduce data.tile or data.block, or label more sites"
    elif any(example.has_explicit_group for example in examples):
        fix = "Use smaller groups in splits.csv, or add a split column to it"
    else:
        fix = "Set data.block to split within images, or assign the splits in splits.csv"
    message = (
        f"{problem}, because no class occurs in three of the {scene_count} independent units. "
        f"Examples that overlap, are duplicates or share a group form one unit. {fix}."
    )
    return UserError(message, key="data.path", path=config.path)
