"""Blends the class probabilities of overlapping windows."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from msjax.core.types import Task
from msjax.data.tiling import compute_spans

NODATA_CLASS = -1  # The class index of a pixel that has no input data.


def compute_window_weights(length: int, window_size: int, overlap: int) -> dict[int, np.ndarray]:
    """Returns the weights [window_size] of each window along one axis, by the window's offset.

    The weights sum to 1 at each pixel. A window has weight 0 in the third of an overlap that is
    nearest to its edge, where it lacks context, and ramps up linearly over the middle third.

    Args:
        length: The image's size along the axis, in pixels.
        window_size: The size of each window along it.
        overlap: The number of pixels that adjacent windows share. The last two may share more.
    """
    starts = [span.start for span in compute_spans(0, length, window_size, window_size - overlap)]
    margin = overlap // 3
    ramp_length = max(overlap - 2 * margin, 0.5)
    ramp = np.clip((np.arange(window_size) + 0.5 - margin) / ramp_length, 0, 1)
    weights_by_start = {start: np.ones(window_size) for start in starts}
    for start, next_start in itertools.pairwise(starts):
        weights_by_start[start] = np.minimum(weights_by_start[start], ramp[::-1])
        weights_by_start[next_start] = np.minimum(weights_by_start[next_start], ramp)
    total_weights = np.zeros(max(length, window_size))
    for start, weights in weights_by_start.items():
        total_weights[start : start + window_size] += weights
    return {
        start: (weights / total_weights[start : start + window_size]).astype(np.float32)
        for start, weights in weights_by_start.items()
    }


@functools.partial(jax.jit, static_argnames="task")
def compute_weighted_probabilities(
    logits: Array, row_weights: Array, column_weights: Array, task: Task
) -> Array:
    """Returns the class probabilities [N, K, H, W] of a row of windows, times their weights.

    Args:
        logits: A segmenter's logits [N, h, w, K], which are resized to the window, or a
            classifier's [N, K], which apply to all of its pixels.
        row_weights: The weights [H] that all windows of the row share.
        column_weights: The weights [N, W] of each window.
        task: The model's task.
    """
    logits = jnp.moveaxis(logits, -1, 1) if task.is_segmentation else logits[:, :, None, None]
    shape = (*logits.shape[:2], len(row_weights), column_weights.shape[1])
    probabilities = task.compute_probabilities(jax.image.resize(logits, shape, "bilinear"), axis=1)
    return probabilities * row_weights[:, None] * column_weights[:, None, None]


def select_classes(
    probabilities: np.ndarray, valid_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the most probable class [H, W] of `probabilities` [K, H, W], and its probability.

    They are `NODATA_CLASS` and NaN where `valid_mask` [H, W] is False.
    """
    # A loop over classes, because NumPy's argmax is slow along the first axis.
    classes = np.zeros(valid_mask.shape, np.int16)
    confidence = probabilities[0].copy()
    for index, class_probabilities in enumerate(probabilities[1:], 1):
        np.putmask(classes, class_probabilities > confidence, index)
        np.maximum(confidence, class_probabilities, out=confidence)
    return (
        np.where(valid_mask, classes, np.int16(NODATA_CLASS)),
        np.where(valid_mask, confidence, np.float32(np.nan)),
    )
