"""Migrates counts of format version 1, which has a fixed set of analyses and arrays.

Counts are the arrays that an analysis stores, from which its scores are computed. Their first axis
is the cluster: a set of examples that confidence intervals treat as one independent sample. The
current format always clusters by scene. Arrays whose names end in `tallies` contain class counts.
"""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from msjax.analysis import statistics
from msjax.analysis.worst_case import update_worst_cases
from msjax.study.counts_format import Counts
from msjax.study.dataset_summary import DatasetSummary
from msjax.tasks.classification import Classification

# With fewer scenes than this, version 1 stored one cluster for each example.
_MIN_SCENE_COUNT = 10
# The arrays whose first axis is the cluster, and the split that each was counted on.
_SPLIT_BY_ARRAY = {
    "tallies": "test",
    "soft_tallies": "test",
    "accuracy_tallies": "test",
    "image_sums": "test",
    "hiding": "test",  # The pixel counts of the class-removal attack.
    "clean": "test",
    "shuffled": "test",  # The class counts after permutation.
    "val_tallies": "val",
}


def migrate_version_1(
    counts: Counts, analysis_name: str, summary: DatasetSummary, splits_path: Path
) -> Counts:
    """Returns `counts` clustered by scene, with unchanged point scores.

    Counts whose scenes cannot be recovered from `splits_path` are summed into one cluster, and so
    have no interval.
    """
    if analysis_name == "shapley":
        # `draws` has the point estimate in row 0, followed by bootstrap samples.
        return {
            condition: {"values": arrays["draws"][0], "errors": arrays["errors"]}
            for condition, arrays in counts.items()
        }
    if summary.test_scenes >= _MIN_SCENE_COUNT and analysis_name != "selection":
        return counts
    if analysis_name == "attacks" and summary.test_scenes < summary.examples["test"]:
        counts = _add_worst_cases(counts, summary)
    scene_ids = _read_scene_ids(splits_path)
    migrated = {condition: dict(arrays) for condition, arrays in counts.items()}
    for arrays in migrated.values():
        for name in arrays.keys() & _SPLIT_BY_ARRAY:
            split = _SPLIT_BY_ARRAY[name]
            arrays[name] = _group_by_scene(arrays[name], split, scene_ids.get(split, ()), summary)
    return migrated


def _group_by_scene(
    array: np.ndarray, split: str, scene_ids: Sequence[int], summary: DatasetSummary
) -> np.ndarray:
    """Returns `array` with one row for each scene, given the scene id of each example."""
    example_count = summary.examples[split]
    scene_count = summary.test_scenes if split == "test" else len(set(scene_ids))
    if scene_count >= _MIN_SCENE_COUNT:
        return array
    is_recoverable = len(array) == example_count == len(scene_ids)
    if not is_recoverable or len(set(scene_ids)) != scene_count:
        return array if scene_count == example_count else array.sum(0, keepdims=True)
    by_example = array[statistics.assign_clusters(np.arange(example_count))]
    return statistics.sum_by_cluster(by_example, statistics.assign_clusters(np.array(scene_ids)))


def _add_worst_cases(counts: Counts, summary: DatasetSummary) -> Counts:
    """Stores the worst attack on each example. It must run before counts are summed by scene."""
    class_counts = {condition: arrays["tallies"] for condition, arrays in counts.items()}
    by_score = update_worst_cases(class_counts, task=summary.task)
    by_accuracy = update_worst_cases(class_counts, task=Classification())
    return counts | {
        condition: arrays
        | {"tallies": by_score[condition], "accuracy_tallies": by_accuracy[condition]}
        for condition, arrays in counts.items()
        if condition.name == "worst"
    }


def _read_scene_ids(splits_path: Path) -> dict[str, list[int]]:
    """Returns the scene id of each example of each split; empty if the file is unreadable."""
    scene_ids: dict[str, list[int]] = {}
    try:
        with splits_path.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                scene_ids.setdefault(row["split"], []).append(int(row["group"]))
    except OSError, KeyError, TypeError, ValueError:
        return {}
    return scene_ids
