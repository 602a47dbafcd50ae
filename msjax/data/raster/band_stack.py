"""Rasters that stack the bands of several rasters, or select some bands of one."""

import dataclasses
import functools
import math
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from rasterio.enums import Resampling

from msjax.core.arrays import select_channels
from msjax.core.errors import UserError
from msjax.data.raster import resampling
from msjax.data.raster.metadata import BandMetadata, ChannelRole, Raster, RasterMetadata
from msjax.data.raster.nodata import NodataRule
from msjax.data.raster.window import Window

SAME_PIXEL_SIZE_RATIO = 1.01  # Pixel sizes within this ratio are treated as equal.
# Rasters without georeferencing count as one scene if their aspect ratios agree within about 10%.
_MAX_LOG_ASPECT_RATIO_ERROR = 0.1


@dataclasses.dataclass(frozen=True, eq=False)
class BandStack:
    """A `Raster` with the bands of several rasters, resampled to one pixel grid.

    The grid is that of the highest-resolution (finest) raster among those with the lowest role,
    which are the default inputs.

    Attributes:
        rasters: The rasters, in channel order.
        names: The description of each band.
        roles: The role of each raster. The default is `ChannelRole.BAND` for all.
        sensor: The key in `SENSORS`, if the rasters are a satellite product.
        path: The path in the stack's metadata. If it is None or the rasters are not georeferenced,
            the path of the finest raster is used.
    """

    rasters: Sequence[Raster]
    names: Sequence[str | None]
    roles: Sequence[ChannelRole] = ()
    sensor: str | None = None
    path: Path | None = None

    @functools.cached_property
    def metadata(self) -> RasterMetadata:
        """The combined metadata. Raises `UserError` if the rasters are incompatible."""
        sources = [raster.metadata for raster in self.rasters]
        roles = self.roles or [ChannelRole.BAND] * len(sources)
        default_inputs = [index for index, role in enumerate(roles) if role == min(roles)]
        pixel_sizes = {
            index: compute_relative_pixel_size(sources[index], sources[default_inputs[0]])
            for index in default_inputs
        }
        max_finest_size = SAME_PIXEL_SIZE_RATIO * min(pixel_sizes.values())
        finest = next(index for index, size in pixel_sizes.items() if size < max_finest_size)
        grid, grid_size = sources[finest], pixel_sizes[finest]
        bands = [
            band._replace(
                relative_pixel_size=pixel_sizes.get(index, grid_size) / grid_size, role=role
            )
            for index, (source, role) in enumerate(zip(sources, roles, strict=True))
            for band in source.bands
        ]
        if len(bands) != len(self.names):
            raise UserError(
                f"{sources[0].path} and the other band files of its scene have {len(bands)} bands "
                f"in total, but {len(self.names)} are expected. Check the band count of each file.",
                path=sources[0].path,
            )
        return grid._replace(
            path=self.path if self.path and grid.is_georeferenced else grid.path,
            bands=tuple(map(_rename_band, bands, self.names, strict=True)),
            has_alpha=False,
            sensor=self.sensor,
        )

    def read(self, window: Window, channels: Collection[int] | None = None) -> np.ndarray:
        """See `Raster.read`. If `channels` is given, other channels may be NaN, to save time."""
        bands = self.metadata.bands
        channels_without_nodata = [
            channel
            for channel, band in enumerate(bands)
            if band.nodata is None and band.dtype != "uint8" and band.role == ChannelRole.BAND
        ]
        required = {
            *channels_without_nodata,
            *(range(len(bands)) if channels is None else channels),
        }
        planes = np.full((len(bands), *window.shape), np.nan, np.float32)
        start = 0
        for raster in self.rasters:
            stop = start + len(raster.metadata.bands)
            if not required.isdisjoint(range(start, stop)):
                planes[start:stop] = self._read_resampled(raster, window).transpose(2, 0, 1)
            start = stop
        self._mask_zero_fill(planes, channels_without_nodata)
        return planes.transpose(1, 2, 0)

    def _mask_zero_fill(self, planes: np.ndarray, channels_without_nodata: list[int]) -> None:
        """Sets `planes` [C, H, W] to NaN where all channels without a nodata tag store 0.

        Such pixels are fill (padding outside the imaged area), which cannot be distinguished from
        data in a single band. The edge of the fill differs between resolutions, so only the finest
        channels are tested if there are several.
        """
        bands = self.metadata.bands
        finest_channels = [
            channel
            for channel in channels_without_nodata
            if bands[channel].relative_pixel_size < SAME_PIXEL_SIZE_RATIO
        ]
        channels = finest_channels if len(finest_channels) > 1 else channels_without_nodata
        if len(channels) > 1:
            zero_values = np.array([bands[channel].zero_value for channel in channels], np.float32)
            fill_mask = (planes[channels] == zero_values[:, None, None]).all(0)
            planes[:, fill_mask] = NodataRule.ALL_BANDS_ZERO.nan

    def _read_resampled(self, raster: Raster, window: Window) -> np.ndarray:
        """Reads `raster` on the stack's grid.

        Interpolation is bilinear, but excludes zeros, which may be fill. Where that leaves no
        value, the nearest neighbor is used.
        """
        source, read = raster.metadata, functools.cache(raster.read)
        resample = functools.partial(
            resampling.read_resampled, source=source, target=self.metadata, window=window
        )
        if resampling.find_pixel_offset(source, self.metadata):
            return resample(read, method=Resampling.nearest)

        def read_without_zeros(source_window: Window) -> np.ndarray:
            values = read(source_window)
            zero_values = np.array([band.zero_value for band in source.bands], np.float32)
            return np.where(values == zero_values, np.float32(np.nan), values)

        bilinear = resample(
            read if source.is_8_bit else read_without_zeros, method=Resampling.bilinear
        )
        if not (nodata_mask := np.isnan(bilinear)).any():
            return bilinear
        return np.where(nodata_mask, resample(read, method=Resampling.nearest), bilinear)


def _rename_band(band: BandMetadata, name: str | None) -> BandMetadata:
    """Replaces the description. The old one is kept in `tags.names` for conflict detection."""
    tags = band.tags
    if band.description and band.description != name:
        tags = tags._replace(names=(band.description, *tags.names))
    return band._replace(description=name, tags=tags)


def compute_relative_pixel_size(metadata: RasterMetadata, reference: RasterMetadata) -> float:
    """Returns the pixel width of a raster, in pixels of a `reference` raster of the same scene.

    Raises:
        UserError: If the footprints overlap by less than half of the smaller one or, without
            georeferencing, if the aspect ratios differ.
    """
    top, left, bottom, right = resampling.project_window_bounds(
        reference, metadata, metadata.full_window
    )
    height, width = bottom - top, right - left
    if metadata.is_georeferenced and reference.is_georeferenced:
        overlap = resampling.find_covering_window(reference, metadata, metadata.full_window)
        overlap_area = overlap.area if overlap else 0
        is_same_scene = 2 * overlap_area >= min(height * width, reference.full_window.area)
    else:
        row_count, column_count = metadata.shape
        pixel_aspect_ratio = (height / row_count) / (width / column_count)
        is_same_scene = abs(math.log(pixel_aspect_ratio)) < _MAX_LOG_ASPECT_RATIO_ERROR
    if not is_same_scene:
        raise UserError(
            f"{metadata.path} does not have the same footprint as {reference.path}. Use the files "
            "of one scene.",
            path=metadata.path,
        )
    return (height * width / metadata.full_window.area) ** 0.5


@dataclasses.dataclass(frozen=True, eq=False)
class BandSubset:
    """A `Raster` with some channels of another, masked by its alpha band unless that is selected.

    Attributes:
        raster: The source raster.
        channels: The source channel of each output channel.
        has_extra_band: Whether the source has one band more than expected. If so, a last band
            that is tagged as alpha but contains only 0 is also treated as a mask.
    """

    raster: Raster
    channels: Sequence[int]
    has_extra_band: bool = True

    @functools.cached_property
    def metadata(self) -> RasterMetadata:
        """The source's metadata with only the selected bands."""
        source = self.raster.metadata
        bands = tuple(source.bands[channel] for channel in self.channels)
        return source._replace(bands=bands, has_alpha=False)

    def read(self, window: Window) -> np.ndarray:
        """See `Raster.read`."""
        if isinstance(self.raster, BandStack):
            values = self.raster.read(window, self.channels)
        else:
            values = self.raster.read(window)
        has_alpha, last_channel = self.raster.metadata.has_alpha, values.shape[-1] - 1
        if has_alpha is None:
            has_alpha = self.has_extra_band
        if has_alpha and last_channel not in self.channels:
            is_opaque = values[..., last_channel] > 0
            values[~is_opaque] = NodataRule.MASK_BAND.nan
        return select_channels(values, self.channels)
