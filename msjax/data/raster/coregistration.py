"""Aligns the bands of a raster to a reference band by subpixel translation."""

import dataclasses
import functools
import logging
import math

import numpy as np

from msjax.data.raster import resampling
from msjax.data.raster.metadata import Raster, RasterMetadata
from msjax.data.raster.window import Window, get_window_slices

_log = logging.getLogger(__name__)

# The limits of the central window on which shifts are estimated. Sizes are in pixels per side.
_MAX_SAMPLE_VALUES = 2**26
_MAX_SAMPLE_SIZE = 2048
_MIN_SAMPLE_SIZE = 24  # Smaller windows correlate by chance.
_MIN_CORRELATION = 0.15  # A shift with a lower peak correlation is unreliable.


@dataclasses.dataclass(frozen=True, eq=False)
class CoregisteredRaster:
    """A `Raster` whose channels are shifted to align with a reference channel.

    The channels of one file share a shift, unless the raster has only one file.

    Attributes:
        raster: The source raster.
        reference_channel: The channel to which the others are aligned.
    """

    raster: Raster
    reference_channel: int

    @property
    def metadata(self) -> RasterMetadata:
        """The source's metadata."""
        return self.raster.metadata

    @functools.cached_property
    def shifts(self) -> dict[tuple[int, ...], np.ndarray]:
        """The (row, column) shift in pixels of each channel group with a reliable estimate."""
        bands = self.metadata.bands
        sample = self.raster.read(_get_sample_window(self.metadata))
        shifts = {}
        for channels in _group_channels(self.metadata):
            if self.reference_channel in channels:
                continue
            pixel_size = max(
                bands[channel].relative_pixel_size
                for channel in (*channels, self.reference_channel)
            )
            reference = sample[..., [self.reference_channel]]
            shift = _estimate_shift(reference, sample[..., channels], pixel_size)
            if shift is None:
                _log.warning(
                    "%s is not co-registered, because it has no reliable match with the reference "
                    "band.",
                    bands[channels[0]].path,
                )
            else:
                shifts[channels] = shift
        return shifts

    def read(self, window: Window) -> np.ndarray:
        """See `Raster.read`. Shifted channels are interpolated bilinearly."""
        margin = math.ceil(max((np.abs(shift).max() for shift in self.shifts.values()), default=0))
        padded_window = window.expand_by(margin)
        padded = resampling.read_padded(self.raster.read, self.metadata, padded_window)
        values = padded[get_window_slices(window, within=padded_window)].copy()
        for channels, shift in self.shifts.items():
            shifted = padded[..., channels]
            for axis, start in enumerate(margin - shift):
                shifted = _interpolate_slice(shifted, start, window.shape[axis], axis)
            values[..., channels] = shifted
        return values


def _get_sample_window(metadata: RasterMetadata) -> Window:
    max_size = min(_MAX_SAMPLE_SIZE, math.isqrt(_MAX_SAMPLE_VALUES // len(metadata.bands)))
    raster_height, raster_width = metadata.shape
    height, width = min(raster_height, max_size), min(raster_width, max_size)
    return Window((raster_height - height) // 2, (raster_width - width) // 2, height, width)


def _group_channels(metadata: RasterMetadata) -> list[tuple[int, ...]]:
    """Returns the channels of each file, or each channel separately if there is only one file."""
    paths = [band.path for band in metadata.bands]
    if len(set(paths)) == 1:
        return [(channel,) for channel in range(len(paths))]
    return [
        tuple(channel for channel, path in enumerate(paths) if path == group_path)
        for group_path in dict.fromkeys(paths)
    ]


def _interpolate_slice(values: np.ndarray, start: float, length: int, axis: int) -> np.ndarray:
    """Returns `length` linearly interpolated elements along `axis`, from a fractional `start`."""
    offsets = np.arange(length)
    before = values.take(offsets + math.floor(start), axis)
    after = values.take(offsets + math.ceil(start), axis)
    return before + np.float32(start % 1) * (after - before)


def _estimate_shift(
    reference: np.ndarray, moving: np.ndarray, pixel_size: float
) -> np.ndarray | None:
    """Returns the (row, column) translation that aligns `moving`, or None if it is unreliable.

    It correlates gradient magnitudes, because contrast can be inverted between bands.

    Args:
        reference: The reference band [H, W, 1].
        moving: The bands to align [H, W, C].
        pixel_size: The coarsest native pixel size among them, to which all are downsampled.
    """
    from skimage import registration

    height, width = reference.shape[:2]
    shape = round(height / pixel_size), round(width / pixel_size)
    if min(shape) < _MIN_SAMPLE_SIZE:
        return None
    reference_edges = _compute_edge_map(reference, shape)
    moving_edges = _compute_edge_map(moving, shape)
    if not reference_edges.any() or not moving_edges.any():
        return None
    shift, error, _ = registration.phase_cross_correlation(
        reference_edges, moving_edges, upsample_factor=20, normalization=None
    )
    # scikit-image defines `error` as sqrt(1 - correlation**2).
    is_reliable = 1 - error**2 > _MIN_CORRELATION**2 and (np.abs(shift) < np.array(shape) / 4).all()
    return np.asarray(shift) * np.divide((height, width), shape) if is_reliable else None


def _compute_edge_map(values: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Returns the zero-mean gradient magnitude of `values` resized to `shape`, Tukey-windowed."""
    from skimage import filters

    gradients = np.gradient(resampling.resize_image(values, shape), axis=(0, 1))
    magnitude = np.linalg.norm(gradients, axis=(0, 3))
    valid_mask = ~np.isnan(magnitude)
    mean = magnitude[valid_mask].sum() / np.maximum(valid_mask.sum(), 1)
    return np.where(valid_mask, magnitude - mean, 0) * filters.window(("tukey", 0.5), shape)
