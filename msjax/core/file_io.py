"""Atomic writes, CSV tables that prevent formula injection, and versioned JSON records."""

import contextlib
import csv
import dataclasses
import errno
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pydantic

from msjax.core.errors import UserError

# Text that a spreadsheet would evaluate as a formula, except negative numbers. Leading apostrophes
# also match, so that escaping is reversible.
_FORMULA = re.compile(r"'*(?!-[\d.]+$)[=+\-@\t\r]")
# Sidecar files are named after the full file name (map.tif.aux.xml) or its stem (map.tfw).
_SIDECAR_SUFFIXES = (".aux.xml", ".aux", ".vat.dbf", ".vat.cpg")
_STEM_SIDECAR_SUFFIXES = (".aux", ".rrd", ".tfw", ".wld")
_RASTER_SUFFIXES = (".tif", ".tiff", ".img", ".jp2", ".jpg", ".jpeg", ".png", ".dat", ".vrt")


@contextlib.contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yields a temporary path for a file or directory, which replaces `target` on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(
        f".{target.stem}.{secrets.token_hex(4)}.partial{target.suffix}"
    )
    try:
        yield temporary_path
        for file in (
            filter(Path.is_file, temporary_path.rglob("*"))
            if temporary_path.is_dir()
            else [temporary_path]
        ):
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
        temporary_path.replace(target)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            f"Cannot write {target}: {error.strerror}. Earlier results are intact. Free some disk "
            "space, and resume."
        ) from error
    finally:
        _remove_path(temporary_path)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def remove_temporary_files(directory: Path, pattern: str = "**/.*.partial*") -> None:
    """Removes the temporary files of an interrupted `write_atomically` that match `pattern`."""
    for path in list(directory.glob(pattern)):
        if re.fullmatch(r"\..*\.[0-9a-f]{8}\.partial(\.\w+)?", path.name):
            _remove_path(path)


def remove_raster_sidecars(path: Path) -> None:
    """Removes the sidecar files of `path`, which GDAL would wrongly apply to a new raster there.

    These are overviews, masks, statistics, attribute tables and world files. Those that are named
    after the stem alone are kept if another raster has that stem, since they may belong to it.
    """

    def list_case_variants(base: Path, suffixes: Iterable[str]) -> list[Path]:
        return [Path(f"{base}{case}") for suffix in suffixes for case in (suffix, suffix.upper())]

    def remove_recursively(raster_path: Path) -> None:
        for sidecar in list_case_variants(raster_path, _SIDECAR_SUFFIXES):
            if sidecar.is_file():
                sidecar.unlink(missing_ok=True)
        for sidecar in list_case_variants(raster_path, (".ovr", ".msk")):
            # These are rasters, which can have sidecars too: `.msk.ovr`, `.ovr.aux.xml`.
            if raster_path == path or sidecar.is_file():
                remove_recursively(sidecar)
            if sidecar.is_file():
                sidecar.unlink(missing_ok=True)

    remove_recursively(path)
    stem = path.with_suffix("")
    is_stem_shared = any(
        other.exists() and not (path.exists() and other.samefile(path))
        for other in list_case_variants(stem, _RASTER_SUFFIXES)
    )
    suffixes = [f"{path.suffix.lower()}w", *(() if is_stem_shared else _STEM_SIDECAR_SUFFIXES)]
    for sidecar in list_case_variants(stem, suffixes if path.suffix else ()):
        if sidecar.is_file():
            sidecar.unlink(missing_ok=True)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes a table. Text that a spreadsheet would evaluate gets a leading apostrophe."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as handle,
    ):
        writer = csv.writer(handle, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(map(_escape_cell, row) for row in rows)


def _escape_cell(value: object) -> object:
    if isinstance(value, str):
        return "'" + value if _FORMULA.match(value) else value
    is_nan = value != value
    return "" if is_nan else value


def unescape_cell(cell: str) -> str:
    """Removes the apostrophe that `write_csv` adds."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


@dataclasses.dataclass(frozen=True)
class RecordFormat[Record]:
    """A versioned JSON format.

    Attributes:
        kind: Its name, such as `model`.
        schema: The dataclass of its current version.
        migrations: Function `i` converts the JSON of version `i + 1` to that of the next.
    """

    kind: str
    schema: type[Record]
    migrations: Sequence[Callable[[dict[str, Any]], dict[str, Any]]] = ()

    @property
    def version(self) -> int:
        """The version that is written."""
        return len(self.migrations) + 1


def check_format_version(path: Path, version: object, max_version: int) -> None:
    """Raises `UserError` unless `version` is an integer from 1 to `max_version`."""
    if not isinstance(version, int) or not 1 <= version <= max_version:
        raise UserError(
            f"{path} has format version {version}, but this msjax reads versions up to "
            f"{max_version}. Upgrade msjax.",
            path=path,
        )


def write_record(path: Path, record_format: RecordFormat, record: Any) -> None:
    """Writes a dataclass as JSON that names its kind and format version."""
    # JSON has no NaN or infinity, so they become strings.
    content = json.loads(json.dumps(dataclasses.asdict(record)), parse_constant=str)
    header = {"format": f"msjax {record_format.kind}", "format_version": record_format.version}
    with write_atomically(path) as temporary_path:
        text = json.dumps(header | content, indent=2, ensure_ascii=False)
        temporary_path.write_text(text + "\n", encoding="utf-8")


def read_record[Record](path: Path, record_format: RecordFormat[Record]) -> Record:
    """Reads a record of `write_record`, and migrates an older version in memory.

    Raises:
        UserError: If the file is unreadable, invalid, of another kind, or of a newer version.
    """
    kind = record_format.kind
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot read {path} ({error}). Specify an msjax {kind} directory.", path=path
        ) from error
    if not isinstance(content, dict) or content.pop("format", None) != f"msjax {kind}":
        raise UserError(
            f"{path} does not describe an msjax {kind}. Specify another directory.", path=path
        )
    version = content.pop("format_version", None)
    check_format_version(path, version, record_format.version)
    try:
        for migrate in record_format.migrations[version - 1 :]:
            content = migrate(content)
    except (KeyError, TypeError) as error:
        raise UserError(
            f"{path} is incomplete ({error!r}). Restore the file.", path=path
        ) from error
    try:
        return pydantic.TypeAdapter(record_format.schema).validate_python(content)
    except pydantic.ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise UserError(
            f"The field {key} of {path} is missing or invalid. Restore the file.", path=path
        ) from error
