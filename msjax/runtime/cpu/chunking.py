"""Bounds the working memory of a CPU program by running it on chunks of a batch.

glibc returns blocks above 32 MiB to the operating system after every call, and the page faults
of the next call can cost a third of a forward pass.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# The limit on a chunk's pixels times channels: 27 MiB of float32, below glibc's 32 MiB threshold.
_MAX_CHUNK_VALUES = 27 * 2**18


def compute_max_chunk_size(max_pixels: int, height: int, width: int, channel_count: int) -> int:
    """Returns the number of images that fit in a chunk of `max_pixels` pixels, at least 1."""
    return max(1, min(max_pixels, _MAX_CHUNK_VALUES // channel_count) // (height * width))


def map_chunks[Weights, Output](
    function: Callable[[Weights, Array], Output],
    weights: Weights,
    images: Array,
    *,
    max_pixels: int,
) -> Output:
    """Computes `function(weights, images)` on sequential chunks of the batch [N, H, W, C].

    Derivatives use the full batch, since they store every activation anyway.

    Args:
        function: Treats examples independently, and returns arrays with the batch axis first.
        weights: The first argument of `function`.
        images: The batch.
        max_pixels: The maximum number of pixels in a chunk of more than one image.
    """
    batch_size = len(images)
    max_chunk_size = compute_max_chunk_size(max_pixels, *images.shape[1:])
    chunk_count = math.ceil(batch_size / max_chunk_size)
    if chunk_count <= 1 or jax.device_count() > 1:
        return function(weights, images)
    chunk_size = math.ceil(batch_size / chunk_count)
    # The last chunk overlaps the previous one, since padding would copy every image.
    starts = np.minimum(chunk_size * np.arange(chunk_count), batch_size - chunk_size)

    @jax.custom_jvp
    def apply_to_chunks(weights: Weights, images: Array) -> Output:
        outputs = lax.map(
            lambda start: function(weights, lax.dynamic_slice_in_dim(images, start, chunk_size)),
            starts,
        )
        return jax.tree.map(lambda chunks: _concatenate_chunks(chunks, batch_size), outputs)

    apply_to_chunks.defjvp(lambda primals, tangents: jax.jvp(function, primals, tangents))
    return apply_to_chunks(weights, images)


def _concatenate_chunks(chunks: Array, batch_size: int) -> Array:
    """Reshapes [chunks, chunk size, ...] to [batch_size, ...], without the last chunk's overlap."""
    chunk_size = chunks.shape[1]
    rows = chunks.reshape(-1, *chunks.shape[2:])
    overlap = len(rows) - batch_size
    if overlap == 0:
        return rows
    return jnp.concatenate([rows[:-chunk_size], rows[overlap - chunk_size :]])
