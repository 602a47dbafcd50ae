"""The arguments with which a user overrides the metadata of a model's input files."""

import dataclasses
import math
import numbers
from collections.abc import Iterable, Sequence

import numpy as np
import numpy.typing as npt

from msjax.core.config_fields import split_commas_and_pluses
from msjax.core.errors import UserError
from msjax.data.config import ReadOptions
from msjax.data.contract import resolution
from msjax.data.contract.distribution import MIN_OFFSET_FLOOR
from msjax.data.contract.quantities import Quantity, classify_bands
from msjax.data.measures import PixelSize
from msjax.data.raster.calibration import SENTINEL2_OFFSET
from msjax.data.raster.metadata import RasterMetadata
from msjax.models.input_contract import get_input_contract
from msjax.models.metadata import ModelMetadata


@dataclasses.dataclass(frozen=True)
class InputOverrides:
    """Properties of the input that take precedence over its files' metadata.

    Attributes:
        sensor: The input's sensor, if its bands are not those of the training files.
        bands: The names of the input's bands, in file order.
        scale: The scale in `physical value = stored value * scale + offset`: one number, one for
            each band, or empty if it is not overridden.
        offset: The offset in that formula, in the same form.
        pixel_size: The input's pixel size in meters.
    """

    sensor: str | None = None
    bands: Sequence[str] = ()
    scale: Sequence[float] = ()
    offset: Sequence[float] = ()
    pixel_size: float | None = None

    @classmethod
    def from_arguments(
        cls,
        *,
        sensor: str | None = None,
        bands: str | Iterable[str] | None = None,
        data_scale: npt.ArrayLike | None = None,
        data_offset: npt.ArrayLike | None = None,
        data_pixel_size: float | None = None,
    ) -> InputOverrides:
        """Returns the overrides for the arguments of `Model.read` and `predict_scene`.

        Raises:
            UserError: If an argument has the wrong type.
        """
        if sensor is not None and not isinstance(sensor, str):
            raise UserError(f"`sensor` must be a sensor's name; got {sensor!r}.", key="sensor")
        if data_pixel_size is not None and not isinstance(data_pixel_size, numbers.Real):
            raise _create_pixel_size_error(data_pixel_size)
        return cls(
            sensor=sensor,
            bands=_parse_band_names(bands),
            scale=_parse_numbers("data_scale", data_scale),
            offset=_parse_numbers("data_offset", data_offset),
            pixel_size=data_pixel_size,
        )

    @property
    def has_unit_overrides(self) -> bool:
        """Whether `scale` or `offset` is set."""
        return bool(len(self.scale) or len(self.offset))

    def get_read_options(self, metadata: ModelMetadata) -> ReadOptions:
        """Returns the options for opening the input files of the model that has `metadata`."""
        return ReadOptions(
            nodata=metadata.nodata,
            reader_version=metadata.reader_version,
            apply_calibration=not self.has_unit_overrides,
            subtract_sentinel2_offset=(
                metadata.reader_version == 1 and _is_trained_without_offset(metadata)
            ),
        )

    def get_pixel_size(self, raster_metadata: RasterMetadata) -> PixelSize | None:
        """Returns the `pixel_size` override, or else the raster's pixel size if it is known.

        Raises:
            UserError: If the override is not positive and finite.
        """
        if self.pixel_size is None:
            return resolution.measure_pixel_size(raster_metadata)
        if not 0 < self.pixel_size < math.inf:
            raise _create_pixel_size_error(self.pixel_size)
        return PixelSize(self.pixel_size, self.pixel_size)


def _parse_band_names(bands: str | Iterable[str] | None) -> tuple[str, ...]:
    if bands is None:
        return ()
    if isinstance(bands, str):
        return tuple(split_commas_and_pluses(bands))
    if isinstance(bands, Iterable):
        names = tuple(bands)
        if all(isinstance(name, str) for name in names):
            return names
    raise UserError(
        f"`bands` must contain the name of each band in file order; got {bands!r}.", key="bands"
    )


def _parse_numbers(key: str, values: npt.ArrayLike | None) -> tuple[float, ...]:
    if values is None:
        return ()
    try:
        return tuple(np.asarray(values, float).ravel().tolist())
    except (TypeError, ValueError) as error:
        raise UserError(
            f"`{key}` must be one number, or one for each band; got {values!r}.", key=key
        ) from error


def _create_pixel_size_error(value: object) -> UserError:
    return UserError(
        f"`data_pixel_size` must be a positive number of meters; got {value!r}.",
        key="data_pixel_size",
    )


def _is_trained_without_offset(metadata: ModelMetadata) -> bool:
    """Returns whether the training values evidently lacked Sentinel-2's offset of 1,000.

    The evidence is a spectral band whose median is below any value that includes the offset.
    """
    if metadata.scaling.is_8_bit:
        return False
    expected = get_input_contract(metadata, metadata.bands).distribution
    # A model that was imported from PyTorch has no majority class. Its minimum is only an estimate,
    # so its typical value is used.
    is_imported = metadata.majority is None
    medians = np.array(expected.median.typical if is_imported else expected.median.min)
    quantities = classify_bands(metadata.bands, expected)
    is_spectral = np.isin(quantities, (Quantity.OPTICAL, Quantity.UNKNOWN))
    is_below_offset = (medians > 0) & (medians < MIN_OFFSET_FLOOR * SENTINEL2_OFFSET)
    return bool((is_below_offset & is_spectral).any())
