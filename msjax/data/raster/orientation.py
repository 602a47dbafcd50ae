"""Applies the EXIF orientation tag, as image viewers and labeling tools do."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import ExifTags, Image, PngImagePlugin, WebPImagePlugin
from rasterio.io import DatasetReader

from msjax.data.raster.window import Window

_PILLOW_READERS = {"PNG": PngImagePlugin.PngImageFile, "WEBP": WebPImagePlugin.WebPImageFile}


class Orientation(NamedTuple):
    """The operations from stored to displayed pixels, in the order of application."""

    flips_rows: bool = False
    flips_columns: bool = False
    transposes: bool = False

    def get_shape(self, stored_shape: tuple[int, int]) -> tuple[int, int]:
        """Returns the displayed height and width."""
        return stored_shape[::-1] if self.transposes else stored_shape

    def get_stored_window(self, window: Window, stored_shape: tuple[int, int]) -> Window:
        """Converts `window` from displayed to stored pixel coordinates."""
        if self.transposes:
            window = Window(window.left, window.top, window.width, window.height)
        stored_height, stored_width = stored_shape
        return window._replace(
            top=stored_height - window.bottom if self.flips_rows else window.top,
            left=stored_width - window.right if self.flips_columns else window.left,
        )

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Returns a view of stored values [H, W, C] in the displayed orientation."""
        if self.flips_rows:
            values = values[::-1]
        if self.flips_columns:
            values = values[:, ::-1]
        return values.swapaxes(0, 1) if self.transposes else values


# Keyed by the value of the EXIF orientation tag. The value 1 means upright.
_ORIENTATIONS = {
    2: Orientation(flips_columns=True),
    3: Orientation(flips_rows=True, flips_columns=True),
    4: Orientation(flips_rows=True),
    5: Orientation(transposes=True),
    6: Orientation(flips_rows=True, transposes=True),
    7: Orientation(flips_rows=True, flips_columns=True, transposes=True),
    8: Orientation(flips_columns=True, transposes=True),
}


def read_orientation(path: Path, dataset: DatasetReader) -> Orientation | None:
    """Returns the orientation of `path`, which is open as `dataset`, or None if it is upright.

    Georeferencing refers to the stored pixels, so it takes precedence over the tag.
    """
    if not dataset.transform.is_identity or dataset.gcps[0] or dataset.rpcs:
        return None
    # Viewers show an image with a malformed EXIF block as it is stored.
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        return _ORIENTATIONS.get(_read_tag(path, dataset))
    return None


def _read_tag(path: Path, dataset: DatasetReader) -> int:
    """Returns the EXIF orientation, where 1 is upright. GDAL reports it only for JPEG."""
    if dataset.driver == "GTiff":
        with tifffile.TiffFile(path) as file:
            return int(file.pages.first.tags.valueof("Orientation", 1))
    if dataset.driver in _PILLOW_READERS:
        exif = Image.Exif()
        with _PILLOW_READERS[dataset.driver](path) as image:
            exif.load(image.info.get("exif", b""))
        return exif.get(ExifTags.Base.Orientation, 1)
    return int(dataset.tags().get("EXIF_Orientation", 1))
