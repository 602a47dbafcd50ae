"""Finds the rasters that a prediction reads, and derives the names of their results."""

from collections.abc import Sequence
from pathlib import Path

from msjax.core.errors import UserError
from msjax.data.config import ReadOptions
from msjax.data.products.archives import is_archive
from msjax.data.raster.metadata import Raster
from msjax.data.raster.raster_file import RasterFile
from msjax.data.readers.band_files import get_scene_stem
from msjax.data.readers.file_pairing import pair_files
from msjax.data.readers.registry import expand_path
from msjax.data.readers.scenes import find_input_rasters, list_rasters
from msjax.prediction.outputs import is_map


def find_chips(input_path: Path, options: ReadOptions) -> list[Raster]:
    """Returns the chips in `input_path`, or raises `UserError` if there are none."""
    paths = expand_path("`input_path`", str(input_path))
    return _require_rasters(find_input_rasters(paths, options, stack=False), input_path)


def find_scenes(input_path: Path, options: ReadOptions, *, stack: bool) -> list[Raster]:
    """Returns the scenes in `input_path`. Class and confidence maps that msjax wrote are skipped.

    Args:
        input_path: A raster, a directory, a glob pattern or a satellite product.
        options: How the files are decoded.
        stack: Whether single-band files are stacked into multiband scenes.

    Raises:
        UserError: If there is no scene.
    """
    rasters = find_input_rasters(
        expand_path("`input_path`", str(input_path)),
        options,
        stack=stack,
        is_excluded=lambda path: path != input_path and is_map(path),
    )
    return _require_rasters(rasters, input_path)


def _require_rasters(rasters: list[Raster], input_path: Path) -> list[Raster]:
    if not rasters:
        raise UserError(
            f"`input_path={input_path}` contains no rasters. Give a raster or a directory of them.",
            key="input_path",
            path=input_path,
        )
    return rasters


def find_pans(pan_path: Path, scenes: Sequence[Raster], options: ReadOptions) -> list[Raster]:
    """Returns the panchromatic band of each of `scenes`. Several files are paired by name."""
    paths = list_rasters(expand_path("`pan_path`", str(pan_path)))
    if len(paths) != 1 or len(scenes) != 1:
        paths = pair_files([scene.metadata.path for scene in scenes], paths, "pan image")
    return [RasterFile(path, options) for path in paths]


def get_relative_path(raster: Raster, input_path: Path) -> Path:
    """Returns a raster's path relative to `input_path`, or to its nearest ancestor directory."""
    root = next(path for path in (input_path, *input_path.parents) if path.is_dir())
    path = raster.metadata.path
    return path.relative_to(root) if root in path.parents else Path(path.name)


def get_map_name(scene: Raster, input_path: Path) -> Path:
    """Returns the path of a scene's map, relative to the output directory."""
    path, relative_path = scene.metadata.path, get_relative_path(scene, input_path)
    is_single_file = path.is_file() and not is_archive(path)
    stem = relative_path.stem if is_single_file else get_scene_stem(relative_path)
    return relative_path.with_name(f"{stem}.tif")
