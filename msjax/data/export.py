"""Exports preprocessed examples as GeoTIFF tiles, in class directories or in images/ and masks/.

The output is called the prepared directory. Each tile stores a cache key, which is a hash of its
inputs, and is stale if that key has changed. A manifest lists the files that the export wrote.
"""

import collections
import contextlib
import dataclasses
import functools
import json
import logging
import math
from collections.abc import Callable, Container
from pathlib import Path

import numpy as np

from msjax.core import file_io
from msjax.data.config import DataConfig, PrepareConfig
from msjax.data.dataset_index import DatasetIndex
from msjax.data.example_spec import ExampleSpec, map_examples
from msjax.data.prepared import layout, manifest, overwrite_checks, tiles
from msjax.data.prepared.export_plan import ExportPlan
from msjax.data.raster import io
from msjax.data.raster.metadata import RasterMetadata
from msjax.data.raster.preprocessing import check_white_level
from msjax.data.raster.window import Window, get_window_slices
from msjax.data.readers.file_discovery import OUTPUT_MARKER_FILE

_log = logging.getLogger(__name__)
# The sample size for validating `prepare.white`, the input value that maps to 255.
_MAX_WHITE_LEVEL_EXAMPLES = 32


class DatasetExport:
    """An incremental update of a prepared directory. Only `apply` writes to disk."""

    def __init__(
        self,
        dataset_index: DatasetIndex,
        data_config: DataConfig,
        prepare_config: PrepareConfig,
        directory: Path,
    ) -> None:
        """Plans the export of `dataset_index`, which was built from the configs, to `directory`."""
        self._plan = ExportPlan(dataset_index, data_config, prepare_config, directory)

    @property
    def changes_tiles(self) -> bool:
        """Whether `apply` would write or delete any tile."""
        return self._plan.changes_tiles

    def preview(self) -> DatasetIndex:
        """Returns an index that reads the values that `apply` would write.

        Raises:
            UserError: If `prepare.white` is not in the units of the imagery.
        """
        _check_white_level(self._plan)
        return _build_prepared_index(self._plan, unwritten_indices=self._plan.stale_cache_keys)

    def apply(self) -> DatasetIndex:
        """Writes the missing and stale tiles, and returns an index that reads the directory.

        Raises:
            UserError: If the update would overwrite the tiles of another input or a user's file,
                or if `prepare.white` is not in the units of the imagery. Nothing is written then.
        """
        plan, directory = self._plan, self._plan.directory
        overwrite_checks.check_directory(plan)
        overwrite_checks.check_same_input(plan)
        overwrite_checks.check_user_files(plan)
        writes_table = overwrite_checks.should_write_table(plan)
        _check_white_level(plan)

        stale_count, example_count = len(plan.stale_cache_keys), len(plan.examples)
        _log.info("Preparing %d of %d examples in %s.", stale_count, example_count, directory)
        directory.mkdir(parents=True, exist_ok=True)
        (directory / OUTPUT_MARKER_FILE).touch()
        writes_manifest = plan.changes_tiles or plan.new_manifest != plan.stored_manifest
        if writes_manifest:
            interim_manifest = plan.build_interim_manifest(writes_table=writes_table)
            manifest.write_manifest(directory, interim_manifest)
            file_io.remove_temporary_files(directory)
        _remove_obsolete_tiles(plan)
        _write_stale_tiles(plan)
        if writes_table:
            _write_table(plan)
        if writes_manifest:
            manifest.write_manifest(directory, plan.new_manifest)
        return _build_prepared_index(plan, unwritten_indices=())


def _check_white_level(plan: ExportPlan) -> None:
    if plan.stale_cache_keys and plan.data_config.reader_version > 1:
        step = math.ceil(len(plan.examples) / _MAX_WHITE_LEVEL_EXAMPLES)
        check_white_level(map(ExampleSpec.read_values, plan.examples[::step]), plan.prepare_config)


def _remove_obsolete_tiles(plan: ExportPlan) -> None:
    for path in plan.obsolete_paths:
        file_io.remove_raster_sidecars(path)
        path.unlink()
    for subdirectory in {path.parent for path in plan.obsolete_paths}:
        with contextlib.suppress(OSError):  # Raised if the subdirectory is not empty.
            subdirectory.rmdir()


def _write_stale_tiles(plan: ExportPlan) -> None:
    stale_examples = [plan.examples[index] for index in plan.stale_cache_keys]
    index_by_identity = {id(plan.examples[index]): index for index in plan.stale_cache_keys}

    def write_example(
        example: ExampleSpec, values: np.ndarray, codes: np.ndarray | None = None
    ) -> None:
        index = index_by_identity[id(example)]
        path = plan.image_paths[index]
        # The mask is written first, because the image's cache key marks both as up to date.
        if codes is not None:
            tiles.write_mask(layout.get_mask_path(path), example, codes)
        tile = tiles.encode_values(values, example.raster.metadata, plan.data_config.reader_version)
        tags = {
            io.PREPARED_TAG: plan.stale_cache_keys[index],
            io.PREPROCESSING_TAG: _format_preprocessing(example, plan.prepare_config),
        }
        tiles.write_image(path, example, tile, plan.dataset_index.bands, tags)

    # The first read of a scene caches its statistics. Do it here, or every thread would repeat it.
    tile_counts = collections.Counter(example.raster for example in stale_examples)
    for raster, tile_count in tile_counts.items():
        if tile_count > 1:
            raster.read(Window(0, 0, 1, 1))
    list(map_examples("Preparing", stale_examples, plan.dataset_index.readers, write_example))


def _format_preprocessing(example: ExampleSpec, config: PrepareConfig) -> str:
    """Returns the JSON of the preprocessing that produced the example."""
    config = dataclasses.replace(
        config, pan=example.pan.metadata.path.name if example.pan else None
    )
    if config == PrepareConfig() and example.raster.metadata.preprocessing:
        # The input is itself a prepared tile and is not processed further, so its tag still holds.
        return example.raster.metadata.preprocessing
    return json.dumps(dataclasses.asdict(config))


def _write_table(plan: ExportPlan) -> None:
    # Without a manifest, a user's edits to the group column are undetectable, so keep a backup.
    if plan.table_path.exists() and plan.stored_manifest is None:
        plan.table_path.replace(plan.table_path.with_suffix(".version1.csv"))
    file_io.write_csv(plan.table_path, plan.new_table.header, plan.new_table.rows)


def _build_prepared_index(plan: ExportPlan, unwritten_indices: Container[int]) -> DatasetIndex:
    """Returns an index that reads the tile files, or the sources for `unwritten_indices`."""
    examples = []
    for index, (example, path) in enumerate(zip(plan.examples, plan.image_paths, strict=True)):
        if index in unwritten_indices:
            load_tile = functools.partial(_encode_example, example, plan.data_config.reader_version)
        else:
            load_tile = functools.partial(tiles.read_tile, path)
        examples.append(dataclasses.replace(example, raster=_PreparedRaster(example, load_tile)))
    return dataclasses.replace(plan.dataset_index, examples=examples)


def _encode_example(example: ExampleSpec, reader_version: int) -> tiles.EncodedTile:
    return tiles.encode_values(example.read_values(), example.raster.metadata, reader_version)


@dataclasses.dataclass(frozen=True, eq=False)
class _PreparedRaster:
    """Reads one example's prepared tile in the pixel coordinates of the original scene.

    The example's window and labels therefore remain valid.
    """

    example: ExampleSpec
    load_tile: Callable[[], tiles.EncodedTile]

    @property
    def metadata(self) -> RasterMetadata:
        return self.example.raster.metadata

    def read(self, window: Window) -> np.ndarray:
        return self.load_tile().decode_values()[get_window_slices(window, self.example.window)]
