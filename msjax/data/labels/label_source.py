"""The interface that raster and vector labels implement.

A code is the integer that a label file stores for a pixel or feature.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from msjax.data.raster.metadata import RasterMetadata
from msjax.data.raster.window import Window


class LabelMetadata(NamedTuple):
    """What a label file declares about its codes.

    Attributes:
        unlabeled_code: The nodata value of a raster, or the code outside all vector features.
        class_names: The class name of each code that has one.
        colors: The `#rrggbb` of each code of a palette.
    """

    unlabeled_code: float | None
    class_names: Mapping[int, str]
    colors: Mapping[int, str]


class LabelSource(Protocol):
    """Labels that can be read as one code per pixel, on the grid of any image."""

    @property
    def path(self) -> Path:
        """The file or directory of the labels."""

    @property
    def metadata(self) -> LabelMetadata:
        """The nodata code, class names and palette."""

    def check_alignment(self, image_metadata: RasterMetadata) -> str:
        """Returns a description of how the labels are aligned with an image.

        Raises:
            UserError: If they cannot be aligned with it.
        """

    def read_codes(self, image_metadata: RasterMetadata, window: Window) -> np.ndarray:
        """Returns the int32 codes [H, W] of a window on the grid of an image."""


type CodesBySource = Mapping[LabelSource, Collection[int]]  # The codes that occur in each source.
