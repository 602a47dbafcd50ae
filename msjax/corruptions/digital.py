"""ImageNet-C's digital corruptions.

Each `select_by_severity` call lists ImageNet-C's parameters for severities 1 to 5.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from msjax.core.arrays import select_channels
from msjax.corruptions import filters, opencv
from msjax.corruptions.context import CorruptionContext, compute_hsv_value

_MAX_OPENCV_CHANNELS = 64  # One OpenCV image cannot store all the bands of a hyperspectral image.


def apply_contrast(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Reduces the contrast of each band around its mean."""
    mean = image.mean(0).mean(0)
    return mean + context.select_by_severity(0.4, 0.3, 0.2, 0.1, 0.05) * (image - mean)


def apply_saturate(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Changes the HSV saturation of the RGB channels. Other channels are unchanged."""
    rgb_indices = context.rgb_indices
    if not rgb_indices:
        return image
    gain, offset = context.select_by_severity((0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (20, 0.2))
    rgb_planes = [image[..., index : index + 1] for index in rgb_indices]
    value = compute_hsv_value(*rgb_planes)
    chroma = value + compute_hsv_value(*(-plane for plane in rgb_planes))  # Maximum minus minimum.
    new_chroma = jnp.clip(gain * chroma + offset * value, 0, jnp.maximum(value, 0))
    channels = np.arange(image.shape[-1])
    # The hue of a gray pixel is undefined, and HSV conversion treats it as red.
    chroma_fraction = jnp.where(
        chroma > 1e-12, (value - image) / jnp.maximum(chroma, 1e-12), channels != rgb_indices[0]
    )
    return jnp.where(np.isin(channels, rgb_indices), value - chroma_fraction * new_chroma, image)


def apply_jpeg_compression(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Compresses the image clipped to [0, 1], and adds back what the clipping removed."""
    clipped = jnp.clip(image, 0, 1)
    quality = context.select_by_severity(25, 18, 15, 10, 7)
    rgb_indices = context.rgb_indices
    other_indices = [index for index in range(image.shape[-1]) if index not in rgb_indices]
    channel_order = rgb_indices + other_indices
    quantized = (clipped * 255 + 0.5).astype(jnp.uint8)
    chunks = [
        opencv.compress_jpeg(
            select_channels(quantized, channel_order[start : start + _MAX_OPENCV_CHANNELS]),
            quality,
            starts_with_rgb=bool(rgb_indices) and start == 0,
        )
        for start in range(0, len(channel_order), _MAX_OPENCV_CHANNELS)
    ]
    compressed = select_channels(jnp.concatenate(chunks, -1), np.argsort(channel_order).tolist())
    return compressed.astype(jnp.int32) * np.float32(1 / 255) + (image - clipped)


def apply_pixelate(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Downsamples with a box filter, and upsamples by nearest neighbor."""
    # Scales the part of each box's side (1 / ratio) that exceeds one pixel by `length_scale`.
    ratios = [
        1 / (1 + (1 / ratio - 1) * context.length_scale) for ratio in (0.6, 0.5, 0.4, 0.3, 0.25)
    ]
    # The ratio determines the array shapes, so each severity is a separate branch.
    branches = [functools.partial(_apply_pixelation_ratio, image, ratio) for ratio in ratios]
    return jax.lax.switch(context.severity_index, branches)


def _apply_pixelation_ratio(image: Array, ratio: float) -> Array:
    row_edges, row_boxes = _compute_boxes(image.shape[0], ratio)
    column_edges, column_boxes = _compute_boxes(image.shape[1], ratio)
    downsampled = _average_boxes(_average_boxes(image, row_edges, axis=0), column_edges, axis=1)
    return jnp.take(jnp.take(downsampled, column_boxes, 1, mode="clip"), row_boxes, 0, mode="clip")


def _compute_boxes(length: int, ratio: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the edges of Pillow's box filter along an axis, and the box index of each pixel."""
    box_count = max(int(length * ratio + 1e-9), 1)
    edges = np.floor(np.arange(box_count + 1) * (length / box_count) + 0.5).astype(int)
    return edges, np.arange(box_count).repeat(np.diff(edges))


def _average_boxes(image: Array, edges: np.ndarray, *, axis: int) -> Array:
    sizes, total = np.diff(edges), jnp.zeros(())
    for offset in range(sizes.max()):
        weights = np.where(offset < sizes, 1 / sizes, 0).astype(np.float32)
        weights = np.expand_dims(weights, tuple(range(1, 3 - axis)))
        total += weights * jnp.take(image, edges[:-1] + offset, axis, mode="clip")
    return total


def sample_elastic_coordinates(
    key: Array, shape: tuple[int, ...], context: CorruptionContext
) -> Array:
    """Returns the source row and column [2, H, W] as the imagecorruptions package warps them."""
    height, width = shape
    alpha = context.select_by_severity(12.5, 16.25, 21.25, 25, 30)
    strength = alpha * 0.005 * height * context.length_scale
    return _sample_displaced_grid(key, shape, strength, (0.01 * height, 0.01 * width))


def sample_original_elastic_coordinates(
    key: Array, shape: tuple[int, ...], context: CorruptionContext
) -> Array:
    """Returns the source row and column [2, H, W] for ImageNet-C's original elastic transform.

    It includes a random affine transform, and its distortion is not monotonic in the severity.
    """
    strength, sigma, jitter = context.length_scale * context.select_by_severity(
        (488, 170.8, 24.4),
        (488, 19.52, 48.8),
        (12.2, 2.44, 4.88),
        (17.08, 2.44, 4.88),
        (29.28, 2.44, 4.88),
    )
    field_key, corner_key = jax.random.split(key)
    center, half_side = np.array(shape) // 2, max(min(shape) // 3, 1)
    corners = center + half_side * np.array([[1, 1], [1, -1], [-1, -1]], np.float32)
    jittered_corners = corners + jitter * jax.random.uniform(corner_key, (3, 2), minval=-1)
    homogeneous_corners = jnp.column_stack([jittered_corners, jnp.ones(3)])
    inverse_affine = jnp.linalg.solve(homogeneous_corners, corners)[..., None, None]
    rows, columns = _sample_displaced_grid(field_key, shape, strength, (sigma, sigma))
    return inverse_affine[0] * rows + inverse_affine[1] * columns + inverse_affine[2]


def _sample_displaced_grid(
    key: Array, shape: tuple[int, ...], strength: Array, sigmas: tuple[float | Array, float | Array]
) -> Array:
    """Returns the pixel grid [2, H, W] plus smoothed uniform noise times `strength`."""
    noise = jax.random.uniform(key, (2, *shape), minval=-1)
    grid = jnp.indices(shape)
    return grid + strength * filters.apply_periodic_gaussian_filter(noise, sigmas, truncate=3)
