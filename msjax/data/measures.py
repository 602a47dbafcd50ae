"""The `Calibration` and `PixelSize` types.

Model metadata contains them, so this module must be importable without GDAL.
"""

import math
from typing import NamedTuple


class Calibration(NamedTuple):
    """The affine map `value * scale + offset` from stored values to other units."""

    scale: float = 1.0
    offset: float = 0.0


class PixelSize(NamedTuple):
    """The ground sample distance along each axis, in meters."""

    height: float
    width: float

    @property
    def mean(self) -> float:
        """The geometric mean, which is the side length of a square pixel of the same area."""
        return math.sqrt(self.height * self.width)
