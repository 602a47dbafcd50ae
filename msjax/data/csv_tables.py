"""Reads CSV files in the dialects and number formats that spreadsheets export."""

import csv
import io
import math
import re
import threading
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from msjax.core.errors import UserError
from msjax.core.file_io import unescape_cell

_DELIMITERS = ",;\t|"
_MAX_COLUMN_NAME_LENGTH = 100  # Avoids case-folding huge data cells while looking for the header.
_MAX_FIELD_SIZE = 2**31 - 1  # A field of WKT polygons can contain many megabytes.
_FIELD_SIZE_LOCK = threading.Lock()


def read_rows(path: Path, columns: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields the line number and the cells of each data row, by lowercase column name.

    The header is the first line that contains all of `columns`, and it determines the delimiter.
    Lines above the header, empty rows and repeated headers are skipped.

    Args:
        path: A UTF-8 file.
        columns: The required column names, in lowercase.

    Raises:
        UserError: If the file is unreadable, has no such header, or has a duplicate column.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"Cannot read {path} ({error}). Save it as a UTF-8 CSV file.", path=path
        ) from error
    for delimiter in _DELIMITERS:
        header: list[str] = []
        for line_number, cells in _parse_records(path, text, delimiter):
            names = [cell[:_MAX_COLUMN_NAME_LENGTH].casefold() for cell in cells]
            if len(cells) > 1 and set(columns) <= set(names) and header in ([], names):
                header = names
                _check_unique_columns(path, line_number, header)
            elif header and any(cells):
                padded_cells = cells + [""] * len(header)
                # In reverse, so that the first of several unnamed columns is the one that is kept.
                yield line_number, dict(reversed(list(zip(header, padded_cells, strict=False))))
        if header:
            return
    raise UserError(
        f"{path} has no header. Add a line of column names that includes {', '.join(columns)}.",
        path=path,
    )


def _parse_records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and the stripped, unescaped cells of each record of `text`."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        while (record := _read_next_record(reader)) is not None:
            yield reader.line_num, [unescape_cell(cell.strip()) for cell in record]
    except csv.Error as error:
        raise UserError(
            f"{path}, line {reader.line_num}: {error}. Save it as a CSV file.", path=path
        ) from error


def _read_next_record(reader: Iterator[list[str]]) -> list[str] | None:
    """Returns the next record, temporarily raising the process-wide field size limit."""
    with _FIELD_SIZE_LOCK:
        previous_limit = csv.field_size_limit(_MAX_FIELD_SIZE)
        try:
            return next(reader, None)
        finally:
            csv.field_size_limit(previous_limit)


def _check_unique_columns(path: Path, line_number: int, header: Sequence[str]) -> None:
    if duplicates := [name for name in header if name and header.count(name) > 1]:
        raise UserError(
            f"{path}, line {line_number}: duplicate column {duplicates[0]!r}. Remove one.",
            path=path,
        )


def parse_number(text: str) -> float | None:
    """Returns the finite number in a cell, or None if there is none.

    The decimal separator is a point or a comma, and there may be thousands separators. A single
    comma or point is read as the decimal separator.
    """
    text = unicodedata.normalize("NFKC", text)
    # Matches digits in groups of three, as in 1,234,567.8 or 1 234,5.
    match = re.fullmatch(r"[+-]?\d{1,3}([., '])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?", text)
    if match:
        separator, additional_group, decimal_part = match.groups()
        if separator in " '" or additional_group or decimal_part:
            text = text.replace(separator, "")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
