"""Collects the metadata that identifies each channel of a raster, and detects its sensor.

A band id is a sensor's name for a band, such as B4 or B8A. A common name is sensor-independent,
such as `red`. A positional name, as in b1, b2, ..., only numbers the channels and identifies none.
"""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msjax.core.bands import Band, find_band_by_name
from msjax.core.sensors import get_sensor_bands
from msjax.data.raster.band_tags import BandTags
from msjax.data.raster.descriptions import ParsedDescription, parse_description, parse_descriptions
from msjax.data.raster.metadata import ChannelRole, RasterMetadata

# Band descriptions that occur in the products of only one sensor.
_SENSOR_PATTERNS = {
    "sentinel2": re.compile(r"(?<![^\W_])(B8A|QA60|SCL|MSK_CLDPRB)(?![^\W_])", re.I),
    "landsat8": re.compile(r"SR_B6|ST_B10|SR_QA_AEROSOL"),
    "landsat7": re.compile(r"ST_B6|B6_VCID|SR_ATMOS_OPACITY|SR_CLOUD_QA"),
}
_PRODUCT_ID_PREFIX = re.compile(r"L[COTE]0(?P<landsat_number>[5789])_L[12]|S2[A-D]_MSIL")
# Landsat thermal bands that are inputs only if the user selects them.
_OPTIONAL_THERMAL_BAND = re.compile(r"ST_B\d|B6_VCID_2")


class ChannelIdentity(NamedTuple):
    """The metadata that identifies one channel.

    Attributes:
        names: The band description, unless it is a positional name, and then `BandTags.names`.
        band_id: A sensor's band id without zero padding, or a radar polarization.
        common_names: The common name in each of `names` that contains one.
        wavelength: The center wavelength in nanometers.
        color: GDAL's color interpretation, if no other field identifies the channel.
        role: Determines whether the channel is an input by default.
        sensor_band: The band that `band_id` denotes, if the raster's sensor is known.
    """

    names: tuple[str, ...] = ()
    band_id: str | None = None
    common_names: tuple[str, ...] = ()
    wavelength: float | None = None
    color: str | None = None
    role: ChannelRole = ChannelRole.BAND
    sensor_band: Band | None = None


class RasterIdentity(NamedTuple):
    """The channels of a raster, and its sensor if the metadata determines it."""

    channels: tuple[ChannelIdentity, ...]
    sensor: str | None


def get_channel_name(metadata: RasterMetadata, index: int) -> str:
    """Returns the description of channel `index`, or else `band1`, `band2` and so on."""
    return (metadata.bands[index].description or "").strip() or f"band{index + 1}"


def get_default_channels(metadata: RasterMetadata) -> list[int]:
    """Returns the indices of the default inputs: non-alpha channels of the lowest `ChannelRole`."""
    channels = identify_channels(metadata).channels
    if metadata.has_alpha:
        channels = channels[:-1]
    lowest_role = min(channel.role for channel in channels)
    return [index for index, channel in enumerate(channels) if channel.role == lowest_role]


def identify_channels(metadata: RasterMetadata) -> RasterIdentity:
    """Returns the identity of each channel of a raster, and its sensor."""
    bands = metadata.bands
    is_multi_file = bands[0].path != bands[-1].path
    return _build_raster_identity(
        texts=tuple((band.description or "").strip() for band in bands),
        band_tags=tuple(band.tags for band in bands),
        roles=tuple(band.role for band in bands),
        product_sensor=metadata.sensor,
        file_name_sensor=_parse_sensor(metadata.path.name),
        has_trusted_band_ids=bool(metadata.sensor or metadata.prepared_cache_key or is_multi_file),
    )


def assign_sensor_bands(
    channels: Sequence[ChannelIdentity], sensor: str
) -> tuple[ChannelIdentity, ...]:
    """Returns `channels` with `sensor_band` set wherever `band_id` is a band of `sensor`."""
    bands = get_sensor_bands(sensor)
    result = []
    for channel in channels:
        index = find_band_by_name(channel.band_id, bands) if channel.band_id else None
        result.append(channel if index is None else channel._replace(sensor_band=bands[index]))
    return tuple(result)


def _parse_sensor(file_name: str) -> str | None:
    """Returns the sensor of a product id in `file_name`, if it contains one."""
    if not (match := _PRODUCT_ID_PREFIX.search(file_name)):
        return None
    return f"landsat{match['landsat_number']}" if match["landsat_number"] else "sentinel2"


@functools.lru_cache(64)  # Nearly all files of a dataset have the same metadata.
def _build_raster_identity(
    *,
    texts: tuple[str, ...],
    band_tags: tuple[BandTags, ...],
    roles: tuple[ChannelRole, ...],
    product_sensor: str | None,
    file_name_sensor: str | None,
    has_trusted_band_ids: bool,
) -> RasterIdentity:
    descriptions = parse_descriptions(texts)
    band_texts = [
        text
        for text, description, role in zip(texts, descriptions, roles, strict=True)
        if role == ChannelRole.BAND and not description.is_quality
    ]
    # b1, b2, ... are always positional. B1, B2, ... are also positional, unless they come from a
    # product, file names or `msjax prepare`, or the raster also has other kinds of channels.
    if not has_trusted_band_ids and len(band_texts) == len(texts):
        band_texts = [text.lower() for text in band_texts]
    are_ids_positional = is_position_sequence(band_texts)
    # "Band 1, Band 2, ..." are positional, whereas "band 5, band 7" are band ids.
    are_numbers_band_ids = any(
        description.number not in (None, str(position))
        for position, description in enumerate(descriptions, 1)
    )

    channels = []
    for text, description, tags, role in zip(texts, descriptions, band_tags, roles, strict=True):
        is_positional = are_ids_positional and role == ChannelRole.BAND and description.band_id
        if description.number and are_numbers_band_ids and not description.band_id:
            description = description._replace(band_id=f"B{description.number}")
        parsed_names = {text: description} if text and not is_positional else {}
        parsed_names |= {name: parse_description(name) for name in tags.names if name != text}
        channels.append(_build_channel_identity(parsed_names, tags, role))

    sensor = product_sensor
    if not sensor and any(channel.band_id for channel in channels):
        sensor = file_name_sensor or _detect_sensor(texts)
    return RasterIdentity(
        assign_sensor_bands(channels, sensor) if sensor else tuple(channels), sensor
    )


def is_position_sequence(texts: Sequence[str]) -> bool:
    """Returns whether `texts` is exactly the positional names b1, b2, ..., bN."""
    return all(text == f"b{position}" for position, text in enumerate(texts, 1))


def _detect_sensor(texts: Sequence[str]) -> str | None:
    joined = " ".join(texts)
    return next(
        (name for name, pattern in _SENSOR_PATTERNS.items() if pattern.search(joined)), None
    )


def _build_channel_identity(
    parsed_names: Mapping[str, ParsedDescription], tags: BandTags, role: ChannelRole
) -> ChannelIdentity:
    """Merges the metadata of one channel. Earlier entries of `parsed_names` take precedence."""
    names, descriptions = tuple(parsed_names), list(parsed_names.values())
    if descriptions and descriptions[0].is_quality:
        return ChannelIdentity(names, role=ChannelRole.QUALITY)
    band_ids = (description.band_id for description in descriptions)
    wavelengths = (description.wavelength for description in descriptions)
    band_id = next(filter(None, band_ids), None)
    wavelength = tags.wavelength or next(filter(None, wavelengths), None)
    common_names = tuple(filter(None, (description.common_name for description in descriptions)))
    return ChannelIdentity(
        names=names,
        band_id=band_id,
        common_names=common_names,
        wavelength=wavelength,
        color=None if band_id or common_names or wavelength else tags.color,
        role=ChannelRole.OPTIONAL if any(map(_OPTIONAL_THERMAL_BAND.search, names)) else role,
    )
