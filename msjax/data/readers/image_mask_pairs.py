"""Reads a segmentation dataset whose images and labels are paired by file name.

An example is `images/a.tif` with `masks/a.tif`. An image may also be a Landsat or Sentinel-2
product, or one file for each band. Reader version 1 (`data.reader_version=1`) is the legacy
behavior, kept for stored studies and models.
"""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msjax.core.errors import UserError
from msjax.data.config import DataConfig, ReadOptions
from msjax.data.example_spec import SPLIT_ALIASES, ExampleSpec
from msjax.data.labels.label_source import LabelSource
from msjax.data.labels.raster_labels import open_raster_labels
from msjax.data.labels.vector_labels import VECTOR_SUFFIXES, read_vector_labels
from msjax.data.products import archives
from msjax.data.raster.band_stack import BandStack
from msjax.data.raster.metadata import Raster
from msjax.data.raster.raster_file import RasterFile
from msjax.data.readers import band_directories, band_files, band_sets, file_names, products
from msjax.data.readers.file_discovery import (
    filter_rasters,
    find_files,
    find_rasters,
    list_subdirectories,
)
from msjax.data.readers.file_pairing import IMAGE_WORDS, LABEL_WORDS, get_name_words, pair_files
from msjax.data.splits.grouping import MIN_SCENE_COUNT

_log = logging.getLogger(__name__)


class PairedDirectories(NamedTuple):
    """Directories of images, and the directory of their labels.

    Attributes:
        image_directories: One directory of images or products, or one directory for each band.
        label_directory: The directory of label rasters or vector files.
        is_split: Whether their parent is the directory of a split, such as `train`.
        selected_files: The image files that `data.path` selects, or None for all.
    """

    image_directories: list[Path]
    label_directory: Path
    is_split: bool = False
    selected_files: set[Path] | None = None


class _Pair(NamedTuple):
    """An image and its label file."""

    name: str
    raster: Raster
    label_path: Path
    split: str | None


def find_paired_directories(
    paths: Sequence[Path], label_path: Path | None
) -> list[PairedDirectories]:
    """Returns the paired directories of a dataset, or an empty list if it has another structure.

    There is one entry for each split directory, or else a single entry.

    Args:
        paths: The matches of `data.path`.
        label_path: The value of `data.labels`.

    Raises:
        UserError: If `label_path` is None and several directories are named like labels.
    """
    if len(paths) == 1:
        directories = list_subdirectories(paths[0])
    else:
        directories = [path for path in paths if path.is_dir()]
    if label_path:
        # A .gdb directory is a single vector dataset.
        if not paths or not label_path.is_dir() or label_path.suffix == ".gdb":
            return []
        if paths[0].is_file():
            parent = Path(os.path.commonpath([path.parent for path in paths]))
            return [PairedDirectories([parent], label_path, selected_files=set(paths))]

    label_directory = label_path or _find_label_directory(directories)
    if label_directory is None:
        return [
            paired_directories._replace(is_split=True)
            for directory in filter(_is_split_directory, directories)
            for paired_directories in find_paired_directories([directory], None)
        ]
    candidates = [
        directory
        for directory in directories
        if not _is_label_directory(directory)
        and not directory.samefile(label_directory)
        and find_rasters(directory)
    ]
    image_directories = [path for path in candidates if path.name.casefold() in IMAGE_WORDS]
    if not image_directories:
        image_directories = sorted(
            candidates, key=lambda path: file_names.get_natural_sort_key(path.name)
        )
        if any(band_sets.is_scene_directory(find_rasters(path)) for path in image_directories):
            return [_pair_scene_directories(paths, image_directories, label_directory)]
    if label_path and all(map(_is_split_directory, image_directories)):
        image_directories = list(paths)
    return [PairedDirectories(image_directories, label_directory)] if image_directories else []


def _is_split_directory(directory: Path) -> bool:
    return directory.name.casefold() in SPLIT_ALIASES


def _is_label_directory(directory: Path) -> bool:
    words = get_name_words(directory)
    return bool(words) and words[-1] in LABEL_WORDS


def _find_label_directory(directories: Sequence[Path]) -> Path | None:
    candidates = list(filter(_is_label_directory, directories))
    if len(candidates) > 1:
        raise UserError(
            f"Both {candidates[0]} and {candidates[1]} are named like label directories. Set "
            "data.labels to one of them.",
            key="data.labels",
        )
    return candidates[0] if candidates else None


def _pair_scene_directories(
    paths: Sequence[Path], scene_directories: Sequence[Path], label_directory: Path
) -> PairedDirectories:
    """Pairs `label_directory` with the common parent of directories that each contain a scene."""
    if len(paths) == 1:
        return PairedDirectories(list(paths), label_directory)
    parent = Path(os.path.commonpath(scene_directories))
    files = {path for directory in scene_directories for path in find_files(directory)}
    return PairedDirectories([parent], label_directory, selected_files=files)


def list_pairs(
    paired_directories: Sequence[PairedDirectories], config: DataConfig
) -> list[ExampleSpec]:
    """Returns each image with its raster or vector labels.

    Raises:
        UserError: If there are no images, or an image has no label file.
    """
    if paired_directories[0].is_split:
        _log_skipped_directories([entry.label_directory.parent for entry in paired_directories])
    pairs = [
        pair for entry in paired_directories for pair in _pair_images(entry, config.read_options)
    ]
    label_sources = _open_label_sources([pair.label_path for pair in pairs], config)
    # Tiles of one satellite scene form a group, which stays in one split. If there are too few
    # scenes to fill the splits, no groups are set.
    scene_ids = [file_names.parse_scene_id(pair.name) for pair in pairs]
    scene_count = len({scene_id or index for index, scene_id in enumerate(scene_ids)})
    return [
        ExampleSpec(
            name=pair.name,
            raster=pair.raster,
            label_source=label_source,
            group=scene_id if scene_count >= MIN_SCENE_COUNT else None,
            split=pair.split,
        )
        for pair, label_source, scene_id in zip(pairs, label_sources, scene_ids, strict=True)
    ]


def _open_label_sources(paths: Sequence[Path], config: DataConfig) -> Sequence[LabelSource]:
    if paths[0].suffix.lower() in VECTOR_SUFFIXES:
        return read_vector_labels(paths, config)
    return [open_raster_labels(path, config.read_options) for path in paths]


def _log_skipped_directories(split_directories: Sequence[Path]) -> None:
    for directory in list_subdirectories(split_directories[0].parent):
        if directory not in split_directories and find_rasters(directory):
            _log.warning("Skipping the directory %s, which is not a split with labels.", directory)


def _pair_images(directories: PairedDirectories, options: ReadOptions) -> list[_Pair]:
    label_directory, image_directories = directories.label_directory, directories.image_directories
    label_files = find_files(label_directory)
    if options.reader_version > 1 and len(image_directories) > 1:
        image_directories = band_directories.exclude_quality_directories(image_directories, options)
    image_root = image_directories[0]
    image_paths = _find_image_files(image_root, label_files, directories.selected_files, options)
    if len(image_directories) > 1:
        rasters = band_directories.stack_directories(image_paths, image_directories, options)
    else:
        rasters = _open_images(image_paths, options)
    label_candidates = filter_rasters(label_files) or [
        path for path in label_files if path.suffix.lower() in VECTOR_SUFFIXES
    ]
    label_paths = pair_files(list(rasters), label_candidates, f"label file in {label_directory}")

    prefix = Path(label_directory.parent.name if directories.is_split else "")
    relative_paths = [prefix / path.relative_to(image_root) for path in rasters]
    # The first component is the split in both train/images/a.tif and images/train/a.tif.
    splits = [SPLIT_ALIASES.get(path.parts[0].casefold()) for path in relative_paths]
    has_splits = all(splits)
    return [
        _Pair(file_names.normalize_path(path), raster, label_path, split if has_splits else None)
        for path, raster, label_path, split in zip(
            relative_paths, rasters.values(), label_paths, splits, strict=True
        )
    ]


def _find_image_files(
    directory: Path,
    label_files: Sequence[Path],
    selected_files: set[Path] | None,
    options: ReadOptions,
) -> list[Path]:
    """Returns the selected rasters below `directory`, except `label_files`."""
    files = find_files(directory)
    if options.reader_version > 1:
        files = products.expand_archives(files)
    resolved_label_files = {path.resolve() for path in label_files}
    image_files = [
        path
        for path in filter_rasters(files)
        if path.resolve() not in resolved_label_files
        and (selected_files is None or (archives.find_archive(path) or path) in selected_files)
    ]
    if not image_files:
        raise UserError(
            f"data.path: {directory} contains no rasters. Put the images in that directory.",
            key="data.path",
            path=directory,
        )
    return image_files


def _open_images(paths: Sequence[Path], options: ReadOptions) -> dict[Path, Raster]:
    """Returns each image by the path whose name its label file must match."""
    if options.reader_version == 1 or not band_sets.has_band_files(paths):
        return {path: RasterFile(path, options) for path in paths}
    rasters: dict[Path, Raster] = {}
    for _, raster in band_files.open_scenes(paths, options, stack=False):
        if isinstance(raster, BandStack) and raster.path:
            rasters[raster.path.with_name(f"{band_files.get_scene_stem(raster.path)}.tif")] = raster
        else:
            rasters[raster.metadata.path] = raster
    return rasters
