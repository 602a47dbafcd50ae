"""Low-level access to raster files through rasterio, and the tags that msjax writes in them."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import rasterio
import rasterio.windows
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from msjax.core.errors import UserError
from msjax.data.products import archives, landsat, sentinel2
from msjax.data.raster.window import Window

MAX_READ_VALUES = 2**28  # 4096 x 4096 pixels of 16 bands.
MAX_SCENE_PIXELS = 2**34  # 131,072 x 131,072 pixels.
# The GDAL tags that `msjax prepare` writes in its output files.
PREPARED_TAG = "MSJAX_PREPARED"  # The cache key of the prepared data.
PREPROCESSING_TAG = "MSJAX_PREPROCESSING"  # The `PrepareConfig`, as JSON.
VALUES_TAG = "MSJAX_VALUES"  # `physical`, or `8-bit` for levels from 0 to 255 in a wider dtype.

_MAX_SAMPLE_SIZE = 512  # Pixels per side.
# An entry of `warnings.filters`: (action, message, category, module, line number).
_IGNORE_FILTER = ("ignore", None, NotGeoreferencedWarning, None, 0)


@contextlib.contextmanager
def suppress_georeferencing_warning() -> Iterator[None]:
    """Ignores rasterio's `NotGeoreferencedWarning` in the block. Threads may use it concurrently.

    Rasters without a geotransform are valid input. `warnings.catch_warnings` would restore a stale
    filter list when threads overlap, so each block adds one filter and removes it again.
    """
    filters = cast(list[object], warnings.filters)
    filters.insert(0, _IGNORE_FILTER)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # Another thread called `warnings.resetwarnings`.
            filters.remove(_IGNORE_FILTER)


@contextlib.contextmanager
def open_raster(path: Path) -> Iterator[DatasetReader]:
    """Opens a raster, which may be in an archive. The handle must not be shared between threads.

    Raises:
        UserError: If opening the file fails, or decoding it inside the block does.
    """
    try:
        with (
            suppress_georeferencing_warning(),
            # Otherwise GDAL lists the directory at each open, which is quadratic in the file count.
            rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"),
            rasterio.open(archives.get_gdal_path(path)) as dataset,
        ):
            yield dataset
    except RasterioError as error:
        cause = " ".join(str(error.__cause__ or error).split()).rstrip(".")
        raise UserError(
            f"{path} cannot be read as a raster ({cause}). Replace or remove the file.", path=path
        ) from error


def list_source_files(path: Path) -> list[Path]:
    """Returns the files on disk that determine the values of the raster `path`.

    These are the raster or its archive, its sidecar files, a VRT's sources, and product metadata.
    """
    if archive := archives.find_archive(path):
        return [archive]
    with open_raster(path) as dataset:
        files = [path, *map(Path, dataset.files)]
    metadata_path = landsat.find_metadata(path) or sentinel2.find_metadata(path)
    return [file for file in dict.fromkeys((*files, metadata_path)) if file and file.is_file()]


def to_rasterio_window(window: Window) -> rasterio.windows.Window:
    """Converts `window` to rasterio's type, which lists columns first."""
    return rasterio.windows.Window(window.left, window.top, window.width, window.height)


def build_colormap(colors: Iterable[tuple[int, str]]) -> dict[int, tuple[int, ...]]:
    """Converts pairs of a pixel value and a `#rrggbb` color to a rasterio colormap."""
    return {value: tuple(bytes.fromhex(color[1:])) for value, color in colors}


def check_read_size(path: Path, shape: Sequence[int], band_count: int) -> None:
    """Raises `UserError` if a read of `shape` (height, width) could exhaust the memory."""
    height, width = shape[:2]
    if height * width * band_count > MAX_READ_VALUES:
        raise UserError(
            f"{path}: {height} x {width} pixels of {band_count} bands exceeds the limit of "
            f"{MAX_READ_VALUES:,} values per chip or tile. Use smaller chips or tiles.",
            path=path,
        )


def read_bands(
    dataset: DatasetReader,
    *,
    window: rasterio.windows.Window | None = None,
    out_shape: tuple[int, ...] | None = None,
) -> np.ndarray:
    """Returns stored values [C, H, W]. Unlike `dataset.read`, it allows bands of mixed dtypes."""
    if len(set(dataset.dtypes)) == 1:
        return dataset.read(window=window, out_shape=out_shape)
    return np.stack(
        [dataset.read(index, window=window, out_shape=out_shape) for index in dataset.indexes]
    )


def read_sample(dataset: DatasetReader) -> np.ndarray:
    """Returns the stored values [C, H, W] of all of `dataset`, subsampled if it is large."""
    shape = tuple(min(size, _MAX_SAMPLE_SIZE) for size in dataset.shape)
    return read_bands(dataset, out_shape=shape)
