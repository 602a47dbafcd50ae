"""Adapts models trained elsewhere to a study's bands, units, pixel size and class order.

A model's input contract (`metadata.contract`) records the units and pixel size that it expects.
`reader_version` is the version of the rules for reading data; version 1 performed no unit
conversion or resampling. A branch is one encoder of a model.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from flax import traverse_util

from msjax.core.bands import Band, find_equivalent_band
from msjax.core.errors import UserError
from msjax.data.config import DataConfig, PrepareConfig
from msjax.data.contract import resolution
from msjax.data.contract.calibration import CONFIG_KEYS, Conversion
from msjax.data.contract.distribution import Distribution
from msjax.data.contract.preprocessing import check_same_preprocessing, has_8_bit_output
from msjax.data.contract.units import UnitCheck, choose_conversion
from msjax.data.dataset import DecodedDataset
from msjax.data.dataset_index import DatasetIndex
from msjax.data.labels.class_names import fold_name
from msjax.data.measures import Calibration
from msjax.models import serialization
from msjax.models.initialization import assemble_model
from msjax.models.input_contract import get_input_contract
from msjax.models.metadata import ModelMetadata
from msjax.models.model import Model
from msjax.study.plan import Fusion

_MAX_LISTED_CLASSES = 30


def get_model_name(directory: str) -> str:
    """Returns the name in a study of the model in `directory`."""
    return re.sub(r"\W", "_", Path(directory).name)


def match_branch_bands(directory: str, bands: Sequence[Band]) -> Fusion:
    """Returns those of the dataset's `bands` that each branch of an imported model reads.

    Raises:
        UserError: If the dataset lacks one of the model's bands.
    """
    metadata = serialization.read_metadata(Path(directory))
    matched_bands = []
    for band in metadata.bands:
        index = find_equivalent_band(band, bands)
        if index is None:
            raise UserError(
                f"imported: {directory} reads {band.name!r}, which the dataset lacks. Give both "
                "the same band names.",
                key="imported",
                path=directory,
            )
        matched_bands.append(bands[index])
    return tuple(tuple(matched_bands[index] for index in branch) for branch in metadata.branches)


def choose_tile_size(
    directories: Sequence[str], index: DatasetIndex, data_config: DataConfig
) -> int | None:
    """Returns the `data.size` that resizes tiles to the imported segmenters' pixel size, or None.

    Raises:
        UserError: If no single size suits the dataset and every imported segmenter.
    """
    if not index.task.is_segmentation or data_config.reader_version == 1:
        return None
    required_shapes = {
        directory: shape
        for directory in directories
        if (shape := _compute_required_shape(directory, index))
    }
    mismatches = _list_shape_mismatches(required_shapes, index.image_shape)
    if not mismatches:
        return None
    height, width = required_shapes[mismatches[0]]
    if data_config.size or _list_shape_mismatches(required_shapes, (height, height)):
        tile = index.examples[0].window
        raise UserError(
            f"data.size: {mismatches[0]} needs tiles of {tile.height} x {tile.width} pixels "
            f"resized to {height} x {width}. Set data.size={height} with a square data.tile, in a "
            "study whose other models need the same.",
            key="data.size",
            path=mismatches[0],
        )
    return height


def _compute_required_shape(directory: str, index: DatasetIndex) -> tuple[int, int] | None:
    """Returns the shape that the tiles must be resized to for an imported segmenter, if known."""
    metadata = serialization.read_metadata(Path(directory))
    raster_metadata, shape = index.examples[0].raster.metadata, index.examples[0].window.shape
    pixel_size = resolution.measure_pixel_size(raster_metadata)
    if pixel_size and metadata.contract and (expected := metadata.contract.pixel_size):
        fix = f"{directory} needs finer imagery."
        resolution.check_not_too_coarse(raster_metadata, pixel_size.mean, expected.mean, fix)
        shape = resolution.get_resampled_shape(shape, pixel_size, expected)
    if metadata.task.is_segmentation and metadata.tile:
        return metadata.get_resized_shape(shape)
    return None


def _list_shape_mismatches(
    required_shapes: Mapping[str, Sequence[int]], shape: Sequence[int]
) -> list[str]:
    return [
        directory
        for directory, required_shape in required_shapes.items()
        if not all(map(resolution.is_similar_size, shape, required_shape, strict=True))
    ]


def adapt_imported_model(
    directory: str,
    study_metadata: ModelMetadata,
    dataset: DecodedDataset,
    distribution: Distribution,
    data_config: DataConfig,
) -> Model:
    """Returns an equivalent model that takes inputs with the study's normalization.

    Its logits are in the study's class order. Severities and budgets then mean the same for it as
    for the models that the study trains.

    Args:
        directory: The directory of the imported model.
        study_metadata: The metadata of a model that the study would train on the same bands.
        dataset: The study's dataset.
        distribution: The distribution of pixel values in its training split.
        data_config: The settings that it was read with.

    Raises:
        UserError: If the model's task, units, chip size or classes do not match the dataset.
    """
    model = serialization.load(directory)
    source_metadata = model.metadata
    if source_metadata.task.name != study_metadata.task.name:
        raise UserError(
            f"imported: {directory} is a {source_metadata.task.name} model, but the labels are "
            f"for {study_metadata.task.name}.",
            key="imported",
            path=directory,
        )
    conversion = _choose_conversion(
        directory, source_metadata, study_metadata, dataset, distribution, data_config
    )
    _check_chip_geometry(directory, source_metadata, study_metadata)

    class_order = match_classes(directory, source_metadata, study_metadata)
    variables = traverse_util.flatten_dict(model.variables)
    for path in filter(source_metadata.is_logit_variable, list(variables)):
        variables[path] = np.asarray(variables[path])[..., class_order]
    metadata = dataclasses.replace(
        study_metadata, settings=source_metadata.settings, mixing=source_metadata.mixing
    )
    input_statistics = _convert_input_statistics(model, study_metadata, conversion)
    return assemble_model(metadata, variables, input_statistics)


def _convert_input_statistics(
    model: Model, study_metadata: ModelMetadata, conversion: Conversion
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the model's input mean and standard deviation [C] in the study's normalization."""
    source, target = model.metadata.scaling, study_metadata.scaling
    # Read the statistics from the variables: they may be ImageNet's instead of those of `scaling`.
    mean, std = np.zeros((2, len(model.metadata.bands)))
    for branch_index, channels in enumerate(model.metadata.branches):
        statistics = model.variables["input"][f"encoders_{branch_index}"]
        mean[list(channels)], std[list(channels)] = statistics["mean"], statistics["std"]
    scales, offsets = np.array(conversion).T
    source_range = np.subtract(source.high, source.low)
    target_range = np.subtract(target.high, target.low)
    return (
        ((source_range * mean + source.low - offsets) / scales - target.low) / target_range,
        std * source_range / scales / target_range,
    )


def _choose_conversion(
    directory: str,
    metadata: ModelMetadata,
    study_metadata: ModelMetadata,
    dataset: DecodedDataset,
    distribution: Distribution,
    data_config: DataConfig,
) -> Conversion:
    """Returns the conversion from the study's values to those that the model was trained on."""
    identity = (Calibration(),) * len(metadata.bands)
    if data_config.reader_version == 1 and metadata.reader_version == 1:
        return identity  # Its stored results were computed without a conversion.
    if has_8_bit_output(metadata.prepare) and metadata.prepare:
        study_preprocessing = study_metadata.prepare or PrepareConfig()
        check_same_preprocessing("data.path", study_preprocessing, metadata.prepare)
        return identity
    channels = [dataset.bands.index(band) for band in study_metadata.bands]
    raster_metadata = dataset.examples[0].raster.metadata
    check = UnitCheck(
        get_input_contract(metadata, metadata.bands),
        metadata.bands,
        range(len(metadata.bands)),
        CONFIG_KEYS,
        has_unit_overrides=bool(data_config.scale or data_config.offset),
        expected_range_prefix=f"the imported model {directory} expects about",
        fix="Check the `scale` that it was imported with, or set data.scale and data.offset.",
    )
    band_metadata = [raster_metadata.bands[channel] for channel in channels]
    actual = distribution.select_channels(channels)
    conversion = choose_conversion(actual, band_metadata, check, raster_metadata.path)
    # Check the converted values even if the files declare their units, since the model may have
    # been imported with the wrong `scale`.
    if mismatch := check.find_mismatch(actual.apply_calibrations(conversion), is_declared=True):
        raise check.create_error(raster_metadata.path, actual, mismatch)
    return conversion


def _check_chip_geometry(
    directory: str, metadata: ModelMetadata, study_metadata: ModelMetadata
) -> None:
    """Raises `UserError` if a classifier's chips differ from the dataset's in pixels or meters."""
    is_resized = metadata.shape and metadata.shape != study_metadata.shape
    if is_resized and not metadata.task.is_segmentation:
        raise UserError(
            f"data.size: {directory} expects chips of {metadata.shape} pixels, but the dataset's "
            f"are {study_metadata.shape}. Set data.size to match.",
            key="data.size",
            path=directory,
        )
    expected = metadata.contract and metadata.contract.chip_extents
    actual = study_metadata.contract and study_metadata.contract.chip_extents
    if not expected or not actual:
        return
    (min_expected, max_expected), (min_actual, max_actual) = expected, actual
    # The closest pair of extents in the two ranges.
    nearest_expected = min(max(min_actual, min_expected), max_expected)
    nearest_actual = min(max(nearest_expected, min_actual), max_actual)
    if not resolution.is_similar_size(nearest_actual, nearest_expected):
        raise UserError(
            f"imported: {directory} was trained on chips {max_expected:.4g} m wide, but the "
            f"dataset's are {max_actual:.4g} m wide. Use chips of that extent, as with data.patch.",
            key="imported",
            path=directory,
        )


def match_classes(
    directory: str, metadata: ModelMetadata, study_metadata: ModelMetadata
) -> list[int]:
    """Returns the model's logit index for each of the study's classes: by name, or by position.

    Raises:
        UserError: If the class names differ, or their order is ambiguous.
    """
    names = [fold_name(name) for name in metadata.classes]
    expected = [fold_name(name) for name in study_metadata.classes]
    index_names = [str(index) for index in range(len(expected))]
    # A model imported without `classes` has the names 0, 1, 2, .... A model that msjax trained can
    # have those as real class names, and is recognized by its recorded majority class.
    is_unnamed = (
        names == index_names and not metadata.has_named_classes and metadata.majority is None
    )
    if sorted(names) == sorted(expected):
        if not is_unnamed or names == expected or study_metadata.reader_version == 1:
            return [names.index(name) for name in expected]
        if metadata.reader_version == 1:  # That version did not record whether names were given.
            raise UserError(
                f"imported: the outputs of {directory} may be in numeric order (0, 1, 2) or in the "
                "study's sorted order (0, 1, 10). Import it again with `classes`.",
                key="imported",
                path=directory,
            )
    if names == index_names:
        return list(range(len(expected)))
    model_classes = ", ".join(metadata.classes[:_MAX_LISTED_CLASSES])
    dataset_classes = ", ".join(study_metadata.classes[:_MAX_LISTED_CLASSES])
    raise UserError(
        f"imported: {directory} has the classes {model_classes}, but the dataset has "
        f"{dataset_classes}. Import it with matching `classes`, or set data.classes.",
        key="imported",
        path=directory,
    )
