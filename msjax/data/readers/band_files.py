"""Opens rasters as scenes: satellite products, band sets and single files.

A product is a Landsat or Sentinel-2 download. A band set is a group of single-band files that form
one scene, such as B02.tif and B03.tif. Both are opened as a stack: one multi-band raster backed by
several files. A quality layer is a raster of per-pixel flags, such as a cloud mask.
"""

import collections
import dataclasses
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msjax.data.config import ReadOptions
from msjax.data.products import archives
from msjax.data.raster.band_stack import BandStack
from msjax.data.raster.descriptions import parse_description
from msjax.data.raster.metadata import Raster
from msjax.data.raster.raster_file import RasterFile
from msjax.data.readers import band_sets, file_names, products
from msjax.data.readers.file_roles import assign_roles, is_categorical
from msjax.data.readers.products import Product, SceneKey

_log = logging.getLogger(__name__)


class Scene(NamedTuple):
    """A raster, and a name that is unique among the scenes that were opened with it."""

    name: str
    raster: Raster


def open_scenes(
    paths: Sequence[Path], options: ReadOptions, *, stack: bool, bands: Sequence[str] = ()
) -> list[Scene]:
    """Returns the scenes that `paths` form, without quality layers, previews and labels.

    Args:
        paths: Rasters, which may be members of archives.
        options: How the rasters are decoded.
        stack: Whether to stack single-band files into one scene, even if their names identify no
            band.
        bands: The band names that the user specified.
    """
    product_list, other_paths = products.group_files(paths)
    other_paths.sort(key=lambda path: file_names.get_natural_sort_key(path.stem))
    files = [RasterFile(path, options) for path in other_paths]
    file_groups = _group_band_files(files, stack=stack)
    has_stacks = bool(product_list or file_groups)
    files = _exclude_non_imagery(files, has_stacks=has_stacks, stack=stack)

    if stack and not product_list and len(files) > 1 and all(map(is_single_band, files)):
        bands_name_files = bands and set(bands) <= set(_get_short_names(files))
        if len(file_groups) < 2 or bands_name_files:
            return [Scene("scene", _stack_files(files))]
    if not has_stacks:
        return to_scenes(files)

    stacks = _open_stacks(product_list, file_groups, files, options)
    scene_files, excluded_files = _partition_unstacked_files(files, stacks)
    excluded_layers = [name for product in product_list for name in product.excluded_layers]
    log_excluded_rasters([*excluded_layers, *(file.path.name for file in excluded_files)])
    return _convert_stacks_to_scenes(stacks) + to_scenes(scene_files)


def to_scenes(files: Sequence[RasterFile]) -> list[Scene]:
    """Returns a scene for each file, named by its stem, or by its path if stems repeat."""
    has_unique_stems = len({file.path.stem for file in files}) == len(files)
    return [
        Scene(
            file_names.normalize_path(Path(file.path.stem) if has_unique_stems else file.path), file
        )
        for file in files
    ]


def is_single_band(raster: Raster) -> bool:
    """Returns whether `raster` has exactly one band."""
    return len(raster.metadata.bands) == 1


def get_band_names(rasters: Sequence[Raster], names: Sequence[str]) -> list[str | None]:
    """Returns the name of each band of `rasters`.

    The band of a single-band raster gets that raster's entry in `names`, and other bands keep
    their descriptions.
    """
    return [
        name if is_single_band(raster) else band.description
        for raster, name in zip(rasters, names, strict=True)
        for band in raster.metadata.bands
    ]


def get_scene_stem(path: Path) -> str:
    """Returns the name of a product's directory or archive without its suffixes."""
    return re.sub(r"(\.SAFE)?(\.zip|\.tar)?$", "", path.name, flags=re.IGNORECASE)


def log_excluded_rasters(names: Iterable[str]) -> None:
    """Logs the names of rasters that are not read."""
    if unique_names := list(dict.fromkeys(names)):
        _log.info("Skipping rasters that are not input bands: %s.", ", ".join(unique_names))


def _get_short_names(files: Sequence[RasterFile]) -> list[str]:
    """Returns the part of each file's stem that differs from the other stems."""
    return file_names.strip_common_words([file.path.stem for file in files]) if files else []


def _group_band_files(
    files: Sequence[RasterFile], *, stack: bool
) -> dict[SceneKey, list[RasterFile]]:
    """Returns the band sets among `files`. With `stack`, footprints are not compared."""
    file_by_path = {file.path: file for file in files if is_single_band(file)}
    groups = {
        key: [file_by_path[path] for path in paths]
        for key, paths in band_sets.group_by_scene(file_by_path).items()
    }
    return {key: group for key, group in groups.items() if stack or band_sets.is_band_set(group)}


def _exclude_non_imagery(
    files: list[RasterFile], *, has_stacks: bool, stack: bool
) -> list[RasterFile]:
    """Returns `files` without those whose names or values show that they are not imagery."""
    has_multiband_file = not all(map(is_single_band, files))

    def is_excluded(file: RasterFile, name: str) -> bool:
        is_quality = parse_description(name).is_quality
        if has_stacks or not is_single_band(file):
            return has_stacks and is_quality
        if has_multiband_file:
            return is_quality or is_categorical(file)
        # Among single-band chips, a word such as `cloud` may be a class.
        return is_quality and (stack or is_categorical(file))

    named_files = zip(files, _get_short_names(files), strict=True)
    excluded_files = dict.fromkeys(file for file, name in named_files if is_excluded(file, name))
    if len(excluded_files) == len(files) and not has_stacks:
        return files
    log_excluded_rasters(file.path.name for file in excluded_files)
    return [file for file in files if file not in excluded_files]


def _stack_files(files: Sequence[RasterFile]) -> BandStack:
    names = _get_short_names(files)
    roles = assign_roles([[file] for file in files], names)
    return BandStack(files, get_band_names(files, names), roles)


def _open_stacks(
    product_list: Sequence[Product],
    file_groups: Mapping[SceneKey, Sequence[RasterFile]],
    files: Sequence[RasterFile],
    options: ReadOptions,
) -> dict[SceneKey, BandStack]:
    """Returns a stack for each product and each band set.

    If a directory has only one scene, its other single-band `files` are appended to that stack, so
    that they can be selected by name.
    """
    grouped_paths = {file.path for group in file_groups.values() for file in group}
    scene_counts = collections.Counter(directory for directory, _ in file_groups)
    scene_counts.update(product.directory for product in product_list)
    extra_files: dict[Path, list[RasterFile]] = collections.defaultdict(list)
    for file in filter(is_single_band, files):
        if file.path not in grouped_paths and scene_counts[file.path.parent] == 1:
            extra_files[file.path.parent].append(file)
    stacks = {
        product.key: products.open_product(product, options, extra_files[product.directory])
        for product in product_list
    }
    for (directory, name), group in file_groups.items():
        stacks[directory, name] = _stack_files([*group, *extra_files[directory]])
    return stacks


def _partition_unstacked_files(
    files: Sequence[RasterFile], stacks: Mapping[SceneKey, BandStack]
) -> tuple[list[RasterFile], list[RasterFile]]:
    """Splits the `files` that are in no stack into separate scenes and excluded files."""
    stack_by_directory = {directory: stack for (directory, _), stack in stacks.items()}
    stacked_paths = {band.path for stack in stacks.values() for band in stack.metadata.bands}
    scene_files, excluded_files = [], []
    for file in files:
        if file.path in stacked_paths:
            continue
        stack = stack_by_directory.get(file.path.parent)
        # A multi-band raster with a stack's footprint is a composite, a preview or color labels.
        if is_single_band(file) or (stack and band_sets.has_common_footprint([stack, file])):
            excluded_files.append(file)
        else:
            scene_files.append(file)
    return scene_files, excluded_files


def _convert_stacks_to_scenes(stacks: Mapping[SceneKey, BandStack]) -> list[Scene]:
    """Returns a scene for each stack, and gives each stack a unique path.

    The path is the stack's archive or directory, or `<directory>/<scene name>` if the directory
    alone does not identify it.
    """
    scene_counts = collections.Counter(directory for directory, _ in stacks)
    ancestors = {parent for directory in scene_counts for parent in directory.parents}
    paths = []
    for directory, name in stacks:
        is_only_scene_in_directory = scene_counts[directory] == 1 and directory not in ancestors
        if is_only_scene_in_directory and (len(stacks) > 1 or archives.is_archive(directory)):
            paths.append(directory)
        else:
            paths.append(directory / (name or directory.absolute().name))
    stems = [get_scene_stem(path) for path in paths]
    names = stems if len(set(stems)) == len(stems) else [path.as_posix() for path in paths]
    return [
        Scene(file_names.normalize_path(Path(name)), dataclasses.replace(stack, path=path))
        for name, path, stack in zip(names, paths, stacks.values(), strict=True)
    ]
