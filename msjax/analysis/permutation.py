"""Counts outcomes while band groups are permuted between examples, in bounded memory.

Each example takes the group's channels from another example, its source. Class counts [U, P, 3, K]
are the true positives, support and predicted positives of K classes, for U clusters (test scenes)
and P permutations.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from msjax.analysis import statistics
from msjax.analysis.arguments import get_group_masks
from msjax.analysis.feature_cache import FeatureCache
from msjax.core.errors import UserError
from msjax.core.perturbation import Channels
from msjax.core.predictor import Fused, PredictFunction
from msjax.core.types import Dataset, DatasetInfo
from msjax.runtime import sharding
from msjax.runtime.batching import (
    choose_batch_size,
    compute_batch_size,
    get_batch_spec,
    iterate_device_batches,
)
from msjax.runtime.inference import compute_logits
from msjax.runtime.tracing import factorize_predictor

# Segmentation features are large, so they are cached for one block of examples at a time.
_MAX_BLOCK_PIXELS = 2**23
_MIN_BLOCK_SIZE = 4

# Extreme inputs that reveal whether a channel has any effect on the logits.
_PROBE_VALUES = (np.nan, -1e4, 1e4)

_select_where = jax.jit(jnp.where)


class PermutationCounts[GroupKey](NamedTuple):
    """The class counts of one model.

    Attributes:
        clean: [U, 3, K], without a permutation.
        shuffled: [U, P, 3, K] for each permuted group, by the cluster of the scored example.
        by_source: The same outcomes, by the cluster that supplied the group's channels.
    """

    clean: np.ndarray
    shuffled: dict[GroupKey, np.ndarray]
    by_source: dict[GroupKey, np.ndarray]


def count_permuted_outcomes[GroupKey](
    key: Array,
    seed_models: Sequence[PredictFunction],
    dataset: Dataset,
    groups: Mapping[GroupKey, Channels],
    permutation_count: int,
    batch_size: int | None = None,
) -> list[PermutationCounts[GroupKey]]:
    """Returns the class counts of each seed of one model, clean and with each group permuted.

    Permuting all channels of an encoder only permutes its features. So each encoder runs once, and
    again only for a group that contains some but not all of its channels. All pairs of a
    permutation and an example are packed into full batches, which run on all seeds together.

    Args:
        key: Seeds the permutations, which all groups share.
        seed_models: The model of each training seed.
        dataset: The test examples.
        groups: The channels of each group.
        permutation_count: The number of permutations, P.
        batch_size: The maximum number of images to encode at once.

    Raises:
        UserError: If `permutation_count` or `groups` is invalid, or the models' encoders read
            different channels.
    """
    if permutation_count < 1:
        raise UserError(
            f"`permutations` must be at least 1; got {permutation_count}.", key="permutations"
        )
    info, models = dataset.info, _factorize_seed_models(seed_models, dataset, batch_size)
    masks = get_group_masks(seed_models[0], groups, info.channel_count)
    encoded_channels = get_encoded_channel_mask(models[0], info.channel_count)
    masks = {name: mask for name, mask in masks.items() if (mask & encoded_channels).any()}

    cluster_ids = statistics.assign_clusters(dataset.scenes)
    max_block_size = _get_max_block_size(info)
    batch_size = compute_batch_size(
        min(max_block_size, info.example_count), info.image_shape, batch_size
    )
    # A scalar zero broadcasts to the shape of the first counts that are added to it.
    clean = np.zeros((), np.int64)
    by_label, by_source = dict.fromkeys(masks, clean), dict.fromkeys(masks, clean)
    for example_indices, source_indices in sample_permutation_blocks(
        key, info.example_count, permutation_count, max_block_size
    ):
        cache = FeatureCache(
            models, dataset, example_indices, cluster_ids=cluster_ids, batch_size=batch_size
        )
        clean = clean + cache.count_clean_outcomes()
        for name, mask in masks.items():
            block_counts = cache.count_outcomes(source_indices, mask)
            by_label[name] = by_label[name] + block_counts.by_label
            by_source[name] = by_source[name] + block_counts.by_source
        del cache  # Frees its features before those of the next block are allocated.

    # Permuting a group that no encoder reads leaves the clean outcomes, whatever the sources are.
    unchanged = clean[:, :, None].repeat(permutation_count, 2)
    no_effect = np.zeros_like(unchanged)
    return [
        PermutationCounts(
            clean=clean[seed_index],
            shuffled={name: by_label.get(name, unchanged)[seed_index] for name in groups},
            by_source={name: by_source.get(name, no_effect)[seed_index] for name in groups},
        )
        for seed_index in range(len(models))
    ]


def _factorize_seed_models(
    seed_models: Sequence[PredictFunction], dataset: Dataset, batch_size: int | None
) -> list[Fused]:
    batch_spec = get_batch_spec(dataset, batch_size)
    models = [factorize_predictor(model, batch_spec) for model in seed_models]
    if not models or any(model.channels != models[0].channels for model in models):
        raise UserError(
            "`predict` must be a model, or one model per training seed; got models whose "
            f"encoders read the channels {[model.channels for model in models]}.",
            key="predict",
        )
    return sharding.replicate_for_inference(models)


def _get_max_block_size(info: DatasetInfo) -> int:
    if info.task.is_segmentation:
        return max(_MAX_BLOCK_PIXELS // math.prod(info.image_shape), _MIN_BLOCK_SIZE)
    return info.example_count


def get_encoded_channel_mask(model: Fused, channel_count: int) -> np.ndarray:
    """Returns a bool [C] of the channels that are passed to any encoder of `model`."""
    channel_mask = np.zeros(channel_count, bool)
    channel_mask[np.concatenate(model.channels)] = True
    return channel_mask


def is_sensitive_to_channels(
    predict: PredictFunction, dataset: Dataset, channel_mask: np.ndarray, batch_size: int | None
) -> bool:
    """Returns whether `_PROBE_VALUES` in the masked channels change the first batch's logits."""
    _, batch = next(iterate_device_batches(dataset, choose_batch_size(dataset, batch_size)))
    model = sharding.replicate_for_inference(factorize_predictor(predict, batch.images))
    if not (channel_mask & get_encoded_channel_mask(model, len(channel_mask))).any():
        return False
    probes = [_select_where(channel_mask, value, batch.images) for value in _PROBE_VALUES]
    clean_logits, *probe_logits = sharding.gather_to_host(
        [compute_logits(model, images) for images in (batch.images, *probes)]
    )
    return not all(np.array_equal(clean_logits, logits) for logits in probe_logits)


def sample_permutation_blocks(
    key: Array, example_count: int, permutation_count: int, max_block_size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the example indices [B] of each block, and source indices [P, B] within the block.

    Every example is the source of every example, including itself, with probability 1 / N, as in a
    permutation of all N. Uniform permutations of a block would pair an example with itself with
    probability 1 / B, and underestimate the drop. So the blocks are random, each is permuted in a
    single cycle, and an example is then made a fixed point with probability 1 / N.
    """
    if example_count <= max_block_size:
        example_indices = np.arange(example_count)
        permutations = _sample_permutations(key, example_indices, np.arange(permutation_count))
        yield example_indices, np.asarray(permutations)
        return
    generator = create_numpy_generator(key)
    block_count = math.ceil(example_count / max_block_size)
    for example_indices in np.array_split(generator.permutation(example_count), block_count):
        identity = np.tile(np.arange(len(example_indices)), (permutation_count, 1))
        cycles, source_indices = generator.permuted(identity, axis=1), np.empty_like(identity)
        np.put_along_axis(source_indices, cycles, np.roll(cycles, 1, 1), 1)
        is_fixed_point = generator.random(identity.shape) < 1 / example_count
        yield example_indices, np.where(is_fixed_point, identity, source_indices)


def create_numpy_generator(key: Array) -> np.random.Generator:
    """Returns a NumPy random generator that is seeded by a JAX key."""
    return np.random.default_rng(np.asarray(jax.random.bits(key, (4,))))


@jax.jit
def _sample_permutations(key: Array, example_indices: Array, permutation_indices: Array) -> Array:
    def sample_permutation(permutation_index: Array) -> Array:
        return jax.random.permutation(jax.random.fold_in(key, permutation_index), example_indices)

    return jax.vmap(sample_permutation)(permutation_indices)
