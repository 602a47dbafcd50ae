"""Scores with their leave-one-cluster-out jackknife replicates, and arithmetic on them.

A cluster is an independent unit of the test set, usually one scene. U is the number of clusters.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from msjax.tasks import metrics

MIN_SCENE_COUNT = 3  # A score from fewer scenes has no confidence interval.
MAX_CLUSTER_COUNT = 256  # Bounds the size of the stored counts.

# A scalar, or a NumPy array with one entry per column, such as per class. NumPy has no static type
# that supports the operations of both.
type ScalarOrArray = Any


@dataclasses.dataclass(frozen=True)
class Statistic:
    """One trained model's score, with the inputs of its interval. Arithmetic is paired by cluster.

    Attributes:
        value: The score: a scalar, or an array [...].
        deviations: The score's change [U, ...] when each cluster is left out (the jackknife).
        resolution: The score's change when one label's outcome changes; 0 if it cannot change.
        cluster_count: The effective number of clusters; NaN if the score has no interval.
        sampling_error: The standard error from any Monte Carlo sampling.
        sample_count: The number of those samples.
        comparison_count: The number of comparisons for which to apply a Bonferroni correction.
    """

    value: ScalarOrArray
    deviations: np.ndarray
    resolution: ScalarOrArray
    cluster_count: ScalarOrArray
    sampling_error: ScalarOrArray = 0.0
    sample_count: float = math.inf
    comparison_count: float = 1

    def __getitem__(self, index: int | np.integer | slice | np.ndarray) -> Statistic:
        """Returns the columns at `index`."""

        def select_columns(array: ScalarOrArray) -> ScalarOrArray:
            return array[index] if np.ndim(array) else array

        return Statistic(
            self.value[index],
            self.deviations[:, index],
            select_columns(self.resolution),
            select_columns(self.cluster_count),
            select_columns(self.sampling_error),
            self.sample_count,
            self.comparison_count,
        )

    def __sub__(self, other: Statistic | float) -> Statistic:
        """Returns the difference from a statistic of the same test set, or from a constant."""
        if isinstance(other, Statistic):
            return combine_linearly([self, other], [1, -1])
        return dataclasses.replace(self, value=self.value - other)

    def __rsub__(self, other: float) -> Statistic:
        """Returns the constant `other` minus this statistic."""
        return dataclasses.replace(self, value=other - self.value, deviations=-self.deviations)

    def __truediv__(self, other: Statistic) -> Statistic:
        """Returns the ratio, which is NaN where `other` is 0."""
        divisor = np.asarray(other.value)
        value = metrics.divide_or_nan(self.value, divisor)
        replicates = metrics.divide_or_nan(self.value + self.deviations, divisor + other.deviations)
        resolution = np.maximum(self.resolution, np.abs(value) * other.resolution)
        return Statistic(
            value,
            replicates - value,
            metrics.divide_or_nan(resolution, np.abs(divisor)),
            np.broadcast_to(np.minimum(self.cluster_count, other.cluster_count), np.shape(value)),
        )

    def as_exact(self) -> Statistic:
        """Returns the same value, marked as having no variance over test sets."""
        return Statistic(self.value, np.zeros_like(self.deviations), 0.0, self.cluster_count)


def create_point_statistic(value: ScalarOrArray) -> Statistic:
    """Returns a statistic that has a value and no interval."""
    return Statistic(value, np.zeros((1, *np.shape(value))), np.nan, np.nan)


def combine_linearly(terms: Sequence[Statistic], weights: Sequence[float]) -> Statistic:
    """Returns the weighted sum of statistics of the same test set."""
    pairs = list(zip(terms, weights, strict=True))
    return Statistic(
        sum(weight * term.value for term, weight in pairs),
        np.asarray(sum(weight * term.deviations for term, weight in pairs)),
        functools.reduce(np.maximum, (term.resolution for term in terms)),
        functools.reduce(np.minimum, (term.cluster_count for term in terms)),
        sum(abs(weight) * term.sampling_error for term, weight in pairs),
        min(term.sample_count for term in terms),
        max(term.comparison_count for term in terms),
    )


def compute_mean(terms: Iterable[Statistic]) -> Statistic:
    """Returns the mean of statistics of the same test set."""
    terms = list(terms)
    if len(terms) == 1:
        return terms[0]
    mean = combine_linearly(terms, [1 / len(terms)] * len(terms))
    return dataclasses.replace(mean, value=sum(term.value for term in terms) / len(terms))


def assign_clusters(scenes: np.ndarray) -> np.ndarray:
    """Returns the cluster index [N] of each example, given its scene id [N].

    Each scene is a cluster, except that more than 256 scenes are randomly assigned to 256 clusters.
    The clusters remain independent, and the stored counts do not grow with the test set.
    """
    _, scene_indices = np.unique(scenes, return_inverse=True)
    order = np.random.default_rng(0).permutation(scene_indices.max() + 1)
    return order[scene_indices] % MAX_CLUSTER_COUNT


def sum_by_cluster(
    counts: np.ndarray, cluster_ids: np.ndarray, example_indices: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Sums the `counts` [n, ...] of the examples at `example_indices` into [U, ...], in 64 bits."""
    sums = np.zeros((cluster_ids.max() + 1, *counts.shape[1:]), np.result_type(counts, np.int64))
    np.add.at(sums, cluster_ids[example_indices], counts)
    return sums


def compute_jackknife(
    metric: Callable[[np.ndarray], np.ndarray], counts: np.ndarray, weights: np.ndarray
) -> Statistic:
    """Applies `metric` to the sum of `counts` [U, ...], and to the sum without each cluster.

    Args:
        metric: A proportion, computed from counts with any leading axes.
        counts: The counts of each cluster.
        weights: Each cluster's number of labels [U, ...] in each of the metric's outputs.
    """
    total = counts.sum(0, keepdims=True)
    scores = metric(np.concatenate([total, total - counts]))
    label_count = np.maximum(weights.sum(0), 1)
    # Kish's effective count, plus 1 since the jackknife already overweights large clusters.
    kish_count = 1 / np.maximum(np.square(weights / label_count).sum(0), 1e-12)
    cluster_count = np.clip(np.count_nonzero(weights, axis=0), 1, kish_count + 1)
    if np.count_nonzero(weights.reshape(len(weights), -1).any(1)) < MIN_SCENE_COUNT:
        cluster_count = np.nan
    return Statistic(scores[0], scores[1:] - scores[0], 1 / label_count, cluster_count)
