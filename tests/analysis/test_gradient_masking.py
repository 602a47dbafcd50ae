"""The checks that detect gradient masking by comparing accuracies under different attacks."""

import numpy as np
import pytest

from msjax.analysis import gradient_masking
from msjax.analysis.conditions import Condition
from msjax.tasks.classification import Classification

# The number of correct examples out of 100, by attack and budget, for which all checks pass.
PASSING_COUNTS = {
    ("pgd", 1): 50,
    ("pgd", 2): 30,
    ("fgsm", 1): 49,
    ("noise", 1): 90,
    ("unbounded", 255): 0,
}


def run_checks(correct_counts, scene_count=100):
    """Returns the check results for 100 examples that are divided among `scene_count` scenes."""
    counts = {}
    for (name, level), correct_count in correct_counts.items():
        # Each example's true positives, support and predicted positives, for a single class.
        outcomes = np.stack([np.arange(100) < correct_count, np.ones(100), np.ones(100)], 1)
        counts[Condition("all", name, level)] = outcomes.reshape(scene_count, -1, 3, 1).sum(1)
    margins = gradient_masking.compute_violation_margins(counts, task=Classification())
    return [gradient_masking.evaluate_check(name, margin) for name, margin in margins.items()]


def test_all_checks_pass_without_masking():
    assert [check.verdict for check in run_checks(PASSING_COUNTS)] == ["passed"] * 4


@pytest.mark.parametrize(
    ("attack", "level", "correct_count", "expected"),
    [
        ("pgd", 2, 70, "budget"),
        ("fgsm", 1, 20, "steps"),
        ("noise", 1, 20, "noise"),
        ("unbounded", 255, 30, "unbounded"),
    ],
)
def test_only_the_violated_check_fails(attack, level, correct_count, expected):
    checks = run_checks(PASSING_COUNTS | {(attack, level): correct_count})
    assert [check.name for check in checks if check.failed] == [expected]


@pytest.mark.parametrize(("scene_count", "extra_correct_count"), [(2, 40), (100, 3)])
def test_check_is_inconclusive_if_violation_is_not_significant(scene_count, extra_correct_count):
    (check,) = run_checks({("pgd", 1): 50 + extra_correct_count, ("fgsm", 1): 50}, scene_count)
    assert (check.name, check.verdict, check.failed) == ("steps", "inconclusive", False)
