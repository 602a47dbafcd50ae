"""The rules that decide which stored values are nodata.

Nodata is NaN in every decoded array. The NaN's payload (its low mantissa bits) records the rule
that produced it, so pixels can be counted per rule after stacking, band selection and tiling.
Untagged fill is a value that marks missing pixels, but that the file does not declare as nodata.
"""

import enum
from collections.abc import Callable, Iterator, Sequence

import numpy as np

_QUIET_NAN_BITS, _PAYLOAD_MASK = 0x7FC00000, 0xFF
_NO_RULE = 0xFF  # A payload that matches no `NodataRule`.
_CONVENTIONAL_FILL = -9999  # Widely used for missing pixels, often without a nodata tag.
_MAX_FINITE_MAGNITUDE = 1e30  # Larger values, such as the float32 maximum, count as infinite.
# Float rasters that were converted from 16-bit integers keep these fill values.
_FLOAT_FILL_LIMITS = (-32768, 32767, 65535)


class NodataRule(enum.IntEnum):
    """A cause of nodata. An ordinary NaN, such as resampling produces, is `UNSPECIFIED`."""

    UNSPECIFIED = 0
    NOT_FINITE = 1
    DECLARED = 2
    MASK_BAND = 3
    DTYPE_LIMIT = 4
    CONVENTIONAL_FILL = 5
    ALL_BANDS_ZERO = 6

    @property
    def nan(self) -> np.float32:
        """The NaN whose payload is this rule."""
        return np.uint32(_QUIET_NAN_BITS | self).view(np.float32)


RULE_DESCRIPTIONS = {
    NodataRule.UNSPECIFIED: "Nodata after resampling or preprocessing",
    NodataRule.NOT_FINITE: "NaN or infinite value",
    NodataRule.DECLARED: "Declared nodata value",
    NodataRule.MASK_BAND: "Mask or alpha band",
    NodataRule.DTYPE_LIMIT: "Untagged fill at the limit of the data type",
    NodataRule.CONVENTIONAL_FILL: f"Untagged fill of {_CONVENTIONAL_FILL}",
    NodataRule.ALL_BANDS_ZERO: "Untagged fill of 0 in all bands",
}

type RuleMasks = Iterator[tuple[NodataRule, np.ndarray]]


def find_nodata(
    stored: np.ndarray,
    nodata_values: Sequence[float | None],
    *,
    is_8_bit: bool,
    reader_version: int,
    is_fill: Callable[[int], bool],
) -> RuleMasks:
    """Yields each rule with its mask, which broadcasts to `stored`. Later rules take precedence.

    Args:
        stored: The values [C, H, W] before calibration.
        nodata_values: The declared nodata value of each band.
        is_8_bit: Whether every band is uint8, where any level can be data.
        reader_version: The version of the reading rules. Version 1 has no rule for dtype limits.
            If the declared value is 0 or the file is 8-bit, it masks only the pixels where all
            bands equal the declared value.
        is_fill: Returns whether a given dtype limit is fill in this file, rather than saturation.
    """
    if stored.dtype.kind == "f":
        yield NodataRule.NOT_FINITE, ~(np.abs(stored) < _MAX_FINITE_MAGNITUDE)
    if reader_version > 1:
        for limit in _get_fill_limits(stored.dtype):
            if (mask := stored == limit).any() and is_fill(limit):
                yield NodataRule.DTYPE_LIMIT, mask
    if any(value is not None for value in nodata_values):
        mask = np.stack([band == value for band, value in zip(stored, nodata_values, strict=True)])
        needs_all_bands = reader_version == 1 and (is_8_bit or 0 in nodata_values)
        yield NodataRule.DECLARED, mask.all(0) if needs_all_bands else mask
    elif not is_8_bit:
        yield NodataRule.CONVENTIONAL_FILL, stored == _CONVENTIONAL_FILL
        if len(stored) > 1:
            yield NodataRule.ALL_BANDS_ZERO, (stored == 0).all(0)


def _get_fill_limits(dtype: np.dtype) -> tuple[int, ...]:
    """Returns the extreme values that may be untagged fill in a raster of `dtype`."""
    if dtype.kind == "f":
        return _FLOAT_FILL_LIMITS
    if dtype.itemsize == 1:
        return ()
    limits = np.iinfo(dtype)
    return (limits.min, limits.max) if limits.min else (limits.max,)


def is_isolated(limit: int, sample: np.ndarray) -> bool:
    """Returns whether `sample` has no other value within 25% of `limit`.

    Saturated data has values just below the limit, and a fill value does not.
    """
    ratios = sample / np.float64(limit)
    return not ((ratios > 0.75) & (ratios < 1.25) & (ratios != 1)).any()


def count_nodata(values: np.ndarray) -> np.ndarray:
    """Returns, for each `NodataRule`, how many pixels of float32 [H, W, C] it masks in any band."""
    counts = np.zeros(len(NodataRule), np.int64)
    if (nodata_mask := np.isnan(values)).any():
        pixel_mask = nodata_mask.any(-1)
        payloads = values[pixel_mask].view(np.uint32) & _PAYLOAD_MASK
        payloads = np.where(nodata_mask[pixel_mask], payloads, _NO_RULE)
        counts[:] = [np.count_nonzero((payloads == rule).any(-1)) for rule in NodataRule]
    return counts
