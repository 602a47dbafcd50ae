"""Compares the metadata of a raster's channels with bands, to find matches and contradictions.

A band id is a sensor's name for a band, such as B4. A common name is sensor-independent, such as
`red`, and covers a spectral range.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from msjax.core.bands import (
    COMMON_NAMES,
    RGB,
    Band,
    find_band,
    find_band_by_name,
    get_center_wavelength,
    get_spectral_range,
)
from msjax.core.sensors import SENSORS, get_sensor_bands
from msjax.data.raster.band_identity import ChannelIdentity
from msjax.data.raster.descriptions import parse_description
from msjax.data.raster.metadata import ChannelRole

_MATCH_RATIO = 1.025  # Two wavelengths with a smaller ratio denote the same band.
_CONFLICT_RATIO = 1.08  # Two wavelengths with a larger ratio denote different bands.
# The rank of each kind of match; the lowest wins. Matches by name have ranks from 0 upward.
_BAND_ID_RANK, _COMMON_NAME_RANK, _WAVELENGTH_RANK, _SPECTRAL_RANGE_RANK = 9, 10, 20, 30


class _Match(NamedTuple):
    """A band that matches a channel. A lower rank means stronger evidence."""

    rank: float
    band_index: int


@functools.lru_cache(64)
def match_channels(
    channels: tuple[ChannelIdentity, ...], bands: tuple[Band, ...], *, use_colors: bool = False
) -> tuple[int | None, ...]:
    """Returns the index in `bands` of each channel, or None if its metadata matches no band.

    If several channels match one band, those with weaker evidence than the best get None.

    Args:
        channels: The channels of a raster.
        bands: The candidate bands.
        use_colors: Whether a color interpretation counts as evidence.
    """
    matches = [_match_channel(channel, bands, use_colors) for channel in channels]
    best_ranks = {index: rank for rank, index in sorted(filter(None, matches), reverse=True)}
    return tuple(
        match.band_index if match and match.rank == best_ranks[match.band_index] else None
        for match in matches
    )


def _match_channel(
    channel: ChannelIdentity, bands: Sequence[Band], use_colors: bool
) -> _Match | None:
    if match := _match_by_name(channel, bands):
        return match
    if channel.role == ChannelRole.QUALITY:
        return None
    return (
        _match_by_band_id(channel, bands)
        or _match_by_wavelength(channel, bands)
        or _match_by_common_name(channel, bands, use_colors)
    )


def _match_by_name(channel: ChannelIdentity, bands: Sequence[Band]) -> _Match | None:
    sensor_band = channel.sensor_band
    sensor_alias = sensor_band.alias if sensor_band else None
    names = (sensor_alias, *channel.names[:1], channel.band_id, *channel.names[1:])
    # If two channels match by the same kind of name, an ordinary spectral band wins.
    role_penalty = 0 if channel.role == ChannelRole.BAND else 0.5
    for rank, name in enumerate(names):
        index = find_band_by_name(name, bands) if name else None
        # The same id denotes different bands on different satellites.
        if index is not None and not (
            sensor_band and _is_different_band(sensor_band, bands[index])
        ):
            return _Match(rank + role_penalty, index)
    return None


def _match_by_band_id(channel: ChannelIdentity, bands: Sequence[Band]) -> _Match | None:
    """Matches a band that has no wavelength, and whose name contains the channel's id."""
    if not channel.band_id:
        return None
    for index, band in enumerate(bands):
        has_same_id = channel.band_id == parse_description(band.name).band_id
        if has_same_id and not get_center_wavelength(band):
            return _Match(_BAND_ID_RANK, index)
    return None


def _match_by_wavelength(channel: ChannelIdentity, bands: Sequence[Band]) -> _Match | None:
    sensor_band = channel.sensor_band
    wavelength = channel.wavelength or (sensor_band.wavelength if sensor_band else None)
    if not wavelength or (sensor_band and sensor_band.has_name("pan")):
        return None
    candidates = [
        (_compute_ratio(wavelength, center), index)
        for index, band in enumerate(bands)
        if (center := get_center_wavelength(band)) and _is_near(wavelength, band, _MATCH_RATIO)
    ]
    if not candidates:
        return None
    ratio, index = min(candidates)
    return _Match(_WAVELENGTH_RANK + ratio, index)


def _match_by_common_name(
    channel: ChannelIdentity, bands: Sequence[Band], use_colors: bool
) -> _Match | None:
    for name in filter(None, (*channel.common_names, channel.color if use_colors else None)):
        if (index := find_band(name, bands)) is not None:
            rank = _COMMON_NAME_RANK if bands[index].has_name(name) else _SPECTRAL_RANGE_RANK
            return _Match(rank, index)
    return None


def find_conflict(channel: ChannelIdentity, band: Band) -> str | None:
    """Returns a phrase that describes the metadata of `channel` that contradicts `band`, if any."""
    if channel.role == ChannelRole.QUALITY and not parse_description(band.name).is_quality:
        return f"the quality layer {channel.names[0]!r}"
    if channel.wavelength and not _is_near(channel.wavelength, band, _CONFLICT_RATIO):
        return f"{channel.wavelength:g} nm"
    if channel.sensor_band and _is_different_band(channel.sensor_band, band):
        return f"{channel.sensor_band.name} ({channel.sensor_band.wavelength:g} nm)"
    center = get_center_wavelength(band)
    if center and channel.band_id and not channel.band_id.startswith("B"):
        return f"the radar polarization {channel.band_id}"
    for name in filter(None, (*channel.common_names, channel.color)):
        if (
            name in RGB
            and channel.wavelength
            and not _is_near(channel.wavelength, Band(name), _CONFLICT_RATIO)
        ):
            return f"{name} by name but {channel.wavelength:g} nm by wavelength"
        if (
            center
            and not band.has_name(name)
            and not COMMON_NAMES[name].contains_wavelength(center)
        ):
            return f"{name} by color interpretation" if channel.color else name
    return None


def is_consistent_with_any_sensor(
    channels: Sequence[ChannelIdentity], bands: Sequence[Band]
) -> bool:
    """Returns whether the band ids of `channels` denote `bands`, in order, on some known sensor.

    It is also True if no sensor has all these ids, because nothing then contradicts `bands`.
    """
    expected_bands = [
        (channel.band_id, band)
        for channel, band in zip(channels, bands, strict=True)
        if channel.band_id
    ]
    has_candidate_sensor = False
    for sensor_bands in map(get_sensor_bands, SENSORS):
        pairs = [
            (sensor_bands[index], band)
            for band_id, band in expected_bands
            if (index := find_band_by_name(band_id, sensor_bands)) is not None
        ]
        if len(pairs) == len(expected_bands):
            has_candidate_sensor = True
            if not any(_is_different_band(sensor_band, band) for sensor_band, band in pairs):
                return True
    return not has_candidate_sensor


def _compute_ratio(first: float, second: float) -> float:
    return max(first, second) / min(first, second)


def _is_near(wavelength: float, band: Band, max_ratio: float) -> bool:
    """Returns whether `wavelength` is in the band's spectral range or close to its center.

    It is True for a band that has no center wavelength.
    """
    spectral_range, center = get_spectral_range(band), get_center_wavelength(band)
    if spectral_range and spectral_range.contains_wavelength(wavelength):
        return True
    return center is None or _compute_ratio(wavelength, center) < max_ratio


def _is_different_band(sensor_band: Band, band: Band) -> bool:
    """Returns whether two bands differ in wavelength, or only one of them is panchromatic."""
    if sensor_band.has_name("pan") != band.has_name("pan") and get_center_wavelength(band):
        return True
    return not _is_near(sensor_band.wavelength or 1, band, _CONFLICT_RATIO)
