"""Blurs and resampling. Array shapes do not depend on the severity, so it can be traced."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax import Array


def correlate_image(image: Array, kernel: Array, padding_mode: str) -> Array:
    """Cross-correlates `image` [H, W, C] with a centered, odd-sized square `kernel` by FFT.

    `padding_mode` is a mode of `jnp.pad`.
    """
    height, width, _ = image.shape
    radius = len(kernel) // 2
    fft_shape = [scipy.fft.next_fast_len(side + 2 * radius, real=True) for side in (height, width)]
    padding = [
        (radius, fft_side - side - radius)
        for fft_side, side in zip(fft_shape, (height, width), strict=True)
    ]
    planes = jnp.pad(image.transpose(2, 0, 1), [(0, 0), *padding], padding_mode)
    spectrum = jnp.fft.rfft2(planes) * jnp.fft.rfft2(kernel, fft_shape).conj()
    return jnp.fft.irfft2(spectrum, fft_shape)[:, :height, :width].transpose(1, 2, 0)


def make_gaussian_kernel(sigma: float | Array, radius: int, truncate: float = 4) -> Array:
    """Returns Gaussian weights [2 * radius + 1] that sum to 1.

    As in SciPy, the weights are 0 beyond `truncate` standard deviations.
    """
    offsets = jnp.arange(-radius, radius + 1)
    weights = jnp.exp(-0.5 * (offsets / sigma) ** 2)
    weights *= jnp.abs(offsets) <= jnp.floor(truncate * sigma + 0.5)
    return weights / weights.sum()


def apply_gaussian_filter(image: Array, sigma: Array, *, max_sigma: float) -> Array:
    """Blurs `image` [H, W, C] with edge padding. `max_sigma` is a static bound on `sigma`."""
    weights = make_gaussian_kernel(sigma, math.ceil(4 * max_sigma))
    return correlate_image(image, jnp.outer(weights, weights), "edge")


def apply_motion_filter(
    image: Array, *, angle: Array, length: Array, sigma: Array, max_length: int, spacing: float
) -> Array:
    """Applies a one-sided motion blur with Gaussian weights.

    Args:
        image: [H, W, C].
        angle: The direction in radians, from the horizontal axis.
        length: The index of the last filter tap.
        sigma: The standard deviation of the weights, in taps.
        max_length: A static bound on `length`.
        spacing: The distance between taps, in pixels.
    """
    taps = jnp.arange(max_length + 1)
    radius = math.ceil(max_length * spacing)
    weights = jnp.exp(-0.5 * (taps / sigma) ** 2) * (taps <= length)
    tap_rows, tap_columns = (
        jax.nn.one_hot(
            jnp.ceil(spacing * taps * component(angle) - 0.5).astype(int) + radius, 2 * radius + 1
        )
        for component in (jnp.sin, jnp.cos)
    )
    kernel = jnp.einsum(
        "t,tr,tc->rc", weights / weights.sum(), tap_rows, tap_columns, precision="highest"
    )
    return correlate_image(image, kernel, "edge")


def apply_periodic_gaussian_filter(
    planes: Array, sigmas: tuple[float | Array, float | Array], truncate: float = 4
) -> Array:
    """Blurs `planes` [..., H, W] with periodic boundaries, so a random field stays stationary."""

    def compute_frequency_response(length: int, sigma: float | Array) -> Array:
        weights = make_gaussian_kernel(sigma, length // 2, truncate)[:length]
        return jnp.fft.fft(jnp.roll(weights / weights.sum(), -(length // 2))).real

    height, width = planes.shape[-2:]
    row_response, column_response = map(
        compute_frequency_response, (height, width), sigmas, strict=True
    )
    spectrum = jnp.fft.rfft2(planes) * jnp.outer(row_response, column_response[: width // 2 + 1])
    return jnp.fft.irfft2(spectrum, (height, width))


def compute_zoom_coordinates(length: int, factor: float) -> np.ndarray:
    """Returns the source coordinates [length] along one axis for ImageNet-C's center zoom."""
    crop_length = math.ceil(length / factor)
    spacing = (crop_length - 1) / max(round(crop_length * factor) - 1, 1)
    return ((length - crop_length) // 2 + spacing * np.arange(length)).astype(np.float32)


def resample_axis(image: Array, coordinates: Array, axis: int) -> Array:
    """Interpolates `axis` of `image` linearly at fractional `coordinates`, with edge padding."""
    floor = jnp.floor(coordinates)
    lower, upper = (
        jnp.take(image, floor.astype(int) + offset, axis, mode="clip") for offset in (0, 1)
    )
    fraction = jnp.expand_dims(coordinates - floor, range(1, image.ndim - axis))
    return lower + fraction * (upper - lower)


def reflect_coordinates(coordinates: Array, length: int) -> Array:
    """Reflects `coordinates` into [0, length - 1] about the outer edges of the boundary pixels."""
    reflected = length - jnp.abs((coordinates + 0.5) % (2 * length) - length)
    return jnp.clip(reflected - 0.5, 0, length - 1)


def warp_image(image: Array, rows: Array, columns: Array) -> Array:
    """Interpolates `image` [H, W, C] bilinearly at in-bounds `rows` and `columns` [H, W]."""
    height, width, channel_count = image.shape
    pixels = image.reshape(-1, channel_count)
    top, left = rows.astype(int), columns.astype(int)
    row_fraction, column_fraction = (rows - top)[..., None], (columns - left)[..., None]

    def interpolate_row(row: Array) -> Array:
        left_value, right_value = (
            jnp.take(pixels, row * width + column, 0, mode="clip")
            for column in (left, jnp.minimum(left + 1, width - 1))
        )
        return left_value + column_fraction * (right_value - left_value)

    upper = interpolate_row(top)
    lower = interpolate_row(jnp.minimum(top + 1, height - 1))
    return upper + row_fraction * (lower - upper)
