"""Determines the bands of a dataset, and the channel index of each band in every raster.

The bands are inferred from one raster, the reference, and are then located in all others.
`DataConfig.reader_version` selects the matching rules, so that older studies keep their bands.
"""

import collections
import dataclasses
import logging
from collections.abc import Sequence

from msjax.core.bands import Band, assign_wavelengths
from msjax.data.config import DataConfig
from msjax.data.example_spec import ExampleSpec
from msjax.data.raster import band_inference, band_matching, band_matching_v1
from msjax.data.raster.band_identity import get_channel_name
from msjax.data.raster.band_stack import BandSubset
from msjax.data.raster.calibration import check_offset_tags
from msjax.data.raster.metadata import RasterMetadata

_log = logging.getLogger(__name__)
_MISMATCH_HINT = (
    "Set data.bands to bands that all files have, correct data.sensor or the file's metadata, or "
    "remove the file."
)


def assign_bands(
    sources: Sequence[ExampleSpec], config: DataConfig
) -> tuple[list[ExampleSpec], tuple[Band, ...]]:
    """Infers the bands from a reference raster, and selects them from every source.

    Returns:
        A copy of `sources` whose rasters all have the same channel order, and the bands in that
        order.

    Raises:
        UserError: If a raster lacks a band, or its metadata contradicts `config`.
    """
    all_metadata = [source.raster.metadata for source in sources]
    reference = _select_reference(all_metadata)
    bands = _infer_bands(reference, config)
    reference_descriptions = [
        reference.bands[channel].description
        for channel in _locate_bands(bands, reference, config, (), is_reference=True)
    ]
    channel_lists = [
        _locate_bands(
            bands, metadata, config, reference_descriptions, is_reference=metadata is reference
        )
        for metadata in all_metadata
    ]
    check_offset_tags(
        (metadata.path, band.is_offset_removed)
        for metadata in all_metadata
        for band in metadata.bands
    )
    _log_unused_channels(all_metadata, channel_lists)
    examples = [
        dataclasses.replace(source, raster=BandSubset(source.raster, channels))
        for source, channels in zip(sources, channel_lists, strict=True)
    ]
    return examples, bands


def _select_reference(all_metadata: Sequence[RasterMetadata]) -> RasterMetadata:
    """Returns the metadata of the reference raster, which has the most frequent band count.

    Rasters with a description for every band are preferred, then those with no alpha band, then
    those whose alpha band is unambiguous.
    """
    band_counts = collections.Counter(len(metadata.bands) for metadata in all_metadata)
    ((band_count, _),) = band_counts.most_common(1)
    return max(
        (metadata for metadata in all_metadata if len(metadata.bands) == band_count),
        key=lambda metadata: (
            all(band.description for band in metadata.bands),
            metadata.has_alpha is False,
            metadata.has_alpha is True,
        ),
    )


def _infer_bands(metadata: RasterMetadata, config: DataConfig) -> tuple[Band, ...]:
    if config.reader_version == 1:
        bands = band_matching_v1.infer_bands(metadata, config.sensor, config.bands, "data.")
    else:
        bands = band_inference.infer_bands(metadata, config.sensor, config.bands, "data.")
    if config.wavelengths:
        return assign_wavelengths(bands, config.wavelengths, "data.wavelengths")
    return bands


def _locate_bands(
    bands: Sequence[Band],
    metadata: RasterMetadata,
    config: DataConfig,
    reference_descriptions: band_matching.Descriptions,
    *,
    is_reference: bool,
) -> list[int]:
    """Returns the channel index of each of `bands` in the raster that has `metadata`."""
    if config.reader_version == 1:
        return band_matching_v1.locate_bands(
            bands, metadata, bands, _MISMATCH_HINT, reference_descriptions, key="data.bands"
        )
    return band_matching.locate_bands(
        bands,
        metadata,
        bands,
        _MISMATCH_HINT,
        reference_descriptions,
        sensor=config.sensor,
        is_explicit=bool(config.sensor or config.bands) or is_reference,
        key="data.bands",
    )


def _log_unused_channels(
    all_metadata: Sequence[RasterMetadata], channel_lists: Sequence[list[int]]
) -> None:
    names = dict.fromkeys(
        get_channel_name(metadata, channel)
        for metadata, channels in zip(all_metadata, channel_lists, strict=True)
        for channel in sorted(set(range(len(metadata.bands))).difference(channels))
    )
    if names:
        _log.info("Ignoring channels %s. Set data.bands to select the inputs.", ", ".join(names))
