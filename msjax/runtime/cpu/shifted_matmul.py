"""Convolution as one matrix product per kernel position, which skips the zero padding."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from msjax.runtime.cpu.kernel_cache import Kernel


class _AxisSlice(NamedTuple):
    """The inputs that one kernel position reads along one axis.

    Attributes:
        kernel_index: The position in the kernel.
        start: The index of the first input pixel.
        stop: One past the index of the last input pixel.
        output_padding: The number of outputs at each end for which it reads only padding.
    """

    kernel_index: int
    start: int
    stop: int
    output_padding: tuple[int, int]


def _iterate_slices(
    length: int, kernel_size: int, stride: int, dilation: int
) -> Iterator[_AxisSlice]:
    """Yields a slice for each kernel position that overlaps an axis of `length` pixels."""
    centers = range(0, length, stride)
    for kernel_index in range(kernel_size):
        offset = (kernel_index - kernel_size // 2) * dilation
        outputs = [index for index, center in enumerate(centers) if 0 <= center + offset < length]
        if outputs:
            first, last = outputs[0], outputs[-1]
            yield _AxisSlice(
                kernel_index,
                start=centers[first] + offset,
                stop=centers[last] + offset + 1,
                output_padding=(first, len(centers) - 1 - last),
            )


class KernelSplit(NamedTuple):
    """Splits a kernel into the [C, O] matrices of the positions that overlap the feature map.

    The result is worth caching because XLA copies each slice that it reads.
    """

    rows: tuple[int, ...]
    columns: tuple[int, ...]

    @classmethod
    def from_shape(
        cls, shape: tuple[int, ...], kernel_size: int, stride: int, dilation: int
    ) -> KernelSplit:
        """Returns the split for feature maps of `shape` [H, W, N, C]."""
        axes = (_iterate_slices(length, kernel_size, stride, dilation) for length in shape[:2])
        return cls(*(tuple(axis_slice.kernel_index for axis_slice in axis) for axis in axes))

    def __call__(self, kernel: Array) -> dict[tuple[int, int], Array]:
        """Returns the matrix of `kernel` [K, K, C, O] at each (row, column)."""
        positions = itertools.product(self.rows, self.columns)
        return {position: kernel[position] for position in positions}


def convolve_hwnc(x: Array, kernel: Kernel, kernel_size: int, stride: int, dilation: int) -> Array:
    """Convolves [H, W, N, C] with an odd-sized kernel, padding by half its extent.

    `kernel` is an array [K, K, C, O], or the result of a `KernelSplit`.
    """
    height, width, batch_size, channel_count = x.shape
    terms, term = [], x
    for row in _iterate_slices(height, kernel_size, stride, dilation):
        for column in _iterate_slices(width, kernel_size, stride, dilation):
            if kernel_size > 1:
                # Without the barrier, XLA would copy the slices of all positions up front.
                x, kernel, _ = lax.optimization_barrier((x, kernel, term))
            pixels = lax.slice(
                x,
                start_indices=(row.start, column.start, 0, 0),
                limit_indices=(row.stop, column.stop, batch_size, channel_count),
                strides=(stride, stride, 1, 1),
            )
            # A flat matrix has a faster gradient, but a sharded batch must stay a separate axis.
            operand = pixels if jax.device_count() > 1 else pixels.reshape(-1, channel_count)
            term = operand @ kernel[row.kernel_index, column.kernel_index]
            term = term.reshape(*pixels.shape[:3], -1)
            terms.append(jnp.pad(term, (row.output_padding, column.output_padding, (0, 0), (0, 0))))
    return sum(terms[1:], terms[0])
