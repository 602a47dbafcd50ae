"""Combines the class counts of several attacks into those of the worst case.

Class counts [..., 3, K] are the true positives, support and predicted positives of K classes, for
an example or for a cluster (a test scene). A condition is a band group, an attack name and a budget
(`level`); the name `worst` means the strongest attack on each example.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from msjax.analysis.conditions import UNBOUNDED_CONDITION, Condition, CountsByCondition
from msjax.core.types import Metric, Task
from msjax.tasks import metrics

_GREEDY_PASS_COUNT = 2  # The number of passes over the examples in `_lower_metric_greedily`.
# The worst case excludes these attacks, whose perturbations can exceed an L-infinity budget.
_INCOMPARABLE_ATTACKS = ("pgd_l2", UNBOUNDED_CONDITION.name)


def select_lowest_accuracy(attack_counts: np.ndarray) -> np.ndarray:
    """Returns counts [..., 3, K] from the first of M attacks with the fewest correct labels.

    Args:
        attack_counts: Class counts [M, ..., 3, K].
    """
    correct_counts = attack_counts[..., metrics.TRUE_POSITIVE, :].sum(-1)
    attack_indices = correct_counts.argmin(0)[None, ..., None, None]
    return np.take_along_axis(attack_counts, attack_indices, 0)[0]


def select_worst_case(attack_counts: np.ndarray, *, task: Task) -> np.ndarray:
    """Selects one attack for each example, so that the score is no higher than under any attack.

    Args:
        attack_counts: The class counts [M, N, 3, K] of N examples or clusters under M attacks.
        task: Defines the score.

    Returns:
        The selected class counts [N, 3, K].
    """
    selected = select_lowest_accuracy(attack_counts)
    if task.is_segmentation:
        return _lower_metric_greedily(selected, attack_counts, task.metric)
    return selected


def _lower_metric_greedily(
    initial_counts: np.ndarray, attack_counts: np.ndarray, metric: Metric
) -> np.ndarray:
    """Minimizes a metric that is not a sum over examples, such as mean IoU (Croce et al. 2024).

    It starts from whichever of `initial_counts` and the single attacks scores lowest. Each example
    in turn then takes the attack that lowers the metric most.
    """
    starts = np.concatenate([initial_counts[None], attack_counts])
    selected = starts[metric.compute(starts.sum(1)).argmin()]
    total = selected.sum(0)
    for _ in range(_GREEDY_PASS_COUNT):
        for example_index in range(len(selected)):
            candidate_totals = total - selected[example_index] + attack_counts[:, example_index]
            attack_index = metric.compute(candidate_totals).argmin()
            total = candidate_totals[attack_index]
            selected[example_index] = attack_counts[attack_index, example_index]
    return selected


def iterate_conditions_within_budget(
    condition: Condition, candidates: Iterable[Condition]
) -> Iterator[Condition]:
    """Yields the `candidates` whose perturbations are within the budget of `condition`."""
    for candidate in candidates:
        if (
            candidate.name not in _INCOMPARABLE_ATTACKS
            and condition.bands in (candidate.bands, "all")
            and (candidate.level or 0) <= (condition.level or 0)
        ):
            yield candidate


def update_worst_cases(counts: CountsByCondition, *, task: Task) -> dict[Condition, np.ndarray]:
    """Returns `counts` with each `worst` condition lowered by every attack within its budget.

    That includes transfer attacks, smaller budgets and, for the group `all`, other band groups.
    """
    updated = dict(counts)
    for condition in counts:
        if condition.name != "worst":
            continue
        candidates = sorted(iterate_conditions_within_budget(condition, counts))
        attack_counts = [counts[candidate] for candidate in candidates]
        if len(set(map(len, attack_counts))) > 1:
            # Counts from an older study format have only a total, so compare totals.
            attack_counts = [by_cluster.sum(0, keepdims=True) for by_cluster in attack_counts]
        updated[condition] = select_worst_case(np.stack(attack_counts), task=task)
    return updated
