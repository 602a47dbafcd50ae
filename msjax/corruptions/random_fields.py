"""Two-dimensional fractal noise with periodic boundaries."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def generate_fractal_noise(
    key: Array, shape: tuple[int, ...], *, slope: float, max_feature_size: float
) -> Array:
    """Returns power-law noise [H, W] with mean 0 and standard deviation 1.

    Args:
        key: The random key.
        shape: (H, W).
        slope: The amplitude is proportional to frequency ** -slope.
        max_feature_size: The period in pixels above which the spectrum is flat.
    """
    frequency = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1]))
    amplitude = np.where(frequency > 0, np.hypot(frequency * max_feature_size, 1) ** -slope, 0)
    coefficients = jax.random.normal(key, (2, *amplitude.shape)) * amplitude.astype(np.float32)
    field = jnp.fft.irfft2(jax.lax.complex(*coefficients), shape)
    return field / jnp.maximum(field.std(), 1e-30)


def generate_plasma_fractal(key: Array, side: int, decay: Array) -> Array:
    """Returns a diamond-square fractal [side, side] in [0, 1].

    Args:
        key: The random key.
        side: A power of two.
        decay: Each level divides the displacements by `decay` squared.
    """
    noise = jax.random.uniform(key, (side * side,), minval=-1)
    corners = jnp.zeros((1, 1))
    for level in range(side.bit_length() - 1):
        level_noise = noise[corners.size : 4 * corners.size].reshape(3, *corners.shape)
        displacements = level_noise * decay ** (-2.0 * level)
        vertical_sums, horizontal_sums = (corners + jnp.roll(corners, -1, axis) for axis in (0, 1))
        centers = (vertical_sums + jnp.roll(vertical_sums, -1, 1)) / 4 + displacements[0]
        top_edges = (horizontal_sums + centers + jnp.roll(centers, 1, 0)) / 4 + displacements[1]
        left_edges = (vertical_sums + centers + jnp.roll(centers, 1, 1)) / 4 + displacements[2]
        even_rows = _interleave_arrays(corners, top_edges, axis=1)
        odd_rows = _interleave_arrays(left_edges, centers, axis=1)
        corners = _interleave_arrays(even_rows, odd_rows, axis=0)
    return (corners - corners.min()) / jnp.maximum(jnp.ptp(corners), 1e-30)


def _interleave_arrays(even: Array, odd: Array, *, axis: int) -> Array:
    shape = [*even.shape[:axis], -1, *even.shape[axis + 1 :]]
    return jnp.stack([even, odd], axis + 1).reshape(shape)
