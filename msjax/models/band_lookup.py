"""Finds a model's bands among the channels of an input raster.

A model keeps its reader version: the version of the file reading rules that it was trained with.
"""

import re
from collections.abc import Sequence

from msjax.core.bands import COMMON_NAMES, Band, find_equivalent_band, get_center_wavelength
from msjax.core.errors import UserError
from msjax.data.raster import band_matching, band_matching_v1
from msjax.data.raster.band_identity import ChannelIdentity, identify_channels
from msjax.data.raster.band_inference import infer_bands
from msjax.data.raster.channel_comparison import match_channels
from msjax.data.raster.descriptions import parse_description
from msjax.data.raster.metadata import RasterMetadata
from msjax.models.metadata import ModelMetadata

_FIX_MESSAGE = "Identify the file's bands with `bands` or `sensor`."
_POSITIONAL_NAME = re.compile(r"band\d+")  # The generated name of a band that has no description.


def find_channels(
    requested_bands: Sequence[Band],
    metadata: ModelMetadata,
    raster_metadata: RasterMetadata,
    sensor: str | None,
    bands: Sequence[str],
) -> list[int]:
    """Returns the channel index of each of `requested_bands` in a raster.

    Args:
        requested_bands: Bands of the model's training files.
        metadata: The model's metadata.
        raster_metadata: The raster's metadata.
        sensor: The raster's sensor, if the user set it.
        bands: The names of the raster's bands in file order, if the user set them.

    Raises:
        UserError: If a band is missing, or its channel is ambiguous.
    """
    has_overrides = bool(sensor or bands)
    if not has_overrides and _has_only_selected_bands(requested_bands, metadata, raster_metadata):
        return list(range(len(requested_bands)))
    channels = None
    if metadata.reader_version == 1:
        channels = _find_version1_channels(
            requested_bands, metadata, raster_metadata, sensor, bands
        )
    if has_overrides:
        return channels or _find_named_channels(requested_bands, raster_metadata, sensor, bands)

    channels = channels or band_matching.locate_bands(
        requested_bands,
        raster_metadata,
        metadata.file_bands,
        _FIX_MESSAGE,
        metadata.file_descriptions,
        is_explicit=False,
    )
    if metadata.reader_version > 1:
        _check_order_is_unambiguous(metadata, raster_metadata)
    if raster_metadata.has_alpha and len(raster_metadata.bands) - 1 in channels:
        names = band_matching.format_names([band.name for band in metadata.file_bands])
        raise _create_band_error(
            raster_metadata, f"its last band is an alpha mask, but the model expects {names}."
        )
    return channels


def _find_named_channels(
    requested_bands: Sequence[Band],
    raster_metadata: RasterMetadata,
    sensor: str | None,
    bands: Sequence[str],
) -> list[int]:
    """Returns the channels of `requested_bands` in a raster that `sensor` or `bands` describes."""
    file_bands = infer_bands(raster_metadata, sensor, bands, "")
    equivalents = [_match_band(band, file_bands) for band in requested_bands]
    return band_matching.locate_bands(
        equivalents, raster_metadata, file_bands, _FIX_MESSAGE, sensor=sensor
    )


def _find_version1_channels(
    requested_bands: Sequence[Band],
    metadata: ModelMetadata,
    raster_metadata: RasterMetadata,
    sensor: str | None,
    bands: Sequence[str],
) -> list[int] | None:
    """Returns the channels by reader version 1's rules, or None if those rules do not apply.

    They apply if they find every band, and each channel's description occurs in the training files.
    """
    file_bands, descriptions = metadata.file_bands, metadata.file_descriptions
    try:
        if sensor or bands:
            file_bands = band_matching_v1.infer_bands(raster_metadata, sensor, bands, "")
            descriptions = ()
            requested_bands = [_match_band(band, file_bands) for band in requested_bands]
        channels = band_matching_v1.locate_bands(
            requested_bands, raster_metadata, file_bands, _FIX_MESSAGE, descriptions
        )
    except UserError:
        return None
    channel_descriptions = {raster_metadata.bands[channel].description for channel in channels}
    return channels if channel_descriptions <= set(metadata.file_descriptions) else None


def _match_band(band: Band, file_bands: Sequence[Band]) -> Band:
    """Returns the entry of `file_bands` that matches `band` by name, or else by wavelength."""
    index = find_equivalent_band(band, file_bands)
    if index is None:
        identity = ChannelIdentity(wavelength=get_center_wavelength(band))
        (index,) = match_channels((identity,), tuple(file_bands))
    if index is None:
        names = band_matching.format_names([file_band.name for file_band in file_bands])
        raise UserError(
            f"The model needs the band {band.name!r}, which is not among {names}. {_FIX_MESSAGE}",
            key="bands",
        )
    return file_bands[index]


def _has_only_selected_bands(
    requested_bands: Sequence[Band], metadata: ModelMetadata, raster_metadata: RasterMetadata
) -> bool:
    """Returns whether a raster without band names can be read as exactly `requested_bands`.

    This applies to a model that was trained on a selected subset of its files' bands. The raster
    must have that many bands, and the model must read them in the order of its training files.
    """
    if not metadata.has_chosen_bands:
        return False
    file_bands = metadata.file_bands
    indices = [file_bands.index(band) for band in requested_bands if band in file_bands]
    if len(raster_metadata.bands) != len(indices) or indices != sorted(indices):
        return False
    if metadata.reader_version == 1:
        return not any(band.description for band in raster_metadata.bands)
    return set(identify_channels(raster_metadata).channels) == {ChannelIdentity()}


def _check_order_is_unambiguous(metadata: ModelMetadata, raster_metadata: RasterMetadata) -> None:
    """Raises `UserError` if unnamed bands would be matched by position to alphabetized bands.

    Single-band files are stacked in alphabetical order (blue, green, nir, red), which is rarely the
    band order of a multiband file.
    """
    raster_names = [band.description for band in raster_metadata.bands]
    model_names = [band.name for band in metadata.file_bands]
    is_identified = any(
        channel.band_id or channel.common_names or channel.wavelength or channel.color
        for channel in identify_channels(raster_metadata).channels
    )
    if _is_alphabetical(metadata.file_descriptions) and not is_identified:
        cause = "its bands have no names, and the model's are in alphabetical order"
    elif _is_alphabetical(raster_names) and all(map(_POSITIONAL_NAME.fullmatch, model_names)):
        cause = "its bands are in alphabetical order, and the model's have only positions"
    else:
        return
    raise _create_band_error(
        raster_metadata, f"{cause} ({', '.join(model_names)}), so the two orders may differ."
    )


def _is_alphabetical(descriptions: band_matching.Descriptions) -> bool:
    """Returns whether the bands' common names are in alphabetical, but not spectral, order."""
    names = [name for text in descriptions if (name := parse_description(text).common_name)]
    wavelengths = [COMMON_NAMES[name].center for name in names]
    is_spectral_order = sorted(wavelengths) in (wavelengths, wavelengths[::-1])
    return names == sorted(names) and not is_spectral_order


def _create_band_error(raster_metadata: RasterMetadata, cause: str) -> UserError:
    path = raster_metadata.path
    return UserError(f"{path}: {cause} {_FIX_MESSAGE}", key="bands", path=path)
