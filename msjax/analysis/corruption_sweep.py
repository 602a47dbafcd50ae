"""Counts the outcomes of several models under each corruption of each band group.

A condition is a band group, a corruption name and a severity. Class counts [U, 3, K] are the true
positives, support and predicted positives of K classes in U clusters (test scenes).
"""

import collections
import dataclasses
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from msjax.analysis import statistics
from msjax.analysis.conditions import ChannelGroups, Condition
from msjax.analysis.evaluation import count_batch_outcomes
from msjax.core.arrays import select_channels
from msjax.core.bands import Band
from msjax.core.perturbation import apply_masked_perturbation, get_channel_mask
from msjax.core.predictor import Fused
from msjax.core.types import IGNORED, Batch, Dataset, PyTree
from msjax.core.validation import skip_range_check
from msjax.corruptions.api import corrupt, corrupt_labels
from msjax.runtime.batching import choose_batch_size, iterate_device_batches
from msjax.runtime.inference import encode_images, run_inference
from msjax.runtime.progress import create_progress_bar
from msjax.runtime.tracing import call_jitted

# One model's features, by encoder index and by the set of that encoder's corrupted channels.
type _FeatureCache = dict[tuple[int, frozenset[int]], PyTree]

_apply_masked_perturbation = jax.jit(apply_masked_perturbation)


def sweep_corruptions(
    key: Array,
    models: Sequence[Fused],
    dataset: Dataset,
    conditions: Sequence[Condition],
    channel_groups: ChannelGroups,
    bands: Sequence[Band],
    *,
    warp_labels: bool = True,
    original_elastic: bool = False,
    batch_size: int | None = None,
) -> list[dict[Condition, np.ndarray]]:
    """Returns each model's class counts [U, 3, K] under each condition.

    A batch is corrupted once for all models and band groups, and an encoder runs once for each
    distinct set of its channels that is corrupted. For late fusion, the band group `all`
    therefore reuses the features that were computed for the groups `rgb` and `nir`.

    Args:
        key: Seeds the corruptions.
        models: The models, which all see the same corrupted images.
        dataset: The test examples.
        conditions: The band group, corruption name and severity of each condition.
        channel_groups: The channels of each band group.
        bands: The band of each channel of `dataset`.
        warp_labels: Whether a geometric corruption also warps the masks, for each model whose
            channels are all corrupted.
        original_elastic: Whether `elastic_transform` follows ImageNet-C, as in `corrupt`.
        batch_size: The maximum number of images to run at once.
    """
    sweep = _CorruptionSweep(
        key,
        models,
        conditions,
        channel_groups,
        bands,
        warp_labels=warp_labels,
        original_elastic=original_elastic,
    )
    cluster_ids = statistics.assign_clusters(dataset.scenes)
    batch_size = choose_batch_size(dataset, batch_size)
    evaluation_count = len(models) * len(conditions) * math.ceil(len(cluster_ids) / batch_size)
    task = dataset.info.task
    # A scalar zero broadcasts to the shape of the first counts that are added to it.
    counts = [dict.fromkeys(conditions, np.zeros((), np.int64)) for _ in models]
    with create_progress_bar("Corruptions", evaluation_count, "batch") as progress_bar:
        for example_indices, batch in iterate_device_batches(dataset, batch_size):
            for model_index, condition, logits, labels in sweep.iterate_predictions(batch):
                example_counts = count_batch_outcomes(logits, labels, task)
                new_counts = statistics.sum_by_cluster(example_counts, cluster_ids, example_indices)
                counts[model_index][condition] = counts[model_index][condition] + new_counts
                progress_bar.update()
    return counts


def derive_corruption_key(key: Array, name: str) -> Array:
    """Returns the random key of the corruption `name`, which all of its severities share."""
    return jax.random.fold_in(key, zlib.crc32(name.encode()))


class _Prediction(NamedTuple):
    model_index: int
    condition: Condition
    logits: Array
    labels: Array


@dataclasses.dataclass(frozen=True)
class _CorruptionSweep:
    """Applies the arguments of `sweep_corruptions` to one batch at a time."""

    key: Array
    models: Sequence[Fused]
    conditions: Sequence[Condition]
    channel_groups: ChannelGroups
    bands: Sequence[Band]
    warp_labels: bool
    original_elastic: bool

    def iterate_predictions(self, batch: Batch[Array]) -> Iterator[_Prediction]:
        """Yields the logits and labels of `batch` for each model and condition."""
        clean_features = [encode_images(model, batch.images) for model in self.models]
        for (name, severity), conditions in self._group_conditions().items():
            corrupted = self._corrupt_batch(batch, name, severity)
            feature_caches: list[_FeatureCache] = [
                {(index, frozenset()): features for index, features in enumerate(model_features)}
                for model_features in clean_features
            ]
            for condition in conditions:
                group = self.channel_groups[condition.bands]
                channel_mask = get_channel_mask(group, len(self.bands))
                images = _apply_masked_perturbation(
                    batch.images, corrupted.images, channel_mask, None
                )
                for model_index, model in enumerate(self.models):
                    logits = _compute_logits(model, images, group, feature_caches[model_index])
                    is_fully_corrupted = set(group).issuperset(sum(model.channels, ()))
                    labels = corrupted.labels if is_fully_corrupted else batch.labels
                    yield _Prediction(model_index, condition, logits, labels)

    def _group_conditions(self) -> dict[tuple[str, int], list[Condition]]:
        """Returns the conditions by corruption name and severity."""
        by_corruption = collections.defaultdict(list)
        for condition in self.conditions:
            by_corruption[condition.name, int(condition.level or 0)].append(condition)
        return by_corruption

    def _corrupt_batch(self, batch: Batch[Array], name: str, severity: int) -> Batch[Array]:
        """Returns `batch` with all of its channels corrupted."""
        key = derive_corruption_key(self.key, name)
        with skip_range_check():
            images = corrupt(
                key,
                batch.images,
                name,
                severity=severity,
                descriptions=self.bands,
                valid=batch.valid,
                ids=batch.ids,
                original_elastic=self.original_elastic,
            )
        labels = batch.labels
        if self.warp_labels:
            labels = corrupt_labels(
                key,
                labels,
                name,
                severity=severity,
                ids=batch.ids,
                original_elastic=self.original_elastic,
            )
        if labels is not batch.labels:
            labels = _mask_nodata_labels(labels, batch.valid)
        return batch._replace(images=images, labels=labels)


def _compute_logits(
    model: Fused, images: Array, corrupted_channels: Sequence[int], feature_cache: _FeatureCache
) -> Array:
    """Returns the logits of `images`, running an encoder only on a miss in `feature_cache`."""
    features = []
    for index, (encoder, channels) in enumerate(zip(model.encoders, model.channels, strict=True)):
        cache_key = index, frozenset(channels).intersection(corrupted_channels)
        if cache_key not in feature_cache:
            feature_cache[cache_key] = run_inference(encoder, select_channels(images, channels))
        features.append(feature_cache[cache_key])
    return call_jitted(model.head, features)


@jax.jit
def _mask_nodata_labels(labels: Array, valid: Array) -> Array:
    return jnp.where(valid, labels, IGNORED)
