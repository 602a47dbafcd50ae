"""The short summary of each section, and the phrases that summaries share.

A `MetricKey` identifies one score of one model. A `Condition` is the perturbation that it was
measured under, and a clean score is measured without one.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msjax.analysis.conditions import Condition
from msjax.analysis.intervals import Estimate
from msjax.report import comparisons
from msjax.report.comparisons import Comparison
from msjax.study.results import StudyScores
from msjax.study.scores import MetricKey

# The rankings under corruption and under attack share one Bonferroni-corrected 5% error rate.
_ROBUSTNESS_FAMILY_COUNT = 2


class Summary(NamedTuple):
    """The answer to one section's question.

    Attributes:
        text: The answer in a few sentences.
        subjects: The models, groups or bands that it identifies as the answer; empty if none.
        comparisons: The significance tests that it reports.
    """

    text: str
    subjects: tuple[str, ...] = ()
    comparisons: tuple[Comparison, ...] = ()


def summarize_missing_analysis(analysis: str) -> Summary:
    """Returns the summary of an analysis that has not run."""
    return Summary(f"Not measured. Add {analysis} to analyses.")


def format_estimate(estimate: Estimate, unit: str = "%") -> str:
    """Returns `estimate` times 100, with its confidence interval in brackets if it has one."""
    if math.isnan(estimate):
        return "undefined"
    text = f"{100 * estimate:z.1f}{unit}"
    if estimate.has_interval:
        text += f" [{100 * estimate.low:z.1f}, {100 * estimate.high:z.1f}]"
    return text


def join_names(names: Sequence[str]) -> str:
    """Returns `a`, `a and b`, or `a, b and c`."""
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def describe_bands(condition: Condition) -> str:
    """Returns the bands that `condition` perturbs, in words."""
    return "all bands" if condition.bands == "all" else condition.bands


def get_clean_keys(scores: StudyScores) -> dict[str, MetricKey]:
    """Returns the key of each model's clean test score."""
    return {model: scores.get_clean_key(model) for model in scores.models}


def find_top_model(scores: StudyScores) -> str:
    """Returns the model with the highest mean clean test score."""
    return comparisons.rank_by_mean(scores, get_clean_keys(scores))[0]


def summarize_ranking(
    scores: StudyScores, keys: Mapping[str, MetricKey], family_count: int = 1
) -> Summary:
    """Returns a summary that compares the highest-scoring model of `keys` with each other one."""
    top_model = comparisons.rank_by_mean(scores, keys)[0]
    all_pairs = comparisons.compare_all_pairs(scores, keys, family_count)
    pairs = tuple(pair for pair in all_pairs if pair.first == top_model)
    text = ""
    if worse_models := [pair.second for pair in pairs if pair.is_significant]:
        text += f" It is significantly better than {join_names(worse_models)}."
    if inconclusive := [pair for pair in pairs if not pair.is_significant]:
        names = join_names([pair.second for pair in inconclusive])
        limitations = sorted({pair.limitation for pair in inconclusive})
        text += f" The comparison with {names} is inconclusive"
        text += f" ({'; '.join(limitations)})." if all(limitations) else "."
    return Summary(text, (top_model,), pairs)


class Degradation(NamedTuple):
    """The effect of one corruption or attack.

    Attributes:
        model: The model that `clause` describes: the best on clean data if it reads the perturbed
            bands, or else the best under the perturbation.
        clause: How that model's score changes, as part of a sentence.
        ranking: Which model scores highest under the perturbation.
    """

    model: str
    clause: str
    ranking: Summary


def describe_degradation(scores: StudyScores, analysis: str, condition: Condition) -> Degradation:
    """Describes the scores under `condition`, of the models that read its bands."""
    keys = {
        model: key
        for model in scores.models
        if (key := MetricKey(model, analysis, condition, scores.metric)) in scores.scores
    }
    affected_keys = {
        model: key for model, key in keys.items() if scores.reads_target(model, condition.bands)
    }
    keys = affected_keys or keys
    ranking = summarize_ranking(scores, keys, _ROBUSTNESS_FAMILY_COUNT)
    (leading_model,) = ranking.subjects
    top_model = find_top_model(scores)
    model = top_model if top_model in keys else leading_model
    clean_score = scores.compute_mean(scores.get_clean_key(model))
    perturbed_score = format_estimate(scores.estimate_mean(keys[model]))
    text = ""
    if ranking.comparisons and scores.compute_mean(keys[leading_model]):
        text = f" The {leading_model} model has the highest score there.{ranking.text}"
    clause = f"the {model} model goes from {100 * clean_score:.1f}% to {perturbed_score}"
    return Degradation(model, clause, ranking._replace(text=text))
