"""Computes the footprints (ground polygons) of examples in one coordinate space, for any CRSs."""

import collections
import math
from collections.abc import Sequence

import numpy as np
import shapely
import shapely.affinity
from affine import Affine
from rasterio import warp
from rasterio.crs import CRS

from msjax.data.example_spec import ExampleSpec
from msjax.data.labels.raster_labels import RasterLabels
from msjax.data.raster.metadata import RasterMetadata
from msjax.data.raster.window import intersect_windows
from msjax.data.splits.overlap import compute_footprint

_GEOGRAPHIC_CRS = "EPSG:4326"
# A straight edge is curved in another CRS, so it is divided into segments before reprojection.
_PIXELS_PER_SEGMENT, _MAX_SEGMENT_COUNT = 128, 16


def get_georeferenced_metadata(example: ExampleSpec) -> RasterMetadata:
    """Returns the raster's metadata. If it has no georeferencing, that of its mask is used."""
    metadata, label_source = example.raster.metadata, example.label_source
    if metadata.is_georeferenced or not isinstance(label_source, RasterLabels):
        return metadata
    mask_metadata = label_source.raster_metadata
    if not mask_metadata.is_georeferenced:
        return metadata
    row_scale, column_scale = np.divide(mask_metadata.shape, metadata.shape)
    transform = mask_metadata.transform @ Affine.scale(column_scale, row_scale)
    return metadata._replace(crs=mask_metadata.crs, transform=transform)


def is_georeferenced(example: ExampleSpec) -> bool:
    """Returns whether the example has real coordinates, rather than none or dummy values."""
    return (
        get_georeferenced_metadata(example).is_georeferenced
        and not example.has_placeholder_georeference
    )


def compute_footprints(
    examples: Sequence[ExampleSpec], *, use_georeferencing: bool = True
) -> np.ndarray:
    """Returns a polygon for each example, such that two intersect only if the examples overlap.

    Examples in one projected CRS stay in it, and examples in several are compared in longitude and
    latitude. Footprints that cannot be converted, such as those of a raster without georeferencing,
    are translated to a separate region, where they cannot intersect those of other rasters.

    Args:
        examples: The examples.
        use_georeferencing: If false, only examples of one raster or label file can overlap.
    """
    all_metadata = [get_georeferenced_metadata(example) for example in examples]
    crs_set = {
        metadata.crs for metadata in all_metadata if metadata.is_georeferenced and metadata.crs
    }
    default_crs = next(iter(crs_set)) if len(crs_set) == 1 else None
    footprints = np.empty(len(examples), object)
    indices_by_crs: dict[str | None, list[int]] = collections.defaultdict(list)
    indices_by_source: dict[object, list[int]] = collections.defaultdict(list)
    for index, (example, metadata) in enumerate(zip(examples, all_metadata, strict=True)):
        if use_georeferencing and is_georeferenced(example):
            indices_by_crs[metadata.crs or default_crs].append(index)
        else:
            indices_by_source[example.label_source or metadata.path].append(index)
            metadata = metadata._replace(transform=Affine.identity())
        window = intersect_windows(example.window, metadata.full_window) or example.window
        footprints[index] = compute_footprint(metadata, window)

    # Each entry lists the examples whose footprints are in one coordinate space.
    coordinate_spaces: list[list[int]] = []
    geographic_indices: list[int] = []
    geographic_rings: list[np.ndarray] = []
    for crs, indices in indices_by_crs.items():
        rings = None
        # Longitudes wrap around, so even a single geographic CRS needs the conversion.
        if crs and (len(crs_set) > 1 or CRS.from_user_input(crs).is_geographic):
            max_size = max(max(examples[index].window.shape) for index in indices)
            rings = _to_geographic_rings(footprints[indices], crs, max_size)
        if rings is None:
            coordinate_spaces.append(indices)
        else:
            geographic_indices += indices
            geographic_rings += list(rings)
    if geographic_rings:
        footprints[geographic_indices] = _make_geographic_polygons(geographic_rings)
        coordinate_spaces.insert(0, geographic_indices)
    return _translate_to_disjoint_regions(
        footprints, [*coordinate_spaces, *indices_by_source.values()]
    )


def _to_geographic_rings(footprints: np.ndarray, crs: str, max_size: int) -> np.ndarray | None:
    """Returns closed rings [N, P, 2] of longitude and latitude, or None if the transform fails.

    Args:
        footprints: Quadrilaterals [N] in `crs`.
        crs: Their coordinate reference system.
        max_size: The length of their longest side, in pixels.
    """
    corners = shapely.get_coordinates(footprints).reshape(-1, 5, 1, 2)
    segment_count = min(math.ceil(max_size / _PIXELS_PER_SEGMENT), _MAX_SEGMENT_COUNT)
    steps = np.arange(segment_count)[:, None] / segment_count
    points = (corners[:, :-1] + steps * np.diff(corners, axis=1)).reshape(-1, 2)
    try:
        points = np.column_stack(warp.transform(crs, _GEOGRAPHIC_CRS, *points.T))
    except Exception:  # Rasterio has no public exception class for GDAL's errors.
        return None
    rings = points.reshape(len(footprints), -1, 2)
    return np.hstack([rings, rings[:, :1]]) if np.isfinite(rings).all() else None


def _make_geographic_polygons(rings: Sequence[np.ndarray]) -> np.ndarray:
    """Builds polygons, moving the longitude discontinuity from 180° to the data's widest gap."""
    longitudes = np.unique(np.concatenate([ring[:, 0] for ring in rings]) % 360)
    gaps = np.diff(longitudes, append=longitudes[0] + 360)
    west = longitudes[gaps.argmax()] + gaps.max() / 2 - 360
    polygons = []
    for ring in rings:
        x, y = np.unwrap((ring[:, 0] - west) % 360, period=360), ring[:, 1]
        if abs(x[-1] - x[0]) > 180:  # The ring encloses a pole.
            latitude = y[np.abs(y).argmin()]
            polygon = shapely.box(0, latitude, 360, math.copysign(90, latitude))
        else:
            polygon = shapely.make_valid(shapely.polygons(np.column_stack([x, y])))
            if x.min() < 0 or x.max() > 360:
                shift = 360 if x.min() < 0 else -360
                polygon = polygon.union(shapely.affinity.translate(polygon, shift))
        polygons.append(polygon)
    return np.array(polygons, object)


def _translate_to_disjoint_regions(
    footprints: np.ndarray, coordinate_spaces: Sequence[Sequence[int]]
) -> np.ndarray:
    """Translates the footprints of each coordinate space to the right of the previous one's."""
    min_x, _, max_x, _ = shapely.bounds(footprints).T
    shifts = np.zeros((len(footprints), 2))
    right = max_x[coordinate_spaces[0]].max()
    for indices in coordinate_spaces[1:]:
        shifts[indices, 0] = shift = right + 1 - min_x[indices].min()
        right = max_x[indices].max() + shift
    point_shifts = shifts.repeat(shapely.get_num_coordinates(footprints), axis=0)
    return shapely.transform(footprints, lambda points: points + point_shifts)
