"""Cache keys that change whenever the content of a prepared (exported) tile would.

Tiles store their key, so any change to the hashed text invalidates all existing prepared data.
Older studies, which have `data.reader_version=1`, keep the version 1 keys.
"""

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

from msjax.data import thread_pool
from msjax.data.config import DataConfig, PrepareConfig
from msjax.data.dataset_index import DatasetIndex
from msjax.data.example_spec import ExampleSpec
from msjax.data.labels.raster_labels import RasterLabels
from msjax.data.prepared import key_format
from msjax.data.raster import io

# Incremented when the same config and files start to produce different pixels.
_VERSION_1_ALGORITHM_REVISION, _ALGORITHM_REVISION = 2, 3
_VERSION_1_SIDECAR_SUFFIXES = (".dbf", ".prj", ".hdr")
_VECTOR_SIDECAR_SUFFIXES = (".dbf", ".prj", ".shx", ".cpg", ".gpkg-wal")

type _FileStat = tuple[str, int, int]  # The name, the size and the modification time.


def list_raster_files(example: ExampleSpec) -> list[Path]:
    """Returns the files of an example's bands and of its pan band."""
    paths = list(dict.fromkeys(band.path for band in example.raster.metadata.bands))
    return [*paths, example.pan.metadata.path] if example.pan else paths


def list_input_files(example: ExampleSpec) -> list[Path]:
    """Returns the raster files and the label file of an example."""
    paths = list_raster_files(example)
    return [*paths, example.label_source.path] if example.label_source else paths


def compute_cache_keys(
    dataset_index: DatasetIndex, data_config: DataConfig, prepare_config: PrepareConfig
) -> list[str]:
    """Returns each example's cache key. Keys omit directory names, so the data can be moved."""
    if data_config.reader_version == 1:
        return compute_version_1_cache_keys(dataset_index, data_config, prepare_config)
    config_values = (
        _ALGORITHM_REVISION,
        key_format.format_prepare_config(prepare_config),
        tuple(map(key_format.format_band, dataset_index.bands)),
        (data_config.reader_version, data_config.nodata, data_config.scale, data_config.offset),
        (data_config.dataset, data_config.label_field, data_config.classes),
    )

    @functools.cache
    def get_raster_stats(path: Path) -> list[_FileStat]:
        return _get_file_stats(io.list_source_files(path))

    def compute_source_key(example: ExampleSpec) -> str:
        metadata, label_source = example.raster.metadata, example.label_source
        file_stats = [get_raster_stats(path) for path in list_raster_files(example)]
        if isinstance(label_source, RasterLabels):
            file_stats.append(get_raster_stats(label_source.path))
        elif label_source:
            label_paths = _list_with_sidecars(label_source.path, _VECTOR_SIDECAR_SUFFIXES)
            file_stats.append(_get_file_stats(label_paths))
        grid = (metadata.shape, metadata.crs, tuple(metadata.transform))
        bands = [key_format.format_band_metadata(band) for band in metadata.bands]
        labels = key_format.format_label_metadata(label_source.metadata) if label_source else None
        return _hash_repr((config_values, grid, bands, file_stats, labels))

    example_by_raster = {id(example.raster): example for example in dataset_index.examples}
    source_keys = thread_pool.map_in_threads(compute_source_key, example_by_raster.values())
    key_by_raster = dict(zip(example_by_raster, source_keys, strict=True))
    return [
        _hash_repr((key_by_raster[id(example.raster)], tuple(example.window)))
        for example in dataset_index.examples
    ]


def compute_version_1_cache_keys(
    dataset_index: DatasetIndex, data_config: DataConfig, prepare_config: PrepareConfig
) -> list[str]:
    """Returns the cache keys of format version 1, so that the tiles of its studies remain valid."""
    config_values: tuple[object, ...] = (
        _VERSION_1_ALGORITHM_REVISION,
        key_format.format_prepare_config(prepare_config),
        [band.name for band in dataset_index.bands],
        data_config.nodata,
        data_config.label_field,
    )
    if data_config.scale or data_config.offset:
        config_values += (data_config.scale, data_config.offset)

    @functools.cache
    def get_input_stats(path: Path) -> list[_FileStat]:
        paths = _list_with_sidecars(path, _VERSION_1_SIDECAR_SUFFIXES)
        if path.suffix.lower() == ".vrt":
            with io.open_raster(path) as dataset:
                paths += filter(Path.exists, map(Path, dataset.files))
        return _get_file_stats(paths)

    keys = []
    for example in dataset_index.examples:
        class_names = example.label_source.metadata.class_names if example.label_source else None
        file_stats = [get_input_stats(path) for path in list_input_files(example)]
        keys.append(_hash_repr((config_values, tuple(example.window), class_names, file_stats)))
    return keys


def _list_with_sidecars(path: Path, sidecar_suffixes: Iterable[str]) -> list[Path]:
    """Returns a file and its existing sidecar files, or the entries of a directory."""
    if path.is_dir():
        return sorted(path.iterdir())
    return list(filter(Path.exists, [path, *map(path.with_suffix, sidecar_suffixes)]))


def _get_file_stats(paths: Iterable[Path]) -> list[_FileStat]:
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]


def _hash_repr(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
