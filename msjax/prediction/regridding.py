"""Resamples predictions from the model's pixel size back to the input's grid."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from msjax.data.raster.metadata import Raster
from msjax.data.raster.window import Window, get_window_slices
from msjax.prediction.blending import NODATA_CLASS
from msjax.prediction.sliding_window import BLOCK_SIDE, OutputBlock

_OUTPUT_BLOCK_SIDE = 4 * BLOCK_SIDE
# One pixel of the temporary file.
_PREDICTION_DTYPE = np.dtype([("classes", np.int16), ("confidence", np.float32)])


def resample_blocks(
    blocks: Iterable[OutputBlock], shape: tuple[int, int], raster: Raster, temporary_directory: Path
) -> Iterator[OutputBlock]:
    """Yields blocks on the grid of `raster`, resampled from `blocks` by nearest neighbor.

    Args:
        blocks: Predictions that cover a grid with the extent of `raster`.
        shape: The height and width of that grid.
        raster: The input. Its nodata pixels are nodata in the result.
        temporary_directory: The directory for a temporary file of 6 bytes per pixel of `shape`.
    """
    height, width = raster.metadata.shape
    with tempfile.TemporaryFile(dir=temporary_directory) as file:
        predictions = np.memmap(file, _PREDICTION_DTYPE, "w+", shape=shape)
        for block in blocks:
            view = predictions[get_window_slices(block.window)]
            view["classes"], view["confidence"] = block.classes, block.confidence

        for window in _list_output_windows(height, width):
            rows = _find_nearest_indices(np.arange(window.top, window.bottom), height, shape[0])
            columns = _find_nearest_indices(np.arange(window.left, window.right), width, shape[1])
            nearest = np.array(predictions[rows[:, None], columns])
            nearest[np.isnan(raster.read(window)).all(-1)] = (NODATA_CLASS, np.nan)
            yield OutputBlock(window, nearest["classes"], nearest["confidence"])


def _list_output_windows(height: int, width: int) -> list[Window]:
    side = _OUTPUT_BLOCK_SIDE
    return [
        Window(top, left, min(side, height - top), min(side, width - left))
        for top, left in itertools.product(range(0, height, side), range(0, width, side))
    ]


def _find_nearest_indices(indices: np.ndarray, length: int, source_length: int) -> np.ndarray:
    """Returns the source pixel that contains the center of each pixel, along one axis."""
    return (2 * indices + 1) * source_length // (2 * length)
