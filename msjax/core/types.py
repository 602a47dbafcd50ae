"""The types that all packages share: batches, tasks and datasets.

Shapes use N for examples, H and W for height and width, C for channels and K for classes. Class
counts [..., 3, K] are each class's true positives, support (true labels) and predicted positives.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array

# The label of an example or pixel that is excluded from all losses and metrics.
IGNORED = -1

type HostOrDeviceArray = np.ndarray | Array
# Nested containers of arrays. JAX has no static type for them.
type PyTree = Any


class Batch[ArrayType: HostOrDeviceArray](NamedTuple):
    """Examples on the host or on devices.

    Attributes:
        images: float32 [N, H, W, C], nominally in [0, 1].
        valid: bool [N, H, W], False where a pixel is nodata.
        labels: int32 [N] or [N, H, W]; `IGNORED` marks unlabeled examples or pixels.
        ids: int32 [N]. They seed each example's PRNG key, so results do not depend on batching.
    """

    images: ArrayType
    valid: ArrayType
    labels: ArrayType
    ids: ArrayType


@dataclasses.dataclass(frozen=True)
class Metric:
    """A score that is computed from class counts.

    Attributes:
        name: Its name in results.csv.
        display_name: Its name in logs and reports.
        compute: Maps class counts [..., 3, K] to scores [...], or to [..., K] for each class.
    """

    name: str
    display_name: str
    compute: Callable[[Any], Any]


class LossConfig(Protocol):
    """The settings of a training loss."""

    @property
    def loss(self) -> Sequence[str]:
        """The names of the terms to sum."""

    @property
    def class_weights(self) -> Sequence[Any]:
        """The weight of each class; empty for equal weights."""

    @property
    def label_smoothing(self) -> float:
        """The probability mass that is spread uniformly over the classes."""


class Task(Protocol):
    """A prediction problem: its labels, loss, counts and metrics.

    Tasks are frozen and hashable, so they can be static arguments of `jax.jit`.
    """

    @property
    def name(self) -> str:
        """`classification` or `segmentation`."""

    @property
    def is_segmentation(self) -> bool:
        """Whether each pixel has a label, as opposed to each image."""

    @property
    def excluded_classes(self) -> tuple[int, ...]:
        """The indices of the classes that mean IoU leaves out."""

    @property
    def metric(self) -> Metric:
        """The primary metric, by which models are compared."""

    @property
    def class_metric(self) -> Metric:
        """The per-class counterpart of `metric`."""

    def get_label_shape(self, image_shape: Sequence[int]) -> tuple[int, ...]:
        """Returns the shape of one example's labels, given its height and width."""

    def compute_loss(self, logits: Array, labels: Array, config: LossConfig) -> Array:
        """Returns the scalar training loss of a batch."""

    def compute_label_losses(self, logits: Array, labels: Array) -> Array:
        """Returns the unweighted validation loss of each label; 0 where it is ignored."""

    def compute_probabilities(self, logits: Array, *, axis: int = -1) -> Array:
        """Returns the probability of each class along `axis`."""

    def predict_labels(self, logits: Array) -> Array:
        """Returns the predictions for logits [..., K], in the format of the labels."""

    def count_outcomes(self, logits: Array, labels: Array) -> Array:
        """Returns each example's true positives, support and predicted positives [N, 3, K]."""

    def count_baseline_outcomes(self, support: np.ndarray, majority_class: int) -> np.ndarray:
        """Returns the class counts [..., 3, K] of always predicting `majority_class`."""

    def compute_margins(self, logits: Array, labels: Array) -> tuple[Array, Array]:
        """Returns each label's soft (log-sum-exp) and hard (max) margin of the other classes.

        Both are relative to the label's logit, and are positive for a wrong prediction.
        """


@dataclasses.dataclass(frozen=True)
class DatasetInfo:
    """The metadata of a dataset, available without reading an example.

    Attributes:
        example_count: The number of examples.
        image_shape: The height and width of every image.
        channel_count: The number of channels of every image.
        task: The task that its labels define.
    """

    example_count: int
    image_shape: tuple[int, int]
    channel_count: int
    task: Task


class Dataset(Protocol):
    """Labeled examples with random access."""

    @property
    def info(self) -> DatasetInfo:
        """Its size, shape and task."""

    @property
    def scenes(self) -> np.ndarray:
        """The integer scene id [N] of each example. Examples of one scene are not independent."""

    def take(self, indices: np.ndarray, /) -> Batch[np.ndarray]:
        """Reads the examples at `indices`."""
