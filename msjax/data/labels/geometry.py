"""Operations on arrays of Shapely geometries, for vector labels."""

import numpy as np
import shapely
from rasterio import features, warp

from msjax.data.raster.io import suppress_georeferencing_warning
from msjax.data.raster.window import Window

_POINT_DIMENSION = 0
_POLYGON_DIMENSION = 2
_MIN_DUPLICATE_IOU = 0.99  # Polygons with this intersection over union are duplicates.
# A longer edge crosses a discontinuity. In meters: three quarters of the Earth's circumference.
_MIN_JUMP_LENGTH = 3e7
_STRIP_HEIGHT = 64  # The number of pixel rows that `has_pixel` tests at a time.


def to_polygon(window: Window) -> shapely.Polygon:
    """Returns the rectangle of a window, in pixel coordinates."""
    top, left, height, width = window
    return shapely.box(left, top, left + width, top + height)


def split_parts(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Splits multipart geometries. Returns the parts, and each part's index in `shapes`."""
    parts, indices = shapely.get_parts(shapes, return_index=True)
    if (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, part_indices = split_parts(parts)
        indices = indices[part_indices]
    nonempty_mask = ~shapely.is_empty(parts)
    return parts[nonempty_mask], indices[nonempty_mask]


def find_non_finite(shapes: np.ndarray) -> np.ndarray:
    """Returns the indices of the geometries that have a NaN or infinite coordinate."""
    points, indices = shapely.get_coordinates(shapes, return_index=True)
    return np.unique(indices[~np.isfinite(points).all(1)])


def project_shapes(shapes: np.ndarray, source_crs: str, target_crs: str) -> np.ndarray:
    """Returns the shapes in `target_crs`, with None for each that it cannot represent."""
    # A GeoJSON file may wrongly contain projected coordinates. Dropping invalid latitudes here
    # avoids the slow bisection below.
    if source_crs == "EPSG:4326":
        shapes = shapes.copy()
        min_latitudes = shapely.bounds(shapes)[:, 1]
        shapes[np.abs(min_latitudes) > 90] = None

    def project_points(points: np.ndarray) -> np.ndarray:
        return np.column_stack(warp.transform(source_crs, target_crs, *points.T))

    try:
        projected_shapes = shapely.transform(shapes, project_points)
    except Exception:  # GDAL's errors have no public class, and one point fails the entire call.
        if len(shapes) <= 1:
            return np.full(len(shapes), None)
        # Bisect to isolate the shapes that fail.
        halves = np.array_split(shapes, 2)
        return np.concatenate([project_shapes(half, source_crs, target_crs) for half in halves])
    projected_shapes[find_non_finite(projected_shapes)] = None
    return projected_shapes


def find_discontinuous_shapes(projected_shapes: np.ndarray) -> np.ndarray:
    """Returns the indices of the shapes with an edge that crosses a projection's discontinuity.

    Such a shape is on the far side of the Earth, but its projection can cover the imagery.
    """
    lower_bounds, upper_bounds = np.hsplit(shapely.bounds(projected_shapes), 2)
    large_indices = np.flatnonzero((upper_bounds - lower_bounds).max(1) > _MIN_JUMP_LENGTH)
    parts, shape_indices = split_parts(projected_shapes[large_indices])
    points, part_indices = shapely.get_coordinates(parts, return_index=True)
    jump_mask = np.abs(np.diff(points, axis=0)).max(1) > _MIN_JUMP_LENGTH
    same_part_mask = np.diff(part_indices) == 0
    return large_indices[shape_indices[part_indices[1:][jump_mask & same_part_mask]]]


def sort_largest_first(parts: np.ndarray) -> np.ndarray:
    """Returns the indices that order polygons by decreasing area, then lines, then points."""
    # Rounding keeps the order of equal areas independent of the window that they are read in.
    areas = shapely.area(parts).round(3)
    return np.lexsort((-areas, -shapely.get_dimensions(parts)))


def find_conflict(parts: np.ndarray, codes: np.ndarray) -> tuple[int, int] | None:
    """Finds two parts with different codes that are duplicates, or points in the same pixel.

    Args:
        parts: Single-part geometries, in pixel coordinates.
        codes: The class code of each part.

    Returns:
        The indices of the first such pair, or None.
    """
    dimensions = shapely.get_dimensions(parts)
    lower_bounds, upper_bounds = np.hsplit(shapely.bounds(parts), 2)
    point_mask = dimensions == _POINT_DIMENSION
    centers = shapely.points(
        np.where(point_mask[:, None], np.floor(lower_bounds), (lower_bounds + upper_bounds) / 2)
    )
    # Only parts whose centers are within 1% of their size can be duplicates.
    tolerances = 0.01 * (upper_bounds - lower_bounds).max(1, initial=0)
    pairs = shapely.STRtree(centers).query(centers, "dwithin", tolerances)
    candidate_mask = codes[pairs[0]] != codes[pairs[1]]
    candidate_mask &= dimensions[pairs[0]] == dimensions[pairs[1]]
    for first, second in pairs.T[candidate_mask].tolist():
        if point_mask[first] or _is_duplicate(*shapely.make_valid(parts[[first, second]])):
            return first, second
    return None


def _is_duplicate(first: shapely.Geometry, second: shapely.Geometry) -> bool:
    if not first.area:
        return first.equals(second)
    return first.intersection(second).area >= _MIN_DUPLICATE_IOU * first.union(second).area


def find_pixels(shape: shapely.Geometry, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows and columns, relative to `window`, of the pixels that `shape` covers."""
    top, left, height, width = window
    first_pixel, last_pixel = np.floor(np.reshape(shape.bounds, (2, 2)) - (left, top))
    start_column, start_row = np.clip(first_pixel, 0, (width, height)).astype(int)
    end_column, end_row = np.clip(last_pixel + 1, 0, (width, height)).astype(int)
    rows, columns = np.mgrid[start_row:end_row, start_column:end_column]
    if shape.geom_type.endswith("Polygon") or not rows.size:
        shapely.prepare(shape)
        mask = shapely.intersects_xy(shape, columns + left + 0.5, rows + top + 0.5)
    else:
        origin = (left + start_column, top + start_row)
        shifted_shape = shapely.transform(shape, lambda points: points - origin)
        with suppress_georeferencing_warning():
            mask = features.rasterize([shifted_shape], rows.shape, dtype=np.uint8) > 0
    return rows[mask], columns[mask]


def has_pixel(shape: shapely.Geometry, window: Window) -> bool:
    """Returns whether `shape` covers any pixel of `window`, which may be as large as a scene."""
    if shapely.get_dimensions(shape) < _POLYGON_DIMENSION:
        return shape.intersects(to_polygon(window))
    _, min_row, _, max_row = shape.bounds
    start_row, end_row = max(window.top, int(min_row)), min(window.bottom, int(max_row) + 1)
    for top in range(start_row, end_row, _STRIP_HEIGHT):
        strip = window._replace(top=top, height=min(_STRIP_HEIGHT, window.bottom - top))
        rows, _ = find_pixels(shape, strip)
        if rows.size:
            return True
    return False
