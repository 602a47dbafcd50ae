"""Divides a dataset into batches of one size, so that one compiled program serves all of them."""

import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax import Array

from msjax.core.errors import UserError
from msjax.core.types import IGNORED, Batch, Dataset
from msjax.runtime import sharding

# Enough pixels to saturate a device in a forward pass: 512 x 512, or 1024 x 1024 on an accelerator.
_PIXELS_PER_CPU = 2**18
_PIXELS_PER_ACCELERATOR = 2**20
_MAX_EXAMPLES_PER_DEVICE = 256


def choose_batch_size(
    dataset: Dataset, max_batch_size: int | None = None, *, pixels_per_device: int | None = None
) -> int:
    """Returns `compute_batch_size` for the examples of `dataset`."""
    info = dataset.info
    return compute_batch_size(
        info.example_count, info.image_shape, max_batch_size, pixels_per_device=pixels_per_device
    )


def compute_batch_size(
    example_count: int,
    image_shape: Sequence[int],
    max_batch_size: int | None = None,
    *,
    pixels_per_device: int | None = None,
) -> int:
    """Returns a batch size that is a multiple of the device count and minimizes padding.

    Args:
        example_count: The number of images to process.
        image_shape: Their height and width.
        max_batch_size: The upper limit, before rounding up to the device count.
        pixels_per_device: Determines `max_batch_size` if that is None. Default: backend-specific.

    Raises:
        UserError: If `max_batch_size` is less than 1.
    """
    device_count = jax.device_count()
    if max_batch_size is None:
        if not pixels_per_device:
            is_cpu = jax.default_backend() == "cpu"
            pixels_per_device = _PIXELS_PER_CPU if is_cpu else _PIXELS_PER_ACCELERATOR
        examples_per_device = max(pixels_per_device // (image_shape[0] * image_shape[1]), 1)
        max_batch_size = device_count * min(examples_per_device, _MAX_EXAMPLES_PER_DEVICE)
    if max_batch_size < 1:
        raise UserError(f"`batch_size` must be at least 1; got {max_batch_size}.", key="batch_size")
    batch_count = math.ceil(example_count / max_batch_size)
    return math.ceil(example_count / (batch_count * device_count)) * device_count


def get_batch_spec(dataset: Dataset, max_batch_size: int | None) -> jax.ShapeDtypeStruct:
    """Returns the shape and dtype of the images of one batch."""
    info = dataset.info
    shape = (choose_batch_size(dataset, max_batch_size), *info.image_shape, info.channel_count)
    return jax.ShapeDtypeStruct(shape, np.float32)


def iterate_padded_indices(
    example_count: int, batch_size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields example indices [batch_size] in order, and a mask that is False for padding."""
    for start in range(0, example_count, batch_size):
        indices = np.arange(start, start + batch_size)
        yield np.minimum(indices, example_count - 1), indices < example_count


def mask_padding_labels(labels: np.ndarray, example_mask: np.ndarray) -> np.ndarray:
    """Returns `labels` [N, ...] with `IGNORED` where `example_mask` [N] is False."""
    return np.where(np.expand_dims(example_mask, tuple(range(1, labels.ndim))), labels, IGNORED)


def _read_batch(
    dataset: Dataset, indices: np.ndarray, example_mask: np.ndarray
) -> Batch[np.ndarray]:
    batch = dataset.take(indices)
    return batch._replace(labels=mask_padding_labels(batch.labels, example_mask))


def iterate_batches(
    dataset: Dataset, batch_size: int
) -> Iterator[tuple[np.ndarray, Batch[np.ndarray]]]:
    """Yields example indices and their batch. The last is padded with ignored examples."""
    for indices, example_mask in iterate_padded_indices(len(dataset.scenes), batch_size):
        yield indices, _read_batch(dataset, indices, example_mask)


def read_device_batch(
    dataset: Dataset, indices: np.ndarray, example_mask: np.ndarray
) -> Batch[Array]:
    """Returns a batch that is sharded over the devices. Each process reads only its shard."""
    return sharding.shard_batch(
        _read_batch(
            dataset, sharding.get_process_slice(indices), sharding.get_process_slice(example_mask)
        )
    )


def iterate_device_batches(
    dataset: Dataset, batch_size: int
) -> Iterator[tuple[np.ndarray, Batch[Array]]]:
    """Yields what `iterate_batches` does, with each batch sharded over the devices."""
    for indices, example_mask in iterate_padded_indices(len(dataset.scenes), batch_size):
        yield indices, read_device_batch(dataset, indices, example_mask)
