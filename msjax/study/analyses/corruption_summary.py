"""Averages the scores of a corruption sweep over severities, families and all corruptions.

A condition is a corruption, a severity and a target (the corrupted band group). A family is a
category of corruptions, such as noise or blur. The metric `share_lost` is the relative score drop:
(clean - corrupted) / clean.
"""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from msjax.analysis import statistics
from msjax.analysis.conditions import Condition
from msjax.analysis.intervals import DIFFERENCE_RANGE, estimate_mean
from msjax.analysis.statistics import Statistic

type ConditionScores = Mapping[Condition, Statistic]
type SummaryScores = Iterator[tuple[Condition, str, Statistic]]


class SweepScores(NamedTuple):
    """The accuracy or mean IoU of one trained model, on clean data and under each condition."""

    clean: Statistic
    corrupted: ConditionScores


def summarize_sweep(
    scores: SweepScores,
    reference: SweepScores,
    families: Mapping[str, Sequence[str] | None],
    metric: str,
) -> SummaryScores:
    """Yields the condition, metric and statistic of each mean.

    The corruption errors are those of Hendrycks and Dietterich: a model's error rates summed over
    severities, divided by the reference's. The relative error first subtracts each model's clean
    error rate. The reference is corrupted in all bands, so every group has the same denominator.

    Args:
        scores: The scores of the model to summarize.
        reference: The scores of the model that corruption errors are relative to.
        families: The corruptions to average under each name; None means all that were swept.
        metric: The name of the primary metric.
    """
    conditions: dict[str, dict[str, list[Condition]]] = collections.defaultdict(dict)
    for condition in scores.corrupted:
        conditions[condition.bands].setdefault(condition.name, []).append(condition)
    for target, conditions_by_name in conditions.items():
        summaries = {
            name: _summarize_corruption(severity_conditions, scores, reference, metric)
            for name, severity_conditions in conditions_by_name.items()
        }
        for name, summary in summaries.items():
            for summary_metric, score in summary.items():
                yield Condition(target, name), summary_metric, score
        for family, members in families.items():
            names = [name for name in members or summaries if name in summaries]
            for summary_metric, score in _average_summaries([summaries[name] for name in names]):
                yield Condition(target, family), summary_metric, score
            severities = {
                condition.level or 0 for name in names for condition in conditions_by_name[name]
            }
            for severity in sorted(severities):
                member_conditions = [Condition(target, name, severity) for name in names]
                if all(condition in scores.corrupted for condition in member_conditions):
                    mean = _average_conditions(scores.corrupted, member_conditions)
                    yield Condition(target, family, severity), metric, mean


def _average_conditions(scores: ConditionScores, conditions: Sequence[Condition]) -> Statistic:
    return statistics.compute_mean(scores[condition] for condition in conditions)


def _average_summaries(
    summaries: Sequence[Mapping[str, Statistic]],
) -> Iterator[tuple[str, Statistic]]:
    """Yields the mean of each metric that all `summaries` have."""
    for metric in dict.fromkeys(metric for summary in summaries for metric in summary):
        if all(metric in summary for summary in summaries):
            yield metric, statistics.compute_mean(summary[metric] for summary in summaries)


def _summarize_corruption(
    conditions: Sequence[Condition], scores: SweepScores, reference: SweepScores, metric: str
) -> dict[str, Statistic]:
    """Returns the metrics of one corruption and target, averaged over its severities."""
    score = _average_conditions(scores.corrupted, conditions)
    summary = {metric: score, "share_lost": (scores.clean - score) / scores.clean}
    reference_conditions = [condition._replace(bands="all") for condition in conditions]
    if all(condition in reference.corrupted for condition in reference_conditions):
        reference_score = _average_conditions(reference.corrupted, reference_conditions)
        summary["corruption_error"] = _divide_errors(1 - score, 1 - reference_score)
        summary["relative_corruption_error"] = _divide_errors(
            scores.clean - score, reference.clean - reference_score
        )
    return summary


def _divide_errors(error: Statistic, reference_error: Statistic) -> Statistic:
    """Returns `error / reference_error`, or NaN if `reference_error` is not positive.

    The ratio has no confidence interval if that of `reference_error` includes 0.
    """
    if not reference_error.value > 1e-9:  # The threshold allows for rounding error. NaN fails it.
        return statistics.create_point_statistic(np.nan)
    ratio = error / reference_error
    if estimate_mean(reference_error, DIFFERENCE_RANGE).low > 0:
        return ratio
    return dataclasses.replace(ratio, deviations=np.full_like(ratio.deviations, np.nan))
