"""Finds and applies splits.csv, the user's table of splits, groups and metadata.

Examples with the same group are assigned to the same split.
"""

import collections
import dataclasses
import logging
import os
import re
import unicodedata
from collections.abc import Container, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from msjax.core.errors import UserError, make_unknown_name_error
from msjax.data import csv_tables
from msjax.data.config import DataConfig
from msjax.data.example_spec import SPLIT_ALIASES, SPLITS, ExampleSpec
from msjax.data.readers import registry
from msjax.data.readers.file_discovery import (
    OUTPUT_MARKER_FILE,
    PLAIN_IMAGE_SUFFIXES,
    RASTER_SUFFIXES,
)

_log = logging.getLogger(__name__)
_IMAGE_DIRECTORY_NAMES = ("images", "image", "imgs", "img")


class SplitTable(NamedTuple):
    """A table of splits, groups and metadata.

    Attributes:
        path: The CSV file.
        requires_exact_match: Whether every row must match an image of this dataset. True if
            `data.splits` names the file, or if it is in the directory `data.path`. Otherwise rows
            of other images are skipped, and a table of only other images is ignored.
        reader_version: `data.reader_version`. Version 1 normalizes only the case of cells.
    """

    path: Path
    requires_exact_match: bool
    reader_version: int


def find_table(config: DataConfig) -> SplitTable | None:
    """Returns the table `data.splits`, or else the splits.csv nearest to the data, if any."""
    if config.splits:
        return SplitTable(Path(config.splits), True, config.reader_version)
    root = Path(config.path or "")
    for directory in _list_search_directories(config):
        if paths := sorted(directory.glob("splits.csv", case_sensitive=False)):
            requires_exact_match = root.is_dir() and directory.samefile(root)
            return SplitTable(paths[0], requires_exact_match, config.reader_version)
    return None


def _list_search_directories(config: DataConfig) -> list[Path]:
    """Returns the data's directory, and its parent if that is the root of the dataset."""
    if config.reader_version == 1:
        root = Path(config.path or "")
        return [root] if root.is_dir() else []
    paths = registry.expand_path("data.path", config.path or "")
    directory = Path(os.path.commonpath([_make_absolute(path) for path in paths]))
    if not directory.is_dir():
        directory = directory.parent
    directories = [directory]
    is_sibling_of_labels = (
        config.labels and _make_absolute(Path(config.labels)).parent == directory.parent
    )
    if is_sibling_of_labels or directory.name.casefold() in _IMAGE_DIRECTORY_NAMES:
        directories.append(directory.parent)
    # A study's workdir has a splits.csv too, but that is an output of msjax.
    return [directory for directory in directories if not _is_workdir(directory)]


def _make_absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))  # `resolve` would follow symlinks to files.


def _is_workdir(directory: Path) -> bool:
    return (directory / OUTPUT_MARKER_FILE).exists() and (directory / "config.json").exists()


def apply_table(examples: Sequence[ExampleSpec], table: SplitTable) -> list[ExampleSpec]:
    """Sets each example's split, group and metadata from its row of `table`.

    An id is an image's path or file name, with or without the suffix.

    Raises:
        UserError: If a row is invalid, or an example has no row.
    """
    path = table.path
    indices_by_id = _index_examples_by_id(examples, path.parent)
    indices_by_name = {example.name: [index] for index, example in enumerate(examples)}
    if not table.requires_exact_match and not _contains_any_id(path, indices_by_id):
        _log.info("Ignoring %s, which lists none of these images.", path)
        return list(examples)
    _log.info("Using the splits and groups in %s.", path)
    # Tiles of another size have some of the same ids, so a table of tiles must match exactly.
    allows_unknown_ids = not table.requires_exact_match and examples[0].crop_window is None

    updated_by_index: dict[int, ExampleSpec] = {}
    for line_number, row in csv_tables.read_rows(path, ["id"]):
        location, example_id = f"{path}, line {line_number}", row["id"]
        indices = indices_by_name.get(example_id) or indices_by_id[_normalize_id(example_id)]
        if allows_unknown_ids and not indices:
            continue
        if len(indices) != 1:
            fix = "Include its directory in the id" if indices else "Correct or remove the row"
            raise UserError(
                f"{location}: the id {example_id!r} matches {len(indices)} images. {fix}.",
                path=path,
            )
        _check_split_cell(row, path, location)
        updated = _apply_row(examples[indices[0]], row, table.reader_version)
        if updated_by_index.setdefault(indices[0], updated) != updated:
            raise UserError(
                f"{location}: the id {example_id!r} has conflicting rows. Remove all but one.",
                path=path,
            )
    missing_names = [
        example.name for index, example in enumerate(examples) if index not in updated_by_index
    ]
    if missing_names:
        raise UserError(
            f"{path} has no row for {len(missing_names)} of the images, such as "
            f"{missing_names[0]!r}. Add a row for every image.",
            path=path,
        )
    return [updated_by_index[index] for index in range(len(examples))]


def _normalize_id(text: str) -> PurePosixPath:
    path = PurePosixPath(unicodedata.normalize("NFC", text).replace("\\", "/").casefold())
    if path.suffix in RASTER_SUFFIXES + PLAIN_IMAGE_SUFFIXES:
        path = path.with_suffix("")
    # A spreadsheet drops the leading zeros of a numeric name.
    return path.with_name(str(int(path.name))) if path.name.isdecimal() else path


def _index_examples_by_id(
    examples: Sequence[ExampleSpec], table_directory: Path
) -> collections.defaultdict[PurePosixPath, list[int]]:
    """Maps every accepted normalized id to the indices of the examples that it matches."""
    indices_by_id = collections.defaultdict(list)
    for index, example in enumerate(examples):
        name = _normalize_id(example.name)
        ids = {name, PurePosixPath(name.name), "images" / name}
        if example.crop_window is None:
            path = example.raster.metadata.path.absolute()
            ids |= {_normalize_id(str(path)), _normalize_id(os.path.relpath(path, table_directory))}
        for example_id in ids:
            indices_by_id[example_id].append(index)
    return indices_by_id


def _contains_any_id(path: Path, ids: Container[PurePosixPath]) -> bool:
    """Returns whether the table lists any of `ids`, even if it is too malformed to be parsed."""
    try:
        return any(_normalize_id(row["id"]) in ids for _, row in csv_tables.read_rows(path, ["id"]))
    except UserError:
        text = path.read_text(errors="replace").replace("\0", "")  # UTF-16 has null bytes.
        return any(_normalize_id(cell.strip()) in ids for cell in re.split(r'[,;\t|\n"]', text))


def _check_split_cell(row: Mapping[str, str], path: Path, location: str) -> None:
    """Rejects an unknown split name, and split names in a column other than `split`."""
    if "split" in row:
        if row["split"].casefold() not in SPLIT_ALIASES:
            error = make_unknown_name_error(location, "split", row["split"], SPLITS)
            raise UserError(str(error), path=path)  # `location` is not a config key.
        return
    for column, cell in row.items():
        if column not in ("id", "group") and cell.casefold() in SPLIT_ALIASES:
            raise UserError(
                f"{path} has split names in the column {column!r}. Rename that column to 'split'.",
                path=path,
            )


def _apply_row(example: ExampleSpec, row: Mapping[str, str], reader_version: int) -> ExampleSpec:
    metadata = {
        column: _normalize_cell(cell, reader_version)
        for column, cell in row.items()
        if column not in ("", "id", "split", "group")
    }
    return dataclasses.replace(
        example,
        split=SPLIT_ALIASES[row["split"].casefold()] if "split" in row else example.split,
        group=_normalize_cell(row.get("group", ""), reader_version) or example.group,
        has_explicit_group=bool(row.get("group")),
        metadata={**example.metadata, **metadata},
    )


def _normalize_cell(text: str, reader_version: int) -> str:
    """Normalizes case, Unicode and whitespace, so that one group cannot have two spellings."""
    if reader_version > 1:
        text = " ".join(unicodedata.normalize("NFKC", text).split())
    return text.casefold()
