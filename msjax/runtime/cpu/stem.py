"""A ResNet's first convolution, with derivatives that stay fast inside `lax` loops."""

import jax
import jax.numpy as jnp
from jax import Array, lax


def _convolve_strided(x: Array, kernel: Array) -> Array:
    layouts = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (2, 2), [(3, 3)] * 2, dimension_numbers=layouts)


def _apply_space_to_depth(x: Array) -> Array:
    """Stacks each 2 x 2 block of [N, H, W, C] along the channels: [N, H / 2, W / 2, 4 * C]."""
    batch_size, height, width, channel_count = x.shape
    x = x.reshape(batch_size, height // 2, 2, width // 2, 2 * channel_count).swapaxes(2, 3)
    return x.reshape(batch_size, height // 2, width // 2, 4 * channel_count)


def _convolve_space_to_depth(x: Array, kernel: Array) -> Array:
    """Computes `_convolve_strided` as a convolution at stride 1, after space-to-depth.

    Inside a compiled loop, such as an adversarial attack's, XLA is fast only for kernels with the
    layout HWIO. This kernel is HWOI so that the transposed convolution, which computes the image's
    gradient, has an HWIO kernel.
    """
    x = jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)))
    x = _apply_space_to_depth(x)
    kernel = jnp.pad(jnp.moveaxis(kernel, 3, 0), ((0, 0), (1, 0), (1, 0), (0, 0)))
    kernel = jnp.moveaxis(_apply_space_to_depth(kernel), 0, 2)
    layouts = ("NHWC", "HWOI", "NHWC")
    return lax.conv_general_dilated(x, kernel, (1, 1), [(2, 1)] * 2, dimension_numbers=layouts)


@jax.custom_jvp
def convolve_nhwc(x: Array, kernel: Array) -> Array:
    """Convolves [N, H, W, C] with a 7 x 7 kernel at stride 2."""
    return _convolve_strided(x, kernel)


convolve_nhwc.defjvps(
    lambda tangent, _, x, kernel: _convolve_space_to_depth(tangent, kernel),
    lambda tangent, _, x, kernel: _convolve_strided(x, tangent),
)
