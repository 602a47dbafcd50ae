"""Converts rasters to the units of an input contract, or rejects them if no conversion fits.

An input contract records the units and pixel size of a model's training data. An encoding is the
way in which a file stores its values, such as reflectance x 10,000 + 1,000. A conversion is a scale
and an offset for each band.
"""

import collections
import dataclasses
import logging
import math
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

import numpy as np

from msjax.core.bands import Band
from msjax.core.errors import UserError
from msjax.data.contract.calibration import (
    Conversion,
    ConvertedRaster,
    OptionNames,
    format_option,
    has_physical_units,
    is_identity,
)
from msjax.data.contract.candidates import (
    get_zero_level,
    list_candidate_conversions,
    may_lack_training_offset,
)
from msjax.data.contract.distribution import Distribution, summarize_quantiles
from msjax.data.contract.mismatch import find_mismatch
from msjax.data.contract.partitions import list_partitions
from msjax.data.contract.sampling import sample_quantiles
from msjax.data.contract.schema import InputContract
from msjax.data.contract.signatures import Mismatch
from msjax.data.measures import Calibration
from msjax.data.raster.calibration import SENTINEL2_OFFSET
from msjax.data.raster.metadata import BandMetadata, Raster, RasterMetadata

_log = logging.getLogger(__name__)

# If two conversions fit, one is chosen only if it is this many times closer to the training data.
_MIN_DECISIVE_RATIO = 2


@dataclasses.dataclass(frozen=True)
class UnitCheck:
    """The expected units of an input, and how to report a mismatch.

    Attributes:
        contract: The expected units of each of `bands`.
        bands: The band of each input channel.
        used_channels: The channels that the model reads. The others only help to detect an offset.
        option_names: The config keys or arguments that override the input's units.
        has_unit_overrides: Whether the user set one of them. The input is then never rejected.
        expected_range_prefix: The words before the expected range in an error message.
        fix: The last sentence of that message. Default: advice to set one of `option_names`.
    """

    contract: InputContract
    bands: Sequence[Band]
    used_channels: Sequence[int]
    option_names: OptionNames
    has_unit_overrides: bool = False
    expected_range_prefix: str = "the model was trained on about"
    fix: str | None = None

    def find_mismatch(self, actual: Distribution, *, is_declared: bool) -> Mismatch | None:
        """Returns evidence that `actual` is not in the contract's units, or None."""
        expected = self.contract.distribution
        return find_mismatch(
            actual, expected, self.bands, self.used_channels, is_declared=is_declared
        )

    def create_error(self, path: Path, actual: Distribution, mismatch: Mismatch) -> UserError:
        """Returns the error for a `mismatch` in the file `path`, whose distribution is `actual`."""
        scale_key, offset_key = self.option_names
        if mismatch.offset:
            key = offset_key
            fix = (
                f"Set {format_option(key, mismatch.offset)} to correct that, or "
                f"{format_option(key, 0)} to use the values unchanged."
            )
        else:
            key = scale_key
            fix = (
                f"Convert them with {format_option(scale_key)} and {format_option(offset_key)}, or "
                f"set {format_option(scale_key, 1)} to use them unchanged."
            )
        channel = mismatch.channel
        return UserError(
            f"{path}: the values of band {self.bands[channel].name} "
            f"({actual.format_range(channel)}) {mismatch.cause}; {self.expected_range_prefix} "
            f"{self.contract.distribution.format_range(channel)}. {self.fix or fix}",
            key=key,
            path=path,
        )


def convert_units(rasters: Sequence[Raster], check: UnitCheck, window_side: int) -> list[Raster]:
    """Returns `rasters` in the contract's units. Rasters with the same encoding are tested jointly.

    Args:
        rasters: The input. Each has `check.bands` as its channels.
        check: The expected units.
        window_side: The side of the sampled windows in pixels, ideally that of a training example.

    Raises:
        UserError: If the units differ from the contract's, and no known conversion explains that.
    """
    rasters_by_encoding = collections.defaultdict(list)
    for raster in rasters:
        rasters_by_encoding[_get_encoding_key(raster.metadata)].append(raster)
    converted: dict[Raster, Raster] = {}
    for group in rasters_by_encoding.values():
        conversion = _choose_group_conversion(group, check, window_side)
        if conversion is None or is_identity(conversion):
            continue
        scale, offset = conversion[check.used_channels[0]]
        path = group[0].metadata.path
        _log.info("Converting %s to the model's units: x %g %+g.", path, scale, offset)
        converted |= {raster: ConvertedRaster(raster, conversion) for raster in group}
    return [converted.get(raster, raster) for raster in rasters]


def _get_encoding_key(metadata: RasterMetadata) -> Hashable:
    """Returns a key that is equal for rasters whose stored values are decoded in the same way."""
    calibrations = tuple((band.scale, band.offset, band.calibration) for band in metadata.bands)
    return metadata.is_8_bit, has_physical_units(metadata.bands), calibrations


def _choose_group_conversion(
    rasters: Sequence[Raster], check: UnitCheck, window_side: int
) -> Conversion | None:
    """Returns the conversion for `rasters` of one encoding, or None if there is nothing to test."""
    metadata = rasters[0].metadata
    if metadata.is_8_bit and check.contract.distribution.is_8_bit:
        return None
    samples = sample_quantiles(rasters, window_side)
    if not samples:
        return None
    actual = summarize_quantiles(np.concatenate(list(samples.values())), is_8_bit=metadata.is_8_bit)
    conversion = choose_conversion(actual, metadata.bands, check, next(iter(samples)))
    if not (check.has_unit_overrides or metadata.is_8_bit):
        scales, offsets = np.array(conversion).T
        check_outlier_files(
            {path: quantiles * scales + offsets for path, quantiles in samples.items()},
            check,
            is_declared=has_physical_units(metadata.bands),
        )
    return conversion


def check_outlier_files(
    samples: Mapping[Path, np.ndarray], check: UnitCheck, *, is_declared: bool
) -> None:
    """Tests the units of each subset of files whose values differ markedly from the rest.

    Args:
        samples: The quantiles [N, 3, C] of each file's windows.
        check: The expected units.
        is_declared: Whether metadata or an override defines the files' offset.

    Raises:
        UserError: If such a subset is not in the expected units.
    """
    paths, file_quantiles = list(samples), list(samples.values())
    for partition in list_partitions(file_quantiles):
        for indices in partition:
            quantiles = np.concatenate([file_quantiles[index] for index in indices])
            actual = summarize_quantiles(quantiles, is_8_bit=False)
            if mismatch := check.find_mismatch(actual, is_declared=is_declared):
                raise check.create_error(paths[indices[0]], actual, mismatch)


def choose_conversion(
    actual: Distribution, bands: Sequence[BandMetadata], check: UnitCheck, path: Path
) -> Conversion:
    """Returns the conversion from the values that `Raster.read` returns to the contract's units.

    Args:
        actual: The distribution of those values.
        bands: The metadata of the input's bands.
        check: The expected units.
        path: The file to name in an error message.

    Raises:
        UserError: If no known conversion fits, or two fit about equally well.
    """
    identity = (Calibration(),) * len(bands)
    contract, has_overrides = check.contract, check.has_unit_overrides
    candidates = list_candidate_conversions(
        actual, bands, contract, has_unit_overrides=has_overrides
    )
    is_declared = has_overrides or has_physical_units(bands)
    mismatches = {
        conversion: check.find_mismatch(
            actual.apply_calibrations(conversion), is_declared=is_declared
        )
        for conversion in dict.fromkeys(candidates)
    }
    valid_conversions = [conversion for conversion, mismatch in mismatches.items() if not mismatch]
    if not valid_conversions:
        if has_overrides:
            return identity
        raise _create_no_conversion_error(actual, mismatches, check, path)

    preferred = valid_conversions[0]
    has_offset = any(math.isclose(get_zero_level(band), SENTINEL2_OFFSET) for band in bands)
    may_be_ambiguous = has_overrides or has_offset or may_lack_training_offset(bands, contract)
    if len(valid_conversions) == 1 or not may_be_ambiguous:
        return preferred
    if preferred == identity and (has_overrides or not contract.prefers_stored_values):
        return identity
    # The training files may have had an undeclared offset, which only their values can reveal.
    distances = {
        conversion: actual.apply_calibrations(conversion).compute_distance(contract.distribution)
        for conversion in valid_conversions
    }
    nearest, second_nearest, *_ = sorted(distances, key=distances.__getitem__)
    if not has_overrides and _MIN_DECISIVE_RATIO * distances[nearest] > distances[second_nearest]:
        raise _create_ambiguous_offset_error(SENTINEL2_OFFSET if has_offset else 0, check, path)
    return nearest


def _create_no_conversion_error(
    actual: Distribution,
    mismatches: Mapping[Conversion, Mismatch | None],
    check: UnitCheck,
    path: Path,
) -> UserError:
    """Returns the error for the most specific of the candidate conversions' `mismatches`."""
    # An offset is detected only if the scale is right, so it is the more specific cause.
    for conversion, mismatch in mismatches.items():
        if mismatch and mismatch.offset:
            stored_offset = mismatch.offset / conversion[mismatch.channel].scale
            return check.create_error(
                path, actual.apply_calibrations(conversion), mismatch._replace(offset=stored_offset)
            )
    mismatch = next(mismatches[conversion] for conversion in mismatches if is_identity(conversion))
    assert mismatch is not None
    return check.create_error(path, actual, mismatch)


def _create_ambiguous_offset_error(
    declared_offset: float, check: UnitCheck, path: Path
) -> UserError:
    key = check.option_names.offset
    return UserError(
        f"{path} declares an offset of {declared_offset} in band {check.bands[0].name}, and the "
        "model does not record whether its training values included Sentinel-2's offset of "
        f"{SENTINEL2_OFFSET}. Set {format_option(key, -declared_offset)} if they did not, or "
        f"{format_option(key, SENTINEL2_OFFSET - declared_offset)} if they did.",
        key=key,
        path=path,
    )
