"""Lists the files and rasters in a directory tree, in a deterministic order."""

import os
from collections.abc import Sequence
from pathlib import Path

from msjax.core.errors import UserError
from msjax.data.readers.file_names import normalize_path

RASTER_SUFFIXES = (".tif", ".tiff", ".gtif", ".gtiff", ".geotiff", ".jp2", ".img", ".vrt", ".ntf")
# Non-geospatial image formats. Such files are inputs only if there are no rasters. Otherwise they
# are assumed to be previews.
PLAIN_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
# Marks a directory that msjax writes, so that a workdir inside a dataset is not read as data.
OUTPUT_MARKER_FILE = ".msjax"

_ENVI_DATA_SUFFIXES = (".dat", ".bsq", ".bil", ".bip")


def list_subdirectories(root: Path) -> list[Path]:
    """Returns the sorted directories in `root`, except hidden ones and the outputs of msjax."""
    if not root.is_dir():
        return []
    return [
        path
        for path in sorted(root.iterdir())
        if path.is_dir() and not _is_hidden(path.name) and not (path / OUTPUT_MARKER_FILE).exists()
    ]


def find_files(root: Path) -> list[Path]:
    """Returns the files below `root`, in an order that does not depend on the file system.

    Raises:
        UserError: If a directory cannot be listed.
    """
    files = []
    for directory_name, subdirectory_names, file_names in os.walk(
        root, onerror=_raise_listing_error, followlinks=True
    ):
        directory = Path(directory_name)
        if subdirectory_names:
            # A symbolic link to an ancestor would cause an infinite recursion.
            subdirectory_names[:] = [
                subdirectory.name
                for subdirectory in list_subdirectories(directory)
                if not directory.resolve().is_relative_to(subdirectory.resolve())
            ]
        files += [directory / name for name in file_names if not _is_hidden(name)]
    return sorted(files, key=lambda path: (normalize_path(path.with_suffix("")).casefold(), path))


def filter_rasters(files: Sequence[Path]) -> list[Path]:
    """Returns the rasters among `files`, by suffix or ENVI header, or else the plain images."""
    envi_stems = {path.with_suffix("") for path in files if path.suffix.lower() == ".hdr"}

    def is_raster(path: Path) -> bool:
        suffix = path.suffix.lower()
        is_envi = path in envi_stems or (
            suffix in _ENVI_DATA_SUFFIXES and path.with_suffix("") in envi_stems
        )
        return suffix in RASTER_SUFFIXES or is_envi

    rasters = list(filter(is_raster, files))
    return rasters or [path for path in files if path.suffix.lower() in PLAIN_IMAGE_SUFFIXES]


def find_rasters(root: Path) -> list[Path]:
    """Returns the rasters below `root`, or the plain images if there are none."""
    return filter_rasters(find_files(root))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _raise_listing_error(error: OSError) -> None:
    raise UserError(
        f"Cannot list the directory {error.filename} ({error.strerror}). Check that it exists and "
        "is readable.",
        path=error.filename,
    ) from error
