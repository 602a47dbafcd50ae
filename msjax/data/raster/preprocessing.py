"""Co-registration, pansharpening and tone mapping (Godfrey et al. 2023, appendix A).

Each step is a `Raster` that wraps another, so that a scene is processed one window at a time. Tone
mapping converts to 8 bits. Its white level, `prepare.white`, is the input value that maps to 255.
"""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import numpy as np
from rasterio.enums import Resampling

from msjax.core.bands import Band, get_band_indices
from msjax.core.errors import UserError
from msjax.data.config import PrepareConfig
from msjax.data.raster import resampling
from msjax.data.raster.band_stack import SAME_PIXEL_SIZE_RATIO, compute_relative_pixel_size
from msjax.data.raster.coregistration import CoregisteredRaster
from msjax.data.raster.metadata import Raster, RasterMetadata
from msjax.data.raster.window import Window

# How many values are sampled to estimate percentiles, and to test whether all values are integers.
_PERCENTILE_SAMPLE_VALUES = 2**24
_INTEGER_CHECK_SAMPLE_VALUES = 2**20
_MIN_WHITE_FRACTION = 0.005  # Values below this fraction of the white level count as black.


def align_and_pansharpen(
    raster: Raster, bands: Sequence[Band], pan: Raster | None, config: PrepareConfig
) -> Raster:
    """Returns `raster` co-registered if `config.align` is set, and pansharpened if `pan` is given.

    Raises:
        UserError: If `config.align` or `config.weights` does not match `bands`.
    """
    if config.align == "finest":
        pixel_sizes = [band.relative_pixel_size for band in raster.metadata.bands]
        raster = CoregisteredRaster(raster, reference_channel=int(np.argmin(pixel_sizes)))
    elif config.align:
        (reference_channel,) = get_band_indices([config.align], bands, "prepare.align")
        raster = CoregisteredRaster(raster, reference_channel)
    if pan:
        weights = config.weights or (1 / len(bands),) * len(bands)
        if len(weights) != len(bands) or not sum(weights):
            raise UserError(
                f"prepare.weights must have one value for each of the {len(bands)} bands, and not "
                f"all 0; got {list(weights)}.",
                key="prepare.weights",
            )
        raster = PansharpenedRaster(raster, pan, weights)
    return raster


def convert_to_8_bit(raster: Raster, config: PrepareConfig) -> Raster:
    """Returns `raster` tone-mapped if `config.white` or `config.clip` is set, or else unchanged.

    Raises:
        UserError: If `config.gamma` is set without either, or `config.clip` is not a valid range.
    """
    has_input_range = config.white or config.clip
    if config.gamma != 1 and not has_input_range:
        raise UserError(
            f"prepare.gamma={config.gamma:g} requires an input range. Set prepare.white or "
            "prepare.clip.",
            key="prepare.gamma",
        )
    if config.clip and (len(config.clip) != 2 or config.clip[0] >= config.clip[1]):
        raise UserError(
            "prepare.clip must be a low and a high percentile, such as 1,100; got "
            f"{list(config.clip)}.",
            key="prepare.clip",
        )
    return ToneMappedRaster(raster, config) if has_input_range else raster


def check_white_level(examples: Iterable[np.ndarray], config: PrepareConfig) -> None:
    """Raises `UserError` if `config.white` makes all examples mostly black or mostly white.

    Args:
        examples: The 8-bit levels [H, W, C] from `convert_to_8_bit`, with NaN for nodata.
        config: The config that produced them.
    """
    if not config.white:
        return
    # With `config.clip`, the stretch compensates for a white level above the data.
    black_level = 0 if config.clip else 255 * _MIN_WHITE_FRACTION ** (1 / config.gamma)
    failures = set()
    for levels in examples:
        bands = [band[~np.isnan(band)] for band in levels.reshape(-1, levels.shape[-1]).T]
        if percentiles := [np.percentile(band, (5, 95)) for band in bands if band.size]:
            low, high = np.median(percentiles, 0)
            if high > black_level and low < 255:
                return
            failures.add("white" if low == 255 else "black")
    if len(failures) == 1:
        raise UserError(
            f"prepare.white={config.white:g} makes the imagery {failures.pop()}. Give it in the "
            "units that the imagery is read in: physical units for a product with a scale and an "
            "offset, such as 0.3 for reflectance, and otherwise stored values.",
            key="prepare.white",
        )


@dataclasses.dataclass(frozen=True, eq=False)
class PansharpenedRaster:
    """A `Raster` that is pansharpened by the weighted Brovey transform, as in GDAL.

    The bands are upsampled by cubic interpolation, and multiplied by `pan / sum(weight * band)`.

    Attributes:
        raster: The multispectral raster.
        pan: The panchromatic raster, which defines the output grid and units.
        weights: The weight of each band.
    """

    raster: Raster
    pan: Raster
    weights: Sequence[float]

    @functools.cached_property
    def metadata(self) -> RasterMetadata:
        """The output metadata. The first access raises `UserError` if `pan` is unsuitable."""
        pan, source = self.pan.metadata, self.raster.metadata
        if len(pan.bands) != 1 or compute_relative_pixel_size(pan, source) > SAME_PIXEL_SIZE_RATIO:
            raise UserError(
                f"prepare.pan: {pan.path} must have one band, with pixels no larger than those of "
                f"{source.path}.",
                key="prepare.pan",
                path=pan.path,
            )
        bands = tuple(
            pan.bands[0]._replace(path=band.path, description=band.description)
            for band in source.bands
        )
        return pan._replace(path=source.path, bands=bands)

    @functools.cached_property
    def _should_round(self) -> bool:
        """Whether to round upsampled values, as GDAL does. True only for integer-valued input."""
        sample = np.nan_to_num(resampling.sample_pixels(self.raster, _INTEGER_CHECK_SAMPLE_VALUES))
        has_integer_dtype = "int" in self.metadata.bands[0].dtype
        return has_integer_dtype and bool(sample.any()) and not (sample % 1).any()

    def read(self, window: Window) -> np.ndarray:
        """See `Raster.read`."""
        upsampled = resampling.read_resampled(
            self.raster.read, self.raster.metadata, self.metadata, window, Resampling.cubic
        )
        upsampled = np.maximum(upsampled, 0)  # Cubic interpolation undershoots next to dark pixels.
        if self._should_round:
            upsampled = np.rint(upsampled)
        pan = self.pan.read(window)
        pseudo_pan = (upsampled @ np.array(self.weights, np.float32))[..., None]
        numerator = np.where(pan > 0, pan, np.float32(np.nan))
        denominator = np.where(pseudo_pan <= 0, np.float32(np.inf), pseudo_pan)
        return upsampled * (numerator / denominator)


@dataclasses.dataclass(frozen=True, eq=False)
class ToneMappedRaster:
    """A `Raster` of 8-bit levels: gamma correction, then a linear contrast stretch of each band.

    The stretch is between the percentiles `config.clip`, or else between 0 and `config.white`.
    """

    raster: Raster
    config: PrepareConfig

    @functools.cached_property
    def metadata(self) -> RasterMetadata:
        """The source's metadata with uncalibrated uint8 bands."""
        source = self.raster.metadata
        bands = tuple(
            band._replace(
                dtype="uint8",
                scale=1,
                offset=0,
                nodata=None,
                calibration=None,
                is_physical=False,
                zero_value=0,
            )
            for band in source.bands
        )
        return source._replace(bands=bands)

    def read(self, window: Window) -> np.ndarray:
        """See `Raster.read`."""
        low, high = self._stretch_range
        gain = 255 / np.where(high > low, high - low, 1)
        levels = (self._apply_gamma(self.raster.read(window)) - low) * gain
        return np.rint(levels.clip(0, 255))

    def _apply_gamma(self, values: np.ndarray) -> np.ndarray:
        """Clips `values` at the white level, and applies the gamma curve."""
        if self.config.gamma == 1:
            return np.minimum(values, self.config.white or np.inf)
        return np.clip(values, 0, self.config.white) ** np.float32(1 / self.config.gamma)

    @functools.cached_property
    def _stretch_range(self) -> np.ndarray:
        """The gamma-corrected values [2, C] or [2, 1] that map to 0 and 255."""
        if not self.config.clip:
            return self._apply_gamma(np.array([[0], [self.config.white]], np.float32))
        sample = resampling.sample_pixels(self.raster, _PERCENTILE_SAMPLE_VALUES)
        bands = (band[~np.isnan(band)] for band in sample.T)
        ranges = [np.percentile(band, self.config.clip) if band.size else (0, 1) for band in bands]
        return self._apply_gamma(np.array(ranges, np.float32).T)
