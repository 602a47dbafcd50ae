"""Resolves output paths, and permits overwriting only an earlier output of the same kind.

The kinds are a table (a CSV of chip classes), a class map and a confidence map (GeoTIFFs).
"""

import contextlib
import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msjax.core.errors import UserError
from msjax.data.raster import io

TABLE_HEADER = ("file", "class", "confidence")
# The GeoTIFF tag that marks a map as written by msjax. Its value is the map's file name, so a copy
# that a user edited or warped under another name is not overwritten.
MAP_TAG = "MSJAX_MAP"
_VERSION1_MAP_TAG_VALUE = "1"  # Earlier releases wrote this instead of the file name.
_MAP_SUFFIXES = (".tif", ".tiff")
_TABLE_SUFFIXES = (".csv", ".txt", "")
_CONFIDENCE_CELL = re.compile(r"(\d\.\d{1,6})?")
_MAX_HEADER_LENGTH = 100  # The number of characters to read from an existing file's first line.


class MapPaths(NamedTuple):
    """The files for one scene's class map and optional confidence map."""

    classes: Path
    confidence: Path | None


def is_map_destination(path: Path) -> bool:
    """Returns whether `path` names a GeoTIFF or a directory."""
    return path.suffix.lower() in _MAP_SUFFIXES or not path.suffix or path.is_dir()


def is_map(path: Path) -> bool:
    """Returns whether `path` is a map that msjax wrote, or a file derived from one."""
    with contextlib.suppress(UserError), io.open_raster(path) as dataset:
        return MAP_TAG in dataset.tags()
    return False


def check_table_output(path: Path) -> None:
    """Raises `UserError` unless `path` names a CSV that is new, empty, or an earlier prediction."""
    if path.is_dir():
        raise _create_path_error("output_path", path, "is a directory. Give the name of a CSV.")
    if path.suffix.lower() not in _TABLE_SUFFIXES:
        problem = f"ends in {path.suffix}, but this model writes a CSV. Use the suffix .csv."
        if path.suffix.lower() in _MAP_SUFFIXES:
            problem += (
                " A classifier writes a map only if it was trained with data.patch, or if `tile` "
                "is set."
            )
        raise _create_path_error("output_path", path, problem)
    if path.exists() and not (path.is_file() and _is_replaceable_table(path)):
        raise _create_path_error(
            "output_path", path, "exists, and is not a table that msjax wrote. Give a new path."
        )


def _is_replaceable_table(path: Path) -> bool:
    """Returns whether `path` is empty, or has exactly the format of a prediction table."""
    try:
        with path.open(newline="", encoding="utf-8") as file:
            header = file.readline(_MAX_HEADER_LENGTH)
            if not header:
                return True
            return header == ",".join(TABLE_HEADER) + "\n" and all(
                len(row) == len(TABLE_HEADER) and _CONFIDENCE_CELL.fullmatch(row[-1])
                for row in csv.reader(file)
            )
    except UnicodeError, csv.Error:
        return False


def resolve_map_paths(
    output_path: Path, confidence_path: Path | None, names: Sequence[Path]
) -> list[MapPaths]:
    """Returns the output files of each scene, after checking that all of them may be written.

    Args:
        output_path: The file or directory for the class maps.
        confidence_path: The file or directory for the confidence maps, or None to write none.
        names: The path of each scene's map, relative to such a directory.

    Raises:
        UserError: If two maps would have the same path, or a path is not a GeoTIFF that is new or
            an earlier map of the same kind.
    """
    class_paths = _list_map_paths("output_path", output_path, names)
    confidence_paths: Sequence[Path | None] = [None] * len(names)
    if confidence_path:
        confidence_paths = _list_map_paths("confidence_path", confidence_path, names)
    _check_paths_are_distinct([*class_paths, *filter(None, confidence_paths)])
    destinations = list(map(MapPaths, class_paths, confidence_paths, strict=True))
    for paths in destinations:
        _check_map_output("output_path", paths.classes, is_confidence=False)
        if paths.confidence:
            _check_map_output("confidence_path", paths.confidence, is_confidence=True)
    return destinations


def _list_map_paths(key: str, destination: Path, names: Sequence[Path]) -> list[Path]:
    if destination.suffix and not destination.is_dir():
        if len(names) == 1:
            return [destination]
        if destination.suffix.lower() in (*_MAP_SUFFIXES, ".csv"):
            raise _create_path_error(
                key,
                destination,
                f"is one file, but there are {len(names)} scenes. Give a directory.",
            )
    return [destination / name for name in names]


def _check_paths_are_distinct(paths: Sequence[Path]) -> None:
    resolved_paths = set()
    for path in paths:
        if path.resolve() in resolved_paths:
            raise UserError(
                f"Two maps would be written to {path}. Give `output_path` and `confidence_path` "
                "different values, and the input files different names.",
                key="output_path",
                path=path,
            )
        resolved_paths.add(path.resolve())


def _check_map_output(key: str, path: Path, *, is_confidence: bool) -> None:
    if path.suffix.lower() not in _MAP_SUFFIXES:
        raise _create_path_error(key, path, "must end in .tif, because a map is a GeoTIFF.")
    if path.exists() and not _is_replaceable_map(path, is_confidence=is_confidence):
        kind = "confidence" if is_confidence else "class"
        raise UserError(
            f"{path} exists, and is not a {kind} map that msjax wrote under that name. Set `{key}` "
            "to a new path.",
            key=key,
            path=path,
        )


def _is_replaceable_map(path: Path, *, is_confidence: bool) -> bool:
    """Returns whether msjax wrote `path` under its current name, as the same kind of map."""
    with contextlib.suppress(UserError), io.open_raster(path) as dataset:
        is_same_kind = (dataset.dtypes[0] == "float32") == is_confidence
        return is_same_kind and dataset.tags().get(MAP_TAG) in (path.name, _VERSION1_MAP_TAG_VALUE)
    return False


def _create_path_error(key: str, path: Path, problem: str) -> UserError:
    return UserError(f"`{key}={path}` {problem}", key=key, path=path)
