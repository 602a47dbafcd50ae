"""ImageNet-C's weather corruptions, and spatter (water or mud on the lens).

All bands use the same random samples. Each `select_by_severity` call lists the parameters for
severities 1 to 5.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from msjax.corruptions import filters, opencv
from msjax.corruptions.context import CorruptionContext, compute_hsv_value, compute_luma
from msjax.corruptions.random_fields import generate_fractal_noise, generate_plasma_fractal

# The mean color and the contrast of the photographs that ImageNet-C uses for frost.
_FROST_COLOR = (0.523, 0.609, 0.653)
_FROST_CONTRAST = 0.12
_WATER_COLOR = (175 / 255, 238 / 255, 238 / 255)
_MUD_COLOR = (63 / 255, 42 / 255, 20 / 255)
_SNOW_ZOOM_FACTORS = (3, 2, 4, 4.5, 2.5)  # The magnification of the flakes at severities 1 to 5.


def apply_snow(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Whitens the image, and adds motion-blurred snowflakes."""
    mean, threshold, length, sigma, image_weight = context.select_by_severity(
        (0.1, 0.5, 20, 4, 0.8),
        (0.2, 0.5, 24, 4, 0.7),
        (0.55, 0.9, 24, 8, 0.7),
        (0.55, 0.85, 24, 8, 0.65),
        (0.55, 0.85, 24, 12, 0.55),
    )
    flakes_key, angle_key = jax.random.split(key)
    # Every zoom factor is at least 2, so half of each side is enough noise.
    flakes = mean + 0.3 * jax.random.normal(flakes_key, [side // 2 + 2 for side in image.shape[:2]])
    for axis in (1, 0):
        zooms = [
            filters.compute_zoom_coordinates(image.shape[axis], factor)
            for factor in _SNOW_ZOOM_FACTORS
        ]
        coordinates = context.select_by_severity(*(zoom - zoom[0] for zoom in zooms))
        flakes = filters.resample_axis(flakes, coordinates, axis)
    flakes = jnp.where(flakes < threshold, 0, jnp.minimum(flakes, 1))[..., None]
    angle = jax.random.uniform(angle_key, minval=-0.75 * np.pi, maxval=-0.25 * np.pi)
    flakes = filters.apply_motion_filter(
        flakes, angle=angle, length=length, sigma=sigma, max_length=24, spacing=1
    )
    whitened = jnp.maximum(image, 1.5 * context.combine_rgb(image, compute_luma) + 0.5)
    return image_weight * image + (1 - image_weight) * whitened + flakes + flakes[::-1, ::-1]


def apply_frost(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Blends in a procedural frost texture: thin, branching ridges on an uneven background."""
    image_weight, frost_weight = context.select_by_severity(
        (1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75)
    )
    keys, shape = jax.random.split(key, 3), image.shape[:2]
    base_layer = generate_fractal_noise(keys[0], shape, slope=1.1, max_feature_size=150)
    ridge_noise = generate_fractal_noise(keys[1], shape, slope=2.2, max_feature_size=24)
    ridges = jnp.exp(-7 * jnp.abs(ridge_noise))
    texture = 0.6 * base_layer + 3.6 * (ridges - 0.11)  # 0.11 is the mean of `ridges`.
    offset = jax.random.uniform(keys[2], minval=-0.25, maxval=0.25)
    color = context.map_color_to_bands(_FROST_COLOR)
    frost = color + (offset + _FROST_CONTRAST * texture)[..., None]
    return image_weight * image + frost_weight * jnp.clip(frost, 0, 1)


def apply_fog(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Adds diamond-square noise, and rescales the sum to the maximum of the clean image."""
    height, width, _ = image.shape
    strength, decay = context.select_by_severity((1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4))
    next_power_of_two = 1 << (max(height, width) - 1).bit_length()
    fog = generate_plasma_fractal(key, next_power_of_two, decay)
    peak = context.combine_rgb(jnp.maximum(image.max(0).max(0), 0), compute_hsv_value)
    return (image + strength * fog[:height, :width, None]) * (peak / (peak + strength))


def apply_brightness(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Increases the HSV value of the RGB channels, and the value of each other channel."""
    value = context.combine_rgb(image, compute_hsv_value)
    increment = context.select_by_severity(0.1, 0.2, 0.3, 0.4, 0.5)
    new_value = jnp.maximum(jnp.minimum(value + increment, 1), value)
    return jnp.where(
        value > 1e-12, image * (new_value / jnp.maximum(value, 1e-12)), image + increment
    )


def apply_spatter(key: Array, image: Array, context: CorruptionContext) -> Array:
    """Adds water drops at severities 1 to 3, and opaque mud at severities 4 and 5."""
    mean, standard_deviation, sigma, threshold, strength = context.select_by_severity(
        (0.65, 0.3, 4, 0.69, 0.6),
        (0.65, 0.3, 3, 0.68, 0.6),
        (0.65, 0.3, 2, 0.68, 0.5),
        (0.65, 0.3, 1, 0.65, 1),
        (0.67, 0.4, 1, 0.65, 1),
    )
    noise = mean + standard_deviation * jax.random.normal(key, (*image.shape[:2], 1))
    liquid = filters.apply_gaussian_filter(noise, sigma, max_sigma=4)[..., 0]

    def add_water() -> Array:
        quantized = jnp.where(liquid < threshold, 0, jnp.minimum(liquid, 1) * 255).astype(jnp.uint8)
        drops = opencv.render_water_drops(quantized)
        return image + strength * drops[..., None] * context.map_color_to_bands(_WATER_COLOR)

    def add_mud() -> Array:
        mask = (liquid > threshold).astype(jnp.float32)
        opacity = filters.apply_periodic_gaussian_filter(mask, (1.5, 1.5))[..., None]
        opacity = jnp.where(opacity < 0.8, 0, opacity)
        return image + opacity * (context.map_color_to_bands(_MUD_COLOR) - image)

    return lax.cond(context.severity_index < 3, add_water, add_mud)
