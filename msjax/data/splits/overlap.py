"""Finds overlapping footprints (ground polygons) in near-linear time, even if many coincide."""

from collections.abc import Hashable, Sequence

import numpy as np
import shapely
from scipy.cluster.hierarchy import DisjointSet

from msjax.data.raster import resampling
from msjax.data.raster.metadata import RasterMetadata
from msjax.data.raster.window import Window

_FOOTPRINT_INSET = 0.49  # In pixels. Below 0.5, so that a one-pixel window keeps a positive area.


def find_connected_components(*key_lists: Sequence[Hashable]) -> np.ndarray:
    """Returns the component id [N] of each element, numbered in order of first occurrence.

    Two elements are connected if they have the same key, other than None, in any of `key_lists`.
    """
    components = DisjointSet(range(len(key_lists[0])))
    for keys in key_lists:
        first_index_by_key: dict[Hashable, int] = {}
        for index, key in enumerate(keys):
            if key is not None:
                components.merge(first_index_by_key.setdefault(key, index), index)
    id_by_root: dict[int, int] = {}
    return np.array(
        [id_by_root.setdefault(components[index], len(id_by_root)) for index in components]
    )


def compute_footprint(metadata: RasterMetadata, window: Window) -> shapely.Polygon:
    """Returns `window` in map coordinates, inset by half a pixel so that neighbors are disjoint."""
    left, right = window.left + _FOOTPRINT_INSET, window.left + (window.width - _FOOTPRINT_INSET)
    top, bottom = window.top + _FOOTPRINT_INSET, window.top + (window.height - _FOOTPRINT_INSET)
    corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    return shapely.polygons(resampling.transform_points(corners, metadata.transform))


def _merge_footprints(footprints: np.ndarray) -> np.ndarray:
    """Returns the disjoint polygons of the union. Listing overlapping pairs would be quadratic."""
    return shapely.get_parts(shapely.union_all(footprints))


def find_sites(footprints: np.ndarray) -> np.ndarray:
    """Returns each footprint's site id [N]. A site is a connected set of overlapping rasters."""
    polygons = _merge_footprints(footprints)
    polygon_indices, indices = shapely.STRtree(footprints).query(polygons, "intersects")
    # A multipart footprint can connect disjoint polygons.
    components = DisjointSet(range(len(polygons)))
    polygon_by_footprint: dict[int, int] = {}
    for index, polygon_index in zip(indices.tolist(), polygon_indices.tolist(), strict=True):
        components.merge(polygon_by_footprint.setdefault(index, polygon_index), polygon_index)
    return find_connected_components(
        [components[polygon_by_footprint[index]] for index in range(len(footprints))]
    )


def find_overlapping(footprints: np.ndarray, reference_footprints: np.ndarray) -> np.ndarray:
    """Returns a mask of the `footprints` that overlap any of `reference_footprints`."""
    polygons = _merge_footprints(reference_footprints)
    _, indices = shapely.STRtree(footprints).query(polygons, "intersects")
    mask = np.zeros(len(footprints), bool)
    mask[indices] = True
    return mask


def compute_coverage(footprints: np.ndarray) -> float:
    """Returns the area of the union of `footprints`, divided by the area of the largest one."""
    return float(shapely.union_all(footprints).area / shapely.area(footprints).max())


def group_indices_by_id(ids: np.ndarray) -> list[np.ndarray]:
    """Returns the indices at which `ids` equals 0, those at which it equals 1, and so on."""
    return np.split(np.argsort(ids, kind="stable"), np.cumsum(np.bincount(ids))[:-1])
