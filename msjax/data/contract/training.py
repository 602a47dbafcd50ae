"""Converts a dataset's rasters to common units and pixel size, and derives its input contract.

An input contract records the units and pixel size of a model's training data. A raster declares
its units if its metadata has a scale or an offset.
"""

import collections
import dataclasses
import logging
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from msjax.core.bands import Band
from msjax.core.errors import UserError
from msjax.data.contract import resolution
from msjax.data.contract.calibration import CONFIG_KEYS, has_physical_units
from msjax.data.contract.distribution import Distribution, summarize_quantiles
from msjax.data.contract.mismatch import find_mismatch
from msjax.data.contract.partitions import list_partitions
from msjax.data.contract.sampling import sample_quantiles
from msjax.data.contract.schema import InputContract
from msjax.data.contract.units import UnitCheck, convert_units
from msjax.data.example_spec import ExampleSpec
from msjax.data.measures import Calibration, PixelSize
from msjax.data.raster.metadata import Raster, RasterMetadata

_log = logging.getLogger(__name__)

_WINDOW_SIDE = 256  # The side length in pixels of the windows on which quantiles are computed.
_MIXED_UNITS_HINT = (
    "Convert all files to one unit, or store each file's scale and offset as GDAL metadata. If "
    "their stored values are already in one unit, set data.scale and data.offset."
)


class ExampleStatistics(NamedTuple):
    """The statistics of one example that the test for mixed units needs.

    Attributes:
        metadata: The metadata of the raster that contains the example.
        label: Its most frequent label, or None if that is unknown.
        quantiles: The 1st, 50th and 99th percentile [3, C] of each of its bands.
    """

    metadata: RasterMetadata
    label: Hashable
    quantiles: np.ndarray


def measure_distribution(rasters: Sequence[Raster]) -> Distribution | None:
    """Returns the distribution of a sample of `rasters`, or None if the sample has no data."""
    samples = list(sample_quantiles(rasters, _WINDOW_SIDE).values())
    if not samples:
        return None
    is_8_bit = all(raster.metadata.is_8_bit for raster in rasters)
    return summarize_quantiles(np.concatenate(samples), is_8_bit=is_8_bit)


def convert_to_common_units(rasters: Sequence[Raster], bands: Sequence[Band]) -> list[Raster]:
    """Converts rasters without declared units to the physical units of the others, if any.

    Raises:
        UserError: If no known conversion makes the two sets of values agree.
    """
    declared = [raster for raster in rasters if has_physical_units(raster.metadata.bands)]
    undeclared = [raster for raster in rasters if not has_physical_units(raster.metadata.bands)]
    if not undeclared or not (distribution := measure_distribution(declared)):
        return list(rasters)
    reference = declared[0].metadata
    calibrations = tuple(band.calibration for band in reference.bands)
    check = UnitCheck(
        contract=InputContract(distribution, is_physical=True, metadata_calibrations=calibrations),
        bands=bands,
        used_channels=range(len(bands)),
        option_names=CONFIG_KEYS,
        expected_range_prefix=f"files that declare their units, such as {reference.path}, contain",
        fix=_MIXED_UNITS_HINT,
    )
    converted = dict(zip(undeclared, convert_units(undeclared, check, _WINDOW_SIDE), strict=True))
    return [converted.get(raster, raster) for raster in rasters]


def check_uniform_raster_units(rasters: Sequence[Raster], bands: Sequence[Band]) -> None:
    """Runs `check_uniform_units` on unlabeled windows that are sampled from `rasters`."""
    if len(rasters) < 2:
        return
    metadata_by_path = {raster.metadata.path: raster.metadata for raster in rasters}
    examples = [
        ExampleStatistics(metadata_by_path[path], label=None, quantiles=window_quantiles)
        for path, quantiles in sample_quantiles(rasters, _WINDOW_SIDE).items()
        for window_quantiles in quantiles
    ]
    check_uniform_units(examples, bands)


def check_uniform_units(examples: Sequence[ExampleStatistics], bands: Sequence[Band]) -> None:
    """Raises `UserError` if the files of a dataset are not all in the same units."""
    examples_by_path = collections.defaultdict(list)
    for example in examples:
        examples_by_path[example.metadata.path].append(example)
    if len(examples_by_path) < 2 or all(example.metadata.is_8_bit for example in examples):
        return
    for darker, brighter in _list_example_partitions(list(examples_by_path.values())):
        _check_same_units(darker, brighter, bands)


def _list_example_partitions(
    files: Sequence[Sequence[ExampleStatistics]],
) -> Iterator[tuple[list[ExampleStatistics], list[ExampleStatistics]]]:
    """Yields the examples of the darker and the brighter files of each candidate partition."""
    partitions = []
    is_8_bit = np.array([examples[0].metadata.is_8_bit for examples in files])
    if is_8_bit.any():
        partitions.append((np.flatnonzero(is_8_bit), np.flatnonzero(~is_8_bit)))
    partitions.extend(list_partitions([_stack_quantiles(examples) for examples in files]))
    for darker_indices, brighter_indices in partitions:
        yield (
            [example for index in darker_indices.tolist() for example in files[index]],
            [example for index in brighter_indices.tolist() for example in files[index]],
        )


def _check_same_units(
    darker: Sequence[ExampleStatistics],
    brighter: Sequence[ExampleStatistics],
    bands: Sequence[Band],
) -> None:
    """Raises `UserError` if the `brighter` examples are not in the units of the `darker` ones."""
    # Classes differ in brightness, so only the classes that both subsets have are compared.
    shared_labels = {example.label for example in darker} & {example.label for example in brighter}
    if shared_labels:
        darker = [example for example in darker if example.label in shared_labels]
        brighter = [example for example in brighter if example.label in shared_labels]
    expected, actual = _summarize_examples(darker), _summarize_examples(brighter)
    has_8_bit_files = expected.is_8_bit or actual.is_8_bit
    if not shared_labels and not has_8_bit_files and expected.full_scale == 255:
        return  # A class as dark as water fits the range of 8-bit levels by chance.
    is_physical = all(
        has_physical_units(example.metadata.bands) for example in (*darker, *brighter)
    )
    mismatch = find_mismatch(
        actual, expected, bands, range(len(bands)), is_declared=is_physical or not shared_labels
    )
    if mismatch:
        path, channel = brighter[0].metadata.path, mismatch.channel
        raise UserError(
            f"{path}: the values of band {bands[channel].name} ({actual.format_range(channel)}) "
            f"{mismatch.cause}; other files, such as {darker[0].metadata.path}, contain "
            f"{expected.format_range(channel)}. {_MIXED_UNITS_HINT}",
            key=CONFIG_KEYS.offset if mismatch.offset else CONFIG_KEYS.scale,
            path=path,
        )


def _stack_quantiles(examples: Sequence[ExampleStatistics]) -> np.ndarray:
    return np.stack([example.quantiles for example in examples])


def _summarize_examples(examples: Sequence[ExampleStatistics]) -> Distribution:
    is_8_bit = all(example.metadata.is_8_bit for example in examples)
    return summarize_quantiles(_stack_quantiles(examples), is_8_bit=is_8_bit)


def resample_to_common_pixel_size(
    rasters: Sequence[Raster], pixel_size: float | None
) -> list[Raster]:
    """Resamples georeferenced rasters to `pixel_size` meters, or else to their median pixel size.

    Raises:
        UserError: If a raster is too coarse, or `pixel_size` is set and one is not georeferenced.
    """
    sizes = [resolution.measure_pixel_size(raster.metadata) for raster in rasters]
    target_size = PixelSize(pixel_size, pixel_size) if pixel_size else _get_median_size(sizes)
    if target_size is None:
        return list(rasters)
    results = []
    for raster, size in zip(rasters, sizes, strict=True):
        if size is None and pixel_size:
            raise UserError(
                f"data.pixel_size={pixel_size:g} requires georeferenced images, but "
                f"{raster.metadata.path} is not georeferenced. Unset it, or use data.size.",
                key="data.pixel_size",
                path=raster.metadata.path,
            )
        results.append(_resample_raster(raster, size, target_size) if size else raster)
    count = sum(result is not raster for result, raster in zip(results, rasters, strict=True))
    if count:
        _log.info("Resampling %d images to a pixel size of %.3g m.", count, target_size.mean)
    return results


def _resample_raster(raster: Raster, size: PixelSize, target_size: PixelSize) -> Raster:
    metadata = raster.metadata
    fix = f"Set data.pixel_size={size.mean:.3g} or remove the file."
    resolution.check_not_too_coarse(
        metadata, size.mean, target_size.mean, fix, key="data.pixel_size"
    )
    shape = resolution.get_resampled_shape(metadata.shape, size, target_size)
    return raster if shape == metadata.shape else resolution.ResampledRaster(raster, shape)


def _get_median_size(sizes: Sequence[PixelSize | None]) -> PixelSize | None:
    sorted_sizes = sorted(filter(None, sizes), key=lambda size: size.mean)
    return sorted_sizes[len(sorted_sizes) // 2] if sorted_sizes else None


def create_contract(
    examples: Sequence[ExampleSpec],
    distribution: Distribution,
    source: RasterMetadata,
    *,
    has_unit_overrides: bool,
) -> InputContract:
    """Returns the input contract of a model that is trained on `examples`.

    Args:
        examples: The examples of the dataset.
        distribution: The distribution of their values, before any conversion to 8 bits.
        source: The metadata of one of their rasters, also before that conversion.
        has_unit_overrides: Whether `data.scale` or `data.offset` is set.
    """
    sizes = [resolution.measure_pixel_size(example.raster.metadata) for example in examples]
    applied_calibrations = tuple(Calibration(band.scale, band.offset) for band in source.bands)
    contract = InputContract(
        distribution,
        is_physical=has_physical_units(source.bands),
        metadata_calibrations=tuple(band.calibration for band in source.bands),
        stated_calibrations=applied_calibrations if has_unit_overrides else (),
        pixel_size=_get_median_size(sizes),
        preprocessing=source.preprocessing,
    )
    if examples[0].label is None:  # Only classification datasets record the size of their chips.
        return contract
    sides = [math.sqrt(example.window.area) for example in examples]
    extents = [side * size.mean for side, size in zip(sides, sizes, strict=True) if size]
    return dataclasses.replace(
        contract,
        chip_extents=(min(extents), max(extents)) if len(extents) == len(examples) else None,
        max_chip_side=math.ceil(max(sides)),
    )
