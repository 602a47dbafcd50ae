"""Converts rasters to the bands, units, preprocessing and pixel size that a model was trained on.

The model's input contract records these properties of its training data. The unit check compares
the input's values with the contract, and converts or rejects an input that has other units.
"""

import contextlib
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from msjax.core.bands import Band
from msjax.core.errors import UserError
from msjax.data.config import PrepareConfig
from msjax.data.contract.calibration import (
    ARGUMENT_NAMES,
    apply_unit_overrides,
    select_override_values,
)
from msjax.data.contract.preprocessing import has_8_bit_output
from msjax.data.contract.units import UnitCheck, convert_units
from msjax.data.raster.band_identity import get_channel_name
from msjax.data.raster.band_stack import BandSubset
from msjax.data.raster.metadata import Raster
from msjax.data.raster.preprocessing import align_and_pansharpen, convert_to_8_bit
from msjax.data.raster.resampling import resize_image
from msjax.models.band_lookup import find_channels
from msjax.models.input_contract import get_input_contract
from msjax.models.input_overrides import InputOverrides
from msjax.models.input_preprocessing import get_pending_preprocessing
from msjax.models.input_shape import compute_chip_shape, compute_scene_shape
from msjax.models.metadata import ModelMetadata

_log = logging.getLogger(__name__)

# The side in pixels of the windows that the unit check samples, unless the model's tiles set it.
_DEFAULT_WINDOW_SIDE = 256


class ModelInput(NamedTuple):
    """An input that satisfies a model's contract.

    Attributes:
        raster: The input with the model's bands, units and preprocessing, not yet resampled.
        shape: The height and width at which it has the model's pixel size.
    """

    raster: Raster
    shape: tuple[int, int]


def apply_input_contract(
    metadata: ModelMetadata,
    rasters: Sequence[Raster],
    overrides: InputOverrides,
    *,
    pans: Sequence[Raster | None] = (),
    as_scenes: bool,
) -> list[ModelInput]:
    """Returns each raster with a model's bands, units and preprocessing, and its target shape.

    The units of all `rasters` are tested jointly, since more files give more evidence.

    Args:
        metadata: The model's metadata.
        rasters: The input.
        overrides: The user's overrides of the rasters' metadata.
        pans: The panchromatic band of each raster, if the training scenes were pansharpened.
        as_scenes: True if a class map is predicted for each raster; False if each is one chip.

    Raises:
        UserError: If a raster cannot be converted, or its conversion is ambiguous.
    """
    pans = pans or [None] * len(rasters)
    configs = [
        get_pending_preprocessing(
            metadata,
            raster.metadata,
            has_pan=pan is not None,
            has_unit_overrides=overrides.has_unit_overrides,
            is_scene=as_scenes,
        )
        for raster, pan in zip(rasters, pans, strict=True)
    ]
    bands, subsets = _select_bands(metadata, rasters, overrides, configs)
    rasters = [
        _apply_overrides(align_and_pansharpen(subset, bands, pan, config), subset, overrides)
        for subset, pan, config in zip(subsets, pans, configs, strict=True)
    ]
    if metadata.contract is None:  # The units are then known only for the model's input bands.
        rasters = [BandSubset(raster, _get_model_channels(metadata, bands)) for raster in rasters]
        bands = metadata.bands
    check = create_unit_check(metadata, bands, overrides)
    rasters = _convert_to_model_units(metadata, rasters, configs, check, as_scenes=as_scenes)

    compute_shape = compute_scene_shape if as_scenes else compute_chip_shape
    model_inputs = []
    for raster, config in zip(rasters, configs, strict=True):
        prepared = convert_to_8_bit(raster, config)
        shape = compute_shape(metadata, prepared.metadata, overrides)
        model_channels = _get_model_channels(metadata, bands)
        model_inputs.append(ModelInput(BandSubset(prepared, model_channels), shape))
    return model_inputs


def create_unit_check(
    metadata: ModelMetadata, bands: Sequence[Band], overrides: InputOverrides
) -> UnitCheck:
    """Returns the unit check for an input whose channels are `bands`, a superset of the model's."""
    return UnitCheck(
        contract=get_input_contract(metadata, bands),
        bands=bands,
        used_channels=_get_model_channels(metadata, bands),
        option_names=ARGUMENT_NAMES,
        has_unit_overrides=overrides.has_unit_overrides,
    )


def read_input(metadata: ModelMetadata, model_input: ModelInput) -> tuple[np.ndarray, np.ndarray]:
    """Reads an entire input, and returns its normalized pixels [H, W, C] and valid mask [H, W]."""
    raster, shape = model_input
    if metadata.task.is_segmentation:
        shape = metadata.get_resized_shape(shape)
    return metadata.scaling.apply(resize_image(raster.read(raster.metadata.full_window), shape))


def _get_model_channels(metadata: ModelMetadata, bands: Sequence[Band]) -> list[int]:
    """Returns the index in `bands` of each of the model's input bands."""
    return [bands.index(band) for band in metadata.bands]


def _select_bands(
    metadata: ModelMetadata,
    rasters: Sequence[Raster],
    overrides: InputOverrides,
    configs: Sequence[PrepareConfig],
) -> tuple[tuple[Band, ...], list[BandSubset]]:
    """Returns the bands to read, and each raster with those bands as its channels.

    Pansharpening and co-registration need every band of the training files. More bands also make
    the unit check more sensitive, so unused bands are read too if all rasters have them.
    """
    file_bands = metadata.file_bands
    if any(config.align or config.pan for config in configs):
        return file_bands, _create_subsets(file_bands, metadata, rasters, overrides)
    subsets = _create_subsets(metadata.bands, metadata, rasters, overrides)
    _log_unused_channels(subsets[0])
    if metadata.contract is None or len(metadata.bands) == len(file_bands):
        return metadata.bands, subsets

    with contextlib.suppress(UserError):
        return file_bands, _create_subsets(file_bands, metadata, rasters, overrides)
    available_bands = tuple(
        band
        for band in file_bands
        if band in metadata.bands or _has_band(rasters[0], band, metadata, overrides)
    )
    with contextlib.suppress(UserError):
        return available_bands, _create_subsets(available_bands, metadata, rasters, overrides)
    return metadata.bands, subsets


def _create_subsets(
    bands: Sequence[Band],
    metadata: ModelMetadata,
    rasters: Sequence[Raster],
    overrides: InputOverrides,
) -> list[BandSubset]:
    """Returns each raster with `bands` as its channels, or raises `UserError` if one is missing."""
    expected_band_count = len(overrides.bands or metadata.file_bands)
    return [
        BandSubset(
            raster,
            find_channels(bands, metadata, raster.metadata, overrides.sensor, overrides.bands),
            has_extra_band=len(raster.metadata.bands) > expected_band_count,
        )
        for raster in rasters
    ]


def _has_band(
    raster: Raster, band: Band, metadata: ModelMetadata, overrides: InputOverrides
) -> bool:
    try:
        find_channels([band], metadata, raster.metadata, overrides.sensor, overrides.bands)
    except UserError:
        return False
    return True


def _log_unused_channels(subset: BandSubset) -> None:
    source = subset.raster.metadata
    if unused_channels := sorted(set(range(len(source.bands))).difference(subset.channels)):
        names = ", ".join(get_channel_name(source, channel) for channel in unused_channels)
        _log.info("The model does not read the channels %s.", names)


def _apply_overrides(raster: Raster, subset: BandSubset, overrides: InputOverrides) -> Raster:
    """Applies the scale and offset overrides to `raster`, which has the channels of `subset`."""
    channels, channel_count = subset.channels, len(subset.raster.metadata.bands)
    return apply_unit_overrides(
        raster,
        select_override_values(overrides.scale, ARGUMENT_NAMES.scale, channels, channel_count),
        select_override_values(overrides.offset, ARGUMENT_NAMES.offset, channels, channel_count),
    )


def _convert_to_model_units(
    metadata: ModelMetadata,
    rasters: Sequence[Raster],
    configs: Sequence[PrepareConfig],
    check: UnitCheck,
    *,
    as_scenes: bool,
) -> list[Raster]:
    """Returns `rasters` in the model's units. Rasters that need no unit check are unchanged."""
    checked_rasters = [
        raster
        for raster, config in zip(rasters, configs, strict=True)
        if _needs_unit_check(metadata, config)
    ]
    window_shape = (metadata.window_shape or metadata.shape) if as_scenes else None
    window_side = max(window_shape) if window_shape else _DEFAULT_WINDOW_SIDE
    converted_rasters = convert_units(checked_rasters, check, window_side)
    replacements = dict(zip(checked_rasters, converted_rasters, strict=True))
    return [replacements.get(raster, raster) for raster in rasters]


def _needs_unit_check(metadata: ModelMetadata, pending_config: PrepareConfig) -> bool:
    """Returns whether the model's input depends on units that can be checked.

    For a model whose preprocessing converts to 8 bits, that requires a pending conversion with a
    fixed white level (`white`) and no percentile stretch (`clip`). It also requires a stored
    contract, which is the only record of the units before that conversion.
    """
    if not has_8_bit_output(metadata.prepare):
        return True
    return bool(metadata.contract and pending_config.white and not pending_config.clip)
