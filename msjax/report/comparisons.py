"""Paired significance tests between scores.

A family is a set of comparisons that share one 5% error rate through the Bonferroni correction.
"""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

from msjax.analysis.intervals import Estimate
from msjax.study.results import StudyScores
from msjax.study.scores import MetricKey


class Comparison(NamedTuple):
    """The difference between two scores.

    Attributes:
        first: The name of the first score.
        second: The name of the second score.
        difference: The first minus the second, with a Bonferroni-corrected confidence interval.
        has_one_seed: Whether either has a single seed, so that training noise is unmeasured.
    """

    first: str
    second: str
    difference: Estimate
    has_one_seed: bool

    @property
    def is_significant(self) -> bool:
        """Whether the first score is significantly higher."""
        return self.difference.low > 0 and not self.has_one_seed

    @property
    def limitation(self) -> str:
        """The reason that significance cannot be tested, or an empty string if it can."""
        if not self.difference.has_interval:
            return "no interval"
        return "one seed" if self.has_one_seed else ""


def rank_by_mean(scores: StudyScores, keys: Mapping[str, MetricKey]) -> list[str]:
    """Returns the names of `keys`, from the highest mean to the lowest."""
    return sorted(keys, key=lambda name: -scores.compute_mean(keys[name]))


def compare_scores(
    scores: StudyScores,
    first_key: MetricKey,
    second_key: MetricKey,
    names: tuple[str, str],
    comparison_count: int,
) -> Comparison:
    """Compares two scores, with a Bonferroni correction for `comparison_count` comparisons."""
    seed_count = min(len(scores.scores[first_key]), len(scores.scores[second_key]))
    difference = scores.estimate_difference(first_key, second_key, comparison_count)
    return Comparison(*names, difference, has_one_seed=seed_count == 1)


def compare_all_pairs(
    scores: StudyScores, keys: Mapping[str, MetricKey], family_count: int = 1
) -> list[Comparison]:
    """Compares each pair of `keys`, with the higher score first.

    The 5% error rate is divided between `family_count` such sets of comparisons.
    """
    comparison_count = family_count * math.comb(len(keys), 2)
    return [
        compare_scores(scores, keys[first], keys[second], (first, second), comparison_count)
        for first, second in itertools.combinations(rank_by_mean(scores, keys), 2)
    ]


def find_tied_with_largest(scores: StudyScores, keys: Mapping[str, MetricKey]) -> list[str]:
    """Returns the names in `keys` whose score is not significantly below the largest score.

    All `keys` belong to one model. An empty result means that every two-sided test against the
    largest score is significant (an intersection-union test), so no multiple-testing correction is
    needed.
    """
    largest, *lower_ranked = rank_by_mean(scores, keys)
    return [
        name
        for name in lower_ranked
        if not scores.estimate_difference(keys[largest], keys[name]).low > 0
    ]
