"""A coarse occupancy grid of a scene's labels, so that tiling can skip unlabeled regions.

The grid has square cells of `_CELL_SIZE` pixels. A code is the integer label of a pixel, and a cell
is uniform if all its pixels have the same code.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.ndimage
import shapely
from affine import Affine
from rasterio import features

from msjax.data import thread_pool
from msjax.data.example_spec import ExampleSpec
from msjax.data.labels.label_codes import OUTSIDE_EXTENT_CODE
from msjax.data.labels.vector_labels import VectorLabels
from msjax.data.raster.io import suppress_georeferencing_warning
from msjax.data.raster.window import Window

_CELL_SIZE = 8  # Pixels per side.
_PIXELS_PER_READ = 2**22


class LabelIndex(NamedTuple):
    """Which square cells of an image may contain labels.

    Attributes:
        is_occupied: A mask [cell rows, cell columns]. It is False for a cell whose pixels all have
            `background_code`, or are all outside the extent of the labels.
        background_code: The most frequent code among the uniform cells.
    """

    is_occupied: np.ndarray
    background_code: int

    def find_windows(
        self, tops: Sequence[int], lefts: Sequence[int], shape: Sequence[int]
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Finds the windows of a grid that intersect an occupied cell.

        Args:
            tops: The first pixel row of each row of windows.
            lefts: The first pixel column of each column of windows.
            shape: The height and width of a window, in pixels.

        Yields:
            An index into `tops`, and the indices into `lefts` of the occupied windows in that row.
        """
        height, width = shape
        start_rows, end_rows = _to_cell_ranges(tops, height)
        start_columns, end_columns = _to_cell_ranges(lefts, width)
        for row, (start, end) in enumerate(zip(start_rows, end_rows, strict=True)):
            columns = np.flatnonzero(self.is_occupied[start:end].any(0))
            if columns.size:
                counts = columns.searchsorted(end_columns) - columns.searchsorted(start_columns)
                yield row, np.flatnonzero(counts)


def _to_cell_ranges(starts: Sequence[int], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the start and exclusive end cell index of each interval of `size` pixels."""
    start_cells = np.maximum(starts, 0) // _CELL_SIZE
    end_cells = np.maximum(np.add(starts, size + _CELL_SIZE - 1), 0) // _CELL_SIZE
    return start_cells, end_cells


def build_label_index(source: ExampleSpec) -> LabelIndex:
    """Indexes the labels of an entire image: vectors by their geometry, a raster in one scan."""
    if isinstance(source.label_source, VectorLabels):
        return _index_vector_labels(source, source.label_source)
    return _index_raster_labels(source)


def _index_raster_labels(source: ExampleSpec) -> LabelIndex:
    height, width = source.raster.metadata.shape
    strip_height = _CELL_SIZE * max(_PIXELS_PER_READ // (_CELL_SIZE * width), 1)
    windows = (
        Window(top, 0, min(strip_height, height - top), width)
        for top in range(0, height, strip_height)
    )
    strips = thread_pool.map_in_threads(functools.partial(_scan_strip, source), windows)
    codes, is_uniform = map(np.vstack, zip(*strips, strict=True))
    values, counts = np.unique_counts(codes[is_uniform & (codes != OUTSIDE_EXTENT_CODE)])
    background_code = int(values[counts.argmax()]) if values.size else OUTSIDE_EXTENT_CODE
    is_empty = is_uniform & np.isin(codes, (background_code, OUTSIDE_EXTENT_CODE))
    return LabelIndex(~is_empty, background_code)


def _scan_strip(source: ExampleSpec, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Returns the minimum code of each cell of `window`, and whether the cell is uniform."""
    codes = dataclasses.replace(source, crop_window=window).read_label_codes()
    codes = np.pad(codes, [(0, -size % _CELL_SIZE) for size in codes.shape], "edge")
    cell_rows = codes.reshape(-1, _CELL_SIZE, codes.shape[1])
    min_codes = cell_rows.min(1).reshape(len(cell_rows), -1, _CELL_SIZE).min(2)
    max_codes = cell_rows.max(1).reshape(len(cell_rows), -1, _CELL_SIZE).max(2)
    return min_codes, min_codes == max_codes


def _index_vector_labels(source: ExampleSpec, labels: VectorLabels) -> LabelIndex:
    image_metadata = source.raster.metadata
    shapes, _ = labels.find_shapes_and_codes(image_metadata, image_metadata.full_window)
    # A margin of one cell keeps the shapes that only touch the image's edge.
    cells = np.zeros([math.ceil(size / _CELL_SIZE) + 2 for size in image_metadata.shape], np.uint8)
    if len(shapes):
        with suppress_georeferencing_warning():
            features.rasterize(
                # The vertices are added so that very small shapes also mark a cell.
                [*shapes, shapely.multipoints(shapely.get_coordinates(shapes))],
                out=cells,
                transform=Affine.scale(_CELL_SIZE) @ Affine.translation(-1, -1),
                all_touched=True,
            )
    # Dilation allows for GDAL's rounding where an edge lies on the border of two cells.
    is_occupied = scipy.ndimage.maximum_filter(cells, 3)[1:-1, 1:-1] > 0
    if is_occupied.all():
        return LabelIndex(is_occupied, OUTSIDE_EXTENT_CODE)
    row, column = divmod(int(is_occupied.argmin()), is_occupied.shape[1])
    empty_pixel = Window(row * _CELL_SIZE, column * _CELL_SIZE, 1, 1)
    background_code = dataclasses.replace(source, crop_window=empty_pixel).read_label_codes().item()
    return LabelIndex(is_occupied, background_code)
