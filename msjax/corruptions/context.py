"""The inputs of a corruption function other than its random key and its image."""

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from msjax.core import perturbation
from msjax.core.bands import COLOR_WAVELENGTHS, Band, find_rgb_indices

_REFERENCE_SIDE = 224  # The image size in pixels for which ImageNet-C defines its lengths.
_MIN_LENGTH_SCALE = 0.25  # Keeps the blurs of very small chips from vanishing.
_MAX_OPTICAL_WAVELENGTH = 20_000  # Nanometers. Thermal infrared sensors end near 15,000.


class CorruptionContext(NamedTuple):
    """The severity, bands and length scale of one call to a corruption function.

    Attributes:
        severity_index: The severity minus 1. It may be traced.
        bands: The band of each channel.
        length_scale: The multiplier of ImageNet-C's pixel lengths, such as a blur radius. It is
            below 1 for images smaller than 224 pixels.
    """

    severity_index: Array
    bands: tuple[Band, ...]
    length_scale: float

    @property
    def rgb_indices(self) -> list[int]:
        """The red, green and blue channel indices, or an empty list if one is missing."""
        return find_rgb_indices(self.bands)

    @property
    def wavelengths(self) -> np.ndarray:
        """The optical wavelength [C] of each band in nanometers, or NaN if it has none."""
        return np.array([get_optical_wavelength(band) for band in self.bands], np.float32)

    def select_by_severity(self, *values: ArrayLike) -> Array:
        """Returns the entry of five `values`, all of one shape, for the current severity."""
        return jnp.asarray(np.array(values))[self.severity_index]

    def combine_rgb(self, image: Array, combine: Callable[[Array, Array, Array], Array]) -> Array:
        """Replaces each RGB channel of `image` [..., C] with `combine(red, green, blue)`.

        Other channels are unchanged, and so is an image that lacks one of the three.
        """
        if not self.rgb_indices:
            return image
        combined = combine(*(image[..., index : index + 1] for index in self.rgb_indices))
        return jnp.where(np.isin(np.arange(len(self.bands)), self.rgb_indices), combined, image)

    def map_color_to_bands(self, color: Sequence[float]) -> np.ndarray:
        """Returns the value [C] of an RGB `color` in each band.

        A band outside RGB takes the red component: Godfrey et al. (2023) copy NIR into all three
        channels of an RGB image, corrupt that, and keep the first channel.
        """
        return np.array([color[band.rgb_index or 0] for band in self.bands], np.float32)

    def sample_per_band(self, key: Array, sample: Callable[[Array], Array]) -> Array:
        """Stacks `sample(band_key)` for all bands along a new last axis.

        A band's key depends on its name, so its samples are independent of which other bands the
        image has.
        """
        band_ids = np.array([zlib.crc32(band.name.encode()) for band in self.bands], np.uint32)
        band_keys = perturbation.derive_example_keys(key, jnp.asarray(band_ids), len(band_ids))
        return jax.vmap(sample, out_axes=-1)(band_keys)


def get_optical_wavelength(band: Band) -> float | None:
    """Returns the center wavelength of `band` in nanometers, or None if it is not optical.

    A band without a wavelength but with a color name, such as red, gets that color's wavelength.
    """
    if band.wavelength:
        return band.wavelength if band.wavelength <= _MAX_OPTICAL_WAVELENGTH else None
    for color, wavelengths in COLOR_WAVELENGTHS.items():
        if band.has_name(color):
            return wavelengths[0]
    return None


def compute_length_scale(shape: Sequence[int]) -> float:
    """Returns the shorter side of `shape` divided by 224 pixels, clipped to [0.25, 1]."""
    return min(max(min(shape) / _REFERENCE_SIDE, _MIN_LENGTH_SCALE), 1)


def compute_luma(red: Array, green: Array, blue: Array) -> Array:
    """Returns the ITU-R BT.601 luma."""
    return 0.299 * red + 0.587 * green + 0.114 * blue


def compute_hsv_value(red: Array, green: Array, blue: Array) -> Array:
    """Returns the value (V) of the HSV color model: the maximum of the three channels."""
    return jnp.maximum(jnp.maximum(red, green), blue)
