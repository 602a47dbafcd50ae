"""The `data` and `prepare` sections of a config. docs/config.md describes each key."""

import dataclasses
from typing import Annotated, Literal

from pydantic import (
    Field,
    FiniteFloat,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from msjax.core.config_fields import COMMA_SEPARATED, Names, Texts, config_section

_SideLength = Annotated[int, Field(ge=1, le=4096)]
_Fraction = Annotated[float, Field(gt=0, lt=1)]
# A range of label codes such as "250..255", or a mask color such as "#ff0000".
_RangeOrColor = Annotated[str, Field(pattern=r"^(-?\d{1,5}\.\.-?\d{1,5}|#[\da-fA-F]{6})$")]

# The version of the rules for reading, tiling and splitting data. It is incremented when the same
# files and config start to yield different examples. A stored study or model keeps the version that
# it was created with. docs/formats.md lists the differences.
READER_VERSION = 2


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """Options for decoding a raster's stored values.

    Attributes:
        nodata: Overrides the file's declared nodata value.
        reader_version: The version of the reading rules; see `READER_VERSION`.
        apply_calibration: Whether the scale and offset of the file's metadata are applied.
        subtract_sentinel2_offset: Whether reader version 1 subtracts the radiometric offset in a
            Sentinel-2 product's metadata, which it otherwise ignores. The values remain
            reflectance x 10,000.
    """

    nodata: float | None = None
    reader_version: int = READER_VERSION
    apply_calibration: bool = True
    subtract_sentinel2_offset: bool = False


@config_section
class DataConfig:
    """The `data` section: the location of the imagery, and how to read, tile and split it."""

    path: str | None = None
    dataset: Literal["eurosat", "rareplanes", "us3d", "dstl"] | None = None
    download: bool = False
    sensor: str | None = None
    bands: Names = ()
    wavelengths: Annotated[tuple[PositiveFloat, ...], COMMA_SEPARATED] = ()
    nodata: float | None = None
    scale: Annotated[tuple[Annotated[FiniteFloat, Field(gt=0)], ...], COMMA_SEPARATED] = ()
    offset: Annotated[tuple[FiniteFloat, ...], COMMA_SEPARATED] = ()
    labels: str | None = None
    label_field: str | None = None
    label_priority: Literal["smallest", "code"] = "smallest"
    classes: Texts = ()
    ignore: Annotated[tuple[int | _RangeOrColor, ...], COMMA_SEPARATED] | None = None
    unscored: Texts = ()
    tile: _SideLength | None = None
    patch: _SideLength | None = None
    objects: bool = False
    margin: Annotated[float, Field(ge=0, le=10)] = 0.1
    stride: PositiveInt | None = None
    block: PositiveInt | None = None
    size: _SideLength | None = None
    pixel_size: Annotated[FiniteFloat, Field(gt=0)] | None = None
    splits: str | None = None
    group: str | None = None
    balance: Names = ()
    test_fraction: _Fraction = 0.3
    val_fraction: _Fraction = 0.1
    split_seed: NonNegativeInt = 0
    reader_version: Annotated[int, Field(ge=1, le=READER_VERSION)] = READER_VERSION

    @property
    def read_options(self) -> ReadOptions:
        """The options for decoding rasters. `scale` and `offset` override their calibration."""
        return ReadOptions(
            nodata=self.nodata,
            reader_version=self.reader_version,
            apply_calibration=not (self.scale or self.offset),
        )


@config_section
class PrepareConfig:
    """The `prepare` section: the preprocessing of each scene before tiling."""

    align: str | None = None
    pan: str | None = None
    weights: Annotated[tuple[NonNegativeFloat, ...], COMMA_SEPARATED] = ()
    white: PositiveFloat | None = None
    gamma: Annotated[float, Field(ge=0.1, le=10)] = 1.0
    clip: Annotated[tuple[Annotated[float, Field(ge=0, le=100)], ...], COMMA_SEPARATED] = ()
