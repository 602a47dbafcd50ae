"""Measures the pixel size of rasters in meters, and resamples them to another pixel size."""

import dataclasses
import functools
import math

import numpy as np
from affine import Affine
from rasterio import warp
from rasterio.enums import Resampling

from msjax.core.errors import UserError
from msjax.data.measures import PixelSize
from msjax.data.raster.metadata import Raster, RasterMetadata
from msjax.data.raster.resampling import read_resampled
from msjax.data.raster.window import Window

# Pixel sizes within this ratio count as equal, because the view angle alone varies them this much.
SIZE_TOLERANCE = 1.21
# The largest upsampling factor. Upsampling cannot restore detail, but a factor of 2 is allowed
# because it is standard for Sentinel-2's 20 m bands.
MAX_UPSAMPLING = 2.5

_GEOCENTRIC_CRS = "EPSG:4978"  # Earth-centered Cartesian coordinates in meters.
_MAX_VALUES_PER_READ = 2**24


def measure_pixel_size(metadata: RasterMetadata) -> PixelSize | None:
    """Returns the pixel size in meters at a raster's center, or None if it is not georeferenced."""
    if not metadata.is_georeferenced or metadata.crs is None:
        return None
    transform = metadata.transform
    height, width = metadata.shape
    x, y = transform @ (width / 2, height / 2)
    # A projection's scale changes slowly, so rounding lets a region's chips share a cache entry.
    scales = _measure_crs_scales(metadata.crs, _round_significant(x, 2), _round_significant(y, 2))
    if scales is None:
        return None
    x_scale, y_scale = scales
    pixel_height = math.hypot(transform.b * x_scale, transform.e * y_scale)
    pixel_width = math.hypot(transform.a * x_scale, transform.d * y_scale)
    return PixelSize(_round_significant(pixel_height, 4), _round_significant(pixel_width, 4))


def _round_significant(value: float, digit_count: int) -> float:
    return float(f"{value:.{digit_count}g}")


@functools.lru_cache(4096)
def _measure_crs_scales(crs: str, x: float, y: float) -> tuple[float, float] | None:
    """Returns the meters per unit of x and of y near a point, or None if they are undefined."""
    step = 1e-3
    try:
        points = np.array(
            warp.transform(crs, _GEOCENTRIC_CRS, [x, x + step, x], [y, y, y + step], [0, 0, 0])
        )
    except Exception:  # For example, a local CRS. GDAL's errors have no public base class.
        return None
    x_scale, y_scale = (np.linalg.norm(points[:, 1:] - points[:, :1], axis=0) / step).tolist()
    return (x_scale, y_scale) if 0 < x_scale * y_scale < math.inf else None


def is_similar_size(size: float, expected_size: float) -> bool:
    """Returns whether two lengths are equal within `SIZE_TOLERANCE`."""
    return max(size, expected_size) <= SIZE_TOLERANCE * min(size, expected_size)


def check_not_too_coarse(
    metadata: RasterMetadata, size: float, expected_size: float, fix: str, *, key: str | None = None
) -> None:
    """Checks that a raster can be upsampled to the expected pixel size.

    Args:
        metadata: The raster's metadata.
        size: Its pixel size in meters.
        expected_size: The target pixel size in meters.
        fix: The last sentence of the error message, which tells the user how to correct it.
        key: The config key or argument that `fix` names, if any.

    Raises:
        UserError: If `size / expected_size` exceeds `MAX_UPSAMPLING`.
    """
    if size > MAX_UPSAMPLING * expected_size:
        raise UserError(
            f"{metadata.path} has a pixel size of {size:.3g} m, which is too coarse to resample to "
            f"{expected_size:.3g} m; the limit is a factor of {MAX_UPSAMPLING}. {fix}",
            key=key,
            path=metadata.path,
        )


def get_resampled_shape(
    shape: tuple[int, int], size: PixelSize, target_size: PixelSize
) -> tuple[int, int]:
    """Returns `shape` resampled from `size` to `target_size`, or unchanged if they are similar."""
    if is_similar_size(size.mean, target_size.mean):
        return shape
    height, width = np.rint(np.multiply(shape, size) / target_size).clip(1).astype(int).tolist()
    return height, width


@dataclasses.dataclass(frozen=True, eq=False)
class ResampledRaster:
    """A `Raster` with the extent of another, at a new `shape`.

    Downsampling averages over areas, and upsampling is bilinear.
    """

    raster: Raster
    shape: tuple[int, int]

    @functools.cached_property
    def metadata(self) -> RasterMetadata:
        """The source's metadata, with the new shape and geotransform."""
        source = self.raster.metadata
        if not source.is_georeferenced:
            return source._replace(shape=self.shape)
        row_factor, column_factor = np.divide(source.shape, self.shape).tolist()
        transform = source.transform @ Affine.scale(column_factor, row_factor)
        return source._replace(shape=self.shape, transform=transform)

    def read(self, window: Window) -> np.ndarray:
        """Returns the resampled values [H, W, C] of `window`. A large one is read in halves."""
        source = self.raster.metadata
        top, left, height, width = window
        area_ratio = math.prod(source.shape) / math.prod(self.shape)
        source_value_count = height * width * area_ratio * len(source.bands)
        if source_value_count <= _MAX_VALUES_PER_READ or height == width == 1:
            method = Resampling.average if area_ratio > 1 else Resampling.bilinear
            return read_resampled(self.raster.read, source, self.metadata, window, method)
        if height >= width:
            half = height // 2
            upper = self.read(Window(top, left, half, width))
            lower = self.read(Window(top + half, left, height - half, width))
            return np.concatenate([upper, lower], axis=0)
        half = width // 2
        left_half = self.read(Window(top, left, height, half))
        right_half = self.read(Window(top, left + half, height, width - half))
        return np.concatenate([left_half, right_half], axis=1)
