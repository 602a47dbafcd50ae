"""Evaluates a predictor on labeled examples.

Class counts [..., 3, K] are the true positives, support and predicted positives of K classes. They
are summed over each of U clusters (test scenes), the independent units of the confidence intervals.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from numpy.typing import ArrayLike

from msjax.analysis import scoring, statistics
from msjax.analysis.arguments import Classes, check_excluded_classes, get_excluded_classes
from msjax.analysis.intervals import IOU_RANGE, PROPORTION_RANGE, estimate_mean
from msjax.core.errors import UserError
from msjax.core.predictor import PredictFunction
from msjax.core.types import Dataset, HostOrDeviceArray, Task
from msjax.core.validation import check_images, check_label_range, check_logits, split_pair
from msjax.data.arrays import as_dataset
from msjax.runtime import sharding
from msjax.runtime.batching import get_batch_spec, iterate_device_batches
from msjax.runtime.inference import compute_logits
from msjax.runtime.tracing import factorize_predictor, is_traced
from msjax.tasks import metrics
from msjax.tasks.factory import infer_task

# These depend on whether `evaluate` was traced, so a union would force a cast on every caller.
type _Score = Any  # An `Estimate`, or a scalar `Array` under `jit`.
type _Counts = Any  # A NumPy array, or an `Array` or None under `jit`.


@struct.dataclass
class Evaluation:
    """The counts of a model's predictions, and the scores that follow from them.

    The scalar scores are `Estimate`s with `.low` and `.high`, except under `jit`.

    Attributes:
        confusion: The confusion matrix [K, K], with a row for each true class.
        tallies: The class counts [U, 3, K] of each cluster, or None under `jit`.
        image_sums: For each cluster [U, 2], the sum and the count of its per-image mean IoUs.
        unscored: The classes that mean IoU leaves out.
    """

    confusion: _Counts
    tallies: _Counts = None
    image_sums: _Counts = None
    unscored: tuple[int, ...] = struct.field(pytree_node=False, default=())

    @property
    def accuracy(self) -> _Score:
        """The fraction of examples, or of pixels, that are classified correctly."""
        if self.tallies is None:
            return metrics.compute_accuracy(metrics.to_class_counts(self.confusion))
        return estimate_mean(scoring.compute_accuracy(self.tallies), PROPORTION_RANGE)

    @property
    def miou(self) -> _Score:
        """The mean of `iou` over the scored classes for which it is defined."""
        if self.tallies is None:
            return metrics.compute_miou(metrics.to_class_counts(self.confusion), self.unscored)
        return estimate_mean(scoring.compute_miou(self.tallies, self.unscored), IOU_RANGE)

    @property
    def image_miou(self) -> _Score:
        """The mean over images of the mean IoU of each image."""
        if self.tallies is None:
            return metrics.divide_or_nan(*self.image_sums.sum(0))
        return estimate_mean(scoring.compute_proportion(self.image_sums), IOU_RANGE)

    @property
    def iou(self) -> HostOrDeviceArray:
        """Each class's pooled IoU [K]; NaN for a class that is neither labeled nor predicted."""
        return metrics.compute_iou(metrics.to_class_counts(self.confusion))

    @property
    def class_accuracy(self) -> HostOrDeviceArray:
        """Each class's recall [K]; NaN for a class without labels."""
        return metrics.compute_class_accuracy(metrics.to_class_counts(self.confusion))

    def __repr__(self) -> str:
        """Returns the accuracy and the mean IoU."""
        return f"Evaluation(accuracy={self.accuracy!r}, miou={self.miou!r})"


class BatchOutcomes(NamedTuple):
    """A batch's predictions, class counts [N, 3, K], and whether a scored output has NaN logits."""

    predictions: Array
    class_counts: Array
    has_nan_logits: Array


@functools.partial(jax.jit, static_argnames="task")
def compute_outcomes(logits: Array, labels: Array, task: Task) -> BatchOutcomes:
    """Returns the outcomes of a batch, or raises `UserError` if the shapes do not match."""
    check_logits(logits, labels)
    has_nan_logits = (jnp.isnan(logits).any(-1) & (labels >= 0)).any()
    return BatchOutcomes(
        task.predict_labels(logits), task.count_outcomes(logits, labels), has_nan_logits
    )


def check_predictions(has_nan_logits: np.ndarray, labels: np.ndarray, class_count: int) -> None:
    """Raises `UserError` if a label is out of range, or any of `has_nan_logits` is True."""
    check_label_range(labels, class_count)
    if np.any(has_nan_logits):
        raise UserError(
            "`predict` returned NaN logits. Fill the nodata pixels of the images with finite "
            "values, as `model.read` does.",
            key="predict",
        )


def count_batch_outcomes(logits: Array, labels: Array, task: Task) -> np.ndarray:
    """Returns the validated class counts [N, 3, K] of a device batch, on every process."""
    outcomes = compute_outcomes(logits, labels, task)
    counts, has_nan = sharding.gather_to_host((outcomes.class_counts, outcomes.has_nan_logits))
    check_predictions(has_nan, sharding.get_local_shards(labels), logits.shape[-1])
    return counts


def _compute_image_sums[ArrayType: HostOrDeviceArray](
    class_counts: ArrayType, excluded_classes: Sequence[int]
) -> ArrayType:
    """Returns [N, 2]: each image's mean IoU and 1, or two zeros if that is undefined."""
    xp: Any = class_counts.__array_namespace__()
    miou = metrics.compute_miou(class_counts, excluded_classes)
    return xp.stack([xp.nan_to_num(miou), ~xp.isnan(miou)], 1)


class MetricAccumulator:
    """Sums the outcomes of successive batches into an `Evaluation`, in 64 bits on the host."""

    def __init__(self, dataset: Dataset, excluded_classes: Sequence[int] = ()) -> None:
        """Starts with zero counts for the clusters of `dataset`."""
        self._task = dataset.info.task
        self._cluster_ids = statistics.assign_clusters(dataset.scenes)
        self._excluded_classes = tuple(excluded_classes)
        # A scalar zero broadcasts to the shape of the first counts that are added to it.
        self._confusion = self._class_counts = self._image_sums = np.zeros((), np.int64)

    def add_batch(self, example_indices: np.ndarray, logits: Array, labels: Array) -> None:
        """Counts this process's shard of the batch of the examples at `example_indices`."""
        outcomes = compute_outcomes(logits, labels, self._task)
        class_count = logits.shape[-1]
        check_excluded_classes(self._excluded_classes, class_count)
        predictions, class_counts, local_labels = sharding.get_local_shards(
            (outcomes.predictions, outcomes.class_counts, labels)
        )
        has_nan_logits = sharding.gather_to_host(outcomes.has_nan_logits)
        check_predictions(has_nan_logits, local_labels, class_count)
        sum_by_cluster = functools.partial(
            statistics.sum_by_cluster,
            cluster_ids=self._cluster_ids,
            example_indices=sharding.get_process_slice(example_indices),
        )
        confusion = metrics.count_confusion(predictions, local_labels, class_count)
        image_sums = _compute_image_sums(class_counts, self._excluded_classes)
        self._confusion = self._confusion + confusion
        self._class_counts = self._class_counts + sum_by_cluster(class_counts)
        self._image_sums = self._image_sums + sum_by_cluster(image_sums)

    def build_evaluation(self) -> Evaluation:
        """Returns the counts so far, summed over all processes."""
        return Evaluation(
            confusion=sharding.sum_over_processes(self._confusion),
            tallies=sharding.sum_over_processes(self._class_counts),
            image_sums=sharding.sum_over_processes(self._image_sums),
            unscored=self._excluded_classes,
        )


def evaluate(
    predict: PredictFunction,
    data: Dataset | Sequence[ArrayLike],
    *,
    scenes: ArrayLike | None = None,
    unscored: Classes | None = None,
    batch_size: int | None = None,
) -> Evaluation:
    """Evaluates a classification or segmentation model in batches, on every device.

    Under `jit` it treats the arrays as one batch, and its scores have no intervals.

    Args:
        predict: A pure function from images to logits.
        data: Images [N, H, W, C] and labels [N] or [N, H, W], or a dataset.
        scenes: An integer or string for each example, equal for correlated examples, such as
            chips of one scene or location. Intervals resample scenes, and need at least 3.
            Default: the scenes of the dataset; for arrays, each example is independent.
        unscored: The indices or names of the classes that mean IoU leaves out. Default:
            `predict.unscored`, or none.
        batch_size: The maximum number of images to run at once. It does not change the result.

    Raises:
        UserError: If an argument has the wrong shape or range, or `predict` returns NaN.
    """
    excluded_classes = get_excluded_classes(predict, unscored)
    if isinstance(data, Sequence) and is_traced(predict, data):
        return _evaluate_traced(predict, data, excluded_classes)
    dataset = as_dataset(data, scenes)
    batch_spec = get_batch_spec(dataset, batch_size)
    model = sharding.replicate_for_inference(factorize_predictor(predict, batch_spec))
    accumulator = MetricAccumulator(dataset, excluded_classes)
    for example_indices, batch in iterate_device_batches(dataset, batch_spec.shape[0]):
        accumulator.add_batch(example_indices, compute_logits(model, batch.images), batch.labels)
    return accumulator.build_evaluation()


def _evaluate_traced(
    predict: PredictFunction, data: Sequence[ArrayLike], excluded_classes: tuple[int, ...]
) -> Evaluation:
    images, labels = split_pair(data)
    check_images(images)
    logits, label_array = predict(images), jnp.asarray(labels, jnp.int32)
    class_count = logits.shape[-1]
    check_excluded_classes(excluded_classes, class_count)
    outcomes = compute_outcomes(logits, label_array, infer_task(images, label_array))
    return Evaluation(
        confusion=metrics.count_confusion(outcomes.predictions, label_array, class_count),
        image_sums=_compute_image_sums(outcomes.class_counts, excluded_classes),
        unscored=excluded_classes,
    )
