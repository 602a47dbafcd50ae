"""Extracts examples from scenes: tiles, single-class patches, or chips around objects.

Tiles have per-pixel labels, for segmentation. Patches and object chips have one class each. A
source is the `ExampleSpec` of a full scene. A source with a `block_grid_origin` is divided into
square spatial blocks, which are assigned to splits separately.
"""

import collections
import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import shapely

from msjax.core.errors import UserError
from msjax.data.config import DataConfig
from msjax.data.example_spec import ExampleSpec
from msjax.data.labels.class_map import ClassMap
from msjax.data.labels.vector_labels import VectorLabels
from msjax.data.raster.window import Window, intersect_windows
from msjax.data.tile_labels import TileLabelScanner, infer_class_map
from msjax.data.tiling import TileGrid, assign_block

# In pixels. By default, rasters with a side above the maximum are divided into tiles.
_MAX_UNTILED_SIZE, _DEFAULT_TILE_SIZE = 512, 256
# The candidate tile sizes for scenes that are split by blocks, in order of preference, and the
# number of labeled tiles that each size must yield.
_MIN_TILE_COUNT_BY_SIZE = {256: 48, 128: 48, 64: 48, 32: 16, 16: 0}
_CHIPS_PER_BLOCK_SIDE = 4  # The default block size for patches and object chips.


def extract_tiles(sources: Sequence[ExampleSpec], config: DataConfig) -> list[ExampleSpec]:
    """Returns tiles of one shape that cover the rasters, omitting unlabeled tiles of labeled data.

    Without `data.tile`, labeled scenes that are split by blocks get the largest tile size that
    yields enough tiles. Otherwise the most frequent raster shape is used, unless it is too large.
    """
    scanner = TileLabelScanner(config)
    if config.tile:
        return _list_tiles(sources, (config.tile, config.tile), config, scanner)
    if sources[0].block_grid_origin and sources[0].label_source:
        return _search_tile_size(sources, config, scanner)
    shape_counts = collections.Counter(source.raster.metadata.shape for source in sources)
    shape = shape_counts.most_common(1)[0][0]
    if max(shape) > _MAX_UNTILED_SIZE:
        shape = (_DEFAULT_TILE_SIZE, _DEFAULT_TILE_SIZE)
    return _list_tiles(sources, shape, config, scanner)


def _search_tile_size(
    sources: Sequence[ExampleSpec], config: DataConfig, scanner: TileLabelScanner
) -> list[ExampleSpec]:
    """Returns the tiles of the largest candidate size that yields enough labeled locations."""
    sizes = list(_MIN_TILE_COUNT_BY_SIZE)
    if config.block:
        sizes = [size for size in sizes if size <= config.block] or [config.block]
    for size in sizes:
        tiles = _list_tiles(sources, (size, size), config, scanner)
        # Reader version 1 counts each date of a location separately.
        tile_count = len(tiles) if config.reader_version == 1 else _count_locations(tiles)
        if tile_count >= _MIN_TILE_COUNT_BY_SIZE.get(size, 0):
            break
    return tiles


def _count_locations(tiles: Sequence[ExampleSpec]) -> int:
    """Counts distinct positions on the block grid, so that several dates of a tile count once."""
    locations = set()
    for tile in tiles:
        window, origin = tile.window, tile.block_grid_origin
        assert origin
        locations.add((tile.group, window.top + origin.top, window.left + origin.left))
    return len(locations)


def _list_tiles(
    sources: Sequence[ExampleSpec],
    shape: tuple[int, int],
    config: DataConfig,
    scanner: TileLabelScanner,
) -> list[ExampleSpec]:
    grids = _build_grids(sources, shape, config, default_block_size=max(shape))
    if not sources[0].label_source:
        return [tile for grid in grids for tile in grid.list_tiles()]
    histograms, class_map = scanner.compute_histograms(grids)
    assert class_map
    return [tile for tile, codes, _ in histograms if np.isin(codes, class_map.label_codes).any()]


def _get_max_stride(sources: Sequence[ExampleSpec], shape: tuple[int, int]) -> int:
    """Returns the largest stride that leaves no gap along an axis that has several tiles."""
    max_shape = np.max([source.raster.metadata.shape for source in sources], 0)
    tiled_sides = [side for side, extent in zip(shape, max_shape, strict=True) if extent > side]
    return min(tiled_sides, default=max(shape))


def _build_grids(
    sources: Sequence[ExampleSpec],
    shape: tuple[int, int],
    config: DataConfig,
    *,
    default_block_size: int,
) -> list[TileGrid]:
    """Returns each source's grid, after checking `data.stride` and `data.block` against `shape`."""
    size = max(shape)
    max_stride = size if config.reader_version == 1 else _get_max_stride(sources, shape)
    if config.stride and config.stride > max_stride and not config.patch:
        raise UserError(
            f"data.stride={config.stride} exceeds the tile size of {max_stride}, so pixels between "
            "tiles would be skipped. Reduce it.",
            key="data.stride",
        )
    if config.block and config.block < size:
        raise UserError(
            f"data.block={config.block} is smaller than an example of {size} pixels. Increase it.",
            key="data.block",
        )
    block_size = (config.block or default_block_size) if sources[0].block_grid_origin else None
    return [TileGrid(source, shape, config.stride, block_size) for source in sources]


def extract_patches(sources: Sequence[ExampleSpec], config: DataConfig) -> list[ExampleSpec]:
    """Returns the patches inside the rasters in which one class covers over half of the pixels.

    Raises:
        UserError: If those patches have fewer than two classes.
    """
    size = config.patch
    assert size
    grids = _build_grids(
        sources, (size, size), config, default_block_size=_CHIPS_PER_BLOCK_SIDE * size
    )
    histograms, class_map = TileLabelScanner(config).compute_histograms(grids, _is_inside_raster)
    candidates, majority_codes = [], []
    for tile, codes, pixel_counts in histograms:
        if 2 * pixel_counts.max() > size**2:
            candidates.append(tile)
            majority_codes.append(int(codes[pixel_counts.argmax()]))
    patches = _assign_labels(candidates, majority_codes, class_map) if class_map else []
    if len({patch.label for patch in patches}) < 2:
        raise UserError(
            f"With data.patch={size}, fewer than two classes cover more than half of any patch. "
            "Reduce it, or set data.objects=true for one chip around each polygon.",
            key="data.patch",
        )
    return patches


def _is_inside_raster(example: ExampleSpec) -> bool:
    return intersect_windows(example.window, example.raster.metadata.full_window) == example.window


def _assign_labels(
    examples: Sequence[ExampleSpec], codes: Sequence[int], class_map: ClassMap
) -> list[ExampleSpec]:
    """Labels each example with the class of its code, and drops it if the code has no class."""
    name_by_code = dict(zip(class_map.label_codes, class_map.names, strict=True))
    return [
        dataclasses.replace(example, label=name_by_code[code], evaluation_window=None)
        for example, code in zip(examples, codes, strict=True)
        if code in name_by_code
    ]


def extract_object_chips(sources: Sequence[ExampleSpec], config: DataConfig) -> list[ExampleSpec]:
    """Returns a square chip around each label geometry.

    Its size is `data.patch` if that is set, or else the longer side of the geometry's bounding
    box, enlarged on each side by the fraction `data.margin`.

    Raises:
        UserError: If the labels are not vectors, or no geometry is centered on the imagery.
    """
    chips, chip_codes = [], []
    for source in sources:
        label_source, metadata = source.label_source, source.raster.metadata
        if not isinstance(label_source, VectorLabels):
            raise UserError(
                "data.objects=true requires vector labels, but the labels are a raster. Set "
                "data.labels to a file of polygons.",
                key="data.objects",
            )
        geometries, codes = label_source.find_shapes_and_codes(metadata, metadata.full_window)
        objects = zip(shapely.bounds(geometries).tolist(), codes.tolist(), strict=True)
        for bounds, code in sorted(objects):
            if window := _compute_object_window(bounds, metadata.shape, config):
                chips.append(dataclasses.replace(source, crop_window=window))
                chip_codes.append(code)
    if not chips:
        raise UserError(
            f"No geometry in data.labels={config.labels} has its center on the imagery. Check the "
            "CRS of both files.",
            key="data.labels",
            path=config.labels,
        )
    if sources[0].block_grid_origin:
        median_size = int(np.median([chip.window.height for chip in chips]))
        block_size = config.block or _CHIPS_PER_BLOCK_SIDE * median_size
        chips = [assign_block(chip, block_size) for chip in chips]
    class_map = infer_class_map(chips, [np.array([code]) for code in chip_codes], config)
    return _assign_labels(chips, chip_codes, class_map)


def _compute_object_window(
    bounds: Sequence[float], raster_shape: tuple[int, int], config: DataConfig
) -> Window | None:
    """Returns a square centered on `bounds` in pixels, or None if the center is off the raster."""
    (left, top, right, bottom), (height, width) = bounds, raster_shape
    center_row, center_column = (top + bottom) / 2, (left + right) / 2
    if not (0 <= center_row < height and 0 <= center_column < width):
        return None
    extent = max(bottom - top, right - left) * (1 + 2 * config.margin)
    if not extent and not config.patch:
        raise UserError(
            "The labels contain points, which have no extent to derive a chip size from. Set "
            "data.patch.",
            key="data.patch",
        )
    size = config.patch or math.ceil(extent - 1e-6)  # The epsilon absorbs rounding error.
    return Window(round(center_row - size / 2), round(center_column - size / 2), size, size)
