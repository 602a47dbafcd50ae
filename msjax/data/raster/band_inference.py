"""Infers which bands a raster has, from the user's names, a sensor, or the raster's metadata.

A band id is a sensor's name for a band, such as B4. A common name is sensor-independent, such as
`red`, and has a nominal (typical) wavelength. A sensor's products are its standard band lists.
"""

import dataclasses
from collections.abc import Sequence

from msjax.core.band_names import resolve_band_names
from msjax.core.bands import COMMON_NAMES, Band, assign_wavelengths, find_band, find_band_by_name
from msjax.core.errors import UserError
from msjax.core.sensors import get_sensor_bands, get_sensor_products
from msjax.data.raster.band_identity import (
    ChannelIdentity,
    get_channel_name,
    get_default_channels,
    identify_channels,
)
from msjax.data.raster.channel_comparison import find_conflict, match_channels
from msjax.data.raster.descriptions import parse_description, parse_descriptions
from msjax.data.raster.metadata import ChannelRole, RasterMetadata

# Common names that are also used outside the STAC standard, so they do not imply its wavelengths.
_GENERIC_NAMES = frozenset(
    {
        "red",
        "green",
        "blue",
        "nir",
        "coastal",
        "yellow",
        "rededge",
        "pan",
        "swir1",
        "swir2",
        "thermal",
    }
)


def infer_bands(
    metadata: RasterMetadata, sensor: str | None, names: Sequence[str], key_prefix: str
) -> tuple[Band, ...]:
    """Returns the bands of a raster: from `names`, else from `sensor`, else from its metadata.

    Args:
        metadata: The raster's metadata.
        sensor: The sensor that the user specified, if any.
        names: The band names that the user specified, if any.
        key_prefix: For error messages: `data.` for config keys, or empty for Python arguments.

    Raises:
        UserError: If a name or the sensor is unknown, the sensor contradicts the metadata, or
            neither is given and one of a scene's single-band files cannot be identified as imagery.
    """
    if sensor:
        get_sensor_products(sensor, format_key(key_prefix, "sensor"))  # Rejects an unknown sensor.
    if names:
        return _resolve_names(metadata, sensor, names, format_key(key_prefix, "bands"))
    if sensor:
        _check_sensor(metadata, sensor, key_prefix)
        return _infer_from_sensor(metadata, sensor)
    _check_files_are_imagery(metadata, key_prefix)
    return _infer_from_metadata(metadata)


def format_key(key_prefix: str, text: str) -> str:
    """Returns `text`, such as `bands` or `sensor=naip`, formatted for an error message.

    Args:
        key_prefix: `data.` for a config key, or empty for a Python argument, which gets backticks.
        text: The name, with or without a value.
    """
    return key_prefix + text if key_prefix else f"`{text}`"


def _resolve_names(
    metadata: RasterMetadata, sensor: str | None, names: Sequence[str], key: str
) -> tuple[Band, ...]:
    """Returns a band for each name: a band of the sensor, or a described channel such as `dem`."""
    channels, detected_sensor = identify_channels(metadata)
    if not (effective_sensor := sensor or detected_sensor):
        return _resolve_names_without_sensor(names, key)
    sensor_bands = get_sensor_bands(effective_sensor)
    described_bands = [Band(name) for channel in channels for name in channel.names]
    band_id_by_description = {
        name: parse_description(name).band_id
        for name in names
        if find_band_by_name(name, described_bands) is not None
    }
    # A description that contains one of the sensor's ids, such as SR_B2, is replaced by the id.
    replacements = {
        name: band_id
        for name, band_id in band_id_by_description.items()
        if band_id and find_band_by_name(band_id, sensor_bands) is not None
    }
    names = [replacements.get(name, name) for name in names]
    sensor_names = [
        name
        for name in names
        if find_band(name, sensor_bands) is not None or name not in band_id_by_description
    ]
    if not sensor and any(find_band(name, sensor_bands) is None for name in sensor_names):
        return _resolve_names_without_sensor(names, key)
    resolved = resolve_band_names(sensor_names, effective_sensor, key)
    band_by_name = dict(zip(sensor_names, resolved, strict=True))
    resolve_band_names(names, None, key)  # Rejects a duplicate name.
    return tuple(band_by_name.get(name, Band(name)) for name in names)


def _resolve_names_without_sensor(names: Sequence[str], key: str) -> tuple[Band, ...]:
    common_names = [description.common_name for description in parse_descriptions(names)]
    bands = _add_aliases(resolve_band_names(names, None, key), common_names)
    return _add_nominal_wavelengths(bands, common_names)


def _get_default_identities(metadata: RasterMetadata) -> tuple[ChannelIdentity, ...]:
    """Returns the identity of each channel that is an input by default."""
    channels = identify_channels(metadata).channels
    return tuple(channels[index] for index in get_default_channels(metadata))


def _check_sensor(metadata: RasterMetadata, sensor: str, key_prefix: str) -> None:
    """Raises `UserError` if a band id denotes different bands on `sensor` and the detected one."""
    sensor_bands = get_sensor_bands(sensor)
    for channel in _get_default_identities(metadata):
        if not (detected_band := channel.sensor_band):
            continue
        index = find_band_by_name(detected_band.name, sensor_bands)
        if index is not None and find_conflict(
            ChannelIdentity(sensor_band=detected_band), sensor_bands[index]
        ):
            raise UserError(
                f"{format_key(key_prefix, f'sensor={sensor}')} contradicts {metadata.path}, which "
                f"is a {identify_channels(metadata).sensor} product. Correct or unset the sensor.",
                key=f"{key_prefix}sensor",
                path=metadata.path,
            )


def _infer_from_sensor(metadata: RasterMetadata, sensor: str) -> tuple[Band, ...]:
    """Returns the bands of `sensor` that the raster's channels match.

    That requires that most channels match a band, and that no two match the same one. Otherwise
    the result is the sensor's product with the nearest band count.
    """
    sensor_bands, channels = get_sensor_bands(sensor), _get_default_identities(metadata)
    matches = match_channels(channels, sensor_bands)
    matched_indices = [index for index in matches if index is not None]
    nearest_product = min(
        get_sensor_products(sensor), key=lambda product: abs(len(product) - len(channels))
    )
    is_complete_product = len(nearest_product) == len(channels) and all(
        not channel.names if index is None else sensor_bands[index] == band
        for channel, index, band in zip(channels, matches, nearest_product, strict=True)
    )
    is_majority_matched = 2 * len(matched_indices) > len(channels)
    has_duplicates = len(set(matched_indices)) < len(matched_indices)
    if is_complete_product or not is_majority_matched or has_duplicates:
        return nearest_product
    return tuple(sensor_bands[index] for index in sorted(matched_indices))


def _check_files_are_imagery(metadata: RasterMetadata, key_prefix: str) -> None:
    """Raises `UserError` if a stacked file may not be imagery, except in a satellite product."""
    if metadata.sensor:
        return
    for band in metadata.bands:
        if band.role in (ChannelRole.UNIDENTIFIED, ChannelRole.CATEGORICAL):
            names = ",".join(
                get_channel_name(metadata, index) for index in get_default_channels(metadata)
            )
            raise UserError(
                f"{band.path} is next to the band files, but may contain labels or other data "
                f"that is not imagery. Set {format_key(key_prefix, f'bands={names}')} to exclude "
                f"it, or append {band.description} to that list to use it as an input.",
                key=f"{key_prefix}bands",
                path=band.path,
            )


def _infer_from_metadata(metadata: RasterMetadata) -> tuple[Band, ...]:
    indices, channels = get_default_channels(metadata), _get_default_identities(metadata)
    names = [
        _choose_band_name(metadata, index, channel)
        for index, channel in zip(indices, channels, strict=True)
    ]
    try:
        bands = list(resolve_band_names(names))
    except UserError:  # Duplicate descriptions cannot serve as names.
        bands = [Band(f"band{index + 1}") for index in indices]
    for position, channel in enumerate(channels):
        if channel.sensor_band and bands[position].name == channel.sensor_band.name:
            bands[position] = channel.sensor_band
    common_names = [next(iter(channel.common_names), channel.color) for channel in channels]
    bands = _add_tagged_wavelengths(_add_aliases(bands, common_names), channels)
    return _add_nominal_wavelengths(bands, common_names)


def _choose_band_name(metadata: RasterMetadata, index: int, channel: ChannelIdentity) -> str:
    """Returns the first available of: sensor's band id, description, name tag, color, `bandN`."""
    if channel.sensor_band:
        return channel.sensor_band.name
    if not metadata.bands[index].description and (tag := next(iter(channel.names), channel.color)):
        return tag
    return get_channel_name(metadata, index)


def _add_aliases(bands: Sequence[Band], common_names: Sequence[str | None]) -> list[Band]:
    """Sets each missing alias to the band's common name, if no other band has that name."""
    result = []
    for band, name in zip(bands, common_names, strict=True):
        is_unique = (
            name and common_names.count(name) == 1 and find_band_by_name(name, bands) is None
        )
        result.append(
            dataclasses.replace(band, alias=name) if is_unique and not band.alias else band
        )
    return result


def _add_tagged_wavelengths(
    bands: Sequence[Band], channels: Sequence[ChannelIdentity]
) -> list[Band]:
    """Copies the wavelength of each channel that is not a band of a detected sensor."""
    wavelengths = {
        position: channel.wavelength
        for position, channel in enumerate(channels)
        if channel.wavelength and not channel.sensor_band
    }
    result = list(bands)
    if wavelengths:
        tagged_bands = [bands[position] for position in wavelengths]
        updated_bands = assign_wavelengths(tagged_bands, list(wavelengths.values()))
        for position, band in zip(wavelengths, updated_bands, strict=True):
            result[position] = band
    return result


def _add_nominal_wavelengths(
    bands: Sequence[Band], common_names: Sequence[str | None]
) -> tuple[Band, ...]:
    """Fills in missing wavelengths if any of `common_names` is specific to STAC.

    If no band is named nir, nir08 gets that alias.
    """
    if _GENERIC_NAMES.issuperset(filter(None, common_names)):
        return tuple(bands)
    result = [
        dataclasses.replace(band, wavelength=COMMON_NAMES[name].center)
        if name and not band.wavelength
        else band
        for band, name in zip(bands, common_names, strict=True)
    ]
    if find_band_by_name("nir", result) is None and "nir08" in common_names:
        index = common_names.index("nir08")
        result[index] = dataclasses.replace(result[index], alias="nir")
    return tuple(result)
