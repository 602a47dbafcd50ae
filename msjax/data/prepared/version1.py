"""Supports prepared data (exported tiles) of format version 1, which has no manifest.

It infers what the manifest would record: which files msjax wrote, and from which input.
"""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from msjax.core.errors import UserError
from msjax.data import thread_pool
from msjax.data.dataset_index import DatasetIndex
from msjax.data.example_spec import ExampleSpec
from msjax.data.prepared import layout, tiles
from msjax.data.prepared.layout import Table
from msjax.data.raster import resampling
from msjax.data.raster.raster_file import RasterFile
from msjax.data.raster.window import Window

_MAX_COMPARED_TILES = 32
_TILE_STEM = re.compile(r"(?P<source>.*)_(?P<top>-?\d+)_(?P<left>-?\d+)")


def list_tiles(directory: Path) -> list[Path]:
    """Returns the images and masks in splits.csv; without it, all files that have a cache key."""
    paths = sorted(directory.glob("*/[!.]*.tif"))
    try:
        ids = layout.read_table(directory / layout.TABLE_NAME).ids
    except UserError:
        return list(filter(tiles.read_cache_key, paths))
    return [
        path
        for path in paths
        if layout.format_relative_path(path) in ids
        or (path.name in ids and path.parent.name in ("images", "masks"))
    ]


def is_table_edited(stored: Table, generated: Table) -> bool:
    """Returns whether `stored` has a column that `generated` lacks, or a different split."""
    generated_splits = generated.get_column("split")
    return not set(stored.header) <= set(generated.header) or any(
        generated_splits.get(example_id, split) != split
        for example_id, split in stored.get_column("split").items()
    )


def is_same_input(
    tile_paths: Sequence[Path], dataset_index: DatasetIndex, expected_keys: Sequence[str]
) -> bool:
    """Returns whether the tiles were generated from the index's rasters, under any config.

    If no cache key matches, a sample of the tiles is compared with the input pixel by pixel, and
    the majority decides.

    Args:
        tile_paths: The result of `list_tiles`.
        dataset_index: The current input.
        expected_keys: The version 1 cache keys of its examples.
    """
    stored_keys = thread_pool.map_in_threads(tiles.read_cache_key, tile_paths)
    key_by_image_path = {
        path: key
        for path, key in zip(tile_paths, stored_keys, strict=True)
        if key not in (None, tiles.MASK_MARKER)
    }
    if not key_by_image_path or not set(expected_keys).isdisjoint(key_by_image_path.values()):
        return True
    image_paths, examples = list(key_by_image_path), dataset_index.examples
    expected_paths = layout.list_image_paths(examples, image_paths[0].parents[1], reader_version=1)
    example_by_path = dict(zip(expected_paths, examples, strict=True))
    example_by_stem = {layout.get_source_stem(example): example for example in examples}
    band_names = [band.name for band in dataset_index.bands]
    step = math.ceil(len(image_paths) / _MAX_COMPARED_TILES)
    votes = [
        _compare_tile(path, example_by_path.get(path), example_by_stem, band_names)
        for path in image_paths[::step]
    ]
    return votes.count(True) > votes.count(False)


def _compare_tile(
    path: Path,
    example: ExampleSpec | None,
    example_by_stem: Mapping[str, ExampleSpec],
    band_names: Sequence[str],
) -> bool | None:
    """Returns whether a tile matches its window of the input, or None if that is undecidable.

    Args:
        path: The stored tile.
        example: The current example with that path. If None, the file name gives the window.
        example_by_stem: An example of each source raster, by `layout.get_source_stem`.
        band_names: The names of the input's channels.
    """
    if example:
        top, left = example.window.top, example.window.left
    elif (match := _TILE_STEM.fullmatch(path.stem)) and match["source"] in example_by_stem:
        example, top, left = example_by_stem[match["source"]], int(match["top"]), int(match["left"])
    else:
        return False
    try:
        stored = tiles.read_tile(path).decode_values()
        stored_bands = RasterFile(path).metadata.bands
        height, width, _ = stored.shape
        window = Window(top, left, height, width)
        current = resampling.read_padded(example.raster.read, example.raster.metadata, window)
    except UserError:
        return None
    # Bands are paired by name. If no name matches, the first stored band is compared with each.
    channel_pairs = [
        (channel, band_names.index(band.description))
        for channel, band in enumerate(stored_bands)
        if band.description in band_names
    ] or [(0, channel) for channel in range(len(band_names))]
    results = {
        _is_monotonic_map(stored[..., stored_channel], current[..., current_channel])
        for stored_channel, current_channel in channel_pairs
    }
    return None if results == {None} else True in results


def _is_monotonic_map(first: np.ndarray, second: np.ndarray) -> bool | None:
    """Returns whether `second` is a nondecreasing function of `first`, like a contrast stretch.

    The result is None if either band is constant or empty.
    """
    valid_mask = ~np.isnan(first + second)
    first, second = first[valid_mask], second[valid_mask]
    if not first.size or not np.ptp(first) or not np.ptp(second):
        return None
    return bool((np.diff(second[np.lexsort((second, first))]) >= 0).all())
