"""ImageNet-C's noise (Hendrycks and Dietterich 2019), sampled independently for each band.

Each `select_by_severity` call lists ImageNet-C's parameter for severities 1 to 5.
"""

import jax
import jax.numpy as jnp
from jax import Array

from msjax.corruptions.context import CorruptionContext

# The smallest Poisson mean whose quantiles are approximated instead of computed exactly.
_MIN_ASYMPTOTIC_MEAN = 8
# The exact computation stops at this count. A higher one has a probability below 1e-6.
_MAX_EXACT_COUNT = 25


def apply_gaussian_noise(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Adds Gaussian noise."""
    standard_deviation = context.select_by_severity(0.08, 0.12, 0.18, 0.26, 0.38)
    return image + standard_deviation * _sample_normal(key, image, context)


def apply_speckle_noise(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Applies multiplicative Gaussian noise."""
    standard_deviation = context.select_by_severity(0.15, 0.2, 0.35, 0.45, 0.6)
    return image * (1 + standard_deviation * _sample_normal(key, image, context))


def apply_impulse_noise(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Sets a random fraction of the values to 0 or 1, with equal probability."""
    samples = _sample_uniform(key, image, context)
    fraction = context.select_by_severity(0.03, 0.06, 0.09, 0.17, 0.27)
    is_replaced = samples < fraction
    is_set_to_one = samples < fraction / 2  # Half of the replaced values; the rest become 0.
    return jnp.where(is_replaced, is_set_to_one, image)


def apply_shot_noise(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Replaces each value with a scaled Poisson sample. Negative values are unchanged."""
    photons_per_unit = context.select_by_severity(60.0, 25, 12, 5, 3)
    photon_counts = compute_poisson_quantile(
        _sample_uniform(key, image, context), photons_per_unit * jnp.maximum(image, 0)
    )
    return photon_counts / photons_per_unit + jnp.minimum(image, 0)


def compute_poisson_quantile(probability: Array, mean: Array) -> Array:
    """Returns the inverse Poisson CDF, for sampling without the loop of `jax.random.poisson`.

    For a small `mean` it sums the probability mass function. For a larger one it uses the
    Cornish-Fisher expansion around the normal quantile, whose CDF error is below 1e-4.
    """
    mass = cumulative_mass = jnp.exp(-mean)
    exact = jnp.zeros_like(mean)
    for count in range(1, _MAX_EXACT_COUNT + 1):
        exact += probability >= cumulative_mass
        mass *= mean * (1 / count)
        cumulative_mass += mass
    # The standard normal quantile, bounded so that it is finite at a probability of 0.
    z = 2**0.5 * jax.lax.erf_inv(jnp.maximum(2 * probability - 1, 1e-7 - 1))
    sigma = jnp.sqrt(jnp.maximum(mean, _MIN_ASYMPTOTIC_MEAN))
    correction = (-8 / 405 + 7 / 810 * z**2 + z**4 / 270) / sigma - z / 36 - z**3 / 72
    asymptotic = mean + sigma * z + 1 / 3 + z**2 / 6 + correction / sigma
    return jnp.where(mean < _MIN_ASYMPTOTIC_MEAN, exact, jnp.maximum(jnp.floor(asymptotic), 0))


def _sample_normal(key: Array, image: Array, context: CorruptionContext) -> Array:
    shape = image.shape[:2]
    return context.sample_per_band(key, lambda band_key: jax.random.normal(band_key, shape))


def _sample_uniform(key: Array, image: Array, context: CorruptionContext) -> Array:
    shape = image.shape[:2]
    return context.sample_per_band(key, lambda band_key: jax.random.uniform(band_key, shape))
