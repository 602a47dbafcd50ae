"""Layers with PyTorch's padding and statistics, so that PyTorch weights give the same outputs.

Layers take [N, H, W, C]. The CPU's convolutions need [H, W, N, C], so a module with many of them
can transpose once and pass `layout="HWNC"`. On accelerators, XLA chooses the memory layout itself.
"""

import functools
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import VariableDict
from jax import Array, lax

from msjax.core.types import PyTree
from msjax.runtime.cpu import chunking, convolution, fusion_barriers, kernel_cache, stem

KAIMING_INIT = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
PYTORCH_DEFAULT_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
_BATCH_NORM_EPSILON = 1e-5

type Layout = Literal["NHWC", "HWNC"]


def nhwc_to_hwnc(x: Array) -> Array:
    """Transposes [N, H, W, C] to [H, W, N, C]."""
    return x.transpose(1, 2, 0, 3)


def hwnc_to_nhwc(x: Array) -> Array:
    """Transposes [H, W, N, C] to [N, H, W, C]."""
    return x.transpose(2, 0, 1, 3)


def promote_to_float32(x: Array) -> Array:
    """Returns `x` with at least float32 precision, as statistics and logits need."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def convolve_with_xla(
    x: Array, kernel: Array, *, stride: int, dilation: int = 1, layout: Layout = "HWNC"
) -> Array:
    """Applies XLA's convolution, padding both sides by half the kernel's extent."""
    padding = [(size // 2 * dilation,) * 2 for size in kernel.shape[:2]]
    return lax.conv_general_dilated(
        x,
        kernel,
        window_strides=(stride, stride),
        padding=padding,
        rhs_dilation=(dilation, dilation),
        dimension_numbers=(layout, "HWIO", layout),
    )


def _should_use_cpu_path(module: nn.Module) -> bool:
    # Initialization needs only the output's shape, and XLA's operations are faster to trace.
    return convolution.is_cpu_backend() and not module.is_initializing()


class Conv(nn.Module):
    """A square convolution, padded by half the kernel's extent, with a fast path for CPUs.

    Attributes:
        features: The number of output channels.
        kernel_size: The side of the kernel, an odd number.
        stride: The stride along both axes.
        dilation: The kernel's dilation along both axes.
        use_bias: Whether it adds a bias.
        kernel_init: The kernel's initializer.
        layout: The axis order of its input and output.
    """

    features: int
    kernel_size: int
    stride: int = 1
    dilation: int = 1
    use_bias: bool = False
    kernel_init: nn.initializers.Initializer = KAIMING_INIT
    layout: Layout = "NHWC"

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Convolves `x`, in its dtype."""
        shape = (self.kernel_size, self.kernel_size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape).astype(x.dtype)
        options = {"stride": self.stride, "dilation": self.dilation}
        if self.layout == "NHWC":
            x = nhwc_to_hwnc(x)
        if _should_use_cpu_path(self):
            get_cached_kernel = functools.partial(kernel_cache.get_cached_kernel, self)
            y = convolution.convolve_hwnc(x, kernel, get_cached_kernel=get_cached_kernel, **options)
        else:
            y = convolve_with_xla(x, kernel, layout="HWNC", **options)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(y.dtype)
        return hwnc_to_nhwc(y) if self.layout == "NHWC" else y


class StemConv(nn.Module):
    """A ResNet's first convolution: 7 x 7 at stride 2."""

    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Convolves [N, H, W, C], in its dtype."""
        shape = (7, 7, x.shape[-1], self.features)
        kernel = self.param("kernel", KAIMING_INIT, shape).astype(x.dtype)
        if _should_use_cpu_path(self):
            return stem.convolve_nhwc(x, kernel)
        return convolve_with_xla(x, kernel, stride=2, layout="NHWC")


class BatchNorm(nn.Module):
    """Batch normalization over all axes but the last.

    In training it writes the batch's mean and unbiased variance to `batch_stats`, and the training
    step computes their moving average. Flax's layer would store the biased variance.
    """

    @nn.compact
    def __call__(self, x: Array, *, train: bool) -> Array:
        """Normalizes `x` in at least float32, and returns the dtype of `x`."""
        shape, dtype = x.shape[-1:], x.dtype
        x = promote_to_float32(x)
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        stored_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        stored_variance = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, variance = stored_mean.value, stored_variance.value
        axes, sample_count = tuple(range(x.ndim - 1)), x.size // x.shape[-1]
        if train and sample_count > 1:  # A single sample has no variance.
            mean = x.mean(axes)
            variance = jnp.square(x - mean).mean(axes)
            stored_mean.value = mean
            stored_variance.value = variance * sample_count / (sample_count - 1)
        y = (x - mean) * (scale * lax.rsqrt(variance + _BATCH_NORM_EPSILON)) + bias
        return y.astype(dtype)


def add_relu(x: Array, y: Array) -> Array:
    """Returns `relu(x + y)`, the output of a residual block."""
    return fusion_barriers.add_relu(x, y) if convolution.is_cpu_backend() else nn.relu(x + y)


def apply_in_chunks(
    module: nn.Module, method: str, images: Array, *, train: bool, max_pixels: int
) -> PyTree:
    """Returns `module.method(images, train=train)`. CPU inference splits the batch into chunks.

    Args:
        module: A bound module.
        method: The name of a method that returns arrays with the batch axis first.
        images: The batch [N, H, W, C].
        train: Whether this is a training pass, whose batch statistics need the full batch.
        max_pixels: The maximum number of pixels in a chunk of more than one image.
    """
    # Variables that are written inside a chunk would be lost.
    if train or not _should_use_cpu_path(module) or kernel_cache.is_recording_transforms(module):
        return getattr(module, method)(images, train=train)
    unbound_module = module.clone()

    def apply_method(variables: VariableDict, chunk: Array) -> PyTree:
        return unbound_module.apply(variables, chunk, train=False, method=method)

    return chunking.map_chunks(apply_method, module.variables, images, max_pixels=max_pixels)


def apply_max_pool(x: Array) -> Array:
    """Applies 3 x 3 max pooling at stride 2 to [N, H, W, C].

    The gradient of XLA's pooling is a scatter, which is slow on a CPU and needs a sort on a GPU in
    deterministic mode.
    """
    # Columns come first, so that a tie goes to the first pixel in row-major order, as in PyTorch.
    return _pool_axis(_pool_axis(x, axis=2), axis=1)


def _pool_axis(x: Array, *, axis: int) -> Array:
    """Applies max pooling of size 3 at stride 2 along `axis`, replicating the edge pixels."""
    if x.shape[axis] % 2:
        x = jnp.concatenate([x, lax.slice_in_dim(x, -1, None, axis=axis)], axis)
    pairs = x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :])
    center, after = (lax.index_in_dim(pairs, i, axis + 1, keepdims=False) for i in range(2))
    before = jnp.concatenate(
        [lax.slice_in_dim(center, 0, 1, axis=axis), lax.slice_in_dim(after, 0, -1, axis=axis)], axis
    )
    maximum = jnp.where(before >= center, before, center)
    return jnp.where(maximum >= after, maximum, after)
