"""The manifest of a directory of exported tiles: its input rasters, and the files msjax wrote."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from msjax.core import file_io
from msjax.data import thread_pool
from msjax.data.prepared.tiles import FORMAT_VERSION
from msjax.data.products import archives
from msjax.data.raster import io

_FILE_NAME = ".manifest.json"
# A source's digest covers about this many evenly spaced blocks, instead of the entire file.
_SAMPLED_BLOCK_BYTES, _SAMPLED_BLOCK_COUNT = 2**12, 32


@dataclasses.dataclass(frozen=True)
class Source:
    """An input raster.

    Attributes:
        path: Its resolved path, or that of its archive.
        size: Its size in bytes.
        mtime_ns: Its modification time in nanoseconds.
        digest: A hash of a sample of its bytes, which identifies it after a move or a copy.
    """

    path: str
    size: int
    mtime_ns: int
    digest: str


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The content of a prepared directory. Format version 1 has no manifest.

    Attributes:
        data_path: The resolved `data.path`.
        sources: The rasters that were read.
        files: The tiles and masks, relative to the directory.
        table_digests: The digest of the generated splits.csv; during an export, both the old and
            the new one.
    """

    data_path: str
    sources: tuple[Source, ...]
    files: tuple[str, ...]
    table_digests: tuple[str, ...]


# No earlier version has a manifest, so every migration is the identity function, `dict`.
_FORMAT = file_io.RecordFormat("prepared data", Manifest, [dict] * (FORMAT_VERSION - 1))


def read_manifest(directory: Path) -> Manifest | None:
    """Returns the manifest of `directory`, if it has one."""
    path = directory / _FILE_NAME
    return file_io.read_record(path, _FORMAT) if path.exists() else None


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Writes the manifest of `directory`."""
    file_io.write_record(directory / _FILE_NAME, _FORMAT, manifest)


def format_path(path: Path) -> str:
    """Returns the resolved path as text that JSON can store, whatever its encoding."""
    return os.fsencode(path.resolve()).decode(errors="backslashreplace")


def describe_sources(paths: Iterable[Path], previous: Manifest | None) -> tuple[Source, ...]:
    """Returns a `Source` for each raster or archive, reusing unchanged digests of `previous`."""
    digests = {
        (source.path, source.size, source.mtime_ns): source.digest
        for source in (previous.sources if previous else ())
    }

    def describe_source(path: Path) -> Source:
        key = (format_path(path), path.stat().st_size, path.stat().st_mtime_ns)
        return Source(*key, digests.get(key) or _compute_digest(path))

    files = dict.fromkeys(archives.find_archive(path) or path for path in dict.fromkeys(paths))
    return tuple(thread_pool.map_in_threads(describe_source, files))


def _compute_digest(path: Path) -> str:
    digest = hashlib.sha256()
    files = io.list_source_files(path) if path.suffix.lower() == ".vrt" else [path]
    for file in files:
        size = file.stat().st_size
        digest.update(str(size).encode())
        with file.open("rb") as handle:
            step = max(size // _SAMPLED_BLOCK_COUNT, _SAMPLED_BLOCK_BYTES)
            for offset in range(0, size, step):
                handle.seek(offset)
                digest.update(handle.read(_SAMPLED_BLOCK_BYTES))
    return digest.hexdigest()[:32]


def is_same_input(previous: Manifest, current: Manifest) -> bool:
    """Returns whether `current` is the input of `previous`, possibly edited, extended or moved.

    A raster of `previous` is dropped if `current` has neither its path nor its content. It is also
    deselected if its file still exists. With the same `data.path`, the input is the same unless
    all rasters were dropped and deleted. With another `data.path`, it is the same only if at most
    half of the rasters were dropped, and none was deselected.
    """
    paths = {source.path for source in current.sources}
    digests = {source.digest for source in current.sources}
    dropped = [
        source
        for source in previous.sources
        if source.path not in paths and source.digest not in digests
    ]
    deselected = [source for source in dropped if Path(source.path).exists()]
    if previous.data_path == current.data_path:
        return len(dropped) < len(previous.sources) or bool(deselected)
    return not deselected and 2 * len(dropped) <= len(previous.sources)
