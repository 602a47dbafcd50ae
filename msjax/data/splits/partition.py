"""Partitions decoded examples into splits: finds duplicates, assigns splits, reports leakage."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msjax.data.config import DataConfig
from msjax.data.decoding import DecodedExamples
from msjax.data.example_spec import ExampleSpec
from msjax.data.label_counts import LabelCounts
from msjax.data.splits.assignment import assign_splits
from msjax.data.splits.duplicates import check_label_conflicts, find_duplicates
from msjax.data.splits.footprints import compute_footprints
from msjax.data.splits.overlap import find_connected_components, find_overlapping
from msjax.data.splits.placeholders import mark_placeholders
from msjax.data.splits.stratification import TEST, TRAIN
from msjax.data.splits.version1 import read_stored_split


class Partition(NamedTuple):
    """The retained examples and their splits.

    Attributes:
        indices: The indices [N] of the retained examples among the decoded ones. The others are
            dropped, because they overlap a validation or test region without belonging to it.
        examples: The retained examples, with `has_placeholder_georeference` set.
        scene_ids: Ids [N] that are equal for examples that are not independent.
        splits: The split [N] of each example, as an index into `SPLITS`.
        notes: Warnings about leakage into the test split, and about missing classes.
    """

    indices: np.ndarray
    examples: list[ExampleSpec]
    scene_ids: np.ndarray
    splits: np.ndarray
    notes: list[str]


def partition_examples(
    decoded: DecodedExamples,
    labels: LabelCounts,
    config: DataConfig,
    stored_splits_path: Path | None,
) -> Partition:
    """Assigns a split and a scene id to each example.

    Args:
        decoded: The examples and their pixels.
        labels: Their label counts.
        config: The `data` section of the config.
        stored_splits_path: The splits.csv of a study that was created with `data.reader_version=1`.
            It is reused if it still matches the examples.

    Raises:
        UserError: If identical chips have different classes, or a split would be empty.
    """
    examples = [summary.example for summary in decoded.summaries]
    # Labeled scenes were already checked for dummy coordinates by `assign_split_units`.
    if examples[0].label_source is None:
        examples = mark_placeholders(examples)
    digests = [
        None if summary.is_constant else summary.pixel_digest for summary in decoded.summaries
    ]
    if config.reader_version > 1:
        check_label_conflicts(examples, digests)
    duplicate_ids = find_duplicates(examples, digests, decoded.values)

    assignment = read_stored_split(stored_splits_path, examples) if stored_splits_path else None
    if assignment is None:
        assignment = assign_splits(examples, labels.counts, labels.classes, duplicate_ids, config)
    indices, scene_ids, splits = assignment
    examples = [examples[index] for index in indices]
    notes = _describe_leakage(examples, duplicate_ids[indices], splits)
    notes += _describe_missing_classes(
        labels.classes, labels.counts[indices], splits, is_explicit=examples[0].split is not None
    )
    return Partition(indices, examples, scene_ids, splits, notes)


def _describe_leakage(
    examples: Sequence[ExampleSpec], duplicate_ids: np.ndarray, splits: np.ndarray
) -> list[str]:
    """Returns a warning for each property that test examples share with another split."""
    is_test, footprints = splits == TEST, compute_footprints(examples)
    leakage_masks = {"a footprint": find_overlapping(footprints[is_test], footprints[~is_test])}
    # The RarePlanes and US3D readers store the name of the imaged location as "place".
    location_names = [example.metadata.get("place") for example in examples]
    ids_by_property = {
        "pixel content": duplicate_ids,
        "a group": find_connected_components([example.group for example in examples]),
        "a location": find_connected_components(location_names),
    }
    for name, ids in ids_by_property.items():
        leakage_masks[name] = np.isin(ids[is_test], ids[~is_test])
    return [
        f"{mask.sum()} test examples share {name} with another split, so the scores may be "
        "overestimated."
        for name, mask in leakage_masks.items()
        if mask.any()
    ]


def _describe_missing_classes(
    classes: Sequence[str], label_counts: np.ndarray, splits: np.ndarray, *, is_explicit: bool
) -> list[str]:
    """Returns a warning for each class that the training or test split lacks."""
    notes = []
    for name, counts in zip(classes, label_counts.T, strict=True):
        if not counts.any():
            notes.append(f"The class {name!r} has no labels in any split.")
        elif not counts[splits == TRAIN].any():
            notes.append(f"The class {name!r} has no training examples.")
        elif not counts[splits == TEST].any():
            consequence = "" if is_explicit else ", so it is excluded from the score"
            notes.append(
                f"The class {name!r} has training examples but no test examples{consequence}."
            )
    return notes
