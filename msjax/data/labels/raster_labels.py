"""Reads label rasters (masks) of codes, palette indices or RGB colors, on any grid.

Each pixel is read as one int32 code: its value, its palette index or its packed RGB color.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags, Resampling

from msjax.core.errors import UserError
from msjax.data.config import ReadOptions
from msjax.data.labels.label_codes import COLOR_CODE_OFFSET, NAN_NODATA_CODE, OUTSIDE_EXTENT_CODE
from msjax.data.labels.label_source import LabelMetadata
from msjax.data.raster import io, resampling
from msjax.data.raster.band_stack import SAME_PIXEL_SIZE_RATIO
from msjax.data.raster.metadata import RasterMetadata
from msjax.data.raster.raster_file import RasterFile
from msjax.data.raster.window import Window

_PIXELS_PER_READ = 2**24  # `read_codes` splits larger reads, to limit memory use.
_PIXELS_PER_STRIP = 2**22
_MAX_STRIP_COUNT = 64  # `read_strips` subsamples a file with more strips.


@dataclasses.dataclass(frozen=True, eq=False)
class RasterLabels:
    """A raster file as a `LabelSource`. A tag `CLASS_<code>` names the class of that code."""

    path: Path

    @functools.cached_property
    def raster_metadata(self) -> RasterMetadata:
        """The grid and bands of the file."""
        # The legacy reader_version=1 gives the grid as stored, without applying EXIF orientation.
        # `open_raster_labels` rejects a file that has an orientation.
        metadata = RasterFile(self.path, ReadOptions(reader_version=1)).metadata
        max_band_count = 4 if metadata.is_8_bit else 1
        if len(metadata.bands) > max_band_count:
            raise UserError(
                f"{self.path} has {len(metadata.bands)} bands. A label raster must have one band "
                "or 8-bit colors.",
                path=self.path,
            )
        if self.path.suffix.lower() in (".jpg", ".jpeg"):
            raise UserError(
                f"{self.path} is a JPEG file, whose lossy compression changes class codes. Export "
                "the labels as PNG or GeoTIFF.",
                path=self.path,
            )
        return metadata

    @functools.cached_property
    def metadata(self) -> LabelMetadata:
        """The nodata code, class names and palette."""
        with io.open_raster(self.path) as dataset:
            palette = dataset.colormap(1) if dataset.colorinterp[0] == ColorInterp.palette else {}
            tags = {tag.removeprefix("CLASS_"): name for tag, name in dataset.tags().items()}
            nodata = dataset.nodata
        return LabelMetadata(
            unlabeled_code=nodata if abs(nodata or 0) < COLOR_CODE_OFFSET else NAN_NODATA_CODE,
            class_names={
                int(code): name for code, name in tags.items() if code.removeprefix("-").isdecimal()
            },
            colors=_format_palette(tuple(palette.items())),
        )

    def check_alignment(self, image_metadata: RasterMetadata) -> str:
        """Returns a description of how the labels are aligned with an image.

        Raises:
            UserError: If they do not overlap it, or differ in size without georeferencing.
        """
        mask_metadata = self.raster_metadata
        if not (mask_metadata.is_georeferenced and image_metadata.is_georeferenced):
            if not _has_compatible_shape(mask_metadata, image_metadata):
                raise UserError(
                    f"{self.path} has shape {mask_metadata.shape} and {image_metadata.path} has "
                    f"shape {image_metadata.shape}, with no georeferencing to align them. Provide "
                    "labels of the image's size.",
                    path=self.path,
                )
            return "paired by size, for lack of georeferencing"
        if not self._find_source_window(image_metadata, image_metadata.full_window):
            raise UserError(
                f"{self.path} does not overlap {image_metadata.path}. Check the CRS of both files.",
                path=self.path,
            )
        if resampling.find_pixel_offset(mask_metadata, image_metadata) == (0, 0):
            return "on the image's own grid"
        return "moved onto the image's grid by their georeferencing"

    def read_codes(self, image_metadata: RasterMetadata, window: Window) -> np.ndarray:
        """Returns the int32 codes [H, W] of a window of an image, by nearest neighbor."""
        top, left, height, width = window
        source_window = self._find_source_window(image_metadata, window)
        max_pixel_count = max(_PIXELS_PER_READ, 2 * height * width)
        if source_window and source_window.area > max_pixel_count and height > 1:
            # The labels have a higher resolution than the image, so each half is read separately.
            upper_height = height // 2
            halves = (
                Window(top, left, upper_height, width),
                Window(top + upper_height, left, height - upper_height, width),
            )
            return np.vstack([self.read_codes(image_metadata, half) for half in halves])
        codes = resampling.read_resampled(
            self._read_source_codes,
            self.raster_metadata,
            image_metadata,
            window,
            Resampling.nearest,
            OUTSIDE_EXTENT_CODE,
        )
        return codes[..., 0]

    def read_strips(self) -> Iterator[np.ndarray]:
        """Yields the codes on the file's grid, in strips. A very large file is subsampled."""
        height, width = self.raster_metadata.shape
        # At least 3 rows, so that a strip contains 3 x 3 neighborhoods.
        strip_height = max(_PIXELS_PER_STRIP // width, 3)
        tops = range(0, height, strip_height)
        step = math.ceil(len(tops) / _MAX_STRIP_COUNT)
        for top in tops[::step]:
            window = Window(top, 0, min(strip_height, height - top), width)
            yield self._read_source_codes(window)[..., 0]

    def _find_source_window(self, image_metadata: RasterMetadata, window: Window) -> Window | None:
        """Returns the window of the file that covers an image's `window`, by georeferencing."""
        if not (self.raster_metadata.is_georeferenced and image_metadata.is_georeferenced):
            return None
        return resampling.find_covering_window(self.raster_metadata, image_metadata, window)

    def _read_source_codes(self, window: Window) -> np.ndarray:
        """Returns the int32 codes [H, W, 1] of a window on the file's grid."""
        values, invalid_mask = self._read_values(window)
        values = np.where(invalid_mask, 0, values)
        planes = values.astype(np.int32)
        if (fractional_values := values[planes != values]).size:
            raise UserError(
                f"{self.path} contains the value {fractional_values[0]}. Class codes must be "
                "integers.",
                path=self.path,
            )
        codes = _encode_colors(*planes[:3]) if len(planes) >= 3 else planes[0]
        return np.where(invalid_mask, np.int32(OUTSIDE_EXTENT_CODE), codes)[..., None]

    def _read_values(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Returns the stored values [C, H, W], and a mask [H, W] of the pixels without a code.

        A pixel has no code if it is masked, transparent, NaN or out of range. If the declared
        nodata value is itself NaN or out of range, such values become `NAN_NODATA_CODE` instead.
        """
        io.check_read_size(self.path, window.shape, len(self.raster_metadata.bands))
        rasterio_window = io.to_rasterio_window(window)
        with io.open_raster(self.path) as dataset:
            values = dataset.read(window=rasterio_window)
            invalid_mask = np.zeros(values.shape[1:], bool)
            if values.itemsize > 2:  # All values of the narrower types are in range.
                out_of_range_mask = ~(np.abs(values[0].astype(float)) < COLOR_CODE_OFFSET)
                if self.metadata.unlabeled_code == NAN_NODATA_CODE and out_of_range_mask.any():
                    values = np.where(out_of_range_mask, NAN_NODATA_CODE, values.astype(float))
                else:
                    invalid_mask = out_of_range_mask
            if MaskFlags.per_dataset in dataset.mask_flag_enums[0]:
                invalid_mask |= dataset.read_masks(1, window=rasterio_window) == 0
        return values, invalid_mask


def open_raster_labels(path: Path, options: ReadOptions) -> RasterLabels:
    """Returns the label raster `path`.

    Raises:
        UserError: If it has an EXIF orientation, which tools apply inconsistently to masks.
    """
    if RasterFile(path, options).metadata.orientation:
        raise UserError(
            f"{path} has an EXIF orientation tag, so its alignment with the image is ambiguous. "
            "Save the labels upright, without the tag.",
            path=path,
        )
    return RasterLabels(path)


def _encode_colors(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
    """Returns the code of each pixel of three int32 planes with 8-bit values."""
    gray_mask = (red == green) & (green == blue)
    return np.where(gray_mask, red, COLOR_CODE_OFFSET | red << 16 | green << 8 | blue)


@functools.lru_cache(16)  # Masks with equal palettes then share one dictionary.
def _format_palette(palette: tuple[tuple[int, tuple[int, ...]], ...]) -> dict[int, str]:
    return {code: "#" + bytes(rgba[:3]).hex() for code, rgba in palette}


def _has_compatible_shape(mask_metadata: RasterMetadata, image_metadata: RasterMetadata) -> bool:
    """Returns whether a mask has the shape of an image, or of one of its coarser bands."""
    if mask_metadata.shape == image_metadata.shape:
        return True
    ratios = np.divide(image_metadata.shape, mask_metadata.shape)
    return any(
        np.allclose(ratios, band.relative_pixel_size, rtol=0.01)
        for band in image_metadata.bands
        if band.relative_pixel_size > SAME_PIXEL_SIZE_RATIO
    )
