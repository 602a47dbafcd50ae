"""The `Raster` protocol, and the metadata of a raster and of its bands."""

import enum
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from affine import Affine

from msjax.data.measures import Calibration
from msjax.data.raster.band_tags import BandTags
from msjax.data.raster.orientation import Orientation
from msjax.data.raster.window import Window


class ChannelRole(enum.IntEnum):
    """The kind of content in a channel, in decreasing order of priority.

    Unless the user selects bands, the model inputs are the channels with the lowest-numbered role
    that occurs in the raster.
    """

    BAND = 0  # An ordinary spectral or radar band.
    OPTIONAL = 1  # The panchromatic or thermal band of a satellite product.
    UNIDENTIFIED = 2  # One of a scene's files, whose name and metadata identify no band.
    CATEGORICAL = 3  # An unidentified file with few distinct values, as in a label raster.
    QUALITY = 4  # Named as a quality layer, such as a cloud mask, or as a preview or labels.


class BandMetadata(NamedTuple):
    """The metadata of one stored band.

    Every field is part of the cache key of the files that `msjax prepare` writes.

    Attributes:
        path: The file that contains the band.
        description: The band's description in that file.
        dtype: The stored data type.
        scale: The factor that `Raster.read` applies to the stored values.
        offset: The term that `Raster.read` adds after scaling.
        nodata: The declared nodata value.
        relative_pixel_size: The band's native pixel width, in pixels of the raster.
        calibration: The map from stored to physical values, if the metadata defines one.
        is_physical: Whether `Raster.read` returns units that the metadata or the user defined.
        zero_value: The value that `Raster.read` returns for a stored 0. Files without a nodata tag
            often use 0 for missing pixels.
        is_offset_removed: True if tags declare Sentinel-2's offset but it was already subtracted
            from the values, False if the values are consistent with the tags, and None if untested.
        tags: The other metadata that identifies the band.
        role: Determines whether the band is an input by default.
    """

    path: Path
    description: str | None
    dtype: str
    scale: float = 1
    offset: float = 0
    nodata: float | None = None
    relative_pixel_size: float = 1
    calibration: Calibration | None = None
    is_physical: bool = False
    zero_value: float = 0
    is_offset_removed: bool | None = None
    tags: BandTags = BandTags()
    role: ChannelRole = ChannelRole.BAND


class RasterMetadata(NamedTuple):
    """The pixel grid and the bands of a raster.

    Attributes:
        path: The file, archive or directory that identifies the raster.
        shape: The height and width, after `orientation` is applied.
        bands: The metadata of each channel.
        crs: The coordinate reference system as WKT, if there is one.
        transform: The map from pixel coordinates (column, row) to CRS coordinates.
        has_alpha: Whether the last band is an alpha mask. None means unknown: the band is tagged
            as alpha but contains only 0, so it may be either a mask or data.
        prepared_cache_key: The cache key, if `msjax prepare` wrote the file.
        preprocessing: The `PrepareConfig` that produced the file, as JSON.
        sensor: The key in `SENSORS`, if the raster is a Landsat or Sentinel-2 product.
        orientation: The EXIF rotation or reflection that `Raster.read` applies.
    """

    path: Path
    shape: tuple[int, int]
    bands: tuple[BandMetadata, ...]
    crs: str | None = None
    transform: Affine = Affine.identity()
    has_alpha: bool | None = False
    prepared_cache_key: str | None = None
    preprocessing: str | None = None
    sensor: str | None = None
    orientation: Orientation | None = None

    @property
    def full_window(self) -> Window:
        """The window that covers the entire raster."""
        return Window(0, 0, *self.shape)

    @property
    def is_georeferenced(self) -> bool:
        """Whether `transform` is invertible and not the identity."""
        return not self.transform.is_identity and not self.transform.is_degenerate

    @property
    def storage_formats(self) -> frozenset[tuple[str, float, float]]:
        """The distinct (dtype, scale, offset) triples of the bands."""
        return frozenset((band.dtype, band.scale, band.offset) for band in self.bands)

    @property
    def is_8_bit(self) -> bool:
        """Whether all values are unscaled gray levels from 0 to 255."""
        return self.storage_formats == {("uint8", 1, 0)}

    def has_band_count(self, band_count: int) -> bool:
        """Returns whether there are `band_count` bands, optionally plus a possible alpha band."""
        may_have_alpha = self.has_alpha is not False
        return band_count == len(self.bands) or (
            may_have_alpha and band_count == len(self.bands) - 1
        )

    def crop_to_window(self, window: Window) -> RasterMetadata:
        """Returns the metadata with the shape and transform of `window`."""
        transform = self.transform @ Affine.translation(window.left, window.top)
        return self._replace(shape=window.shape, transform=transform)


class Raster(Protocol):
    """Pixels on a grid that are read by window. Implementations are thread-safe."""

    @property
    def metadata(self) -> RasterMetadata:
        """The pixel grid and the bands."""

    def read(self, window: Window, /) -> np.ndarray:
        """Reads a window inside the raster as float32 [H, W, C], with NaN for nodata."""
