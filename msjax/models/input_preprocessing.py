"""Determines which of the training data's preprocessing steps an input still needs.

The `prepare` stage co-registers bands, pansharpens and converts to 8 bits. A file that it wrote is
"prepared", and any other file is "raw". `metadata.prepare` is set if the model's own study ran
these steps, and `metadata.contract.preprocessing` if its training files were already prepared.
"""

import dataclasses

from msjax.core.errors import UserError
from msjax.data.config import PrepareConfig
from msjax.data.contract import preprocessing
from msjax.data.raster.metadata import RasterMetadata
from msjax.models.metadata import ModelMetadata


def get_pending_preprocessing(
    metadata: ModelMetadata,
    raster_metadata: RasterMetadata,
    *,
    has_pan: bool,
    has_unit_overrides: bool,
    is_scene: bool,
) -> PrepareConfig:
    """Returns the training data's preprocessing, or an empty config if the input needs none.

    Args:
        metadata: The model's metadata.
        raster_metadata: The input's metadata.
        has_pan: Whether a panchromatic band was given for the input.
        has_unit_overrides: Whether the user set the input's scale or offset.
        is_scene: True if a class map is predicted for the input; False if it is one chip.

    Raises:
        UserError: If the input was prepared with other settings, if the preprocessing cannot be
            repeated on it, or if a panchromatic band is missing or not needed.
    """
    path, contract = raster_metadata.path, metadata.contract
    applied = preprocessing.parse_prepare_config(raster_metadata.preprocessing)
    expected = metadata.prepare or preprocessing.parse_prepare_config(
        contract and contract.preprocessing
    )
    is_raw = not raster_metadata.prepared_cache_key or applied == PrepareConfig()
    if not is_raw and applied and (expected or contract):
        preprocessing.check_same_preprocessing(path, applied, expected or PrepareConfig())
    # A model that was trained on prepared 8-bit tiles does not know their original units.
    needs_8_bit = metadata.prepare is None and preprocessing.has_8_bit_output(expected)
    if is_raw and expected and needs_8_bit and not has_unit_overrides:
        raise preprocessing.create_unprepared_error(path, expected)

    if metadata.prepare is None or not is_raw:
        if has_pan:
            raise UserError(
                f"{path} needs no pansharpening for this model. Remove `pan_path`.",
                key="pan_path",
                path=path,
            )
        return PrepareConfig()
    if not is_scene:
        raise UserError(
            f"{path} is not prepared, but the model was trained on prepared chips. Run the prepare "
            "stage on its scene with the study's prepare settings.",
            path=path,
        )
    _check_pan_usage(metadata.prepare, has_pan=has_pan)
    # A file that contains only the selected bands lacks the reference for co-registration.
    band_count = len(raster_metadata.bands)
    if metadata.has_chosen_bands and band_count == len(metadata.bands) < len(metadata.file_bands):
        return dataclasses.replace(metadata.prepare, align=None)
    return metadata.prepare


def _check_pan_usage(config: PrepareConfig, *, has_pan: bool) -> None:
    if config.pan and not has_pan:
        raise UserError(
            "The model was trained on pansharpened scenes. Set `pan_path` to the input's "
            "panchromatic band.",
            key="pan_path",
        )
    if has_pan and not config.pan:
        raise UserError(
            "The model was not trained on pansharpened scenes. Remove `pan_path`.", key="pan_path"
        )
