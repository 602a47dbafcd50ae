"""Sensor faults, sampled independently for each band. See docs/corruptions.md."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from msjax.corruptions import filters
from msjax.corruptions.context import CorruptionContext


def apply_striping(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Applies a random gain and offset to each column, like a miscalibrated push-broom sensor."""
    gain_errors, offsets = context.sample_per_band(
        key, functools.partial(jax.random.normal, shape=(2, image.shape[1]))
    )
    standard_deviation = context.select_by_severity(0.04, 0.08, 0.14, 0.22, 0.32)
    return image + standard_deviation * (gain_errors * image + offsets / 4)


def apply_dropped_lines(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Sets a random fraction of the rows, and at least one, to 0."""
    samples = context.sample_per_band(
        key, functools.partial(jax.random.uniform, shape=(len(image), 1))
    )
    fraction = context.select_by_severity(0.02, 0.05, 0.1, 0.2, 0.35)
    is_dropped = (samples < fraction) | (samples == samples.min(0))
    return jnp.where(is_dropped, 0, image)


def apply_dead_band(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Attenuates the signal, to 0 at severity 5."""
    return image * context.select_by_severity(0.8, 0.6, 0.4, 0.2, 0)


def apply_saturated_band(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Amplifies the signal, so that more values are clipped at the top of the range."""
    return image * context.select_by_severity(1.25, 1.5, 2, 3, 5)


def apply_gain_drift(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Applies a gain error with a random sign to each band."""
    signs = _sample_signs(key, context)
    return image * (1 + signs * context.select_by_severity(0.05, 0.1, 0.2, 0.3, 0.45))


def apply_offset_drift(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Adds an offset with a random sign to each band."""
    signs = _sample_signs(key, context)
    return image + signs * context.select_by_severity(0.02, 0.04, 0.08, 0.12, 0.2)


def apply_misregistration(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Shifts each band in a random direction. The directions differ, so labels do not move."""
    angles = context.sample_per_band(key, functools.partial(jax.random.uniform, maxval=2 * np.pi))
    distance = context.select_by_severity(0.5, 1, 2, 3, 5)

    def shift_band(plane: Array, angle: Array) -> Array:
        for axis, component in enumerate((jnp.sin, jnp.cos)):
            coordinates = jnp.arange(plane.shape[axis]) + distance * component(angle)
            plane = filters.resample_axis(plane, jnp.maximum(coordinates, 0), axis)
        return plane

    return jax.vmap(shift_band, in_axes=-1, out_axes=-1)(image, angles)


def _sample_signs(key: Array, context: CorruptionContext) -> Array:
    return context.sample_per_band(key, functools.partial(jax.random.rademacher, dtype=jnp.float32))
