"""The perceptual score (Gat et al. 2021; Godfrey et al. 2023, section 4).

It is a permutation importance: the drop in a model's score when a band group is permuted between
the test examples.

Class counts [U, 3, K] are the true positives, support and predicted positives of K classes in U
clusters (test scenes). Statistics have 1 + K columns: the overall score, and then one per class.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from msjax.analysis import arguments, scoring
from msjax.analysis.intervals import (
    DROP_RANGE,
    RELATIVE_DROP_RANGE,
    UNBOUNDED_RANGE,
    Estimate,
    estimate_mean,
)
from msjax.analysis.permutation import count_permuted_outcomes, is_sensitive_to_channels
from msjax.analysis.statistics import Statistic
from msjax.core.perturbation import Channels
from msjax.core.predictor import PredictFunction
from msjax.core.types import Dataset, Task
from msjax.data.arrays import as_dataset
from msjax.tasks import metrics
from msjax.tasks.factory import exclude_classes

DROP_RANGES = {
    "drop": DROP_RANGE,
    "model_normalized": RELATIVE_DROP_RANGE,
    "task_normalized": UNBOUNDED_RANGE,
}


@dataclasses.dataclass(frozen=True)
class PerceptualScore:
    """A model's reliance on a band group. Each number has `.low` and `.high`.

    Attributes:
        clean: The score without a permutation: accuracy, or mean IoU for segmentation.
        shuffled: The mean score with the group permuted.
        drop: `clean - shuffled`.
        model_normalized: `drop / clean`.
        task_normalized: `drop` divided by the score of always predicting the majority class.
        per_class: The same for each class's recall or IoU. `task_normalized` keeps the overall
            denominator, since the majority predictor scores 0 on the other classes.
    """

    clean: Estimate
    shuffled: Estimate
    drop: Estimate
    model_normalized: Estimate
    task_normalized: Estimate
    per_class: tuple[PerceptualScore, ...] = dataclasses.field(default=(), repr=False)


def perceptual_score(
    key: Array,
    predict: PredictFunction | Sequence[PredictFunction],
    data: Dataset | Sequence[ArrayLike],
    *,
    groups: Mapping[str, Channels],
    permutations: int = 10,
    scenes: ArrayLike | None = None,
    majority: int | str | None = None,
    unscored: arguments.Classes | None = None,
    batch_size: int | None = None,
) -> dict[str, PerceptualScore]:
    """Measures a model's reliance on each band group.

    Each permutation is sampled over the full dataset, and may pair an example with itself. A large
    segmentation dataset is permuted within random subsets, which has the same expected result.

    Args:
        key: Seeds the permutations, which all groups share.
        predict: A pure function from images to logits. A list of them, one for each training seed,
            gives their mean, with intervals that include the variance between seeds.
        data: Images [N, H, W, C] and labels [N] or [N, H, W], or a dataset.
        groups: The channels of each named group: indices, a boolean mask, or band names if
            `predict` has `.bands`.
        permutations: The number of permutations to average.
        scenes: The scene id of each example, as in `evaluate`.
        majority: The index or name of the majority class of the training data. Default:
            `predict.majority`, or else the majority class of `data`.
        unscored: The classes to exclude from mean IoU, as in `evaluate`.
        batch_size: The maximum number of images to run at once. It does not change the result.

    Raises:
        UserError: If an argument has the wrong shape or range, or is an unknown name.
    """
    dataset, models = as_dataset(data, scenes), arguments.list_seed_models(predict)
    excluded_classes = arguments.get_excluded_classes(models[0], unscored)
    task = exclude_classes(dataset.info.task, excluded_classes)
    masks = arguments.get_group_masks(models[0], groups, dataset.info.channel_count)
    seed_counts = count_permuted_outcomes(key, models, dataset, masks, permutations, batch_size)
    support = seed_counts[0].clean[:, metrics.SUPPORT].sum(0)
    majority_class = _get_majority_class(models[0], majority, support)
    arguments.check_excluded_classes(excluded_classes, len(support))

    scores = {}
    for group, mask in masks.items():
        seed_statistics = []
        for model, counts in zip(models, seed_counts, strict=True):
            fields = compute_perceptual_statistics(
                counts.clean,
                counts.shuffled[group],
                counts.by_source[group],
                majority_class,
                task=task,
            )
            is_unchanged = (counts.shuffled[group] == counts.clean[:, None]).all()
            if is_unchanged and not is_sensitive_to_channels(model, dataset, mask, batch_size):
                # The model ignores these channels, so the drop is exactly 0 on any test set.
                fields |= {name: fields[name].as_exact() for name in DROP_RANGES}
            seed_statistics.append(fields)
        overall, *per_class = (
            _estimate_column(seed_statistics, column, task) for column in range(1 + len(support))
        )
        scores[group] = dataclasses.replace(overall, per_class=tuple(per_class))
    return scores


def _get_majority_class(
    model: PredictFunction, majority: int | str | None, support: np.ndarray
) -> int:
    if majority is None:
        majority = getattr(model, "majority", None)
    if majority is None:
        majority = int(support.argmax())
    class_index = arguments.get_class_index(model, majority, "majority")
    arguments.check_class_indices([class_index], len(support), "majority")
    return class_index


def _estimate_column(
    seed_statistics: Sequence[Mapping[str, Statistic]], column: int, task: Task
) -> PerceptualScore:
    """Returns the mean over seeds of one of the 1 + K columns."""
    score_range = scoring.get_score_range(task)
    ranges = {"clean": score_range, "shuffled": score_range} | DROP_RANGES
    estimates = {
        name: estimate_mean([fields[name][column] for fields in seed_statistics], metric_range)
        for name, metric_range in ranges.items()
    }
    return PerceptualScore(**estimates, per_class=())


def compute_perceptual_statistics(
    clean: np.ndarray,
    shuffled: np.ndarray,
    by_source: np.ndarray | None,
    majority: int,
    *,
    task: Task,
) -> dict[str, Statistic]:
    """Returns each numeric field [1 + K] of `PerceptualScore`, for one group and one seed.

    Args:
        clean: The class counts [U, 3, K] without a permutation.
        shuffled: The class counts [U, P, 3, K] under P permutations of the group.
        by_source: The same outcomes, summed by the cluster that supplied the permuted bands. If
            None, the drops have no interval.
        majority: The index of the majority class.
        task: Defines the metrics.
    """
    clean_scores = scoring.compute_score_columns(clean, task=task)
    drop = scoring.compute_permutation_drop(clean_scores, shuffled, by_source, task=task)
    baseline_counts = task.count_baseline_outcomes(clean[:, metrics.SUPPORT], majority)
    baseline_score = scoring.compute_score_columns(baseline_counts, task=task)[:1]
    return {
        "clean": clean_scores,
        "shuffled": clean_scores - drop,
        "drop": drop,
        "model_normalized": drop / clean_scores,
        "task_normalized": drop / baseline_score,
    }
