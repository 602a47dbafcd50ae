"""The `attacks` analysis: scores under adversarial attacks, and checks for gradient masking.

A run is one model with one training seed. A condition is one combination of bands, attack and
budget. `worst` is the worst case over the attacks. `transfer` applies the adversarial
examples of a surrogate: the same model with another seed. The stored array `tallies` contains class
counts: the true positives, labels and predictions of each class, for each cluster of examples
(usually a scene).
"""

import collections
import functools
from collections.abc import Iterator, Mapping, Sequence

import jax
import numpy as np

from msjax.analysis import gradient_masking, scoring
from msjax.analysis.attack_budgets import compute_budgets
from msjax.analysis.attack_summary import AttackSummary, summarize_attacks
from msjax.analysis.attack_sweep import ATTACK_NAMES, AttackEvaluator, AttackIterations
from msjax.analysis.conditions import Condition
from msjax.analysis.intervals import DIFFERENCE_RANGE, PROPORTION_RANGE, RATIO_RANGE
from msjax.analysis.statistics import create_point_statistic, sum_by_cluster
from msjax.core.errors import UserError
from msjax.core.predictor import Fused
from msjax.models import serialization
from msjax.runtime import distributed, sharding
from msjax.study.analyses import attack_config
from msjax.study.analyses.attack_config import (
    CLASS_REMOVAL,
    CLASS_REMOVAL_PREFIX,
    FULL_SCALE_BUDGET,
    AttackSweepConfig,
)
from msjax.study.analyses.attack_thumbnails import render_attack_examples
from msjax.study.analyses.base import (
    Analysis,
    AnalysisContext,
    RunCounts,
    StudyContext,
    validate_choices,
)
from msjax.study.counts_format import Counts
from msjax.study.dataset_summary import DatasetSummary
from msjax.study.layout import WorkdirLayout
from msjax.study.plan import Run
from msjax.study.score_table import ScoreTable, StudyInfo
from msjax.study.scores import MetricKey, Scores, score_class_counts, score_overall
from msjax.study.targets import BandTargets

# The `analysis` column of the checks for gradient masking.
MASKING_CHECKS = "masking"

_RANDOM_SEED = 2
_METRIC_RANGES = {
    "hidden": PROPORTION_RANGE,  # Class removal: the fraction of the class that changed.
    "kept": PROPORTION_RANGE,  # Class removal: the fraction of other pixels that did not change.
    "accuracy_ratio": RATIO_RANGE,
    "miou_ratio": RATIO_RANGE,
    "excess": DIFFERENCE_RANGE,  # The violation margin of a gradient-masking check.
}

type _Context = AnalysisContext[AttackSweepConfig]
type _Budgets = Mapping[Condition, np.ndarray]


class AttackAnalysis(Analysis[AttackSweepConfig]):
    """Evaluates each model on adversarial test examples.

    Runs are never batched: the images must contain only the bands of the attacked model, so that
    its random starting points do not depend on other models.
    """

    name = "attacks"
    config_type = AttackSweepConfig
    is_default = True
    extra_result_names = (MASKING_CHECKS,)
    metric_ranges = _METRIC_RANGES

    def validate_config(self, config: AttackSweepConfig) -> None:
        """Rejects unknown attacks, and budgets above 255 with `attacks.units=scaled`."""
        choices = (*ATTACK_NAMES, attack_config.FGSM_VARIANTS_ALIAS, CLASS_REMOVAL)
        validate_choices(config.names, choices, key="attacks.names", kind="attack")
        if config.units == "scaled" and max(config.budgets) > FULL_SCALE_BUDGET:
            raise UserError(
                "attacks.budgets are in 1 / 255 of the scaled range, so at most 255; got "
                f"{max(config.budgets):g}. For the units of the files, set attacks.units=native.",
                key="attacks.budgets",
            )

    def validate_targets(self, config: AttackSweepConfig, targets: BandTargets) -> None:
        """Rejects unknown groups and bands."""
        targets.validate_names(config.bands, "attacks.bands")

    def validate_dataset(self, config: AttackSweepConfig, study: StudyContext) -> None:
        """Rejects band weights, budgets and classes that do not fit the dataset."""
        attack_config.parse_band_weights(config, study.dataset.bands)
        attack_config.check_native_budgets(config, study.dataset)
        attack_config.list_removed_classes(config, study.dataset)

    def list_conditions(self, config: AttackSweepConfig, study: StudyContext) -> list[Condition]:
        """Returns the requested attacks, and those that the gradient-masking checks need."""
        return attack_config.list_attack_conditions(config, study.plan.targets, study.dataset)

    def filter_conditions(
        self, conditions: Sequence[Condition], run: Run, study: StudyContext
    ) -> Sequence[Condition]:
        """Omits the transfer attack while the run has no surrogate."""
        # Another job may be saving the surrogate, so one process decides for all.
        if distributed.run_on_primary_process(
            functools.partial(_has_surrogate, run, study.workdir)
        ):
            return conditions
        return [condition for condition in conditions if not self.is_cross_run(condition)]

    def is_cross_run(self, condition: Condition) -> bool:
        """Returns whether `condition` is a transfer attack, which needs another seed."""
        return condition.name == "transfer"

    def compute_counts(
        self, context: _Context, conditions: Sequence[Condition]
    ) -> Iterator[Mapping[Run, Counts]]:
        """Yields the class counts of each attack as it completes, with its arrays for figures."""
        (run,), (model,), config = context.runs, context.models, context.config
        evaluator = AttackEvaluator(
            jax.random.key(_RANDOM_SEED),
            model,
            context.test_split,
            AttackIterations(config.steps, config.strong_steps, config.restarts),
            batch_size=context.study.batch_size,
        )
        budgets = _compute_channel_budgets(conditions, context)
        figure_arrays = _compute_figure_arrays(evaluator, budgets, context)
        surrogate = _load_surrogate(context) if any(map(self.is_cross_run, conditions)) else None
        for counts in _sweep_attacks(evaluator, budgets, surrogate, context):
            for condition, arrays in counts.items():
                class_counts = {"tallies": arrays.pop("tallies")}
                counts[condition] = class_counts | figure_arrays[condition] | arrays
            yield {run: counts}

    def compute_scores(self, stored: RunCounts, study: StudyInfo) -> Scores:
        """Yields each attack's scores and their ratios to the clean scores, and then the checks."""
        conditions = sorted(stored.counts, key=_get_sort_key)
        class_counts = {condition: stored.counts[condition]["tallies"] for condition in conditions}
        # Only counts that were migrated from format version 1 have this array.
        accuracy_counts = {
            condition: stored.counts[condition].get("accuracy_tallies", class_counts[condition])
            for condition in conditions
        }
        summary = summarize_attacks(class_counts, study.data.task, accuracy_counts=accuracy_counts)

        template = MetricKey(stored.run.model, self.name, Condition(), "")
        clean_scores = {
            key.metric: score
            for key, score in score_overall(template, stored.clean_arrays["tallies"], study.data)
        }
        for condition in summary.class_counts:
            key = template._replace(condition=condition)
            for score_key, score in _score_attack(key, stored.counts, summary, study.data):
                yield score_key, score
                if score_key.metric in clean_scores:
                    ratio = score / clean_scores[score_key.metric]
                    yield score_key._replace(metric=f"{score_key.metric}_ratio"), ratio
        for check_name, margin in summary.violation_margins.items():
            key = MetricKey(stored.run.model, MASKING_CHECKS, Condition("", check_name), "excess")
            yield key, margin
            has_failed = gradient_masking.evaluate_check(check_name, margin).failed
            yield key._replace(metric="failed"), create_point_statistic(float(has_failed))

    def collect_arrays(self, table: ScoreTable, stored: RunCounts) -> None:
        """Adds the first seed's arrays of each model that has clean scores, for the figures."""
        if stored.clean_arrays:
            table.attack_counts.setdefault(stored.run.model, stored.counts)

    def is_exact(self, key: MetricKey, table: ScoreTable) -> bool:
        """Returns whether `key` is a ratio for bands that the model does not read: exactly 1."""
        is_ratio = key.metric.endswith("_ratio")
        return is_ratio and not table.reads_target(key.model, key.condition.bands)


def _get_surrogate_run(run: Run) -> Run:
    """Returns the run whose adversarial examples attack `run`: seed 0, or seed 1 for seed 0."""
    return run._replace(seed=0 if run.seed else 1)


def _has_surrogate(run: Run, workdir: WorkdirLayout) -> bool:
    surrogate_directory = workdir.get_model_directory(_get_surrogate_run(run))
    if not surrogate_directory.exists():
        return False
    metadata = serialization.read_metadata(workdir.get_model_directory(run))
    return metadata == serialization.read_metadata(surrogate_directory)


def _load_surrogate(context: _Context) -> Fused:
    directory = context.study.workdir.get_model_directory(_get_surrogate_run(context.runs[0]))
    surrogate = serialization.load(directory).factorize(len(context.bands))
    return sharding.replicate_for_inference(surrogate)


def _compute_channel_budgets(conditions: Sequence[Condition], context: _Context) -> _Budgets:
    """Returns the budget [C] of each condition, on the normalized [0, 1] range."""
    weights = attack_config.parse_band_weights(context.config, context.study.dataset.bands)
    scaling = context.test_split.scaling
    is_scaled = context.config.units == "scaled"
    return compute_budgets(
        conditions,
        context.target_channels,
        np.array([weights[band] for band in context.bands]),
        full_scale=FULL_SCALE_BUDGET if is_scaled else np.subtract(scaling.high, scaling.low),
    )


def _select_budgets(budgets: _Budgets, attack_name: str) -> tuple[list[Condition], np.ndarray]:
    """Returns the B conditions of one attack, and their budgets [B, C]."""
    conditions = [condition for condition in budgets if condition.name == attack_name]
    return conditions, np.array([budgets[condition] for condition in conditions])


def _is_class_removal(condition: Condition) -> bool:
    return condition.name.startswith(CLASS_REMOVAL_PREFIX)


def _compute_figure_arrays(
    evaluator: AttackEvaluator, budgets: _Budgets, context: _Context
) -> Counts:
    """Returns the arrays that the report plots.

    These are thumbnails of the first seed's attacked examples at the median budget, and the mean
    spectrum of each class under FGSM (stored as `signatures`).
    """
    arrays: Counts = collections.defaultdict(dict)
    levels = sorted(context.config.budgets)
    median_level = levels[len(levels) // 2]
    for condition, budget in budgets.items():
        has_figure = condition.name == "pgd" or _is_class_removal(condition)
        is_first_seed = context.runs[0].seed == 0
        if has_figure and is_first_seed and condition.level == median_level and budget.any():
            arrays[condition] |= render_attack_examples(evaluator, condition.name, budget, context)
    fgsm_conditions, fgsm_budgets = _select_budgets(budgets, "fgsm")
    if fgsm_conditions:
        spectra = evaluator.compute_class_mean_spectra(fgsm_budgets)
        for condition, condition_spectra in zip(fgsm_conditions, spectra, strict=True):
            arrays[condition]["signatures"] = condition_spectra
    return arrays


def _sweep_attacks(
    evaluator: AttackEvaluator, budgets: _Budgets, surrogate: Fused | None, context: _Context
) -> Iterator[Counts]:
    """Yields the counts by cluster of the untargeted attacks, and then of each class removal.

    Class removal also stores `hiding`, the pixel counts for the metrics `hidden` and `kept`.
    """
    sum_arrays = functools.partial(_sum_arrays_by_cluster, evaluator)
    untargeted = {key: budget for key, budget in budgets.items() if not _is_class_removal(key)}
    for counts in evaluator.sweep_budgets(untargeted, surrogate):
        yield {condition: sum_arrays(tallies=counts[condition]) for condition in counts}

    for name in dict.fromkeys(condition.name for condition in filter(_is_class_removal, budgets)):
        conditions, attack_budgets = _select_budgets(budgets, name)
        class_index = context.study.dataset.classes.index(name.removeprefix(CLASS_REMOVAL_PREFIX))
        class_counts, removal_counts = evaluator.count_class_removal(class_index, attack_budgets)
        yield {
            condition: sum_arrays(tallies=class_counts[index], hiding=removal_counts[index])
            for index, condition in enumerate(conditions)
        }


def _sum_arrays_by_cluster(
    evaluator: AttackEvaluator, **arrays: np.ndarray
) -> dict[str, np.ndarray]:
    return {name: sum_by_cluster(array, evaluator.cluster_ids) for name, array in arrays.items()}


def _get_sort_key(condition: Condition) -> tuple[bool, str, str, float | None]:
    """Orders conditions independently of when they were computed, with the worst case first."""
    return condition.name != "worst", condition.name, condition.bands, condition.level


def _score_attack(
    key: MetricKey, counts: Counts, summary: AttackSummary, dataset: DatasetSummary
) -> Scores:
    """Yields the scores of `key.condition`. A class-removal attack has its class as the label."""
    condition = key.condition
    class_counts = summary.class_counts[condition]
    if _is_class_removal(condition):
        key = key._replace(
            condition=condition._replace(name=CLASS_REMOVAL),
            label=condition.name.removeprefix(CLASS_REMOVAL_PREFIX),
        )
        for index, metric in enumerate(("hidden", "kept")):
            fraction = scoring.compute_proportion(counts[condition]["hiding"][..., index])
            yield key._replace(metric=metric), fraction
        scores = dict(score_overall(key, class_counts, dataset))
    else:
        scores = dict(score_class_counts(key, class_counts, dataset))
    scores[key._replace(metric="accuracy")] = summary.accuracy[condition]
    yield from scores.items()
