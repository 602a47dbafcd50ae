"""Selects the reader for a dataset, by `data.dataset` or by the directory structure.

Every reader returns sources: entire images with their labels, before they are cut into tiles.
"""

import dataclasses
import glob
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msjax.core.errors import UserError
from msjax.data.config import DataConfig, ReadOptions
from msjax.data.example_spec import ExampleSpec
from msjax.data.raster.raster_file import RasterFile
from msjax.data.readers import (
    class_directories,
    dstl,
    eurosat,
    image_mask_pairs,
    rareplanes,
    scenes,
    us3d,
)
from msjax.data.readers.file_pairing import pair_files


class _DatasetReader(NamedTuple):
    """The reader of a published dataset.

    Attributes:
        list_sources: Returns the images below a directory, or an empty list if there are none.
        download_hint: Instructions for obtaining the dataset.
        has_pixel_labels: Whether the labels are per pixel, rather than per chip.
    """

    list_sources: Callable[[Path, DataConfig], list[ExampleSpec]]
    download_hint: str
    has_pixel_labels: bool = True


_DATASET_READERS = {
    "eurosat": _DatasetReader(eurosat.list_sources, eurosat.DOWNLOAD_HINT, has_pixel_labels=False),
    "rareplanes": _DatasetReader(rareplanes.list_sources, rareplanes.DOWNLOAD_HINT),
    "us3d": _DatasetReader(us3d.list_sources, us3d.DOWNLOAD_HINT),
    "dstl": _DatasetReader(dstl.list_sources, dstl.DOWNLOAD_HINT),
}


def has_pixel_labels(config: DataConfig) -> bool:
    """Returns whether the examples have a label per pixel, without opening the label files."""
    if config.patch or config.objects:  # Both convert pixel labels to one class per chip.
        return False
    if config.dataset:
        return _DATASET_READERS[config.dataset].has_pixel_labels
    if config.labels:
        return True
    paths = _match_paths(config.path) if config.path else []
    return bool(image_mask_pairs.find_paired_directories(paths, None))


def list_sources(config: DataConfig, pan: str | None) -> list[ExampleSpec]:
    """Returns the images of a dataset, each with a class, per-pixel labels or no labels.

    Args:
        config: The location and format of the dataset.
        pan: The value of `prepare.pan`: the path or glob pattern of the panchromatic images.

    Raises:
        UserError: If a path does not exist, or no reader accepts the files.
    """
    if config.dataset:
        return _list_published_sources(config.dataset, config, pan)
    if not config.path:
        raise UserError(
            "data.path is not set. Set it to a directory, a raster or a glob pattern.",
            key="data.path",
        )
    paths = expand_path("data.path", config.path)
    label_path = Path(config.labels) if config.labels else None
    if label_path and not label_path.exists():
        raise UserError(
            f"data.labels: {label_path} does not exist. Set it to a raster, a vector file or a "
            "directory.",
            key="data.labels",
            path=label_path,
        )
    pan_paths = scenes.list_rasters(expand_path("prepare.pan", pan)) if pan else []
    sources = _list_custom_sources(paths, label_path, pan_paths, config)
    return _attach_pan_images(sources, pan_paths, config.read_options) if pan else sources


def _list_published_sources(name: str, config: DataConfig, pan: str | None) -> list[ExampleSpec]:
    if config.labels or pan:
        key = "prepare.pan" if pan else "data.labels"
        raise UserError(
            f"{key} cannot be set, because the {name} reader locates its files. Remove it.", key=key
        )
    reader = _DATASET_READERS[name]
    root = Path(config.path) if config.path else None
    if root and (sources := reader.list_sources(root, config)):
        return sources
    cause = f"data.path: {root} contains no {name} imagery" if root else "data.path is not set"
    raise UserError(
        f"{cause}. {reader.download_hint} Then set data.path to the {name} directory.",
        key="data.path",
        path=root,
    )


def _list_custom_sources(
    paths: Sequence[Path], label_path: Path | None, pan_paths: Sequence[Path], config: DataConfig
) -> list[ExampleSpec]:
    """Returns the images of the first reader that recognizes the directory structure."""
    if paired_directories := image_mask_pairs.find_paired_directories(paths, label_path):
        return image_mask_pairs.list_pairs(paired_directories, config)
    if (
        not label_path
        and len(paths) == 1
        and class_directories.has_class_directories(paths[0], config.read_options)
    ):
        return class_directories.list_chips(paths[0], config.read_options)
    excluded_paths = {path.resolve() for path in (label_path, *pan_paths) if path}
    rasters = scenes.list_rasters(paths, expands_archives=config.reader_version > 1)
    files = [path for path in rasters if path.resolve() not in excluded_paths]
    return scenes.list_scenes(files, label_path, config)


def _attach_pan_images(
    sources: Sequence[ExampleSpec], pan_paths: Sequence[Path], options: ReadOptions
) -> list[ExampleSpec]:
    """Pairs each source with a panchromatic image. The names of a single pair need not match."""
    is_single_pair = len(pan_paths) == len(sources) == 1
    if not is_single_pair:
        image_paths = [source.raster.metadata.path for source in sources]
        pan_paths = pair_files(image_paths, pan_paths, "pan image")
    return [
        dataclasses.replace(source, pan=RasterFile(path, options))
        for source, path in zip(sources, pan_paths, strict=True)
    ]


def expand_path(key: str, pattern: str) -> list[Path]:
    """Returns `pattern` if it is an existing path, or else its sorted glob matches.

    Args:
        key: The name of the setting, for the error message: a config key, or a function argument
            in backticks.
        pattern: A path or a glob pattern.

    Raises:
        UserError: If nothing matches.
    """
    if not (paths := _match_paths(pattern)):
        raise UserError(
            f"{key}: {pattern} does not exist. Set it to a directory, a raster or a glob pattern.",
            key=key.strip("`"),
            path=pattern,
        )
    return paths


def _match_paths(pattern: str) -> list[Path]:
    if Path(pattern).exists():
        return [Path(pattern)]
    return sorted(map(Path, glob.glob(pattern)))  # noqa: PTH207
