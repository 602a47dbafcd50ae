"""Adapts the `data` argument of the Python analyses to a `Dataset`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from msjax.core.errors import UserError
from msjax.core.types import Batch, Dataset, DatasetInfo
from msjax.core.validation import check_images, check_labels, split_pair
from msjax.tasks.factory import infer_task

_CHECKED_EXAMPLE_COUNT = 8  # The number of examples of a custom dataset that are validated.


@dataclasses.dataclass(frozen=True)
class ArrayDataset:
    """A `Dataset` of images [N, H, W, C] and labels in memory. Each example is its own scene."""

    images: np.ndarray
    labels: np.ndarray

    @property
    def info(self) -> DatasetInfo:
        """The size, shape and task of the dataset."""
        return _describe_arrays(self.images, self.labels, len(self.labels))

    @property
    def scenes(self) -> np.ndarray:
        """The scene id [N] of each example, which equals its index."""
        return np.arange(len(self.labels))

    def take(self, indices: np.ndarray) -> Batch[np.ndarray]:
        """Returns the examples at `indices`, with every pixel valid."""
        images = self.images[indices].astype(np.float32, copy=False)
        valid = np.ones(images.shape[:3], bool)
        return Batch(images, valid, self.labels[indices].astype(np.int32), indices.astype(np.int32))


@dataclasses.dataclass(frozen=True)
class _DatasetAdapter:
    """Implements `Dataset` with the given `info`, `scenes` and `take`."""

    info: DatasetInfo
    scenes: np.ndarray
    take: Callable[[np.ndarray], Batch[np.ndarray]]


def as_dataset(data: Dataset | Sequence[Any], scenes: ArrayLike | None = None) -> Dataset:
    """Returns `data` as a validated `Dataset`.

    Args:
        data: A pair of images and labels, or any object with `take` and `scenes`.
        scenes: An integer or string for each example, which replaces the scene ids of `data`.

    Raises:
        UserError: If the images, labels or scene ids have the wrong type, shape or range.
    """
    if hasattr(data, "take") and hasattr(data, "scenes"):
        dataset = _adapt_dataset(data)
    else:
        dataset = _adapt_pair(data)
    if scenes is None:
        return dataset
    scene_indices = _get_scene_indices(scenes, dataset.info.example_count)
    return _DatasetAdapter(dataset.info, scene_indices, dataset.take)


def _adapt_pair(data: object) -> Dataset:
    images, labels = map(np.asarray, split_pair(data))
    check_images(images)
    if images.ndim != 4 or not len(images):
        raise UserError(
            f"`images` must be one or more images [N, H, W, C]; got shape {list(images.shape)}.",
            key="images",
        )
    check_labels(labels, images)
    return ArrayDataset(images, labels)


def _adapt_dataset(data: Any) -> Dataset:
    if hasattr(data, "scaling"):  # A `DatasetSplit`, which is already validated and scaled.
        return data
    example_count = len(data.scenes)
    indices = np.unique(np.linspace(0, example_count - 1, _CHECKED_EXAMPLE_COUNT).astype(int))
    images, valid, labels, _ = data.take(indices)
    check_images(images, valid)
    return _DatasetAdapter(_describe_arrays(images, labels, example_count), data.scenes, data.take)


def _describe_arrays(images: np.ndarray, labels: np.ndarray, example_count: int) -> DatasetInfo:
    _, height, width, channel_count = images.shape
    return DatasetInfo(example_count, (height, width), channel_count, infer_task(images, labels))


def _get_scene_indices(scenes: ArrayLike, example_count: int) -> np.ndarray:
    ids = np.asarray(scenes, object)
    if ids.shape != (example_count,):
        raise UserError(
            f"`scenes` must contain one id for each of the {example_count} examples; got shape "
            f"{list(ids.shape)}.",
            key="scenes",
        )
    are_names = isinstance(ids[0], str)
    for scene in ids:
        if not isinstance(scene, str if are_names else int | np.integer):
            raise UserError(
                f"`scenes` must contain only integers or only strings; got {scene!r}.", key="scenes"
            )
    return np.unique(ids, return_inverse=True)[1]
