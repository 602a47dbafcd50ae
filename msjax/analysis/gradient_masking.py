"""Checks for gradient masking, which makes a model look more robust than it is.

The checks follow Athalye et al. (2018). Each compares the accuracy under a white-box attack with an
expected upper bound, such as the accuracy under a weaker attack. Its violation margin, or `excess`,
is the accuracy minus that bound. A condition is a band group, an attack and a budget (`level`).
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msjax.analysis import scoring
from msjax.analysis.conditions import UNBOUNDED_CONDITION, Condition, CountsByCondition
from msjax.analysis.intervals import DIFFERENCE_RANGE, Estimate, estimate_mean
from msjax.analysis.statistics import Statistic
from msjax.analysis.worst_case import iterate_conditions_within_budget
from msjax.core.types import Task

FAILURE_DESCRIPTIONS = {
    "budget": "accuracy is higher at a larger budget",
    "steps": "accuracy under PGD exceeds accuracy under FGSM",
    "unbounded": "accuracy stays high under an unbounded attack",
    "noise": "random noise beats the white-box attack",
    "transfer": "an attack made for another model beats the white-box attack",
}
# The largest violation margin that passes, as a difference of accuracies.
TOLERANCE = 0.02
# The highest accuracy that passes when the attack may use the full value range.
_MAX_UNBOUNDED_ACCURACY = {"classification": 0.05, "segmentation": 0.25}


class MaskingCheck(NamedTuple):
    """The result of one check for gradient masking.

    Attributes:
        name: A key of `FAILURE_DESCRIPTIONS`.
        excess: The violation margin: by how much an accuracy exceeds its expected upper bound, in
            the most severe of the check's comparisons.
    """

    name: str
    excess: Estimate

    @property
    def failed(self) -> bool:
        """Whether `excess` is over `TOLERANCE` and significantly above 0."""
        return bool(self.excess > TOLERANCE and self.excess.low > 0)

    @property
    def verdict(self) -> str:
        """`FAILED`, `passed`, or `inconclusive` if `excess` is too high but not significant."""
        if self.excess <= TOLERANCE:
            return "passed"
        return "FAILED" if self.failed else "inconclusive"

    def __repr__(self) -> str:
        """Returns the verdict, the meaning of a failure, and the excess."""
        description = f", {FAILURE_DESCRIPTIONS[self.name]}" if self.failed else ""
        return f"{self.name}: {self.verdict}{description}; excess {self.excess!r}"


def evaluate_check(name: str, margin: Statistic) -> MaskingCheck:
    """Returns the result of the check `name`, given its entry of `compute_violation_margins`."""
    return MaskingCheck(name, estimate_mean(margin, DIFFERENCE_RANGE))


def list_required_conditions(groups: Sequence[str], levels: Sequence[float]) -> list[Condition]:
    """Returns the conditions that the checks compare, for these band groups and budgets."""
    sweep = itertools.product(groups, ("fgsm", "pgd", "noise"), levels)
    transfers = (Condition(group, "transfer", max(levels)) for group in groups)
    return [*itertools.starmap(Condition, sweep), *transfers, UNBOUNDED_CONDITION]


def compute_violation_margins(counts: CountsByCondition, *, task: Task) -> dict[str, Statistic]:
    """Returns the most severe violation margin of each check whose conditions are in `counts`.

    The checks compare accuracy, for segmentation too, since that is what the attacks minimize. The
    intervals are Bonferroni-corrected for all comparisons.

    Args:
        counts: Class counts [U, 3, K] of U test scenes and K classes, under each attack.
        task: Selects the accuracy limit of the `unbounded` check.
    """
    accuracies = {condition: scoring.compute_accuracy(counts[condition]) for condition in counts}
    comparisons = list(_compare_accuracies(accuracies))
    if UNBOUNDED_CONDITION in accuracies:
        margin = accuracies[UNBOUNDED_CONDITION] - _MAX_UNBOUNDED_ACCURACY[task.name]
        comparisons.append(("unbounded", margin))
    # The tests are one-sided, so each is half of a two-sided comparison.
    comparison_count = max(len(comparisons) / 2, 1)
    by_check: dict[str, list[Statistic]] = {name: [] for name in FAILURE_DESCRIPTIONS}
    for name, margin in comparisons:
        by_check[name].append(dataclasses.replace(margin, comparison_count=comparison_count))
    return {
        name: max(margins, key=_get_violation_sort_key)
        for name, margins in by_check.items()
        if margins
    }


def _get_violation_sort_key(margin: Statistic) -> tuple[bool, float]:
    """Returns a sort key that ranks significant violations first, and then larger ones."""
    return evaluate_check("", margin).failed, margin.value


def _compare_accuracies(
    accuracies: Mapping[Condition, Statistic],
) -> Iterator[tuple[str, Statistic]]:
    """Yields the check name and the violation margin of each comparison with a PGD condition."""
    for condition, pgd_accuracy in accuracies.items():
        if condition.name != "pgd":
            continue
        for weaker in iterate_conditions_within_budget(condition, accuracies):
            if weaker.name == "pgd" and weaker != condition:
                yield "budget", pgd_accuracy - accuracies[weaker]
        white_box_accuracy = accuracies.get(condition._replace(name="worst"), pgd_accuracy)
        for check_name, accuracy, baseline_name in (
            ("steps", pgd_accuracy, "fgsm"),
            ("noise", white_box_accuracy, "noise"),
            ("transfer", white_box_accuracy, "transfer"),
        ):
            baseline = condition._replace(name=baseline_name)
            if baseline in accuracies:
                yield check_name, accuracy - accuracies[baseline]
