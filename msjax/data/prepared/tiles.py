"""Encodes one prepared (exported) image or mask as a GeoTIFF, and decodes it.

Its tags include a cache key, which detects changed inputs, and a checksum, which detects edits.
"""

import contextlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from rasterio.io import DatasetWriter

from msjax.core import file_io
from msjax.core.bands import Band
from msjax.core.errors import UserError
from msjax.data.example_spec import ExampleSpec
from msjax.data.labels.label_codes import COLOR_CODE_OFFSET, OUTSIDE_EXTENT_CODE
from msjax.data.raster import io
from msjax.data.raster.metadata import RasterMetadata
from msjax.data.raster.raster_file import RasterFile

FORMAT_VERSION = 2
MASK_MARKER = "labels"  # A mask has this in place of a cache key.
_VERSION_TAG, _CHECKSUM_TAG = "MSJAX_FORMAT_VERSION", "MSJAX_CHECKSUM"
_MAX_EXACT_NODATA = 2**32  # GDAL stores the nodata value as a float.


class EncodedTile(NamedTuple):
    """A tile as it is stored.

    Attributes:
        planes: The values [C, H, W] in the stored dtype.
        nodata: The value that marks nodata, if any.
        valid_mask: A mask [H, W] that is False where all bands are nodata, if any.
    """

    planes: np.ndarray
    nodata: float | None = None
    valid_mask: np.ndarray | None = None

    def decode_values(self) -> np.ndarray:
        """Returns float32 [H, W, C] with NaN for nodata."""
        values = self.planes.astype(np.float32)
        if self.nodata is not None:
            values[self.planes == self.nodata] = np.nan
        if self.valid_mask is not None:
            values[:, ~self.valid_mask] = np.nan
        return values.transpose(1, 2, 0)


def encode_values(values: np.ndarray, metadata: RasterMetadata, reader_version: int) -> EncodedTile:
    """Encodes float32 [H, W, C] in the source's integer dtype if that can represent its nodata.

    Otherwise the tile stays float32. A nodata value is declared even if no pixel has it, so that
    readers do not infer one. With `reader_version=1`, the encoding is that of older studies.
    """
    (dtype, scale, offset), *other_formats = metadata.storage_formats
    planes = values.transpose(2, 0, 1)
    if "int" not in dtype or other_formats or (scale, offset) != (1, 0):
        return EncodedTile(planes, np.nan)
    limits, nodata_mask = np.iinfo(dtype), np.isnan(planes)
    planes = np.rint(planes).clip(limits.min, limits.max)
    # Every 8-bit level can be valid data, so a mask replaces the nodata value.
    if dtype == "uint8" or reader_version == 1:
        valid_mask = ~nodata_mask.any(0)
        # Version 1 masked all 8-bit bands wherever one was nodata.
        masks_all_bands = reader_version == 1 and dtype == "uint8" and valid_mask.any()
        if masks_all_bands or (nodata_mask == nodata_mask[0]).all():
            return EncodedTile(np.nan_to_num(planes).astype(dtype), None, valid_mask)
        return EncodedTile(planes, np.nan)
    for nodata in (metadata.bands[0].nodata, limits.min, limits.max):
        if nodata is None or nodata % 1 or abs(nodata) > _MAX_EXACT_NODATA:
            continue
        if limits.min <= nodata <= limits.max and not (planes == nodata).any():
            stored = np.nan_to_num(planes).astype(dtype)
            stored[nodata_mask] = nodata
            return EncodedTile(stored, nodata)
    return EncodedTile(planes, np.nan)


def read_tile(path: Path) -> EncodedTile:
    """Reads a tile of any format version as it was encoded, without inferring untagged nodata."""
    with io.open_raster(path) as dataset:
        valid_mask = dataset.read_masks(1) > 0 if dataset.nodata is None else None
        return EncodedTile(dataset.read(), dataset.nodata, valid_mask)


def read_cache_key(path: Path) -> str | None:
    """Returns a tile's cache key, or None if the file is missing, corrupt or not a tile."""
    try:
        return RasterFile(path).metadata.prepared_cache_key
    except UserError:
        return None


def is_user_file(path: Path, *, is_listed: bool) -> bool:
    """Returns whether another program wrote or edited the existing file `path`.

    An unreadable file counts as a corrupt tile if `is_listed` in the manifest.
    """
    try:
        with io.open_raster(path) as dataset:
            tags = dataset.tags()
            if io.PREPARED_TAG not in tags:
                return True
            checksum = tags.get(_CHECKSUM_TAG)
            return checksum is not None and checksum != _compute_checksum(dataset.read())
    except UserError:
        return not is_listed


def write_image(
    path: Path,
    example: ExampleSpec,
    tile: EncodedTile,
    bands: Sequence[Band],
    tags: Mapping[str, str],
) -> None:
    """Writes an example's image with `tags`, band names, wavelengths and a tag for its units."""
    metadata, tags = example.raster.metadata, dict(tags)
    if metadata.is_8_bit and tile.planes.dtype != np.uint8:
        tags[io.VALUES_TAG] = "8-bit"
    elif all(band.is_physical for band in metadata.bands):
        tags[io.VALUES_TAG] = "physical"
    with _create_geotiff(path, example, tile, photometric="MINISBLACK") as dataset:
        dataset.descriptions = [band.name for band in bands]
        dataset.update_tags(**tags)
        for band_number, band in enumerate(bands, 1):
            if band.wavelength:
                micrometers = f"{band.wavelength / 1000:.12g}"
                dataset.update_tags(band_number, ns="IMAGERY", CENTRAL_WAVELENGTH_UM=micrometers)


def write_mask(path: Path, example: ExampleSpec, codes: np.ndarray) -> None:
    """Writes an example's raw label values `codes` [H, W] with their class names and colors."""
    assert example.label_source
    metadata, valid_mask = example.label_source.metadata, codes != OUTSIDE_EXTENT_CODE
    planes = _encode_label_codes(np.where(valid_mask, codes, 0))
    nodata = metadata.unlabeled_code
    is_uint8 = min(planes.min(), nodata or 0) >= 0 and max(planes.max(), nodata or 0) < 256
    tile = EncodedTile(planes.astype(np.uint8 if is_uint8 else np.int32), nodata, valid_mask)
    with _create_geotiff(path, example, tile) as dataset:
        class_tags = {f"CLASS_{code}": name for code, name in metadata.class_names.items()}
        dataset.update_tags(**class_tags)
        dataset.update_tags(**{io.PREPARED_TAG: MASK_MARKER})
        if metadata.colors and is_uint8:
            dataset.write_colormap(1, io.build_colormap(metadata.colors.items()))


def _encode_label_codes(codes: np.ndarray) -> np.ndarray:
    """Returns RGB planes [3, H, W] if any of `codes` [H, W] is a packed color, else [1, H, W]."""
    is_color = codes >= COLOR_CODE_OFFSET
    if not is_color.any():
        return codes[None]
    return np.stack([np.where(is_color, (codes >> shift) & 255, codes) for shift in (16, 8, 0)])


def _compute_checksum(planes: np.ndarray) -> str:
    if planes.dtype.kind == "f":
        # GDAL does not preserve the payload of a NaN in a block that has no other values.
        planes = np.where(np.isnan(planes), np.nan, planes)
    return f"{zlib.crc32(np.ascontiguousarray(planes).data):08x}"


@contextlib.contextmanager
def _create_geotiff(
    path: Path, example: ExampleSpec, tile: EncodedTile, **creation_options: str
) -> Iterator[DatasetWriter]:
    """Yields a dataset to add metadata to, and then writes it and `tile` atomically to `path`."""
    (band_count, height, width), metadata = tile.planes.shape, example.raster.metadata
    profile: dict[str, object] = {
        **creation_options,
        "dtype": tile.planes.dtype,
        "nodata": tile.nodata,
        "compress": "deflate",
        "zlevel": 1,
        "interleave": "band",
    }
    if metadata.is_georeferenced:
        profile["crs"] = metadata.crs
        profile["transform"] = metadata.crop_to_window(example.window).transform
    # The file is built in memory, because GDAL does not raise if the disk is full on close.
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.MemoryFile() as memory_file:
        with io.suppress_georeferencing_warning():
            dataset = memory_file.open("GTiff", width, height, band_count, **profile)
        with dataset:
            yield dataset
            checksum = _compute_checksum(tile.planes)
            dataset.update_tags(**{_VERSION_TAG: FORMAT_VERSION, _CHECKSUM_TAG: checksum})
            dataset.write(tile.planes)
            if tile.valid_mask is not None and not tile.valid_mask.all():
                dataset.write_mask(tile.valid_mask)
        with file_io.write_atomically(path) as temporary_path:
            temporary_path.write_bytes(memory_file.getbuffer())
            file_io.remove_raster_sidecars(path)
