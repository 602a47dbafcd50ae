"""The geometry of tiling: windows that cover a raster, and the spatial blocks that contain them.

A spatial block is a square region whose tiles form one group, and so are assigned to one split.
"""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from msjax.core.errors import UserError
from msjax.data.example_spec import ExampleSpec
from msjax.data.label_index import LabelIndex
from msjax.data.raster.window import Window

MAX_EXAMPLE_COUNT = 2_000_000


class Span(NamedTuple):
    """The extent of one window along one axis.

    Attributes:
        start: The first pixel of the window.
        evaluation_start: The first pixel of the part that is scored in this window and no other.
        evaluation_stop: The exclusive end of that part.
    """

    start: int
    evaluation_start: int
    evaluation_stop: int


def compute_spans(start: int, stop: int, size: int, stride: int) -> list[Span]:
    """Returns windows of `size` pixels that cover `range(start, stop)`.

    For evaluation, each overlap is divided at its midpoint. The last window is shifted back to end
    at `stop`. It extends beyond `stop` only if the range is shorter than `size`.
    """
    last_start = max(start, stop - size)
    starts = [*range(start, last_start, stride), last_start]
    midpoints = [(first + size + second) // 2 for first, second in itertools.pairwise(starts)]
    return list(map(Span, starts, [start, *midpoints], [*midpoints, stop], strict=True))


class TileGrid:
    """The tiles of one source raster."""

    def __init__(
        self,
        source: ExampleSpec,
        tile_shape: tuple[int, int],
        stride: int | None,
        block_size: int | None,
    ) -> None:
        """Computes the rows and columns of the grid.

        Args:
            source: The raster to tile, with its labels.
            tile_shape: The height and width of a tile.
            stride: The distance between tiles in pixels; None for no overlap.
            block_size: The side of a spatial block in pixels. If it is set, each tile lies within
                one block, which becomes its group.
        """
        self.source, self._tile_shape, self._block_size = source, tile_shape, block_size
        (height, width), (tile_height, tile_width) = source.raster.metadata.shape, tile_shape
        origin = source.block_grid_origin
        top, left = (origin.top, origin.left) if origin else (0, 0)
        self._rows = _compute_axis_spans(height, tile_height, stride, block_size, top)
        self._columns = _compute_axis_spans(width, tile_width, stride, block_size, left)

    def __len__(self) -> int:
        """Returns the number of tiles."""
        return len(self._rows) * len(self._columns)

    def list_tiles(self, label_index: LabelIndex | None = None) -> list[ExampleSpec]:
        """Returns the tiles in row-major order, skipping those that `label_index` marks as empty.

        Raises:
            UserError: If there are more than `MAX_EXAMPLE_COUNT` tiles.
        """
        if label_index:
            tops = [span.start for span in self._rows]
            lefts = [span.start for span in self._columns]
            columns_by_row = dict(label_index.find_windows(tops, lefts, self._tile_shape))
        else:
            columns_by_row = dict.fromkeys(range(len(self._rows)), np.arange(len(self._columns)))
        if (tile_count := sum(map(len, columns_by_row.values()))) > MAX_EXAMPLE_COUNT:
            path = self.source.raster.metadata.path
            raise UserError(
                f"Tiling {path} would produce {tile_count:,} examples, but the limit is "
                f"{MAX_EXAMPLE_COUNT:,}. Increase data.tile, data.patch or data.stride.",
                key="data.tile",
                path=path,
            )
        return [
            self._make_tile(self._rows[row], self._columns[column])
            for row, columns in columns_by_row.items()
            for column in columns.tolist()
        ]

    def _make_tile(self, row: Span, column: Span) -> ExampleSpec:
        tile = dataclasses.replace(
            self.source,
            crop_window=Window(row.start, column.start, *self._tile_shape),
            evaluation_window=Window(
                top=row.evaluation_start,
                left=column.evaluation_start,
                height=row.evaluation_stop - row.evaluation_start,
                width=column.evaluation_stop - column.evaluation_start,
            ),
        )
        return assign_block(tile, self._block_size) if self._block_size else tile


def assign_block(example: ExampleSpec, block_size: int) -> ExampleSpec:
    """Names `example` by its position, and groups it by the block of its top left pixel."""
    window, origin = example.window, example.block_grid_origin
    assert origin
    block_row = (window.top + origin.top) // block_size
    block_column = (window.left + origin.left) // block_size
    return dataclasses.replace(
        example,
        name=f"{example.name}_{window.top}_{window.left}",
        group=f"{origin.name}_{block_row}_{block_column}",
    )


def _compute_axis_spans(
    length: int, tile_size: int, stride: int | None, block_size: int | None, grid_offset: int
) -> list[Span]:
    """Tiles each block of one axis separately. Pixel 0 is at `grid_offset` on the block grid."""
    stride = stride or tile_size
    if not block_size:
        return compute_spans(0, length, tile_size, stride)
    return [
        span
        for start in range(-(grid_offset % block_size), length, block_size)
        for span in compute_spans(start, min(start + block_size, length), tile_size, stride)
    ]
