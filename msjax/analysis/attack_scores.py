"""The public analysis of a model's scores under attack, with checks for gradient masking.

Gradient masking means that uninformative gradients make attacks fail, so a model looks more robust
than it is. A budget (epsilon) is the maximum size of a perturbation.
"""

import dataclasses
from collections import ChainMap
from collections.abc import Sequence

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from msjax.analysis import arguments, gradient_masking, scoring, statistics
from msjax.analysis.attack_budgets import compute_budgets
from msjax.analysis.attack_summary import summarize_attacks
from msjax.analysis.attack_sweep import ATTACK_NAMES, AttackEvaluator, AttackIterations
from msjax.analysis.conditions import Condition
from msjax.analysis.gradient_masking import MaskingCheck
from msjax.analysis.intervals import Estimate, estimate_mean
from msjax.attacks.presets import DEFAULT_PGD_STEPS
from msjax.attacks.problem import broadcast_budget, check_positive_integer
from msjax.core.errors import UserError, make_unknown_name_error
from msjax.core.perturbation import Channels, get_channel_mask
from msjax.core.predictor import PredictFunction
from msjax.core.types import Dataset, Task
from msjax.data.arrays import as_dataset
from msjax.runtime import sharding
from msjax.runtime.batching import get_batch_spec
from msjax.runtime.tracing import factorize_predictor
from msjax.tasks.factory import exclude_classes

# The name of the only band group, which is all of the attacked channels.
_GROUP = "all"


@dataclasses.dataclass(frozen=True)
class AttackScores:
    """Accuracy, or mean IoU for segmentation, under attack. Each score has `.low` and `.high`.

    Attributes:
        clean: The score without an attack.
        epsilons: The budgets.
        scores: The score at each budget, by attack name.
        checks: The checks for gradient masking.
    """

    clean: Estimate
    epsilons: tuple[float, ...]
    scores: dict[str, tuple[Estimate, ...]]
    checks: tuple[MaskingCheck, ...]

    @property
    def failed(self) -> tuple[str, ...]:
        """The names of the checks that failed. If there are any, the scores may be too high."""
        return tuple(check.name for check in self.checks if check.failed)

    @property
    def inconclusive(self) -> tuple[str, ...]:
        """The names of the checks with a violation that exceeds 0.02 but is not significant."""
        return tuple(check.name for check in self.checks if check.verdict == "inconclusive")


def attack_scores(
    key: Array,
    predict: PredictFunction,
    data: Dataset | Sequence[ArrayLike],
    *,
    epsilons: Sequence[float],
    attacks: Sequence[str] = ("worst",),
    bands: Channels | None = None,
    band_weights: Sequence[float] | None = None,
    surrogate: PredictFunction | None = None,
    checks: bool = True,
    steps: int = DEFAULT_PGD_STEPS,
    strong_steps: int | None = None,
    restarts: int = 1,
    scenes: ArrayLike | None = None,
    unscored: arguments.Classes | None = None,
    batch_size: int | None = None,
) -> AttackScores:
    """Scores a model on a dataset under each attack and budget.

    Args:
        key: Seeds the random starts.
        predict: A pure function from images to logits.
        data: Images [N, H, W, C] and labels [N] or [N, H, W], or a dataset.
        epsilons: The budgets, such as `(1 / 255, 4 / 255)`.
        attacks: Attack names from docs/attacks.md, except `poster` (an alias of the four FGSM
            variants) and `dynamic` (class removal). `worst` is the strongest attack per example.
        bands: The channels to attack: indices, a boolean mask, or names if `predict` has `.bands`.
            Default: all.
        band_weights: A multiplier of each channel's budget, such as `model.budget(1)` for budgets
            in the units of the raster files instead of the scaled range [0, 1].
        surrogate: Another model of the same task. The `transfer` check computes adversarial images
            for it, and evaluates `predict` on them.
        checks: Whether to check for gradient masking.
        steps: The number of PGD steps.
        strong_steps: The number of APGD steps. Default: 50, or 20 for segmentation.
        restarts: The number of restarts of PGD and APGD.
        scenes: The scene id of each example, as in `evaluate`.
        unscored: The classes to exclude from mean IoU, as in `evaluate`.
        batch_size: The maximum number of images to attack at once.

    Raises:
        UserError: If an argument has the wrong shape or range, or is an unknown name.
    """
    iterations = AttackIterations(steps, strong_steps, restarts)
    _check_sweep_arguments(attacks, epsilons, iterations)
    dataset = as_dataset(data, scenes)
    excluded_classes = arguments.get_excluded_classes(predict, unscored)
    task = exclude_classes(dataset.info.task, excluded_classes)
    batch_spec = get_batch_spec(dataset, batch_size)
    model = sharding.replicate_for_inference(factorize_predictor(predict, batch_spec))
    surrogate_model = None
    if surrogate is not None:
        surrogate_model = sharding.replicate_for_inference(
            factorize_predictor(surrogate, batch_spec)
        )

    levels = tuple(map(float, epsilons))
    conditions = [Condition(_GROUP, name, level) for name in attacks for level in levels]
    if checks:
        conditions += gradient_masking.list_required_conditions([_GROUP], levels)
    if surrogate is None:
        conditions = [condition for condition in conditions if condition.name != "transfer"]
    channel_count = dataset.info.channel_count
    channel_mask = get_channel_mask(bands, channel_count, bands=getattr(predict, "bands", ()))
    budgets = _compute_validated_budgets(conditions, channel_mask, band_weights)

    evaluator = AttackEvaluator(key, model, dataset, iterations, batch_size=batch_size)
    arguments.check_excluded_classes(excluded_classes, evaluator.clean_counts.shape[-1])
    counts = dict(ChainMap(*evaluator.sweep_budgets(budgets, surrogate_model)))
    summary = summarize_attacks(counts, task, cluster_ids=evaluator.cluster_ids)
    clean_counts = statistics.sum_by_cluster(evaluator.clean_counts, evaluator.cluster_ids)
    margins = summary.violation_margins if checks else {}
    return AttackScores(
        clean=_estimate_score(clean_counts, task),
        epsilons=levels,
        scores={
            name: tuple(
                _estimate_score(summary.class_counts[Condition(_GROUP, name, level)], task)
                for level in levels
            )
            for name in attacks
        },
        checks=tuple(gradient_masking.evaluate_check(*entry) for entry in margins.items()),
    )


def _check_sweep_arguments(
    attacks: Sequence[str], epsilons: Sequence[float], iterations: AttackIterations
) -> None:
    for name in attacks:
        if name not in ATTACK_NAMES:
            raise make_unknown_name_error("`attacks`", "attack", name, ATTACK_NAMES)
    if np.ndim(epsilons) != 1 or not len(epsilons):
        raise UserError(
            f"`epsilons` must be a list of budgets, such as (1 / 255, 4 / 255); got {epsilons}.",
            key="epsilons",
        )
    check_positive_integer(iterations.steps, "steps")
    check_positive_integer(iterations.restarts, "restarts")
    if iterations.strong_steps is not None:
        check_positive_integer(iterations.strong_steps, "strong_steps")


def _compute_validated_budgets(
    conditions: Sequence[Condition], channel_mask: np.ndarray, band_weights: Sequence[float] | None
) -> dict[Condition, np.ndarray]:
    """Returns each condition's budget [C]; raises `UserError` for a bad level or band weight."""
    channel_count = len(channel_mask)
    for condition in conditions:
        broadcast_budget(condition.level or 0, channel_count, "epsilons")
    weights = broadcast_budget(
        1 if band_weights is None else band_weights, channel_count, "band_weights"
    )
    channel_groups = {_GROUP: np.flatnonzero(channel_mask).tolist()}
    return compute_budgets(conditions, channel_groups, np.asarray(weights))


def _estimate_score(class_counts: np.ndarray, task: Task) -> Estimate:
    score = scoring.compute_score(class_counts, task=task)
    return estimate_mean(score, scoring.get_score_range(task))
