"""Finds the channel index of each given band in a raster.

Throughout, a position is an index into `order`, the expected list of bands, and a channel index
refers to the raster. A band id is a sensor's name for a band, such as B4.
"""

import functools
from collections.abc import Mapping, Sequence

from msjax.core.band_names import SENTINEL2_PADDED_IDS
from msjax.core.bands import Band
from msjax.core.errors import UserError
from msjax.core.sensors import get_sensor_products
from msjax.data.raster.band_identity import (
    ChannelIdentity,
    assign_sensor_bands,
    get_channel_name,
    get_default_channels,
    identify_channels,
    is_position_sequence,
)
from msjax.data.raster.channel_comparison import (
    find_conflict,
    is_consistent_with_any_sensor,
    match_channels,
)
from msjax.data.raster.descriptions import parse_description
from msjax.data.raster.metadata import ChannelRole, RasterMetadata

type Descriptions = Sequence[str | None]

_MAX_LISTED_NAMES = 24


def format_names(names: Sequence[str]) -> str:
    """Returns `names` separated by commas. A long list is truncated."""
    listing = ", ".join(names[:_MAX_LISTED_NAMES])
    return f"{listing}, ..." if len(names) > _MAX_LISTED_NAMES else listing


def locate_bands(
    requested: Sequence[Band],
    metadata: RasterMetadata,
    order: Sequence[Band],
    hint: str,
    training_descriptions: Descriptions = (),
    *,
    sensor: str | None = None,
    is_explicit: bool = True,
    key: str = "bands",
) -> list[int]:
    """Returns the channel index of each requested band.

    Three methods are tried in turn, until one finds all bands: matching the band descriptions of
    the training rasters, matching each channel's metadata, and assuming that the channels follow
    `order`.

    Args:
        requested: A subset of `order`.
        metadata: The raster's metadata.
        order: The expected bands, in the channel order to assume for a raster without metadata.
        hint: The sentence that ends an error message, and tells the user how to fix the mismatch.
        training_descriptions: The description of each band of `order` in the training rasters.
        sensor: The sensor that the user specified for this raster.
        is_explicit: Whether `order` was specified for this raster, rather than being a default.
        key: The `UserError.key` of an error.

    Raises:
        UserError: If a band is missing, or the metadata contradicts the assignment.
    """
    order = tuple(order)
    positions = _get_positions(tuple(requested), order)
    training_positions = {
        text: position for position, text in enumerate(training_descriptions) if text
    }
    located = _locate_by_training_descriptions(metadata, order, positions, training_positions)
    if located is not None:
        return located

    channels, detected_sensor = identify_channels(metadata)
    if not (is_explicit or detected_sensor) and _has_sentinel2_ids(channels):
        channels = assign_sensor_bands(channels, "sentinel2")
    matches = match_channels(channels, order, use_colors=not is_explicit)
    is_positional = any(matches.count(position) != 1 for position in positions)
    if not is_positional:
        channel_by_position = {position: matches.index(position) for position in positions}
    elif (indices := _locate_by_position(metadata, order, sensor)) is not None:
        channel_by_position = dict(enumerate(indices))
    else:
        cause = _describe_missing_bands(metadata, order, matches)
        raise UserError(f"{metadata.path} {cause}. {hint}", key=key, path=metadata.path)

    for position, index in channel_by_position.items():
        band, channel, stored_band = order[position], channels[index], metadata.bands[index]
        conflict = find_conflict(channel, band)
        if not conflict and matches[index] not in (None, position):
            conflict = repr(stored_band.description or channel.color or channel.names)
        is_confirmed_by_metadata = (
            matches[index] == position or stored_band.description in training_positions
        )
        if not conflict and not is_confirmed_by_metadata:
            conflict = _find_positional_conflict(channel, band, is_explicit)
        if conflict:
            wavelength = f" ({band.wavelength:g} nm)" if band.wavelength else ""
            raise UserError(
                f"{stored_band.path}: channel {get_channel_name(metadata, index)!r} is {conflict}, "
                f"but band {band.name!r}{wavelength} is expected. {hint}",
                key=key,
                path=stored_band.path,
            )

    # An id such as SR_B2 denotes different bands on different sensors. One sensor must fit.
    assigned = list(channel_by_position.values())
    if is_positional and not is_consistent_with_any_sensor([channels[i] for i in assigned], order):
        actual = format_names([get_channel_name(metadata, index) for index in assigned])
        raise UserError(
            f"{metadata.path}: channels {actual} do not correspond to bands "
            f"{format_names([band.name for band in order])} on any known sensor. {hint}",
            key=key,
            path=metadata.path,
        )
    return [channel_by_position[position] for position in positions]


@functools.lru_cache(16)
def _get_positions(requested: tuple[Band, ...], order: tuple[Band, ...]) -> tuple[int, ...]:
    return tuple(order.index(band) for band in requested)


def _locate_by_training_descriptions(
    metadata: RasterMetadata,
    order: Sequence[Band],
    positions: Sequence[int],
    training_positions: Mapping[str, int],
) -> list[int] | None:
    """Returns the channel of each position, or None unless each description matches uniquely."""
    channels, detected_sensor = identify_channels(metadata)
    descriptions = [band.description for band in metadata.bands]
    if detected_sensor or len(training_positions) != len(order):
        return None
    if any(descriptions.count(text) != 1 for text in training_positions):
        return None
    channel_by_position = {
        position: descriptions.index(text) for text, position in training_positions.items()
    }
    indices = [channel_by_position[position] for position in positions]
    has_conflict = any(
        find_conflict(channels[index], order[position])
        for index, position in zip(indices, positions, strict=True)
    )
    return None if has_conflict else indices


def _has_sentinel2_ids(channels: Sequence[ChannelIdentity]) -> bool:
    return SENTINEL2_PADDED_IDS.issubset(name for channel in channels for name in channel.names)


def _locate_by_position(
    metadata: RasterMetadata, order: Sequence[Band], sensor: str | None
) -> Sequence[int] | None:
    """Returns the channel of each band of `order`, or None if the channel count is wrong."""
    channel_count, default_channels = len(metadata.bands), get_default_channels(metadata)
    if len(order) == len(default_channels):
        return default_channels
    if metadata.has_band_count(len(order)):
        return range(len(order))

    # `order` may be a subset of the channels if their descriptions are just the numbers b1 to bN.
    names = [get_channel_name(metadata, index).lower() for index in range(channel_count)]
    if not is_position_sequence(names) or identify_channels(metadata).channels[0].names:
        return None
    if sensor:
        for product in get_sensor_products(sensor):
            if len(product) == channel_count and set(order) <= set(product):
                return [product.index(band) for band in order]
    elif all(band.name.lower() in names and not band.wavelength for band in order):
        return [names.index(band.name.lower()) for band in order]
    return None


def _describe_missing_bands(
    metadata: RasterMetadata, order: Sequence[Band], matches: Sequence[int | None]
) -> str:
    """Returns the part of an error message that follows the raster's path."""
    if all(match is None for match in matches):
        return (
            f"has {len(get_default_channels(metadata))} bands, but {len(order)} are expected "
            f"({format_names([band.name for band in order])})"
        )
    missing = [band.name for position, band in enumerate(order) if matches.count(position) != 1]
    names = [get_channel_name(metadata, index) for index in range(len(metadata.bands))]
    return (
        f"has channels {format_names(names)}, among which {format_names(missing)} is missing or "
        "ambiguous"
    )


def _find_positional_conflict(
    channel: ChannelIdentity, band: Band, is_explicit: bool
) -> str | None:
    """Returns the reason why `channel` cannot be assumed to be `band` by position, or None."""
    if channel.role == ChannelRole.CATEGORICAL:
        return "a categorical raster"
    if channel.role == ChannelRole.UNIDENTIFIED and not is_explicit:
        return "not identified as imagery"
    if channel.band_id and (not is_explicit or parse_description(band.name).band_id):
        return "a different band, or a band of an unknown sensor"
    return None
