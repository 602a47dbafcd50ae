"""Summarizes the class counts of an attack sweep, for a study and for `attack_scores`.

A sweep runs many conditions, each a band group, an attack and a budget. The attack named `worst` is
the strongest attack on each example. Class counts [U, 3, K] are the true positives, support and
predicted positives of K classes in U clusters (test scenes).
"""

from typing import NamedTuple

import numpy as np

from msjax.analysis import gradient_masking, scoring, statistics
from msjax.analysis.conditions import Condition, CountsByCondition
from msjax.analysis.statistics import Statistic
from msjax.analysis.worst_case import update_worst_cases
from msjax.core.types import Task
from msjax.tasks.classification import Classification


class AttackSummary(NamedTuple):
    """One model's results under attack. Each `worst` condition covers all attacks in its budget.

    Attributes:
        class_counts: Class counts [U, 3, K], with worst cases that minimize the task's metric.
        accuracy: The accuracy, with worst cases that minimize it. For segmentation, the lowest
            accuracy and the lowest mean IoU may come from different attacks.
        violation_margins: By how much each check for gradient masking is violated, by check name.
    """

    class_counts: dict[Condition, np.ndarray]
    accuracy: dict[Condition, Statistic]
    violation_margins: dict[str, Statistic]


def summarize_attacks(
    counts: CountsByCondition,
    task: Task,
    *,
    accuracy_counts: CountsByCondition | None = None,
    cluster_ids: np.ndarray | None = None,
) -> AttackSummary:
    """Combines the worst cases of a sweep, and computes its checks for gradient masking.

    Args:
        counts: Class counts [U, 3, K] under each attack.
        task: Defines the metric.
        accuracy_counts: The counts from which to compute accuracy. Default: `counts`.
        cluster_ids: The cluster [N] of each example, if the counts are [N, 3, K]. The worst case
            is then selected for each example instead of each cluster.
    """
    if accuracy_counts is None:
        accuracy_counts = counts
    lowest_score = _sum_by_cluster(update_worst_cases(counts, task=task), cluster_ids)
    lowest_accuracy = _sum_by_cluster(
        update_worst_cases(accuracy_counts, task=Classification()), cluster_ids
    )
    return AttackSummary(
        class_counts=lowest_score,
        accuracy={
            condition: scoring.compute_accuracy(class_counts)
            for condition, class_counts in lowest_accuracy.items()
        },
        # The checks compare `worst` with noise and transfer attacks, so they use the counts from
        # before `update_worst_cases` merged those attacks into it.
        violation_margins=gradient_masking.compute_violation_margins(
            _sum_by_cluster(accuracy_counts, cluster_ids), task=task
        ),
    )


def _sum_by_cluster(
    counts: CountsByCondition, cluster_ids: np.ndarray | None
) -> dict[Condition, np.ndarray]:
    if cluster_ids is None:
        return dict(counts)
    return {
        condition: statistics.sum_by_cluster(example_counts, cluster_ids)
        for condition, example_counts in counts.items()
    }
