"""Linear conversions of raster values, and the user's overrides of scale and offset.

A `Calibration` is the scale and offset of one band. A `Conversion` has one for each band.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from msjax.core.errors import UserError
from msjax.data.measures import Calibration
from msjax.data.raster.metadata import BandMetadata, Raster, RasterMetadata
from msjax.data.raster.window import Window

type Conversion = tuple[Calibration, ...]


class OptionNames(NamedTuple):
    """The config keys or Python arguments that override a raster's scale and offset."""

    scale: str
    offset: str


CONFIG_KEYS = OptionNames("data.scale", "data.offset")
ARGUMENT_NAMES = OptionNames("data_scale", "data_offset")


def format_option(key: str, value: float | None = None) -> str:
    """Returns `key` or `key=value` for a message, in backticks unless it is a dotted config key."""
    text = key if value is None else f"{key}={value:g}"
    return text if "." in key else f"`{text}`"


@dataclasses.dataclass(frozen=True, eq=False)
class ConvertedRaster:
    """A `Raster` that applies a linear conversion to each band of another."""

    raster: Raster
    conversion: Conversion

    @functools.cached_property
    def metadata(self) -> RasterMetadata:
        """The source's metadata, with the conversion composed into each band's scale and offset."""
        source = self.raster.metadata
        bands = tuple(
            band._replace(
                scale=band.scale * scale, offset=band.offset * scale + offset, is_physical=True
            )
            for band, (scale, offset) in zip(source.bands, self.conversion, strict=True)
        )
        return source._replace(bands=bands)

    def read(self, window: Window) -> np.ndarray:
        """Returns the converted values [H, W, C] of `window`."""
        scales, offsets = np.array(self.conversion, np.float32).T
        return self.raster.read(window) * scales + offsets


def is_identity(conversion: Sequence[Calibration]) -> bool:
    """Returns whether `conversion` leaves every band unchanged."""
    return all(calibration == Calibration() for calibration in conversion)


def has_physical_units(bands: Sequence[BandMetadata]) -> bool:
    """Returns whether metadata or an override defines the units of any of `bands`."""
    return any(band.is_physical for band in bands)


def replace_calibration(
    bands: Sequence[BandMetadata], calibrations: Sequence[Calibration]
) -> Conversion:
    """Returns the conversion that replaces each band's scale and offset with `calibrations`."""
    return tuple(
        Calibration(scale / band.scale, offset - band.offset * scale / band.scale)
        for band, (scale, offset) in zip(bands, calibrations, strict=True)
    )


def select_override_values(
    values: Sequence[float], key: str, channels: Sequence[int], channel_count: int
) -> tuple[float, ...]:
    """Returns the scale or offset override of each of `channels`, or () if `values` is empty.

    Args:
        values: One number for all channels, one for each channel of the file, or one for each of
            `channels`. Several numbers are in file order.
        key: The config key or argument that `values` came from. A scale must be positive.
        channels: The indices of the file's channels that are read.
        channel_count: The number of channels in the file.

    Raises:
        UserError: If a value is invalid, or the number of values matches none of those forms.
    """
    values = tuple(map(float, np.ravel(values)))
    is_scale = key.endswith("scale")
    if not all(math.isfinite(value) and (value > 0 or not is_scale) for value in values):
        requirement = "positive" if is_scale else "finite"
        raise UserError(
            f"{format_option(key)} must contain {requirement} numbers; got {list(values)}.", key=key
        )
    if len(values) <= 1:
        return values * len(channels)
    if len(values) == channel_count:
        return tuple(values[channel] for channel in channels)
    if len(values) != len(channels):
        raise UserError(
            f"{format_option(key)} has {len(values)} values for {channel_count} bands. Give one "
            "value, or one for each band in file order.",
            key=key,
        )
    values_by_channel = dict(zip(sorted(channels), values, strict=True))
    return tuple(values_by_channel[channel] for channel in channels)


def apply_unit_overrides(
    raster: Raster, scales: Sequence[float], offsets: Sequence[float]
) -> Raster:
    """Returns a raster whose values are `stored * scale + offset`.

    Overriding only the scale resets the offset to 0, and overriding only the offset resets the
    scale to 1. If the override equals the metadata's value, the metadata's other value is kept.

    Args:
        raster: The source.
        scales: One for each band, or empty if the scale is not overridden.
        offsets: One for each band, or empty if the offset is not overridden.
    """
    overrides = {
        name: values for name, values in (("scale", scales), ("offset", offsets)) if len(values)
    }
    if not overrides:
        return raster
    bands = raster.metadata.bands
    calibrations = []
    for channel, band in enumerate(bands):
        band_overrides = {name: values[channel] for name, values in overrides.items()}
        declared = band.calibration or Calibration()
        matches_metadata = all(
            math.isclose(value, getattr(declared, name), rel_tol=1e-6)
            for name, value in band_overrides.items()
        )
        calibrations.append(declared if matches_metadata else Calibration(**band_overrides))
    return ConvertedRaster(raster, replace_calibration(bands, calibrations))
