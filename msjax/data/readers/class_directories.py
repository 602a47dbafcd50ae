"""Reads a classification dataset that has one directory of chips for each class.

Plain images are PNG, JPEG, BMP and WebP files, as opposed to rasters such as GeoTIFF. Reader
version 1 (`data.reader_version=1`) is the legacy behavior, kept for stored studies and models.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from msjax.core.errors import UserError
from msjax.data.config import ReadOptions
from msjax.data.example_spec import SPLIT_ALIASES, ExampleSpec
from msjax.data.raster.descriptions import parse_description
from msjax.data.raster.metadata import Raster
from msjax.data.raster.raster_file import RasterFile
from msjax.data.readers import band_files, band_sets, products
from msjax.data.readers.file_discovery import (
    PLAIN_IMAGE_SUFFIXES,
    filter_rasters,
    find_files,
    find_rasters,
    list_subdirectories,
)
from msjax.data.readers.file_names import normalize_path

_log = logging.getLogger(__name__)


def has_class_directories(root: Path, options: ReadOptions) -> bool:
    """Returns whether a subdirectory has rasters, other than the bands of a scene or product."""
    if options.reader_version == 1:
        return any(map(find_rasters, list_subdirectories(root)))
    return not products.is_safe_directory(root) and any(
        rasters and not band_sets.is_scene_directory(rasters)
        for rasters in map(find_rasters, list_subdirectories(root))
    )


def list_chips(root: Path, options: ReadOptions) -> list[ExampleSpec]:
    """Lists `root/<class>/*.tif`, or `root/<train|val|test>/<class>/*.tif` with their splits.

    Raises:
        UserError: If there are fewer than two classes, or a class has only plain images while
            others have rasters.
    """
    relative_paths = [path.relative_to(root) for path in _find_chip_files(root, options)]
    top_level_names = {path.parts[0].casefold() for path in relative_paths if len(path.parts) > 1}
    split_names = top_level_names & SPLIT_ALIASES.keys()
    has_splits = len(split_names) > 1 or (bool(split_names) and split_names == top_level_names)
    if has_splits:
        top_level_names = split_names
        relative_paths = [
            path for path in relative_paths if path.parts[0].casefold() in split_names
        ]
    class_depth = 2 if has_splits else 1
    chip_paths = [path for path in relative_paths if len(path.parts) > class_depth]
    examples = [
        ExampleSpec(
            name=normalize_path(path),
            raster=raster,
            label=normalize_path(Path(path.parts[class_depth - 1])),
            split=SPLIT_ALIASES[path.parts[0].casefold()] if has_splits else None,
        )
        for path, raster in _open_chips(root, chip_paths, options).items()
    ]
    _check_class_count(root, examples)

    if skipped_paths := [path for path in relative_paths if len(path.parts) <= class_depth]:
        _log.warning(
            "Skipping %d rasters that are in no class directory, such as %s.",
            len(skipped_paths),
            skipped_paths[0],
        )
    for directory in list_subdirectories(root):
        if directory.name.casefold() not in top_level_names:
            _log.warning("Skipping the directory %s, which is not a split or a class.", directory)
    return examples


def _find_chip_files(root: Path, options: ReadOptions) -> list[Path]:
    """Returns the rasters below `root`, and logs any plain image with no raster of that name."""
    files = find_files(root)
    rasters = filter_rasters(files)
    raster_stems = {path.with_suffix("") for path in rasters}
    plain_images = [
        path
        for path in files
        if path.suffix.lower() in PLAIN_IMAGE_SUFFIXES and path.with_suffix("") not in raster_stems
    ]
    if plain_images:
        if options.reader_version > 1:
            _check_previews(plain_images, rasters)
        _log.warning(
            "Skipping %d plain images (PNG, JPEG, BMP or WebP) among the rasters, such as %s.",
            len(plain_images),
            plain_images[0],
        )
    return rasters


def _check_previews(plain_images: Sequence[Path], rasters: Sequence[Path]) -> None:
    """Rejects a class directory that has only plain images, unless they are previews."""
    class_directories = {path.parent for path in rasters}
    class_parents = {directory.parent for directory in class_directories}
    raster_stems = {path.stem for path in rasters}
    for path in plain_images:
        directory = path.parent
        if directory in class_directories or directory.parent not in class_parents:
            continue
        if not (path.stem in raster_stems or parse_description(directory.name).is_quality):
            raise UserError(
                f"The directory of {path} contains only plain images (PNG, JPEG, BMP or WebP), but "
                "the other classes have rasters. Convert the chips to one format, or move the "
                "directory out of data.path.",
                key="data.path",
                path=path,
            )


def _open_chips(
    root: Path, relative_paths: Sequence[Path], options: ReadOptions
) -> dict[Path, Raster]:
    """Returns each chip by its path relative to `root`, or by that of its first band file."""
    paths = [root / path for path in relative_paths]
    if options.reader_version == 1 or not band_sets.has_band_files(paths):
        return {path: RasterFile(root / path, options) for path in relative_paths}
    rasters = (scene.raster for scene in band_files.open_scenes(paths, options, stack=False))
    return {raster.metadata.bands[0].path.relative_to(root): raster for raster in rasters}


def _check_class_count(root: Path, examples: Sequence[ExampleSpec]) -> None:
    classes = {example.label for example in examples}
    if len(classes) < 2:
        contents = f"only the class {classes.pop()!r}" if classes else "no class directories"
        raise UserError(
            f"data.path: {root} contains {contents}. Set it to a directory with one subdirectory "
            "of rasters for each class, or with images/ and masks/.",
            key="data.path",
            path=root,
        )
