"""3 x 3 convolution by Winograd's minimal filtering, as a chain of matrix products.

Along one axis, a tile of outputs is
`output_transform @ ((input_transform @ pixels) * (filter_transform @ weights))`. The sum over
channels happens between the transforms, where four outputs cost 6 multiplications instead of 12.
Padding, dilation and the overlap of tiles are all encoded in one table of input indices.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from msjax.runtime.cpu import im2col
from msjax.runtime.cpu.fusion_barriers import call_without_fusion

# The polynomial interpolation points for each output tile size. The point at infinity is implied.
_INTERPOLATION_POINTS = {2: (0, 1, -1), 3: (0, 1, -1, 2), 4: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)}
TILE_SIZES = tuple(_INTERPOLATION_POINTS)
# The measured cost of each [C, O] matrix of the transformed kernel, in `estimate_cost`'s unit.
_FILTER_TRANSFORM_COST = 50
# Up to this many pixels, it is cheaper to fold the gather into the input transform's matrix.
_MAX_FOLDED_PIXELS = 64


class _AxisTransforms(NamedTuple):
    """The algorithm's matrices for one axis. `products` counts the multiplications of one tile."""

    input_indices: np.ndarray  # [pixels, tiles]. They can lie outside the feature map.
    input_transform: np.ndarray  # [products, pixels]
    filter_transform: np.ndarray  # [products, 3]
    output_transform: np.ndarray  # [tile size, products]

    @property
    def tile_count(self) -> int:
        return self.input_indices.shape[1]


class FilterTransform(NamedTuple):
    """The filter transform's matrix for each axis, as tuples so that it is hashable."""

    rows: tuple[tuple[float, ...], ...]
    columns: tuple[tuple[float, ...], ...]

    @classmethod
    def from_shape(cls, shape: tuple[int, ...], tile_size: int, dilation: int) -> FilterTransform:
        """Returns the transform for feature maps of `shape` [H, W, N, C]."""
        axes = (_build_transforms(length, tile_size, dilation) for length in shape[:2])
        return cls(*(tuple(map(tuple, axis.filter_transform)) for axis in axes))

    def __call__(self, kernel: Array) -> Array:
        """Transforms a kernel [3, 3, C, O] to [products, C, O]."""
        matrix = jnp.asarray(np.kron(self.rows, self.columns), kernel.dtype)
        # XLA differentiates without transposed copies only if the operands are flattened first.
        return (matrix @ kernel.reshape(9, -1)).reshape(len(matrix), *kernel.shape[2:])


def _build_transforms(length: int, tile_size: int, dilation: int) -> _AxisTransforms:
    """Returns the transforms for an axis of `length` pixels."""
    if length == 2 and dilation == 1:
        # With zero padding, the convolution is a 2 x 2 Toeplitz matrix, which needs 3 products.
        return _AxisTransforms(
            input_indices=np.array([[0], [1]]),
            input_transform=np.array([[1, 1], [0, 1], [1, 0]]),
            filter_transform=np.array([[0, 1, 0], [0, -1, 1], [1, -1, 0]]),
            output_transform=np.array([[1, 1, 0], [1, 0, 1]]),
        )

    def build_vandermonde(term_count: int) -> np.ndarray:
        finite_rows = np.vander(_INTERPOLATION_POINTS[tile_size], term_count, increasing=True)
        return np.vstack([finite_rows, np.eye(term_count)[-1]])

    starts = np.add.outer(np.arange(0, length, tile_size * dilation), np.arange(dilation)).ravel()
    return _AxisTransforms(
        input_indices=np.add.outer(dilation * np.arange(-1, tile_size + 1), starts),
        input_transform=np.linalg.inv(build_vandermonde(tile_size + 2)).T,
        filter_transform=build_vandermonde(3),
        output_transform=build_vandermonde(tile_size).T,
    )


def estimate_cost(
    shape: tuple[int, ...], output_channels: int, tile_size: int, dilation: int
) -> float:
    """Estimates the run time for an input [H, W, N, C], in the unit of `im2col.estimate_cost`."""
    height, width, batch_size, channel_count = shape
    rows, columns = (_build_transforms(length, tile_size, dilation) for length in (height, width))
    product_count = len(rows.filter_transform) * len(columns.filter_transform)
    tile_count = rows.tile_count * columns.tile_count
    # The cost of the input and output transforms, relative to the main matrix product.
    transform_cost = 1.5 * (product_count / output_channels + tile_size**2 / channel_count)
    return product_count * (tile_count * batch_size * (1 + transform_cost) + _FILTER_TRANSFORM_COST)


def _transform_input(x: Array, rows: _AxisTransforms, columns: _AxisTransforms) -> Array:
    """Transforms [H, W, N, C] to [products, tiles * N * C]."""
    height, width = x.shape[:2]
    row_indices = rows.input_indices[:, None, :, None]
    column_indices = columns.input_indices[:, None]
    matrix = np.kron(rows.input_transform, columns.input_transform)
    product_count, input_count = matrix.shape
    if height * width <= _MAX_FOLDED_PIXELS:
        is_row = np.equal.outer(row_indices, range(height))
        is_column = np.equal.outer(column_indices, range(width))
        gather_matrix = (is_row[..., None] & is_column[..., None, :]).reshape(input_count, -1)
        input_count = height * width
        matrix = (matrix @ gather_matrix).reshape(-1, input_count)
    else:
        x = call_without_fusion(lambda x: im2col.gather_pixels(x, row_indices, column_indices), x)
    return (jnp.asarray(matrix, x.dtype) @ x.reshape(input_count, -1)).reshape(product_count, -1)


@functools.partial(jax.jit, static_argnums=(2, 3))
# Storing the transformed operands for the gradient costs more than recomputing them.
@functools.partial(jax.checkpoint, static_argnums=(2, 3))
def convolve_hwnc(x: Array, kernel: Array, tile_size: int, dilation: int) -> Array:
    """Convolves [H, W, N, C] to [H, W, N, O] with a 3 x 3 kernel, or its `FilterTransform`."""
    height, width, batch_size, channel_count = x.shape
    rows, columns = (_build_transforms(length, tile_size, dilation) for length in (height, width))
    output_matrix = jnp.asarray(np.kron(rows.output_transform, columns.output_transform), x.dtype)
    if kernel.ndim == 4:
        # Otherwise XLA would transform every layer's kernel before the first layer runs.
        x, kernel = lax.optimization_barrier((x, kernel))
        kernel = FilterTransform.from_shape(x.shape, tile_size, dilation)(kernel)
    product_count, _, output_channels = kernel.shape

    y = _transform_input(x, rows, columns).reshape(product_count, -1, channel_count) @ kernel
    y = output_matrix @ y.reshape(product_count, -1)

    tile_shape = len(rows.output_transform), len(columns.output_transform)
    tile_rows, tile_columns = rows.tile_count // dilation, columns.tile_count // dilation
    y = y.reshape(*tile_shape, tile_rows, dilation, tile_columns, dilation, -1)
    # With the barrier, the gradient of the transpose is a faster copy.
    y = lax.optimization_barrier(y).transpose(2, 0, 3, 4, 1, 5, 6)
    return y.reshape(np.prod(y.shape[:3]), -1, batch_size, output_channels)[:height, :width]
