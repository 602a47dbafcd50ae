"""Compares the stored content of a prepared directory with the content that an export produces.

A prepared directory contains exported tiles, their splits.csv, and a manifest of the written files.
A tile is stale if its stored cache key, a hash of its inputs, differs from the current one.
"""

import dataclasses
import functools
from collections.abc import Iterable
from pathlib import Path

from msjax.data import thread_pool
from msjax.data.config import DataConfig, PrepareConfig
from msjax.data.dataset_index import DatasetIndex
from msjax.data.example_spec import ExampleSpec
from msjax.data.prepared import cache_keys, layout, manifest, tiles, version1
from msjax.data.prepared.manifest import Manifest


@dataclasses.dataclass(frozen=True)
class ExportPlan:
    """The stored and the new state of a prepared directory. Each property is computed once.

    Attributes:
        dataset_index: The examples to export.
        data_config: The `data` section that the index was built from.
        prepare_config: The `prepare` section that the index was built from.
        directory: The prepared directory. It need not exist.
    """

    dataset_index: DatasetIndex
    data_config: DataConfig
    prepare_config: PrepareConfig
    directory: Path

    @property
    def examples(self) -> list[ExampleSpec]:
        """The examples to export."""
        return self.dataset_index.examples

    @property
    def table_path(self) -> Path:
        """The path of splits.csv."""
        return self.directory / layout.TABLE_NAME

    @functools.cached_property
    def image_paths(self) -> list[Path]:
        """The path of each example's image."""
        reader_version = self.data_config.reader_version
        return layout.list_image_paths(self.examples, self.directory, reader_version)

    def list_output_paths(self, indices: Iterable[int]) -> list[Path]:
        """Returns the image path and any mask path of each example at `indices`."""
        has_masks, paths = self.dataset_index.task.is_segmentation, []
        for index in indices:
            paths.append(self.image_paths[index])
            if has_masks:
                paths.append(layout.get_mask_path(self.image_paths[index]))
        return paths

    @functools.cached_property
    def new_paths(self) -> set[Path]:
        """The images and masks that the directory contains after the export."""
        return set(self.list_output_paths(range(len(self.examples))))

    @functools.cached_property
    def stored_paths(self) -> set[Path]:
        """The existing images and masks that an earlier export wrote."""
        if self.stored_manifest is None:
            return set(version1.list_tiles(self.directory))
        listed_paths = {self.directory / name for name in self.stored_manifest.files}
        return listed_paths.intersection(self.directory.glob("*/*.tif"))

    @functools.cached_property
    def obsolete_paths(self) -> set[Path]:
        """The images and masks to delete."""
        return self.stored_paths - self.new_paths

    @functools.cached_property
    def stale_cache_keys(self) -> dict[int, str]:
        """The new cache key of each example that must be written, by example index."""
        keys = cache_keys.compute_cache_keys(
            self.dataset_index, self.data_config, self.prepare_config
        )

        def is_stale(index: int) -> bool:
            image_path, *mask_paths = self.list_output_paths([index])
            has_masks = all(path.exists() for path in mask_paths)
            return tiles.read_cache_key(image_path) != keys[index] or not has_masks

        stale_flags = thread_pool.map_in_threads(is_stale, range(len(keys)))
        return {index: keys[index] for index, flag in enumerate(stale_flags) if flag}

    @property
    def changes_tiles(self) -> bool:
        """Whether the export writes or deletes any tile."""
        return bool(self.stale_cache_keys or self.obsolete_paths)

    @functools.cached_property
    def new_table(self) -> layout.Table:
        """The generated content of splits.csv."""
        return layout.build_table(self.examples, self.image_paths)

    @functools.cached_property
    def stored_table(self) -> layout.Table | None:
        """The existing splits.csv, which the user may have edited."""
        return layout.read_table(self.table_path) if self.table_path.exists() else None

    @functools.cached_property
    def new_manifest(self) -> Manifest:
        """The manifest after the export."""
        example_by_raster = {id(example.raster): example for example in self.examples}
        source_paths = [
            path
            for example in example_by_raster.values()
            for path in cache_keys.list_raster_files(example)
        ]
        return Manifest(
            data_path=manifest.format_path(Path(self.data_config.path or "")),
            sources=manifest.describe_sources(source_paths, self.stored_manifest),
            files=_format_relative_paths(self.new_paths),
            table_digests=(self.new_table.digest,),
        )

    @functools.cached_property
    def stored_manifest(self) -> Manifest | None:
        """The existing manifest; None for a new directory, or for format version 1."""
        return manifest.read_manifest(self.directory)

    def build_interim_manifest(self, *, writes_table: bool) -> Manifest:
        """Returns the manifest to store during the export.

        It lists both the old and the new files, because an interruption leaves some of each.
        """
        stored_digests = self.stored_manifest.table_digests if self.stored_manifest else ()
        if writes_table and self.stored_table:
            stored_digests = (self.stored_table.digest,)
        return dataclasses.replace(
            self.new_manifest,
            files=_format_relative_paths(self.stored_paths | self.new_paths),
            table_digests=(*stored_digests, self.new_table.digest),
        )


def _format_relative_paths(paths: Iterable[Path]) -> tuple[str, ...]:
    return tuple(sorted(map(layout.format_relative_path, paths)))
