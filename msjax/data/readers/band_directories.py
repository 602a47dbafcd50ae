"""Reads imagery that has one directory for each band, as in the 38-Cloud dataset.

An example is `train_red/a.tif`, `train_nir/a.tif` and so on. A quality layer is a raster of
per-pixel flags, such as a cloud mask.
"""

import collections
from collections.abc import Sequence
from pathlib import Path

from msjax.data.config import ReadOptions
from msjax.data.products import archives
from msjax.data.raster.band_stack import BandStack
from msjax.data.raster.descriptions import parse_description
from msjax.data.raster.metadata import Raster
from msjax.data.raster.raster_file import RasterFile
from msjax.data.readers import band_files, band_sets, file_names
from msjax.data.readers.file_discovery import find_rasters
from msjax.data.readers.file_pairing import pair_files
from msjax.data.readers.file_roles import assign_roles


def open_band_directories(files: Sequence[Path], options: ReadOptions) -> list[Raster]:
    """Returns the images that `files` form, or [] if they are not in one directory per band."""
    file_counts = collections.Counter(path.parent for path in files)
    directories = sorted(file_counts, key=lambda path: file_names.get_natural_sort_key(path.name))
    are_siblings = len({directory.parent for directory in directories}) == 1
    if not are_siblings or len(directories) < 2 or min(file_counts.values()) < 2:
        return []
    descriptions = map(parse_description, _get_short_names(directories))
    band_count = len({description for description in descriptions if description.is_imagery})
    if band_count < 2 or any(map(archives.find_archive, files)):
        return []
    directories = exclude_quality_directories(directories, options)
    first_paths = [path for path in files if path.parent == directories[0]]
    if band_sets.has_band_files(first_paths):
        return []
    first_files = [RasterFile(path, options) for path in first_paths]
    if not band_files.is_single_band(first_files[0]):
        return []
    if len(directories) == 1:
        return list(first_files)
    return list(stack_directories(first_paths, directories, options).values())


def exclude_quality_directories(directories: list[Path], options: ReadOptions) -> list[Path]:
    """Returns `directories` without those of quality layers and previews.

    A multi-band directory such as `visual` is a preview only if there are more than two
    single-band directories. If every directory would be excluded, all are kept.
    """
    single_band_directories = {
        directory
        for directory in directories
        if band_files.is_single_band(RasterFile(find_rasters(directory)[0], options))
    }
    excluded_directories = [
        directory
        for directory, name in zip(directories, _get_short_names(directories), strict=True)
        if parse_description(name).is_quality
        and (directory in single_band_directories or len(single_band_directories) > 2)
    ]
    if len(excluded_directories) == len(directories):
        return directories
    band_files.log_excluded_rasters(f"{directory.name}/" for directory in excluded_directories)
    return [directory for directory in directories if directory not in excluded_directories]


def stack_directories(
    first_paths: Sequence[Path], directories: Sequence[Path], options: ReadOptions
) -> dict[Path, Raster]:
    """Returns a stack of one file from each directory, for each of `first_paths`.

    Args:
        first_paths: The rasters in the first of `directories`.
        directories: The directory of each band.
        options: How the rasters are decoded.

    Raises:
        UserError: If a directory has no file that matches one of `first_paths`.
    """
    paths_by_band = [first_paths]
    for directory in directories[1:]:
        paths_by_band.append(
            pair_files(first_paths, find_rasters(directory), f"band file in {directory}")
        )
    files_by_band = [[RasterFile(path, options) for path in paths] for paths in paths_by_band]
    names = _get_short_names(directories)
    roles = assign_roles(files_by_band, names) if options.reader_version > 1 else []
    return {
        files[0].path: BandStack(files, band_files.get_band_names(files, names), roles)
        for files in zip(*files_by_band, strict=True)
    }


def _get_short_names(directories: Sequence[Path]) -> list[str]:
    """Returns the part of each directory's name that differs from the other names."""
    return file_names.strip_common_words([directory.name for directory in directories])
