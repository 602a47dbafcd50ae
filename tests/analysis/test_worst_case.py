"""The worst case over attacks, which selects the strongest attack for each example.

A `Condition` is a band group, an attack name and a budget. Class counts [..., 3, K] are the true
positives, support and predicted positives of K classes.
"""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from msjax.analysis.attack_summary import summarize_attacks
from msjax.analysis.conditions import Condition
from msjax.analysis.worst_case import select_worst_case
from msjax.tasks import metrics
from msjax.tasks.classification import Classification
from msjax.tasks.segmentation import Segmentation


@given(seed=st.integers(0, 99))
def test_segmentation_worst_case_is_below_every_attack_and_near_the_minimum(seed):
    generator = np.random.default_rng(seed)
    labels = generator.choice(3, (5, 40), p=[0.8, 0.15, 0.05])
    predictions = np.where(
        generator.random((3, 5, 40)) < 0.6, labels, generator.integers(3, size=(3, 5, 40))
    )
    counts = np.stack([metrics.count_outcomes(predicted, labels, 3) for predicted in predictions])
    actual = metrics.compute_miou(select_worst_case(counts, task=Segmentation()).sum(0))
    assignments = np.array(list(itertools.product(range(3), repeat=5)))
    minimum = metrics.compute_miou(counts[assignments, np.arange(5)].sum(1)).min()
    assert minimum <= actual <= min(minimum + 0.01, *metrics.compute_miou(counts.sum(1)))


def test_summary_lowers_worst_case_only_with_attacks_within_its_budget():
    worst = Condition("all", "worst", 2)
    conditions = [
        worst,
        Condition("all", "transfer", 2),
        Condition("nir", "pgd", 1),
        Condition("all", "pgd", 4),
        Condition("all", "pgd_l2", 2),
    ]
    # Each attack succeeds on a different one of 10 examples.
    counts = {
        condition: np.stack([np.arange(10) != index, np.ones(10), np.ones(10)], 1)[..., None]
        for index, condition in enumerate(conditions)
    }
    summary = summarize_attacks(counts, Classification(), cluster_ids=np.arange(10) // 5)
    assert summary.class_counts[worst][:, metrics.TRUE_POSITIVE, 0].tolist() == [2, 5]
    assert [accuracy.value for accuracy in summary.accuracy.values()] == [0.7, 0.9, 0.9, 0.9, 0.9]
