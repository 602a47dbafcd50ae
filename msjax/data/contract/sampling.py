"""Samples quantiles from windows of rasters, at a cost that is independent of their size."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from msjax.data import thread_pool
from msjax.data.contract.distribution import compute_quantiles, has_data
from msjax.data.raster.metadata import Raster
from msjax.data.raster.window import Window, get_window_slices

MAX_SAMPLED_RASTERS = 256
# Blocks are the unit of reading. Quantiles are computed on smaller windows inside each block.
_BLOCK_SIZE = 256  # Pixels per side.
_MAX_BLOCKS_PER_RASTER = 16
_MAX_WINDOWS_PER_AXIS = 4


def sample_quantiles(rasters: Sequence[Raster], window_side: int) -> dict[Path, np.ndarray]:
    """Maps each raster's path to the 1st, 50th and 99th percentiles [N, 3, C] of N windows.

    Up to `MAX_SAMPLED_RASTERS` evenly spaced rasters are read. Windows and rasters without data
    are omitted.

    Args:
        rasters: The rasters to sample from.
        window_side: The side length of each window in pixels.
    """
    indices = np.linspace(0, len(rasters) - 1, min(len(rasters), MAX_SAMPLED_RASTERS)).astype(int)
    block_count = min(MAX_SAMPLED_RASTERS // max(len(indices), 1), _MAX_BLOCKS_PER_RASTER)
    sampled = [rasters[index] for index in indices]
    # A new thread opens PROJ's database again, which takes longer than reading one chip.
    map_rasters = thread_pool.map_in_threads if len(sampled) > 1 else map
    results = map_rasters(lambda raster: _sample_windows(raster, window_side, block_count), sampled)
    return {
        raster.metadata.path: quantiles[has_data(quantiles)]
        for raster, quantiles in zip(sampled, results, strict=True)
        if has_data(quantiles).any()
    }


def _sample_windows(raster: Raster, window_side: int, max_block_count: int) -> np.ndarray:
    """Returns the quantiles [N, 3, C] of windows within a regular grid of blocks.

    If no block has data, denser grids are tried until a block has data or they cover the raster.
    """
    shape = raster.metadata.shape
    blocks_per_axis = math.isqrt(max_block_count)
    while True:
        blocks = map(raster.read, _list_windows(shape, _BLOCK_SIZE, blocks_per_axis))
        quantiles = np.stack(
            [
                compute_quantiles(block[get_window_slices(window)])
                for block in blocks
                for window in _list_windows(block.shape[:2], window_side, _MAX_WINDOWS_PER_AXIS)
            ]
        )
        if has_data(quantiles).any() or blocks_per_axis * _BLOCK_SIZE >= max(shape):
            return quantiles
        blocks_per_axis *= 4


def _list_windows(shape: Sequence[int], side: int, max_count: int) -> list[Window]:
    """Returns a grid of evenly spaced windows in `shape`, up to `max_count` along each axis."""
    height, width = (min(side, length) for length in shape)
    tops, lefts = (_list_window_starts(length, side, max_count) for length in shape)
    return [Window(top, left, height, width) for top, left in itertools.product(tops, lefts)]


def _list_window_starts(length: int, side: int, max_count: int) -> list[int]:
    """Returns evenly spaced window offsets along one axis. A single window is centered."""
    last_start = max(length - side, 0)
    count = min(max_count, math.ceil(length / side))
    if count == 1:
        return [last_start // 2]
    return np.linspace(0, last_start, count).astype(int).tolist()
