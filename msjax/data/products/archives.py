"""Supports paths to members of a zip or tar file, such as `product.zip/GRANULE/B02.jp2`."""

import contextlib
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from msjax.core.errors import UserError

SUFFIXES = (".zip", ".tar")


def find_archive(path: Path) -> Path | None:
    """Returns the archive that contains `path`, or None for an ordinary path."""
    if not any(part.lower().endswith(SUFFIXES) for part in path.parts[:-1]):
        return None
    return next((parent for parent in path.parents if is_archive(parent)), None)


def is_archive(path: Path) -> bool:
    """Returns whether `path` is a zip or tar file, by its suffix."""
    return path.suffix.lower() in SUFFIXES and path.is_file()


def get_gdal_path(path: Path) -> Path | str:
    """Returns `path` for GDAL, which needs a /vsizip/ or /vsitar/ prefix for an archive member."""
    if not (archive := find_archive(path)):
        return path
    member = path.relative_to(archive).as_posix()
    return f"/vsi{archive.suffix[1:].lower()}/{{{archive.absolute()}}}/{member}"


@contextlib.contextmanager
def _open_archive(archive: Path) -> Iterator[zipfile.ZipFile | tarfile.TarFile]:
    open_file = zipfile.ZipFile if archive.suffix.lower() == ".zip" else tarfile.open
    try:
        with open_file(archive) as contents:
            yield contents
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise UserError(
            f"The archive {archive} is corrupt ({cause}). Download it again.", path=archive
        ) from error


def _index_members(archive: Path, contents: zipfile.ZipFile | tarfile.TarFile) -> dict[Path, str]:
    """Maps the path of each member, which starts with `archive`, to its name in the archive."""
    names = contents.namelist() if isinstance(contents, zipfile.ZipFile) else contents.getnames()
    return {archive / name.lstrip("/"): name for name in names if not name.endswith("/")}


def list_members(archive: Path) -> list[Path]:
    """Returns the paths of the files in `archive`."""
    with _open_archive(archive) as contents:
        return sorted(_index_members(archive, contents))


def is_file(path: Path) -> bool:
    """Returns whether `path` is a file, on disk or in an archive."""
    archive = find_archive(path)
    return path in list_members(archive) if archive else path.is_file()


def read_bytes(path: Path) -> bytes:
    """Returns the content of a file, on disk or in an archive."""
    if not (archive := find_archive(path)):
        return path.read_bytes()
    with _open_archive(archive) as contents:
        name = _index_members(archive, contents)[path]
        if isinstance(contents, zipfile.ZipFile):
            return contents.read(name)
        member = contents.extractfile(name)
        return member.read() if member else b""
