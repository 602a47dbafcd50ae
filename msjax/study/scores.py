"""The key that identifies a score, and the scores that are computed from class counts.

Class counts [U, 3, K] are the true positives, labels and predictions of K classes, in each of U
clusters of examples (usually scenes).
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from msjax.analysis import scoring
from msjax.analysis.conditions import Condition
from msjax.analysis.statistics import Statistic
from msjax.study.dataset_summary import DatasetSummary

# The prefix of a metric that describes the class in `MetricKey.label`.
CLASS_PREFIX = "class_"


class MetricKey(NamedTuple):
    """Identifies a score: a row of summary.csv, or one row for each seed in results.csv.

    Attributes:
        model: The model name.
        analysis: The `analysis` column.
        condition: The `bands`, `condition` and `level` columns.
        metric: The metric name.
        label: The `class` column; empty for a score over all classes.
    """

    model: str
    analysis: str
    condition: Condition
    metric: str
    label: str = ""


type Arrays = Mapping[str, np.ndarray]
type Scores = Iterator[tuple[MetricKey, Statistic]]


def score_overall(key: MetricKey, class_counts: np.ndarray, summary: DatasetSummary) -> Scores:
    """Yields the mean IoU of a segmenter, and the accuracy.

    Args:
        key: The template of the yielded keys. Its `metric` is the prefix of their metrics.
        class_counts: The counts [U, 3, K] of each cluster of examples.
        summary: The dataset.
    """
    if summary.task.is_segmentation:
        miou = scoring.compute_miou(class_counts, summary.task.excluded_classes)
        yield key._replace(metric=f"{key.metric}miou"), miou
    yield key._replace(metric=f"{key.metric}accuracy"), scoring.compute_accuracy(class_counts)


def score_class_counts(key: MetricKey, class_counts: np.ndarray, summary: DatasetSummary) -> Scores:
    """Yields the scores of `score_overall`, and then the IoU of each class of a segmenter."""
    yield from score_overall(key, class_counts, summary)
    if summary.task.is_segmentation:
        class_ious = scoring.compute_iou(class_counts)
        yield from score_each_class(key._replace(metric="iou"), class_ious, summary)


def score_each_class(key: MetricKey, class_scores: Statistic, summary: DatasetSummary) -> Scores:
    """Yields each element of `class_scores` [K] under the per-class counterpart of `key`."""
    for index, class_name in enumerate(summary.classes):
        yield key._replace(metric=CLASS_PREFIX + key.metric, label=class_name), class_scores[index]
