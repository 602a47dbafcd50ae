"""Convolution as one matrix product, of the kernel and a copy of each output's input patch."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from msjax.runtime.cpu.fusion_barriers import call_without_fusion


def gather_pixels(x: Array, rows: np.ndarray, columns: np.ndarray) -> Array:
    """Returns the pixels of [H, W, N, C] at `rows` and `columns`, as [positions, N * C].

    `rows` and `columns` are broadcast together. Positions outside the feature map are 0.
    """
    height, width = x.shape[:2]
    x = x.reshape(height * width, -1)
    indices = jnp.add(rows.clip(0, height - 1) * width, columns.clip(0, width - 1)).ravel()
    is_inside = jnp.logical_and((rows >= 0) & (rows < height), (columns >= 0) & (columns < width))
    pixels = x.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return pixels * is_inside.reshape(-1, 1).astype(x.dtype)


def estimate_cost(shape: tuple[int, ...], output_channels: int) -> float:
    """Estimates the run time of a 3 x 3 convolution of [H, W, N, C] at stride 1.

    The unit is the time to multiply one pixel by the [C, O] matrix of one kernel position.
    """
    # For each of the 9 kernel positions: the product and the patch copy for each pixel, plus a
    # fixed overhead. The constants 20 (copy) and 30 (overhead) were measured.
    return 9 * (math.prod(shape[:3]) * (1 + 20 / output_channels) + 30)


@functools.partial(jax.jit, static_argnums=2)
@functools.partial(jax.checkpoint, static_argnums=2)
def convolve_hwnc(x: Array, kernel: Array, stride: int) -> Array:
    """Convolves [H, W, N, C] with a [3, 3, C, O] kernel, padding by one pixel."""
    height, width, batch_size, channel_count = x.shape
    rows, columns = (np.add.outer(range(0, side, stride), (-1, 0, 1)) for side in (height, width))

    def extract_patches(x: Array) -> Array:
        pixels = gather_pixels(x, rows[:, None, :, None], columns[:, None])
        return pixels.reshape(-1, 9, batch_size, channel_count).swapaxes(1, 2)

    patches = call_without_fusion(extract_patches, x).reshape(-1, 9 * channel_count)
    output = patches @ kernel.reshape(9 * channel_count, -1)
    return output.reshape(len(rows), len(columns), batch_size, -1)
