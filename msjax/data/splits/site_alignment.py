"""Aligns the rasters of one site to a common pixel grid, so that they share spatial blocks.

A site is a set of rasters that are connected by overlaps, such as several dates of one location. A
spatial block is a square region that is assigned to one split.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import shapely
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import Resampling

from msjax.core.errors import UserError
from msjax.data.example_spec import BlockGridOrigin, ExampleSpec
from msjax.data.labels.raster_labels import RasterLabels
from msjax.data.labels.vector_labels import VectorLabels
from msjax.data.raster import resampling
from msjax.data.raster.metadata import Raster, RasterMetadata
from msjax.data.raster.window import Window
from msjax.data.splits.footprints import get_georeferenced_metadata

# In pixels. A raster is warped only if its size or orientation deviates this much from the grid.
_MAX_GRID_ERROR = 0.25


def align_site(sources: Sequence[ExampleSpec], footprints: np.ndarray) -> list[ExampleSpec]:
    """Sets the `block_grid_origin` of a site's sources, using as few reference grids as possible.

    Args:
        sources: The rasters of one site.
        footprints: Their polygons, from `compute_footprints`.
    """
    aligned = list(sources)
    reference_indices: list[int] = []
    for index in sorted(range(len(sources)), key=lambda index: _get_grid_sort_key(sources[index])):
        source, result = sources[index], None
        overlaps = shapely.intersects(footprints[reference_indices], footprints[index])
        for reference in (*np.compress(overlaps, reference_indices), *reference_indices[:1]):
            # The projection of a distant reference would distort the raster.
            can_warp = footprints[reference].intersects(footprints[index]) and _can_warp(source)
            if result := _align_source(source, sources[reference], can_warp=can_warp):
                break
        if result is None:
            reference_indices.append(index)
            origin = BlockGridOrigin(source.name, top=0, left=0)
            result = dataclasses.replace(source, block_grid_origin=origin)
        aligned[index] = result
    return aligned


def _get_grid_sort_key(source: ExampleSpec) -> tuple[bool, float]:
    """Sorts projected grids, whose pixels are square, before geographic ones; then finest first."""
    metadata = get_georeferenced_metadata(source)
    pixel_size = abs(metadata.transform.determinant) ** 0.5
    return _is_geographic(metadata), float(f"{pixel_size:.2g}")


def _is_geographic(metadata: RasterMetadata) -> bool:
    return metadata.crs is not None and CRS.from_user_input(metadata.crs).is_geographic


def _can_warp(source: ExampleSpec) -> bool:
    """Returns whether both the raster and its labels can be read on another grid."""
    metadata, label_source = source.raster.metadata, source.label_source
    if not metadata.is_georeferenced:
        return False
    if _is_geographic(metadata):
        height, width = metadata.shape
        longitudes = [(metadata.transform @ corner)[0] for corner in ((0, 0), (width, height))]
        if max(map(abs, longitudes)) > 180:
            return False
    if isinstance(label_source, RasterLabels):
        mask_metadata = label_source.raster_metadata
        has_compatible_crs = mask_metadata.crs is not None or metadata.crs is None
        return mask_metadata.is_georeferenced and has_compatible_crs
    if isinstance(label_source, VectorLabels):
        return label_source.crs is not None
    return label_source is None


def _align_source(
    source: ExampleSpec, reference: ExampleSpec, *, can_warp: bool
) -> ExampleSpec | None:
    """Returns `source` on the grid of `reference`, or None if it cannot be aligned to that grid."""
    metadata, grid = get_georeferenced_metadata(source), get_georeferenced_metadata(reference)
    try:
        bounds = np.array(resampling.project_window_bounds(grid, metadata, metadata.full_window))
        first_pixel = np.array(resampling.project_window_bounds(grid, metadata, Window(0, 0, 1, 1)))
    except UserError:
        return None
    top, left, bottom, right = (math.floor(bound + 0.5) for bound in bounds)
    source = dataclasses.replace(
        source, block_grid_origin=BlockGridOrigin(reference.name, top, left)
    )
    top_left, bottom_right = bounds[:2], bounds[2:]
    size_error = np.abs(bottom_right - top_left - metadata.shape).max()
    corner_error = np.abs(first_pixel[:2] - top_left).max()
    if max(size_error, corner_error) < _MAX_GRID_ERROR:
        return source
    if not can_warp:
        return None
    warped_metadata = metadata._replace(
        shape=(max(bottom - top, 1), max(right - left, 1)),
        crs=grid.crs,
        transform=grid.transform @ Affine.translation(left, top),
    )
    return dataclasses.replace(source, raster=_WarpedRaster(source.raster, warped_metadata))


@dataclasses.dataclass(frozen=True, eq=False)
class _WarpedRaster:
    """A raster resampled to another grid.

    Nearest-neighbor sampling preserves each pixel's spectrum and its correspondence to its label.
    """

    source: Raster
    metadata: RasterMetadata

    def read(self, window: Window) -> np.ndarray:
        return resampling.read_resampled(
            self.source.read, self.source.metadata, self.metadata, window, Resampling.nearest
        )
