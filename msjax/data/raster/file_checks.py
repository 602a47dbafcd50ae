"""Rejects raster files that would be read incompletely, or that would fail in a later read."""

import re
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader

from msjax.core.errors import UserError
from msjax.data.raster.io import MAX_SCENE_PIXELS

_MAX_LISTED_SUBDATASETS = 8
# GDAL describes a TIFF page by its pixels per line, lines and bands.
_PAGE_DESCRIPTION = re.compile(r"\((?P<width>\d+)P x \d+L x (?P<band_count>\d+)B\)")


def check_subdatasets(path: Path, dataset: DatasetReader) -> None:
    """Raises `UserError` for a container of subdatasets, or a TIFF with data in several pages.

    GDAL reads only the first page of a TIFF. It does not list overviews or masks as pages.
    """
    names = [text for key, text in dataset.tags(ns="SUBDATASETS").items() if key.endswith("_DESC")]
    if names and not dataset.count:
        raise UserError(
            f"{path} contains {len(names)} subdatasets "
            f"({'; '.join(names[:_MAX_LISTED_SUBDATASETS])}). Stack those that are bands in one "
            "raster, for example with 'gdalbuildvrt -separate'.",
            path=path,
        )
    pages = [match for match in map(_PAGE_DESCRIPTION.search, names) if match]
    # A color page that is smaller than the first is a preview.
    if any(
        int(page["width"]) >= dataset.width or int(page["band_count"]) < 3 for page in pages[1:]
    ):
        raise UserError(
            f"{path} is a TIFF with {len(pages)} pages of {dataset.height} x {dataset.width} "
            "pixels, and only the first would be read. Save the bands in one page, for example "
            'with tifffile.imwrite(path, array, photometric="minisblack", planarconfig="separate") '
            'for channels first, or planarconfig="contig" for channels last.',
            path=path,
        )


def check_readable(path: Path, dataset: DatasetReader) -> None:
    """Raises `UserError` if the file has no real-valued bands, is too large, or is truncated."""
    if not dataset.count or "complex" in dataset.dtypes[0]:
        raise UserError(
            f"{path} contains no real-valued bands. Convert it to a GeoTIFF with an integer or "
            "floating-point data type.",
            path=path,
        )
    if dataset.height * dataset.width > MAX_SCENE_PIXELS:
        raise UserError(
            f"{path}: {dataset.height} x {dataset.width} pixels exceeds the limit of "
            f"{MAX_SCENE_PIXELS:,} pixels per scene. Split it into smaller files.",
            path=path,
        )
    # A truncated file has a valid header, and would otherwise fail only when its end is read.
    if dataset.driver in ("GTiff", "ENVI") and path.is_file():
        actual_size, min_size = path.stat().st_size, _compute_min_file_size(dataset)
        if actual_size < min_size:
            raise UserError(
                f"{path} is truncated: it has {actual_size} bytes, but its header requires "
                f"{min_size}. Copy or download it again.",
                path=path,
            )


def _compute_min_file_size(dataset: DatasetReader) -> int:
    """Returns the byte offset of the end of the pixel data in a GeoTIFF or an ENVI file."""
    if dataset.driver != "GTiff":
        return dataset.count * dataset.height * dataset.width * np.dtype(dataset.dtypes[0]).itemsize
    block_height, block_width = dataset.block_shapes[-1]
    last_block = f"{(dataset.width - 1) // block_width}_{(dataset.height - 1) // block_height}"
    offset = dataset.get_tag_item(f"BLOCK_OFFSET_{last_block}", "TIFF", dataset.count)
    size = dataset.get_tag_item(f"BLOCK_SIZE_{last_block}", "TIFF", dataset.count)
    return int(offset or 0) + int(size or 0)
