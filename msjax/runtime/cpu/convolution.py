"""Chooses a convolution's CPU lowering: im2col, Winograd, or shifted matrix products.

XLA's CPU convolution is very slow when the kernel is wider than the feature map, and is never
faster than one matrix product per kernel position. XLA's matrix product reaches the CPU's peak
throughput, so convolutions are lowered to matrix products, with equal results up to rounding.
Feature maps are [H, W, N, C], which makes every spatial operation a copy of long, contiguous rows.
"""

from collections.abc import Callable

import jax
from jax import Array

from msjax.runtime.cpu import im2col, shifted_matmul, winograd
from msjax.runtime.cpu.kernel_cache import Kernel, KernelTransform

_MIN_IM2COL_CHANNELS = 16  # With fewer, im2col copies rows that are too short to be fast.


def is_cpu_backend() -> bool:
    """Returns whether programs that are traced now will run on a CPU."""
    return jax.default_backend() == "cpu"


def is_single_cpu_device() -> bool:
    """Returns whether programs will run on one CPU device, so that no batch is sharded."""
    return is_cpu_backend() and jax.device_count() == 1


def convolve_hwnc(
    x: Array,
    kernel: Array,
    *,
    stride: int,
    dilation: int,
    get_cached_kernel: Callable[[KernelTransform, Array], Kernel] = lambda _, kernel: kernel,
) -> Array:
    """Convolves with the fastest lowering for these shapes, padding by half the kernel's extent.

    Args:
        x: Feature maps [H, W, N, C].
        kernel: Weights [K, K, C, O], with K odd.
        stride: The stride along both axes.
        dilation: The kernel's dilation along both axes.
        get_cached_kernel: Maps `(transform, kernel)` to `transform(kernel)` if that is cached,
            and otherwise to `kernel`.

    Returns:
        Feature maps [ceil(H / stride), ceil(W / stride), N, O].
    """
    kernel_size, _, input_channels, output_channels = kernel.shape
    min_side = 2 if dilation == 1 else 4 * dilation
    # Winograd's transforms are too inexact in bfloat16, and reshape the batch axis into others,
    # which a sharded batch does not allow.
    can_use_winograd = x.dtype.itemsize >= 4 and is_single_cpu_device()
    if can_use_winograd and kernel.shape[:2] == (3, 3) and min(x.shape[:2]) >= min_side:
        costs = {
            tile_size: winograd.estimate_cost(x.shape, output_channels, tile_size, dilation)
            for tile_size in winograd.TILE_SIZES
        }
        tile_size = min(costs, key=costs.__getitem__)
        is_winograd_faster = costs[tile_size] < im2col.estimate_cost(x.shape, output_channels)
        can_use_im2col = dilation == 1 and input_channels >= _MIN_IM2COL_CHANNELS
        if can_use_im2col and (stride > 1 or not is_winograd_faster):
            return im2col.convolve_hwnc(x, kernel, stride)
        if stride == 1:
            transform = winograd.FilterTransform.from_shape(x.shape, tile_size, dilation)
            return winograd.convolve_hwnc(
                x, get_cached_kernel(transform, kernel), tile_size, dilation
            )
    weights: Kernel = kernel
    if kernel_size > 1:
        split = shifted_matmul.KernelSplit.from_shape(x.shape, kernel_size, stride, dilation)
        weights = get_cached_kernel(split, kernel)
    return shifted_matmul.convolve_hwnc(x, weights, kernel_size, stride, dilation)
