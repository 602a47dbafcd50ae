"""Detects band sets: single-band files that together are one scene, such as B02.tif and B03.tif."""

import collections
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from msjax.core.errors import UserError
from msjax.data.raster.band_stack import compute_relative_pixel_size
from msjax.data.raster.descriptions import parse_description
from msjax.data.raster.metadata import Raster
from msjax.data.raster.raster_file import RasterFile
from msjax.data.readers import file_names, products
from msjax.data.readers.products import SceneKey

_MAX_INSPECTED_FILES = 2000  # Limits the run time of `has_band_files` on a large dataset.
_MAX_BAND_NAME_WORDS = 3  # As in red_edge_1.


def group_by_scene(files: Iterable[Path]) -> dict[SceneKey, list[Path]]:
    """Returns the groups of files whose names differ only in the band and the resolution."""
    paths_by_scene: dict[SceneKey, list[Path]] = collections.defaultdict(list)
    bands_by_scene: dict[SceneKey, set[str]] = collections.defaultdict(set)
    for path in files:
        if names := _split_band_name(path):
            band_name, scene_name = names
            paths_by_scene[path.parent, scene_name].append(path)
            bands_by_scene[path.parent, scene_name].add(band_name)
    return {
        key: paths for key, paths in sorted(paths_by_scene.items()) if len(bands_by_scene[key]) > 1
    }


def _split_band_name(path: Path) -> tuple[str, str] | None:
    """Returns the band name in a file name and the remaining words, or None if it has no band."""
    description = parse_description(path.stem)
    if not description.is_imagery:
        return None
    words = [word for word in file_names.split_words(path.stem) if not re.fullmatch(r"\d+m", word)]
    for word_count in range(1, _MAX_BAND_NAME_WORDS + 1):
        for start in reversed(range(len(words) - word_count + 1)):
            end = start + word_count
            band_name = "_".join(words[start:end])
            if parse_description(band_name) == description:
                return band_name.casefold(), "_".join(words[:start] + words[end:])
    return None


def is_band_set(files: Sequence[RasterFile]) -> bool:
    """Returns whether `files`, a group from `group_by_scene`, are the bands of one scene.

    The files must have the same footprint. Separate chips may also be named B1, B2 and so on, so
    the files must also be georeferenced, or have common band names such as `red`.
    """
    if any(len(file.metadata.bands) > 1 for file in files):
        return False
    has_common_names = all(parse_description(file.path.stem).common_name for file in files)
    is_georeferenced = all(file.metadata.is_georeferenced for file in files)
    return (has_common_names or is_georeferenced) and has_common_footprint(files)


def has_common_footprint(rasters: Sequence[Raster]) -> bool:
    """Returns whether all `rasters` have the same footprint, at any resolution."""
    try:
        return all(
            compute_relative_pixel_size(raster.metadata, rasters[0].metadata) for raster in rasters
        )
    except UserError:
        return False


def has_band_files(files: Sequence[Path]) -> bool:
    """Returns whether the first `_MAX_INSPECTED_FILES` of `files` have bands of one scene."""
    sample = files[:_MAX_INSPECTED_FILES]
    if any(len(product.files) > 1 for product in products.group_files(sample).products):
        return True
    return any(
        is_band_set([RasterFile(path) for path in paths])
        for paths in group_by_scene(sample).values()
    )


def is_scene_directory(files: Sequence[Path]) -> bool:
    """Returns whether the rasters `files` of a directory are one scene, or downloaded products."""
    if not has_band_files(files):
        return False
    product_list = products.group_files(files).products
    if len(product_list) > 1:
        return all(product.is_download for product in product_list)
    return bool(product_list) or len(group_by_scene(files)) < 2
