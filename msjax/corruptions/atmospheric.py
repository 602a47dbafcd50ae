"""Wavelength-dependent corruptions: haze, snow cover and cloud. See docs/corruptions.md."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from msjax.corruptions.context import CorruptionContext
from msjax.corruptions.random_fields import generate_fractal_noise

# The optical depth of haze is proportional to wavelength ** -_ANGSTROM_EXPONENT.
_ANGSTROM_EXPONENT = 1.3
# The pixel value of opaque haze: the light that the atmosphere scatters toward the sensor.
_AIRLIGHT = 0.8
# Wavelength in nanometers -> pixel value. Snow and cloud are cold, so dark in thermal bands.
_SNOW_SPECTRUM = {400: 0.95, 700: 0.9, 850: 0.6, 1250: 0.35, 1550: 0.05, 2500: 0.05, 3000: 0}
_CLOUD_SPECTRUM = {400: 0.95, 1000: 0.9, 1600: 0.6, 2200: 0.4, 3000: 0}
# The fraction of the signal that remains in a shadow. Thermal bands do not depend on sunlight.
_SKYLIGHT_FRACTION = {450: 0.55, 850: 0.25, 2500: 0.2, 5000: 1}


def apply_haze(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Blends in airlight, with an optical depth that decreases with wavelength."""
    shape = image.shape[:2]
    variation = generate_fractal_noise(key, shape, slope=3, max_feature_size=max(shape))
    median_depth = context.select_by_severity(0.2, 0.4, 0.7, 1.1, 1.6)  # At 550 nanometers.
    optical_depth = median_depth * jnp.exp(0.2 * variation)[..., None]
    transmittance = jnp.exp(-optical_depth * (context.wavelengths / 550) ** -_ANGSTROM_EXPONENT)
    return _AIRLIGHT + transmittance * (image - _AIRLIGHT)


def apply_snow_cover(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Overlays patches of snow, which is bright in visible bands and dark in SWIR bands."""
    coverage = context.select_by_severity(0.1, 0.2, 0.35, 0.5, 0.7)
    opacity = _sample_opacity(key, image.shape[:2], coverage, slope=1.4, edge_width=0.08)
    return image + opacity * (_interpolate_spectrum(_SNOW_SPECTRUM, context) - image)


def apply_cloud(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Overlays clouds, and their shadows at an offset of one sixth of the shorter side."""
    shape = image.shape[:2]
    opacity_key, sun_key = jax.random.split(key)
    coverage = context.select_by_severity(0.05, 0.12, 0.22, 0.35, 0.5)
    opacity = _sample_opacity(opacity_key, shape, coverage, slope=2, edge_width=0.17)
    azimuth = jax.random.uniform(sun_key, maxval=2 * np.pi)
    offset = (jnp.array([jnp.sin(azimuth), jnp.cos(azimuth)]) * min(shape) / 6).astype(int)
    direct_fraction = 1 - _interpolate_spectrum(_SKYLIGHT_FRACTION, context)
    shadowed = image * (1 - jnp.roll(opacity, offset, (0, 1)) * direct_fraction)
    return shadowed + opacity * (_interpolate_spectrum(_CLOUD_SPECTRUM, context) - shadowed)


def _interpolate_spectrum(spectrum: dict[int, float], context: CorruptionContext) -> np.ndarray:
    """Returns the value [C] of `spectrum` at the wavelength of each band."""
    values = np.interp(context.wavelengths, list(spectrum), list(spectrum.values()))
    return values.astype(np.float32)


def _sample_opacity(
    key: Array, shape: tuple[int, ...], coverage: Array, *, slope: float, edge_width: float
) -> Array:
    """Returns a fractal opacity [H, W, 1] that exceeds 0.5 on the fraction `coverage` of pixels.

    A larger `slope` gives smoother outlines. `edge_width` is the width of the transition from
    transparent to opaque, in standard deviations of the noise.
    """
    field = generate_fractal_noise(key, shape, slope=slope, max_feature_size=max(shape) / 2)
    return jax.nn.sigmoid((field + ndtri(coverage)) / edge_width)[..., None]
