"""The input contract: the units and pixel size that a model expects, as stored in model.json.

The expected bands are a separate field of that file. A calibration is a band's scale and offset.
"""

import dataclasses
from collections.abc import Sequence

from msjax.data.contract.distribution import Distribution
from msjax.data.measures import Calibration, PixelSize


@dataclasses.dataclass(frozen=True)
class InputContract:
    """The units and pixel size of a model's training data.

    The distribution and the calibrations have an entry for each band of the training files.

    Attributes:
        distribution: The distribution of the values, before any conversion to 8 bits.
        is_physical: Whether file metadata, `data.scale` or `data.offset` defined the values' units.
        metadata_calibrations: The scale and offset that the files' metadata declared.
        stated_calibrations: The user's `data.scale` and `data.offset`; empty if both were unset.
        prefers_stored_values: Whether the model was trained on uncalibrated stored values, so that
            an input's stored values are tried before its calibrated ones.
        pixel_size: The pixel size of the training images, if they were georeferenced.
        chip_extents: The minimum and maximum side length of a classifier's training chips in
            meters, if known.
        max_chip_side: The maximum side length of those chips in pixels.
        preprocessing: The `PrepareConfig` as JSON, if `msjax prepare` wrote the training files.
    """

    distribution: Distribution
    is_physical: bool = False
    metadata_calibrations: tuple[Calibration | None, ...] = ()
    stated_calibrations: tuple[Calibration, ...] = ()
    prefers_stored_values: bool = False
    pixel_size: PixelSize | None = None
    chip_extents: tuple[float, float] | None = None
    max_chip_side: int | None = None
    preprocessing: str | None = None

    def select_channels(self, channels: Sequence[int]) -> InputContract:
        """Returns the contract for `channels`, in that order."""
        return dataclasses.replace(
            self,
            distribution=self.distribution.select_channels(channels),
            metadata_calibrations=_select_entries(self.metadata_calibrations, channels),
            stated_calibrations=_select_entries(self.stated_calibrations, channels),
        )


def _select_entries[Entry](entries: Sequence[Entry], indices: Sequence[int]) -> tuple[Entry, ...]:
    return tuple(entries[index] for index in indices) if entries else ()
