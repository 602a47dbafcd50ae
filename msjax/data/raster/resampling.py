"""Transfers pixels between grids: padding, resizing, and warping by georeferencing."""

import itertools
import math
from collections.abc import Callable

import cv2
import numpy as np
from affine import Affine
from rasterio import warp
from rasterio.enums import Resampling

from msjax.core.errors import UserError
from msjax.data.raster.io import suppress_georeferencing_warning
from msjax.data.raster.metadata import Raster, RasterMetadata
from msjax.data.raster.window import Window, get_window_slices, intersect_windows

type WindowReader = Callable[[Window], np.ndarray]

_FALLBACK_CRS = "EPSG:3857"  # GDAL's warper needs a CRS, even between grids in the same plane.
_FALLBACK_EXTENT = 1e4  # The side length in CRS units of a raster without georeferencing.
_FIRST_PIXEL = Window(0, 0, 1, 1)
_KERNEL_RADIUS = 3  # The margin in source pixels that is read for the interpolation kernel.
_EDGE_TOLERANCE = 1e-3  # The rounding error in pixels that is ignored in projected bounds.
_ALIGNMENT_TOLERANCE = 0.01  # The largest misalignment in pixels of grids that coincide.
_SAMPLE_WINDOW_SIZE = 256  # Pixels per side.


def read_padded(
    read: WindowReader, metadata: RasterMetadata, window: Window, fill: float = np.nan
) -> np.ndarray:
    """Reads a window that may extend beyond a raster's edges, and pads it with `fill`."""
    intersection = intersect_windows(window, metadata.full_window)
    values = read(intersection or _FIRST_PIXEL)  # Even one pixel gives the dtype and channels.
    if intersection == window:
        return values
    padded = np.full((*window.shape, *values.shape[2:]), fill, values.dtype)
    if intersection:
        padded[get_window_slices(intersection, within=window)] = values
    return padded


def transform_points(points: np.ndarray, transform: Affine) -> np.ndarray:
    """Applies `transform` to `points` [N, 2], which are (column, row) or (x, y) pairs."""
    matrix = np.reshape(transform[:6], (2, 3))
    return points @ matrix[:, :2].T + matrix[:, 2]


def _fill_georeferencing(
    source: RasterMetadata, target: RasterMetadata
) -> tuple[RasterMetadata, RasterMetadata]:
    """Returns both grids with a transform and a CRS.

    Unless both are georeferenced, they are assumed to have the same extent. A missing CRS is
    assumed to be that of the other grid.
    """
    if not (source.is_georeferenced and target.is_georeferenced):
        source, target = _assign_fallback_extent(source), _assign_fallback_extent(target)
    crs = source.crs or target.crs or _FALLBACK_CRS
    return source._replace(crs=source.crs or crs), target._replace(crs=target.crs or crs)


def _assign_fallback_extent(metadata: RasterMetadata) -> RasterMetadata:
    height, width = metadata.shape
    transform = Affine.scale(_FALLBACK_EXTENT / width, -_FALLBACK_EXTENT / height)
    return metadata._replace(transform=transform, crs=None)


def project_window_bounds(
    source: RasterMetadata, target: RasterMetadata, window: Window
) -> tuple[float, float, float, float]:
    """Returns the top, left, bottom and right of a window of `target`, in pixels of `source`.

    Raises:
        UserError: If GDAL cannot transform coordinates between the two CRSs.
    """
    source, target = _fill_georeferencing(source, target)
    steps = np.linspace(0, 1, 9)  # The corners are not enough, since reprojection bends edges.
    grid = np.meshgrid(window.left + window.width * steps, window.top + window.height * steps)
    points = transform_points(np.stack(grid, -1).reshape(-1, 2), target.transform)
    if source.crs != target.crs:
        try:
            points = np.column_stack(warp.transform(target.crs, source.crs, *points.T))
        except Exception as error:  # GDAL's errors have no public base class.
            raise UserError(
                f"{target.path} cannot be reprojected to the CRS of {source.path} "
                f"({error!s:.100}). Check the CRS of both files.",
                path=target.path,
            ) from error
    pixels = transform_points(points, ~source.transform)
    columns, rows = np.nan_to_num(pixels, nan=-1, posinf=-1, neginf=-1).T
    return rows.min(), columns.min(), rows.max(), columns.max()


def find_covering_window(
    source: RasterMetadata, target: RasterMetadata, window: Window, margin: int = 0
) -> Window | None:
    """Returns the window of `source` that covers a window of `target`.

    The result has `margin` more pixels on each side, and is clipped to `source`. It is None if no
    pixel remains.
    """
    top, left, bottom, right = project_window_bounds(source, target, window)
    covering_window = Window.from_bounds(
        top=math.floor(top + _EDGE_TOLERANCE),
        left=math.floor(left + _EDGE_TOLERANCE),
        bottom=math.ceil(bottom - _EDGE_TOLERANCE),
        right=math.ceil(right - _EDGE_TOLERANCE),
    )
    return intersect_windows(covering_window.expand_by(margin), source.full_window)


def find_pixel_offset(source: RasterMetadata, target: RasterMetadata) -> tuple[int, int] | None:
    """Returns the row and column in `source` of the origin of `target`, if the grids coincide."""
    source, target = _fill_georeferencing(source, target)
    target_to_source = ~source.transform @ target.transform
    top, left = round(target_to_source.yoff), round(target_to_source.xoff)
    height, width = target.shape
    corners = np.array([[0, 0], [width, 0], [0, height]])
    error = np.abs(transform_points(corners, target_to_source) - corners - (left, top)).max()
    return (top, left) if source.crs == target.crs and error < _ALIGNMENT_TOLERANCE else None


def read_resampled(
    read: WindowReader,
    source: RasterMetadata,
    target: RasterMetadata,
    window: Window,
    method: Resampling,
    fill: float = np.nan,
) -> np.ndarray:
    """Reads a raster on another grid, as [H, W, C].

    Args:
        read: Reads a window of the source raster as [H, W, C].
        source: The source grid.
        target: The output grid.
        window: The window of `target` to return.
        method: The interpolation, which is skipped if the grids coincide.
        fill: The value of nodata, and of pixels outside the source raster.
    """
    if offset := find_pixel_offset(source, target):
        return read_padded(read, source, window.shift_by(*offset), fill)
    source_window = find_covering_window(source, target, window, _KERNEL_RADIUS) or _FIRST_PIXEL
    source, target = _fill_georeferencing(source, target)
    planes = np.ascontiguousarray(read(source_window).transpose(2, 0, 1))
    warped = np.full((len(planes), *window.shape), fill, planes.dtype)
    with suppress_georeferencing_warning():  # A valid transform can equal the flipped identity.
        warp.reproject(
            planes,
            warped,
            src_transform=source.crop_to_window(source_window).transform,
            src_crs=source.crs,
            dst_transform=target.crop_to_window(window).transform,
            dst_crs=target.crs,
            # Only NaN needs a nodata mask, which slows GDAL down. Nearest-neighbor resampling
            # copies any other `fill` like an ordinary value.
            src_nodata=fill if np.isnan(planes).any() else None,
            init_dest_nodata=False,
            resampling=method,
            UNIFIED_SRC_NODATA="NO",
            # GDAL would estimate the scale from each window, so results would depend on the window.
            XSCALE=1,
            YSCALE=1,
        )
    return warped.transpose(1, 2, 0)


def resize_image(values: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Resizes `values` [H, W, C] to `shape`: by area averaging if it shrinks, else bilinearly.

    NaN values get no weight. An output value is NaN if less than half of its weight is valid.
    """
    if values.shape[:2] == shape:
        return values
    is_downsampling = shape[0] <= values.shape[0] and shape[1] <= values.shape[1]
    method = cv2.INTER_AREA if is_downsampling else cv2.INTER_LINEAR
    weights = _resize_channels(~np.isnan(values), shape, method)
    weighted_sums = _resize_channels(np.nan_to_num(values), shape, method)
    return weighted_sums / np.where(weights >= 0.5, weights, np.float32(np.nan))


def _resize_channels(values: np.ndarray, shape: tuple[int, int], method: int) -> np.ndarray:
    height, width = shape
    planes = np.ascontiguousarray(values.transpose(2, 0, 1), np.float32)
    return np.dstack([cv2.resize(plane, (width, height), interpolation=method) for plane in planes])


def resize_nearest(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resizes `array` [H, W, ...] to `shape` by nearest-neighbor sampling at pixel centers."""
    if array.shape[:2] == shape:
        return array
    rows, columns = (
        (2 * np.arange(new_size) + 1) * old_size // (2 * new_size)
        for new_size, old_size in zip(shape, array.shape, strict=False)
    )
    return array[rows[:, None], columns]


def sample_pixels(raster: Raster, value_count: int) -> np.ndarray:
    """Returns pixels [N, C] from evenly spaced windows, with about `value_count` values in total.

    A raster with no more values than that is returned entirely.
    """
    metadata = raster.metadata
    (height, width), band_count = metadata.shape, len(metadata.bands)
    if height * width * band_count <= value_count:
        return raster.read(metadata.full_window).reshape(-1, band_count)
    window_count = max(value_count // (band_count * _SAMPLE_WINDOW_SIZE**2), 1)
    tops = _compute_sample_offsets(height, max(1, round((window_count * height / width) ** 0.5)))
    lefts = _compute_sample_offsets(width, max(1, window_count // len(tops)))
    windows = (
        Window(
            top,
            left,
            min(_SAMPLE_WINDOW_SIZE, height - top),
            min(_SAMPLE_WINDOW_SIZE, width - left),
        )
        for top, left in itertools.product(tops, lefts)
    )
    return np.concatenate([raster.read(window).reshape(-1, band_count) for window in windows])


def _compute_sample_offsets(length: int, max_count: int) -> list[int]:
    """Returns the offsets of up to `max_count` evenly spaced sample windows along one axis."""
    available_count = math.ceil(length / _SAMPLE_WINDOW_SIZE)
    count = min(available_count, max_count)
    return [
        _SAMPLE_WINDOW_SIZE * int((index + 0.5) * available_count / count) for index in range(count)
    ]
