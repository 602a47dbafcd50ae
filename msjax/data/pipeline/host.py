"""The Grain pipeline: shuffled, augmented batches that depend only on the seed and the step."""

import contextlib
import functools
from collections.abc import Iterator

import grain
import numpy as np

from msjax.core.types import Batch, Dataset
from msjax.runtime import sharding

# An orientation is a combination of these bits: one of the 8 flips and 90-degree rotations.
_FLIP_ROWS, _FLIP_COLUMNS, _TRANSPOSE = 1, 2, 4
_ORIENTATION_COUNT = 8


@contextlib.contextmanager
def open_training_batches(
    dataset: Dataset,
    *,
    batch_size: int,
    seed: int,
    first_step: int,
    augment: bool,
    crop: int | None = None,
) -> Iterator[Iterator[Batch[np.ndarray]]]:
    """Yields an infinite iterator over this process's slice of each batch, prefetched in threads.

    Args:
        dataset: The training split.
        batch_size: The global batch size.
        seed: Determines the order, the orientations and the crops.
        first_step: The index of the first batch. A resumed run needs no other iterator state.
        augment: Whether to flip and rotate examples at random.
        crop: The side in pixels of a random crop, or None for full images.
    """
    indices = grain.MapDataset.range(dataset.info.example_count).seed(seed).shuffle().repeat()
    samples = indices.random_map(functools.partial(_sample_augmentation, augment=augment))
    batches = samples[first_step * batch_size :].batch(batch_size)
    batches = batches.map(functools.partial(_load_batch, dataset=dataset, crop=crop))
    options = grain.ReadOptions(num_threads=2, prefetch_buffer_size=4)
    with contextlib.closing(iter(batches.to_iter_dataset(options))) as iterator:
        yield iterator


def _sample_augmentation(
    example_index: int, generator: np.random.Generator, *, augment: bool
) -> np.ndarray:
    """Returns the example index, its orientation and the seed of its crop."""
    orientation = generator.integers(_ORIENTATION_COUNT) if augment else 0
    return np.array([example_index, orientation, generator.integers(2**31)])


def _load_batch(samples: np.ndarray, *, dataset: Dataset, crop: int | None) -> Batch[np.ndarray]:
    """Reads and augments this process's slice of `samples` [N, 3]."""
    example_indices, orientations, crop_seeds = sharding.get_process_slice(samples).T
    batch = dataset.take(example_indices)
    windows = [
        _sample_crop_window(labels, seed, crop)
        for labels, seed in zip(batch.labels, crop_seeds, strict=True)
    ]

    def transform_arrays(arrays: np.ndarray) -> np.ndarray:
        if arrays.ndim == 1:  # Ids and classification labels have no spatial axes.
            return arrays
        return np.stack(
            [
                _apply_orientation(array[window], orientation)
                for array, window, orientation in zip(arrays, windows, orientations, strict=True)
            ]
        )

    return Batch(*map(transform_arrays, batch))


def _sample_crop_window(labels: np.ndarray, seed: int, crop: int | None) -> tuple[slice, ...]:
    """Returns a random window of `labels` [H, W] that contains a labeled pixel, if there is one."""
    if crop is None:
        return ()
    generator = np.random.default_rng(seed)
    max_origin = np.subtract(labels.shape, crop)
    top, left = generator.integers(max_origin + 1)
    is_window_unlabeled = labels[top : top + crop, left : left + crop].max() < 0
    if is_window_unlabeled and labels.max() >= 0:
        labeled_pixel = generator.choice(np.argwhere(labels >= 0))
        top, left = np.clip(labeled_pixel - generator.integers(crop, size=2), 0, max_origin)
    return slice(top, top + crop), slice(left, left + crop)


def _apply_orientation(array: np.ndarray, orientation: int) -> np.ndarray:
    """Flips and transposes `array` [H, W, ...]. A non-square array is only flipped."""
    if orientation & _FLIP_ROWS:
        array = array[::-1]
    if orientation & _FLIP_COLUMNS:
        array = array[:, ::-1]
    if orientation & _TRANSPOSE and array.shape[0] == array.shape[1]:
        array = array.swapaxes(0, 1)
    return array
