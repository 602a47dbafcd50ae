"""Scans the label codes of tiles, without reading the unlabeled parts of a large scene.

A label code is the raw value of a labeled pixel, before it is mapped to a class index. A scene's
`LabelIndex` is a coarse grid that marks the cells with codes other than its background code.
"""

import collections
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from msjax.data.config import DataConfig
from msjax.data.example_spec import ExampleSpec, map_examples
from msjax.data.label_index import LabelIndex, build_label_index
from msjax.data.labels.class_map import ClassMap, build_class_map
from msjax.data.labels.label_source import LabelSource
from msjax.data.tiling import TileGrid

_MIN_INDEXED_TILE_COUNT = 64  # Reading fewer tiles is faster than indexing their labels.


class TileHistogram(NamedTuple):
    """A tile, its distinct label codes, and the number of pixels with each code."""

    tile: ExampleSpec
    codes: np.ndarray
    pixel_counts: np.ndarray


def infer_class_map(
    examples: Sequence[ExampleSpec], example_codes: Sequence[np.ndarray], config: DataConfig
) -> ClassMap:
    """Builds the class map from `example_codes`, the distinct label codes of each example."""
    codes_by_source: dict[LabelSource, set[int]] = collections.defaultdict(set)
    for example, codes in zip(examples, example_codes, strict=True):
        assert example.label_source
        codes_by_source[example.label_source].update(codes.tolist())
    return build_class_map(codes_by_source, config)


class TileLabelScanner:
    """Reads the labels of tile grids. It caches a `LabelIndex` of each source between scans."""

    def __init__(self, config: DataConfig) -> None:
        """Creates a scanner that infers classes according to `config`."""
        self._config = config
        self._label_indexes: dict[object, LabelIndex] = {}

    def compute_histograms(
        self, grids: Sequence[TileGrid], predicate: Callable[[ExampleSpec], bool] | None = None
    ) -> tuple[list[TileHistogram], ClassMap | None]:
        """Counts the label codes of every tile that may contain a class.

        Args:
            grids: The tile grid of each scene.
            predicate: If set, only the tiles for which it is true are read.

        Returns:
            The histograms, and the class map of their codes, which is None if there are no tiles.
        """
        label_indexes = [self._get_label_index(grid) for grid in grids]
        while True:
            tiles: list[ExampleSpec] = []
            # A skipped tile contains only the background code of its source.
            partly_skipped_sources: list[ExampleSpec] = []
            background_codes: list[int] = []
            for grid, label_index in zip(grids, label_indexes, strict=True):
                candidates = grid.list_tiles(label_index)
                tiles += filter(predicate, candidates) if predicate else candidates
                if label_index and len(candidates) < len(grid):
                    partly_skipped_sources.append(grid.source)
                    background_codes.append(label_index.background_code)
            if not tiles and not partly_skipped_sources:
                return [], None

            readers = [ExampleSpec.read_label_codes]
            histograms = list(map_examples("Reading labels", tiles, readers, _compute_histogram))
            example_codes = [histogram.codes for histogram in histograms]
            example_codes += [np.array([code]) for code in background_codes]
            class_map = infer_class_map(
                [*tiles, *partly_skipped_sources], example_codes, self._config
            )
            if not any(code in class_map.label_codes for code in background_codes):
                return histograms, class_map
            # A background code is a class, so scan again without skipping its tiles.
            label_indexes = [
                index if index and index.background_code not in class_map.label_codes else None
                for index in label_indexes
            ]

    def _get_label_index(self, grid: TileGrid) -> LabelIndex | None:
        source, metadata = grid.source, grid.source.raster.metadata
        if not source.block_grid_origin and len(grid) < _MIN_INDEXED_TILE_COUNT:
            return None
        key = (source.label_source, metadata.crs, metadata.transform, metadata.shape)
        if key not in self._label_indexes:
            self._label_indexes[key] = build_label_index(source)
        return self._label_indexes[key]


def _compute_histogram(tile: ExampleSpec, codes: np.ndarray) -> TileHistogram:
    return TileHistogram(tile, *np.unique_counts(codes))
