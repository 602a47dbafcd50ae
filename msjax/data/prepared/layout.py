"""The file names of a prepared dataset (the output of `msjax prepare`), and its splits.csv."""

import collections
import functools
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msjax.data import csv_tables
from msjax.data.example_spec import ExampleSpec

TABLE_NAME = "splits.csv"
_UNSAFE_CHARACTER = re.compile(r"[^\w -]")
# A directory's name is its class name, so only separators, control characters and a leading dot,
# which would hide the directory, are replaced.
_UNSAFE_CLASS_CHARACTER = re.compile(r"[/\\\x00-\x1f]|^\.")
_MAX_NAME_BYTES = 220  # Leaves room for suffixes within the usual file system limit of 255 bytes.
_MAX_SANITIZED_NAME_LENGTH = 120  # In characters.


def get_source_stem(example: ExampleSpec) -> str:
    """Returns the part of a tile's file name that identifies its source raster."""
    stem = re.sub(r"\.\w{3,4}$", "", example.name).removesuffix(_format_position(example))
    return _UNSAFE_CHARACTER.sub("_", stem)


def _format_position(example: ExampleSpec) -> str:
    window = example.crop_window
    return f"_{window.top}_{window.left}" if window else ""


def list_image_paths(
    examples: Sequence[ExampleSpec], directory: Path, reader_version: int
) -> list[Path]:
    """Returns each example's image path. They are distinct on a case-insensitive file system."""
    name_counts: collections.Counter[str] = collections.Counter()

    def make_unique(name: str) -> str:
        name = name.encode(errors="replace")[-_MAX_NAME_BYTES:].decode(errors="ignore") or "_"
        name_counts[name.casefold()] += 1
        count = name_counts[name.casefold()]
        return f"{name}~{count}" if count > 1 else name

    @functools.cache
    def get_subdirectory(label: str) -> Path:
        if reader_version == 1:
            return directory / make_unique(_sanitize_name(label))
        return directory / make_unique(_UNSAFE_CLASS_CHARACTER.sub("_", label).strip())

    paths = []
    for example in examples:
        subdirectory = get_subdirectory(example.label or "images")
        stem = make_unique(_sanitize_name(get_source_stem(example) + _format_position(example)))
        paths.append(subdirectory / f"{stem}.tif")
    return paths


def _sanitize_name(name: str) -> str:
    return _UNSAFE_CHARACTER.sub("_", name)[-_MAX_SANITIZED_NAME_LENGTH:].strip()


def get_mask_path(image_path: Path) -> Path:
    """Returns the path of an image's mask."""
    return image_path.parents[1] / "masks" / image_path.name


def format_relative_path(tile_path: Path) -> str:
    """Returns the POSIX path of an image or mask, relative to the prepared directory."""
    return f"{tile_path.parent.name}/{tile_path.name}"


class Table(NamedTuple):
    """The content of splits.csv. The first column is `id`."""

    header: tuple[str, ...]
    rows: list[tuple[str, ...]]

    @property
    def ids(self) -> set[str]:
        """The values of the first column."""
        return {row[0] for row in self.rows}

    @property
    def digest(self) -> str:
        """A hash of the cells that ignores the order of rows and surrounding whitespace."""
        header = [column.strip().casefold() for column in self.header]
        rows = sorted([cell.strip() for cell in row] for row in self.rows)
        return hashlib.sha256(repr((header, rows)).encode()).hexdigest()[:32]

    def get_column(self, name: str) -> dict[str, str]:
        """Returns each id's value in the column `name`; empty if there is no such column."""
        if name not in self.header:
            return {}
        return {row[0]: row[self.header.index(name)] for row in self.rows}


def build_table(examples: Sequence[ExampleSpec], image_paths: Sequence[Path]) -> Table:
    """Returns the table of each example's id, split, group and metadata."""
    columns = ["id", "split", "group"] if examples[0].split else ["id", "group"]
    columns += [column for example in examples for column in example.metadata]
    header = tuple(dict.fromkeys(columns))
    rows = []
    for example, path in zip(examples, image_paths, strict=True):
        cells = {
            **example.metadata,
            "id": format_relative_path(path) if example.label else path.name,
            "split": example.split,
            "group": example.group,
        }
        rows.append(tuple(str(cells.get(column) or "") for column in header))
    return Table(header, rows)


def read_table(path: Path) -> Table:
    """Reads splits.csv.

    Raises:
        UserError: If the file is missing or has no `id` column.
    """
    rows = [row for _, row in csv_tables.read_rows(path, ["id"])]
    # `read_rows` inserts the columns in reverse order.
    columns = [column for column in reversed(rows[0] if rows else {}) if column != "id"]
    header = ("id", *columns)
    return Table(header, [tuple(row[column] for column in header) for row in rows])
