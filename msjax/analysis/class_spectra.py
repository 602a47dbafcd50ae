"""Sums pixel spectra by class, so that the report can show how an attack shifts their means."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from msjax.core.types import Batch, Task


@functools.partial(jax.jit, static_argnames=("class_count", "task"))
def sum_class_spectra(
    batch: Batch[Array], attacked_images: Array, class_count: int, task: Task
) -> Array:
    """Returns each example's sum [N, 2, K, C] of spectra by class, clean and then attacked.

    The spectra are those of the labeled pixels for segmentation, and otherwise each image's mean.
    """
    images = jnp.stack([batch.images, attacked_images], 1)
    one_hot_labels = jax.nn.one_hot(batch.labels, class_count)
    if task.is_segmentation:
        return jnp.einsum("nshwc,nhwk->nskc", images, one_hot_labels, precision="highest")
    means = jnp.nan_to_num(images.mean((2, 3), where=batch.valid[:, None, :, :, None]))
    return means[:, :, None] * one_hot_labels[:, None, :, None]
