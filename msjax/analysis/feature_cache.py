"""Caches the encoder features of a block of examples, and reuses them under permutations.

A permutation replaces some channels of each example with those of another example, its source. A
block is a subset of the test set whose examples are permuted among themselves. Class counts [S, U,
P, 3, K] are the true positives, support and predicted positives of K classes, for S training seeds,
U clusters (test scenes) and P permutations.
"""

import functools
import math
import operator
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from msjax.analysis.evaluation import check_predictions, compute_outcomes
from msjax.core.arrays import select_channels
from msjax.core.predictor import Fused
from msjax.core.types import Dataset, HostOrDeviceArray, PyTree, Task
from msjax.runtime import inference, sharding
from msjax.runtime.batching import iterate_padded_indices, mask_padding_labels, read_device_batch

_FEATURE_VALUES_PER_HEAD_CALL = 2**21  # 8 MiB.
_MAX_IN_MEMORY_BYTES = 2**29  # A larger array of features is memory-mapped from a temporary file.
_MAX_DEVICE_BYTES = 2**29  # A block's features, or its images, stay on the host if they are larger.

_select_where = jax.jit(jnp.where)


class BlockCounts(NamedTuple):
    """The class counts [S, U, P, 3, K] of one block.

    Attributes:
        by_label: Summed by the cluster of the example whose label is scored.
        by_source: The same outcomes, summed by the cluster that supplied the permuted channels.
    """

    by_label: np.ndarray
    by_source: np.ndarray


class FeatureCache:
    """The clean features [B, S, ...] of a block of B examples, for each of S seeds of a model."""

    def __init__(
        self,
        models: Sequence[Fused],
        dataset: Dataset,
        example_indices: np.ndarray,
        *,
        cluster_ids: np.ndarray,
        batch_size: int,
    ) -> None:
        """Encodes the examples at `example_indices` [B]. `cluster_ids` [N] covers all examples."""
        self._models, self._dataset, self._batch_size = models, dataset, batch_size
        self._example_indices, self._example_count = example_indices, len(example_indices)
        self._cluster_ids, self._cluster_count = cluster_ids[example_indices], cluster_ids.max() + 1
        self._features, self._labels = self._encode_examples()
        if _should_store_on_devices(sum(leaf.nbytes for leaf in jax.tree.leaves(self._features))):
            self._features = sharding.replicate(self._features)

    def count_clean_outcomes(self) -> np.ndarray:
        """Returns the class counts [S, U, 3, K] without a permutation."""
        identity = np.arange(self._example_count)[None]
        no_channels = np.zeros(self._dataset.info.channel_count, bool)
        return self.count_outcomes(identity, no_channels).by_label[:, :, 0]

    def count_outcomes(self, source_indices: np.ndarray, channel_mask: np.ndarray) -> BlockCounts:
        """Returns the class counts under P permutations of some channels.

        Args:
            source_indices: [P, B]. Under permutation `p`, example `i` takes the permuted channels
                from example `source_indices[p, i]` of this block.
            channel_mask: bool [C], True for the permuted channels.
        """
        sums: list[np.ndarray] = []
        for pairs, counts in self._iterate_counts(source_indices, channel_mask):
            if not sums:
                shape = (self._cluster_count, len(source_indices), *counts.shape[1:])
                sums = [np.zeros(shape, np.int64) for _ in BlockCounts._fields]
            permutation_indices, label_indices = np.divmod(pairs, self._example_count)
            for total, indices in zip(
                sums, (label_indices, source_indices.flat[pairs]), strict=True
            ):
                np.add.at(total, (self._cluster_ids[indices], permutation_indices), counts)
        return BlockCounts(*(np.moveaxis(total, 2, 0) for total in sums))

    def _iterate_counts(
        self, source_indices: np.ndarray, channel_mask: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields batches of flat indices into `source_indices`, and their counts [n, S, 3, K]."""
        encoder_masks = [channel_mask[list(channels)] for channels in self._models[0].channels]
        batch_size = self._choose_batch_size(encoder_masks, source_indices.size)
        heads, task = [model.head for model in self._models], self._dataset.info.task
        for pairs, pair_mask in iterate_padded_indices(source_indices.size, batch_size):
            local_pairs = sharding.get_process_slice(pairs)
            indices, sources = local_pairs % self._example_count, source_indices.flat[local_pairs]
            labels = mask_padding_labels(
                self._labels[indices], sharding.get_process_slice(pair_mask)
            )
            features = [
                self._get_permuted_features(encoder_index, indices, sources, encoder_mask)
                for encoder_index, encoder_mask in enumerate(encoder_masks)
            ]
            counts, has_nan_logits = sharding.gather_to_host(
                _count_head_outcomes(heads, features, sharding.shard_batch(labels), task)
            )
            check_predictions(has_nan_logits, labels, counts.shape[-1])
            yield pairs, counts.astype(np.int64)

    def _choose_batch_size(self, encoder_masks: Sequence[np.ndarray], pair_count: int) -> int:
        """Returns the batch size, or a multiple of it if only the heads have to run."""
        if any(mask.any() and not mask.all() for mask in encoder_masks):
            return self._batch_size
        value_count = sum(leaf.size for leaf in jax.tree.leaves(self._features))
        max_size = _FEATURE_VALUES_PER_HEAD_CALL // (value_count // self._example_count)
        return self._batch_size * max(1, min(max_size, pair_count) // self._batch_size)

    def _get_permuted_features(
        self, encoder_index: int, indices: np.ndarray, sources: np.ndarray, encoder_mask: np.ndarray
    ) -> PyTree:
        """Returns one encoder's features, with its `encoder_mask` channels taken from `sources`."""
        if encoder_mask.all() or not encoder_mask.any():
            cached_indices = sources if encoder_mask.all() else indices
            features = self._features[encoder_index]
            return jax.tree.map(lambda leaf: _gather_examples(leaf, cached_indices), features)
        channels = self._models[0].channels[encoder_index]
        images = _select_where(
            encoder_mask,
            select_channels(self._read_images(sources), channels),
            select_channels(self._read_images(indices), channels),
        )
        by_seed = [
            inference.run_inference(model.encoders[encoder_index], images) for model in self._models
        ]
        return jax.tree.map(lambda *leaves: jnp.stack(leaves, 1), *by_seed)

    def _encode_examples(self) -> tuple[list[PyTree], np.ndarray]:
        """Returns each encoder's features and the labels of the block, on the host."""
        buffers: PyTree = None
        for indices, example_mask in iterate_padded_indices(self._example_count, self._batch_size):
            batch = read_device_batch(self._dataset, self._example_indices[indices], example_mask)
            by_seed = [inference.encode_images(model, batch.images) for model in self._models]
            # Every process stores all features, since any example can be the source of any other.
            by_seed, labels = sharding.gather_to_host((by_seed, batch.labels))
            arrays = jax.tree.map(lambda *leaves: np.stack(leaves, 1), *by_seed), labels
            if buffers is None:
                buffers = jax.tree.map(
                    functools.partial(_allocate_buffer, self._example_count), arrays
                )
            for buffer, array in zip(*map(jax.tree.leaves, (buffers, arrays)), strict=True):
                buffer[indices[0] : indices[-1] + 1] = array[: example_mask.sum()]
        return buffers

    @functools.cached_property
    def _device_images(self) -> HostOrDeviceArray | None:
        """The images of the block, if they should be stored on the devices."""
        info = self._dataset.info
        value_count = self._example_count * math.prod(info.image_shape) * info.channel_count
        if not _should_store_on_devices(value_count * np.dtype(np.float32).itemsize):
            return None
        return sharding.replicate(self._dataset.take(self._example_indices).images)

    def _read_images(self, indices: np.ndarray) -> Array:
        if self._device_images is None:
            return sharding.shard_batch(self._dataset.take(self._example_indices[indices]).images)
        return _gather_examples(self._device_images, indices)


@functools.partial(jax.jit, static_argnames="task")
def _count_head_outcomes(
    heads: Sequence[Callable[[Sequence[PyTree]], Array]],
    features: Sequence[PyTree],
    labels: Array,
    task: Task,
) -> tuple[Array, Array]:
    """Returns class counts [N, S, 3, K] from features [N, S, ...], and NaN flags [S]."""

    def count_seed_outcomes(
        head: Callable[[Sequence[PyTree]], Array], seed_features: Sequence[PyTree]
    ) -> tuple[Array, Array]:
        outcomes = compute_outcomes(head(seed_features), labels, task)
        return outcomes.class_counts, outcomes.has_nan_logits

    # `vmap` needs heads with equal pytree structures, and is slower than a call for a single head.
    if len(heads) > 1 and len(set(map(jax.tree.structure, heads))) == 1:
        stacked_heads = jax.tree.map(lambda *leaves: jnp.stack(leaves), *heads)
        return jax.vmap(count_seed_outcomes, (0, 1), (1, 0))(stacked_heads, features)
    by_seed = [
        count_seed_outcomes(head, jax.tree.map(operator.itemgetter(np.s_[:, index]), features))
        for index, head in enumerate(heads)
    ]
    class_counts, has_nan_logits = zip(*by_seed, strict=True)
    return jnp.stack(class_counts, 1), jnp.stack(has_nan_logits)


def _allocate_buffer(example_count: int, template: np.ndarray) -> np.ndarray:
    """Returns a writable array of `example_count` examples like those of `template` [n, ...]."""
    shape, example_bytes = (example_count, *template.shape[1:]), template[0].nbytes
    if example_count * example_bytes <= _MAX_IN_MEMORY_BYTES:
        return np.empty(shape, template.dtype)
    with tempfile.TemporaryFile() as file:
        # With a sparse file, a full disk would kill the process with SIGBUS instead of raising.
        file.writelines([bytes(example_bytes)] * example_count)
        file.flush()
        return np.asarray(np.memmap(file, template.dtype, "r+", shape=shape))


def _should_store_on_devices(byte_count: int) -> bool:
    """Returns whether to replicate an array, so that an accelerator need not wait for the host."""
    return not inference.is_cpu_backend() and byte_count <= _MAX_DEVICE_BYTES


def _gather_examples(array: HostOrDeviceArray, local_indices: np.ndarray) -> Array:
    """Returns a device batch, of which this process's shard is `array[local_indices]`."""
    if isinstance(array, np.ndarray):
        return sharding.shard_batch(array[local_indices])
    return _gather_on_devices(array, sharding.shard_batch(local_indices))


@jax.jit
def _gather_on_devices(array: Array, indices: Array) -> Array:
    return jax.lax.with_sharding_constraint(array[indices], sharding.get_batch_sharding())
