"""Shapley values of band groups, which attribute a model's score to its bands.

The value of a coalition of groups is the score when all bands outside it are permuted between
examples, by one shared permutation. A group's Shapley value is its mean marginal contribution to a
coalition; its perceptual score (permutation importance) is its contribution when it joins last.

The players are the groups that the model reads, and an order is a sequence in which they join.
Statistics have 1 + K columns: the overall score, and then one for each of K classes.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from msjax.analysis import arguments, scoring, statistics
from msjax.analysis.intervals import DROP_RANGE, Estimate, estimate_mean
from msjax.analysis.permutation import (
    PermutationCounts,
    count_permuted_outcomes,
    create_numpy_generator,
    get_encoded_channel_mask,
)
from msjax.analysis.statistics import Statistic
from msjax.core.errors import UserError
from msjax.core.perturbation import Channels
from msjax.core.predictor import PredictFunction
from msjax.core.types import Dataset, Task
from msjax.data.arrays import as_dataset
from msjax.runtime.batching import get_batch_spec
from msjax.runtime.tracing import factorize_predictor
from msjax.tasks.factory import exclude_classes

MAX_EXACT_GROUP_COUNT = 6
# The counts of hundreds of coalitions would not fit in memory together.
_COALITIONS_PER_PASS = 2**MAX_EXACT_GROUP_COUNT

# The sorted indices of the groups that are not permuted.
type Coalition = tuple[int, ...]
# The coefficient of each coalition's value in the Shapley value of each group index.
type Coefficients = dict[Coalition, dict[int, float]]


@dataclasses.dataclass(frozen=True)
class ShapleyValue:
    """A band group's contribution to a model's accuracy, or to mean IoU for segmentation.

    Attributes:
        value: The Shapley value, with an interval over scenes, seeds and any sampled orders.
        gain: The sum of all groups' values: the clean score minus that with all groups permuted.
        sampling_error: The standard error that is due to sampling orders; 0 for an exact value.
        per_class: The same for each class's recall or IoU.
    """

    value: Estimate
    gain: Estimate
    sampling_error: float
    per_class: tuple[ShapleyValue, ...] = dataclasses.field(default=(), repr=False)


def shapley_values(
    key: Array,
    predict: PredictFunction | Sequence[PredictFunction],
    data: Dataset | Sequence[ArrayLike],
    *,
    groups: Mapping[str, Channels],
    permutations: int = 5,
    orders: int = 8,
    scenes: ArrayLike | None = None,
    unscored: arguments.Classes | None = None,
    batch_size: int | None = None,
) -> dict[str, ShapleyValue]:
    """Computes the Shapley value of each band group. Channels in no group are never permuted.

    The values are exact for up to 6 groups that the model reads, and are sampled for more.

    Args:
        key: Seeds the permutations of examples and the orders of groups.
        predict: A pure function from images to logits, or one for each training seed.
        data: Images [N, H, W, C] and labels [N] or [N, H, W], or a dataset.
        groups: The channels of each named group: indices, a boolean mask, or band names if
            `predict` has `.bands`.
        permutations: The number of permutations of examples to average for each coalition.
        orders: The number of sampled orders in which the groups join a coalition. Half of them
            are the reverse of the others, so it must be even, and at least 4.
        scenes: The scene id of each example, as in `evaluate`.
        unscored: The classes to exclude from mean IoU, as in `evaluate`.
        batch_size: The maximum number of images to run at once. It does not change the result.

    Raises:
        UserError: If an argument has the wrong shape or range, or is an unknown name.
    """
    models = arguments.list_seed_models(predict)
    by_seed = compute_shapley_statistics(
        key,
        models,
        as_dataset(data, scenes),
        groups,
        permutation_count=permutations,
        order_count=orders,
        unscored=arguments.get_excluded_classes(models[0], unscored),
        batch_size=batch_size,
    )
    gains = list(map(compute_gain, by_seed))
    results = {}
    for name, values in zip(groups, zip(*by_seed, strict=True), strict=True):
        overall, *per_class = (
            _estimate_column(values, gains, column) for column in range(len(gains[0].value))
        )
        results[name] = dataclasses.replace(overall, per_class=tuple(per_class))
    return results


def _estimate_column(
    values: Sequence[Statistic], gains: Sequence[Statistic], column: int
) -> ShapleyValue:
    """Returns the mean over seeds of one of the 1 + K columns."""
    column_values = [value[column] for value in values]
    return ShapleyValue(
        value=estimate_mean(column_values, DROP_RANGE),
        gain=estimate_mean([gain[column] for gain in gains], DROP_RANGE),
        # The seeds share their orders, so averaging over them does not reduce this error.
        sampling_error=float(statistics.compute_mean(column_values).sampling_error),
    )


def compute_gain(values: Sequence[Statistic]) -> Statistic:
    """Returns the sum of all groups' values, which does not depend on the sampled orders."""
    total = statistics.combine_linearly(values, [1] * len(values))
    return dataclasses.replace(total, sampling_error=0.0)


def compute_shapley_statistics(
    key: Array,
    seed_models: Sequence[PredictFunction],
    dataset: Dataset,
    groups: Mapping[str, Channels],
    *,
    permutation_count: int,
    order_count: int,
    unscored: Sequence[int],
    batch_size: int | None,
) -> list[list[Statistic]]:
    """Returns each group's Shapley value [1 + K], for each seed of one model.

    The arguments are those of `shapley_values`, with `unscored` resolved to class indices.
    """
    if order_count < 4 or order_count % 2:
        raise UserError(
            f"`orders` must be an even number of at least 4; got {order_count}.", key="orders"
        )
    channel_count = dataset.info.channel_count
    group_masks = arguments.get_group_masks(seed_models[0], groups, channel_count)
    if not group_masks:
        raise arguments.make_groups_error(groups)
    batch_spec = get_batch_spec(dataset, batch_size)
    models = [factorize_predictor(model, batch_spec) for model in seed_models]
    masks = np.stack([*group_masks.values()]) & get_encoded_channel_mask(models[0], channel_count)
    players = np.flatnonzero(masks.any(1)).tolist()
    task = exclude_classes(dataset.info.task, unscored)

    samples = []
    for coefficients in _sample_coefficients(key, players, order_count):
        seed_values: list[list[Statistic]] = [[] for _ in models]
        for coalitions in itertools.batched(coefficients, _COALITIONS_PER_PASS, strict=False):
            # A band that two groups share is not permuted if either is in the coalition.
            permuted_masks = {
                coalition: masks.any(0) & ~masks[list(coalition)].any(0) for coalition in coalitions
            }
            seed_counts = count_permuted_outcomes(
                key, models, dataset, permuted_masks, permutation_count, batch_size
            )
            arguments.check_excluded_classes(unscored, seed_counts[0].clean.shape[-1])
            seed_values = [
                _add_coalitions(values, counts, coefficients, group_count=len(masks), task=task)
                for values, counts in zip(seed_values, seed_counts, strict=True)
            ]
        samples.append(seed_values)
    return [
        [_average_samples(group_samples) for group_samples in zip(*seed_samples, strict=True)]
        for seed_samples in zip(*samples, strict=True)
    ]


def _add_coalitions(
    partial_values: Sequence[Statistic],
    counts: PermutationCounts[Coalition],
    coefficients: Coefficients,
    *,
    group_count: int,
    task: Task,
) -> list[Statistic]:
    """Adds the terms of the coalitions in `counts` to each group's partial Shapley value.

    An empty `partial_values` starts the sums at zero.
    """
    clean = scoring.compute_score_columns(counts.clean, task=task)
    values = list(partial_values) or [(clean - clean).as_exact()] * group_count
    for coalition, shuffled in counts.shuffled.items():
        # The coalition's value is `clean - drop`, and `clean` cancels in every contribution.
        by_source = counts.by_source[coalition]
        drop = scoring.compute_permutation_drop(clean, shuffled, by_source, task=task)
        for group, coefficient in coefficients[coalition].items():
            values[group] = statistics.combine_linearly([values[group], drop], [1, -coefficient])
    return values


def _average_samples(samples: Sequence[Statistic]) -> Statistic:
    """Returns the mean of independent estimates, with its Monte Carlo standard error."""
    if len(samples) == 1:
        return samples[0]
    error = np.std([sample.value for sample in samples], 0, ddof=1) / math.sqrt(len(samples))
    mean = statistics.compute_mean(samples)
    return dataclasses.replace(mean, sampling_error=error, sample_count=len(samples))


def _sample_coefficients(
    key: Array, players: Sequence[int], order_count: int
) -> Iterator[Coefficients]:
    """Yields the exact coefficients once, or those of each sampled order and its reverse."""
    if len(players) <= MAX_EXACT_GROUP_COUNT:
        yield _compute_coefficients(list(itertools.permutations(players)))
        return
    generator = create_numpy_generator(key)
    for _ in range(order_count // 2):
        order = generator.permutation(players).tolist()
        yield _compute_coefficients([order, order[::-1]])


def _compute_coefficients(orders: Sequence[Sequence[int]]) -> Coefficients:
    """Returns the coefficients of each player's mean marginal contribution over `orders`."""
    coefficients: Coefficients = {(): {}}
    for order in orders:
        for index, player in enumerate(order):
            for coalition, sign in ((order[: index + 1], 1), (order[:index], -1)):
                by_player = coefficients.setdefault(tuple(sorted(coalition)), {})
                by_player[player] = by_player.get(player, 0) + sign / len(orders)
    return coefficients
