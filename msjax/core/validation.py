"""Validates the images, labels and logits that users pass to the Python API."""

import contextlib
import contextvars
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from msjax.core.errors import UserError
from msjax.core.types import IGNORED, HostOrDeviceArray

_SAMPLED_VALUE_COUNT = 4096
_MIN_SAMPLED_PIXEL_COUNT = 64
_GOLDEN_RATIO_CONJUGATE = 0.6180339887  # Its multiples modulo 1 are evenly spread.
# Limits on the median of normalized values. Snow or cloud can exceed a dark training set's range
# tenfold in all bands, and by more in a band such as cirrus. Standardized values reach about 3.
_MAX_STANDARDIZED_VALUE = 4
_MAX_MEDIAN = 20
_MAX_CHANNEL_MEDIAN = 200

_is_range_checked = contextvars.ContextVar("is_range_checked", default=True)


def check_images(images: HostOrDeviceArray, valid: HostOrDeviceArray | None = None) -> None:
    """Raises `UserError` unless `images` are floats [..., H, W, C], scaled to about [0, 1].

    The range is estimated from a sample of the `valid` pixels, except under a JAX transformation.
    """
    if not hasattr(images, "dtype"):
        raise UserError(
            f"`images` must be an array [N, H, W, C]; got {type(images).__name__}.", key="images"
        )
    if images.ndim not in (3, 4) or not jax.dtypes.issubdtype(images.dtype, np.floating):
        raise UserError(
            f"`images` must be floats [N, H, W, C] scaled to about [0, 1]; got {images.dtype} "
            f"{list(images.shape)}. model.read returns images in that form.",
            key="images",
        )
    is_traced = isinstance(images, jax.core.Tracer) or isinstance(valid, jax.core.Tracer)
    if _is_range_checked.get() and not is_traced and images.size:
        _check_range(_sample_pixels(images, valid))


@contextlib.contextmanager
def skip_range_check() -> Iterator[None]:
    """Disables the range check and its device synchronization, for images that msjax has scaled."""
    with _is_range_checked.set(False):
        yield


def _sample_pixels(images: HostOrDeviceArray, valid: HostOrDeviceArray | None) -> np.ndarray:
    """Returns pixels [n, C] on the host, at the indices of a low-discrepancy sequence."""
    if isinstance(images, jax.Array) and not images.is_fully_addressable:
        images, valid = images.addressable_data(0), None
    shape = images.shape[:-1]
    pixel_count = max(_SAMPLED_VALUE_COUNT // images.shape[-1], _MIN_SAMPLED_PIXEL_COUNT)
    fractions = np.arange(pixel_count) * _GOLDEN_RATIO_CONJUGATE % 1
    indices = np.unravel_index((fractions * math.prod(shape)).astype(np.int64), shape)

    def gather_pixels(array: HostOrDeviceArray) -> np.ndarray:
        if isinstance(array, jax.Array) and jax.default_backend() != "cpu":
            with jax.ensure_compile_time_eval():
                return np.asarray(array[indices])
        return np.asarray(array)[indices]

    pixels = gather_pixels(images).astype(np.float32)
    if valid is None or np.shape(valid) != shape:
        return pixels
    return pixels[gather_pixels(valid).astype(bool)]


def _check_range(pixels: np.ndarray) -> None:
    """Raises `UserError` if `pixels` [n, C] look unscaled, overall or in one channel."""
    if not (np.abs(pixels) > _MAX_STANDARDIZED_VALUE).any():
        return
    has_data = np.isfinite(pixels) & (pixels != 0)  # Zeros may be padding.
    values = pixels[has_data]
    if not values.size:
        return
    median = np.median(values)
    # Integer values suggest raw digital numbers, which get a stricter limit.
    are_digital_numbers = (values == np.rint(values)).all() and np.ptp(values) > 1
    max_median = _MAX_STANDARDIZED_VALUE if are_digital_numbers else _MAX_MEDIAN
    extreme_counts = (has_data & (np.abs(pixels) > _MAX_CHANNEL_MEDIAN)).sum(0)
    unscaled_channels = np.flatnonzero(2 * extreme_counts > has_data.sum(0))
    if not -_MAX_STANDARDIZED_VALUE <= median <= max_median:
        cause = f"their median is {median:.4g}"
    elif unscaled_channels.size:
        channel = unscaled_channels[0]
        median = np.median(pixels[has_data[:, channel], channel])
        cause = f"the median of channel {channel} is {median:.4g}"
    else:
        return
    raise UserError(
        f"`images` must be scaled to about [0, 1], but {cause}. Divide them by their range, such "
        "as 255 or 10000, and set nodata to 0; model.read scales a file as in training.",
        key="images",
    )


def check_labels(labels: HostOrDeviceArray, images: HostOrDeviceArray) -> None:
    """Raises `UserError` unless `labels` has one integer for each image or for each pixel."""
    image_shape, pixel_shape = images.shape[:-3], images.shape[:-1]
    if labels.shape not in (image_shape, pixel_shape) or labels.dtype.kind not in "iub":
        raise UserError(
            f"`labels` must be integers of shape {list(image_shape)} or {list(pixel_shape)}; got "
            f"{labels.dtype} {list(labels.shape)}.",
            key="labels",
        )


def check_label_range(labels: np.ndarray, class_count: int) -> None:
    """Raises `UserError` unless each label is a class index or `IGNORED`."""
    for label in (labels.min(), labels.max()):
        if not IGNORED <= label < class_count:
            raise UserError(
                f"`labels` must be class indices from 0 to {class_count - 1}, or {IGNORED} to "
                f"ignore a label; got {label}.",
                key="labels",
            )


def check_logits(logits: HostOrDeviceArray, labels: HostOrDeviceArray) -> None:
    """Raises `UserError` unless `logits` has the shape of `labels`, plus a last axis of classes."""
    if logits.shape[:-1] != labels.shape:
        raise UserError(
            f"`predict` returned logits {list(logits.shape)} for labels {list(labels.shape)}. "
            "Logits must have the labels' shape, plus a last axis of classes.",
            key="predict",
        )


def split_pair(data: object) -> tuple[Any, Any]:
    """Returns the images and labels of a pair, or raises `UserError` for anything else."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        length = f" of length {len(data)}" if isinstance(data, tuple | list) else ""
        raise UserError(
            "`data` must be a pair (images, labels) or the result of load_examples; got "
            f"{type(data).__name__}{length}.",
            key="data",
        )
    return data[0], data[1]
