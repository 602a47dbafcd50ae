"""Computes each metric's `Statistic` from the class counts [U, 3, K] of the clusters.

Class counts are the true positives, support and predicted positives of K classes. Each of the U
clusters is an independent unit of the test set, usually one scene. A `Statistic` is a value with
the inputs of its confidence interval: its `deviations` when each cluster is left out, its effective
`cluster_count`, and its `resolution`, which is the change that one label's outcome causes.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from msjax.analysis import statistics
from msjax.analysis.intervals import IOU_RANGE, PROPORTION_RANGE, MetricRange
from msjax.analysis.statistics import Statistic
from msjax.core.types import Task
from msjax.tasks import metrics


def compute_accuracy(class_counts: np.ndarray) -> Statistic:
    """Returns the accuracy over examples or pixels."""
    return statistics.compute_jackknife(
        metrics.compute_accuracy, class_counts, class_counts[:, metrics.SUPPORT].sum(-1)
    )


def compute_class_accuracy(class_counts: np.ndarray) -> Statistic:
    """Returns each class's recall [K]."""
    return statistics.compute_jackknife(
        metrics.compute_class_accuracy, class_counts, class_counts[:, metrics.SUPPORT]
    )


def compute_iou(class_counts: np.ndarray) -> Statistic:
    """Returns each class's pooled IoU [K]."""
    iou = statistics.compute_jackknife(
        metrics.compute_iou, class_counts, class_counts[:, metrics.SUPPORT]
    )
    true_positives, support, predicted = class_counts.sum(0)
    union = support + predicted - true_positives
    return dataclasses.replace(iou, resolution=1 / np.maximum(union, 1))


def compute_miou(class_counts: np.ndarray, excluded_classes: Sequence[int] = ()) -> Statistic:
    """Returns the mean IoU. The rarest classes dominate its resolution and its cluster count."""
    metric = functools.partial(metrics.compute_miou, excluded_classes=excluded_classes)
    miou = statistics.compute_jackknife(
        metric, class_counts, class_counts[:, metrics.SUPPORT].sum(-1)
    )
    if np.isnan(miou.value) or np.isnan(miou.cluster_count):
        return miou
    iou = compute_iou(class_counts)
    iou = iou[~np.isnan(iou.value) & ~np.isin(np.arange(class_counts.shape[-1]), excluded_classes)]
    class_count = len(iou.value)
    # An error lowers the IoU of two classes, the second in proportion to that IoU.
    error_cost = 1 + miou.value if class_count > 1 else 1
    return dataclasses.replace(
        miou,
        resolution=error_cost * iou.resolution.mean() / class_count,
        cluster_count=min(miou.cluster_count, class_count / np.linalg.norm(1 / iou.cluster_count)),
    )


def compute_proportion(sums: np.ndarray) -> Statistic:
    """Returns the pooled ratio of each cluster's numerators and denominators [U, 2]."""
    return statistics.compute_jackknife(
        lambda total: metrics.divide_or_nan(*total.T), sums, sums[:, 1]
    )


def get_score_range(task: Task) -> MetricRange:
    """Returns the range of `compute_score`."""
    return IOU_RANGE if task.is_segmentation else PROPORTION_RANGE


def compute_score(class_counts: np.ndarray, *, task: Task) -> Statistic:
    """Returns the primary metric of `task`: mean IoU for segmentation, and otherwise accuracy."""
    if task.is_segmentation:
        return compute_miou(class_counts, task.excluded_classes)
    return compute_accuracy(class_counts)


def compute_score_columns(class_counts: np.ndarray, *, task: Task) -> Statistic:
    """Returns [1 + K]: `compute_score`, and then each class's IoU or recall."""
    overall = compute_score(class_counts, task=task)
    by_class = (
        compute_iou(class_counts) if task.is_segmentation else compute_class_accuracy(class_counts)
    )
    return Statistic(
        np.append(overall.value, by_class.value),
        np.column_stack([overall.deviations, by_class.deviations]),
        np.append(overall.resolution, by_class.resolution),
        np.append(
            overall.cluster_count, np.broadcast_to(by_class.cluster_count, by_class.value.shape)
        ),
    )


def compute_permutation_drop(
    clean: Statistic,
    shuffled: np.ndarray,
    by_source: np.ndarray | None,
    *,
    task: Task,
) -> Statistic:
    """Returns the mean drop [1 + K] from the `clean` score columns under P permutations.

    A cluster enters a permuted score twice: with its labels, and as a source of permuted bands.
    Its deviation is the sum of both, as in any V-statistic (a mean over all pairs of examples).

    Args:
        clean: `compute_score_columns` of the examples without a permutation.
        shuffled: Class counts [U, P, 3, K] by the cluster of the scored example.
        by_source: The same outcomes by the cluster of the source. If None, there is no interval.
        task: Defines the metrics.
    """

    def compute_replicates(class_counts: np.ndarray) -> np.ndarray:
        """Returns scores [1 + U, P, 1 + K]: with all clusters, and then without each."""
        total = class_counts.sum(0, keepdims=True)
        sums = np.concatenate([total, total - class_counts])
        overall, by_class = task.metric.compute(sums), task.class_metric.compute(sums)
        return np.concatenate([overall[..., None], by_class], -1)

    scores = compute_replicates(shuffled)
    value = (clean.value - scores[0]).mean(0)  # An unchanged score then drops by exactly 0.
    if by_source is None:
        return statistics.create_point_statistic(value)
    source_scores = compute_replicates(by_source)
    # Undefined where a class had a single source cluster, or where the group is not read.
    source_deviations = np.nan_to_num(source_scores[1:] - source_scores[0])
    deviations = clean.deviations - (scores[1:] - scores[0] + source_deviations).mean(1)
    return dataclasses.replace(clean, value=value, deviations=deviations)
