"""ImageNet-C's blurs. All bands use the same random samples.

Lengths in pixels are those of ImageNet-C times `context.length_scale`, which is below 1 for images
smaller than 224 pixels.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.ndimage
from jax import Array, lax

from msjax.corruptions import filters
from msjax.corruptions.context import CorruptionContext

# Parameters for severities 1 to 5.
_DEFOCUS_RADII = (3, 4, 6, 8, 10)
_DEFOCUS_EDGE_SIGMAS = (0.1, 0.5, 0.5, 0.5, 0.5)
_ZOOM_INCREMENTS = (0.01, 0.01, 0.02, 0.02, 0.03)
_ZOOM_COUNTS = (12, 16, 11, 13, 11)


def apply_gaussian_blur(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Blurs with a Gaussian kernel."""
    sigma = context.select_by_severity(1.0, 2, 3, 4, 6) * context.length_scale
    return filters.apply_gaussian_filter(image, sigma, max_sigma=6 * context.length_scale)


def apply_defocus_blur(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Blurs with an antialiased disk kernel."""
    kernels = [
        _make_disk_kernel(radius, edge_sigma, context.length_scale)
        for radius, edge_sigma in zip(_DEFOCUS_RADII, _DEFOCUS_EDGE_SIGMAS, strict=True)
    ]
    max_side = len(kernels[-1])
    padded_kernels = [np.pad(kernel, (max_side - len(kernel)) // 2) for kernel in kernels]
    return filters.correlate_image(image, context.select_by_severity(*padded_kernels), "reflect")


def _make_disk_kernel(radius: int, edge_sigma: float, length_scale: float) -> np.ndarray:
    if length_scale < 1:  # A small disk needs each pixel's coverage, from 8 x 8 subpixels.
        kernel_radius = math.ceil(max(_DEFOCUS_RADII) * length_scale)
        side = 2 * kernel_radius + 1
        subpixel_offsets = (np.arange(8 * side) + 0.5) / 8 - kernel_radius - 0.5
        is_inside = np.hypot(subpixel_offsets[:, None], subpixel_offsets) <= radius * length_scale
        coverage = is_inside.reshape(side, 8, side, 8).sum((1, 3))
        return coverage / coverage.sum()
    offsets = np.arange(-max(radius, 8), max(radius, 8) + 1)
    disk = offsets[:, None] ** 2 + offsets**2 <= radius**2
    # As in ImageNet-C, the two largest disks touch the border, so mirror padding makes their
    # weights sum to 1.01.
    return scipy.ndimage.gaussian_filter(
        disk / disk.sum(), edge_sigma, mode="mirror", radius=2 if radius > 8 else 1
    )


def apply_motion_blur(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Blurs in one random direction within 45 degrees of the horizontal."""
    angle = jax.random.uniform(key, minval=-np.pi / 4, maxval=np.pi / 4)
    length, sigma = context.select_by_severity((20, 3), (30, 5), (30, 8), (30, 12), (40, 15))
    return filters.apply_motion_filter(
        image, angle=angle, length=length, sigma=sigma, max_length=40, spacing=context.length_scale
    )


def apply_zoom_blur(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Averages the image and a series of center zooms with increasing factors."""
    rows, columns = (
        context.select_by_severity(*_compute_zoom_table(side)) for side in image.shape[:2]
    )

    def add_zoom(index: Array, total: Array) -> Array:
        zoomed = filters.resample_axis(image, rows[index], axis=0)
        return total + filters.resample_axis(zoomed, columns[index], axis=1)

    zoom_count = context.select_by_severity(*_ZOOM_COUNTS)
    # The first zoom has a factor of 1, so the image itself counts twice.
    return lax.fori_loop(1, zoom_count, add_zoom, 2 * image) / (zoom_count + 1)


def _compute_zoom_table(length: int) -> np.ndarray:
    """Returns the source coordinates [severity, zoom, length] along one axis."""
    return np.array(
        [
            [
                filters.compute_zoom_coordinates(length, factor)
                for factor in np.arange(1, 1 + (max(_ZOOM_COUNTS) + 0.5) * increment, increment)
            ]
            for increment in _ZOOM_INCREMENTS
        ]
    )


def apply_glass_blur(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Blurs, replaces each pixel with a random neighbor, and blurs again."""
    height, width, channel_count = image.shape
    sigma = context.select_by_severity(0.7, 0.9, 1, 1.1, 1.5) * context.length_scale
    max_sigma = 1.5 * context.length_scale
    radius, pass_count = context.select_by_severity((1, 2), (2, 1), (2, 3), (3, 2), (4, 2))

    def apply_pass(pass_index: Array, source_indices: Array) -> Array:
        pass_key = jax.random.fold_in(key, pass_index)
        return source_indices[
            sample_glass_source_indices(pass_key, (height, width), radius, context.length_scale)
        ]

    source_indices = lax.fori_loop(0, pass_count, apply_pass, jnp.arange(height * width))
    blurred = filters.apply_gaussian_filter(image, sigma, max_sigma=max_sigma)
    shuffled = jnp.take(blurred.reshape(-1, channel_count), source_indices, 0, mode="clip")
    return filters.apply_gaussian_filter(shuffled.reshape(image.shape), sigma, max_sigma=max_sigma)


def sample_glass_source_indices(
    key: Array, shape: tuple[int, int], radius: Array, length_scale: float
) -> Array:
    """Returns the flat source index [H * W] of each pixel after one pass of glass blur.

    ImageNet-C loops from the last pixel to the first, and overwrites each with a random neighbor
    within `radius`. A neighbor that the loop has visited is already a copy, so copies form chains.
    Pointer jumping (`chain_ends = chain_ends[chain_ends]`) doubles the resolved chain length in
    each iteration, which avoids a loop over pixels.
    """
    random_bits = jax.random.bits(key, shape)
    margin = jnp.ceil(radius * length_scale)
    neighbor_coordinates = []
    is_interior: bool | Array = True
    for axis, (coordinates, length) in enumerate(zip(jnp.indices(shape), shape, strict=True)):
        # Each axis uses 16 of the bits. The fractional part rounds the scaled offset at random.
        uniform = (random_bits >> 16 * axis & 0xFFFF) * (2 * radius / 0x10000)
        integer_part, fractional_part = jnp.divmod(uniform, 1)
        offset = jnp.floor((integer_part - radius) * length_scale + fractional_part).astype(int)
        neighbor_coordinates.append(jnp.clip(coordinates + offset, 0, length - 1))
        is_interior &= (margin < coordinates) & (coordinates <= length - margin)
    rows, columns = neighbor_coordinates
    pixel_indices = jnp.arange(math.prod(shape))
    neighbors = jnp.where(
        jnp.ravel(is_interior), (rows * shape[1] + columns).ravel(), pixel_indices
    )
    chain_ends = jnp.maximum(neighbors, pixel_indices)
    for _ in range(3):  # Chains of more than 8 copies are rarer than 1 in 1000.
        chain_ends = jnp.take(chain_ends, chain_ends, mode="clip")
    return jnp.take(neighbors, chain_ends, mode="clip")
