"""Runs a model over an image of any size in overlapping windows, with bounded memory.

The image is divided into vertical strips, and each strip is processed from top to bottom, one row
of windows at a time. All strips share one grid of windows, so they leave no seams in the result.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from msjax.core.errors import UserError
from msjax.core.predictor import Fused
from msjax.core.types import Task
from msjax.data import thread_pool
from msjax.data.raster.resampling import resize_image
from msjax.data.raster.window import Window, get_window_slices
from msjax.models.metadata import ModelMetadata
from msjax.prediction import blending
from msjax.runtime import sharding
from msjax.runtime.batching import compute_batch_size, iterate_padded_indices
from msjax.runtime.inference import compute_logits

BLOCK_SIDE = 256  # The side of the GeoTIFF's internal tiles. Output blocks are aligned to them.
_DEFAULT_TILE = 512  # The window side for a model that records no training size.
_MAX_TILE = 4096
# The number of input values and probabilities in one row of windows, which sets a strip's width.
_VALUES_PER_ROW = 2**22
# The minimum width of a strip. Windows on the border between two strips are computed twice.
_MIN_WINDOWS_PER_STRIP = 8

# Returns the model's input [H, W, C] and the valid mask [H, W] of a window, padded where needed.
type InputReader = Callable[[Window], tuple[np.ndarray, np.ndarray]]


class Tiling(NamedTuple):
    """The geometry of the sliding window.

    Attributes:
        window_shape: The height and width of each window, in pixels of the image.
        overlap: The number of those pixels that adjacent windows share.
        input_shape: The shape that each window is resized to for the network.
    """

    window_shape: tuple[int, int]
    overlap: int
    input_shape: tuple[int, int]


class OutputBlock(NamedTuple):
    """The final predictions for a rectangular region of an image.

    Attributes:
        window: The region.
        classes: The class index [H, W] of each pixel, or `NODATA_CLASS`.
        confidence: The probability [H, W] of that class, or NaN where there is no data.
    """

    window: Window
    classes: np.ndarray
    confidence: np.ndarray


def choose_tiling(metadata: ModelMetadata, tile: int | None, overlap: int | None) -> Tiling:
    """Returns the tiling for a model. Its windows are resized by the same factor as in training.

    Args:
        metadata: The model's metadata.
        tile: The side of each window. Default: the shape of the training tiles, patches or chips.
        overlap: The overlap in pixels. Default: a quarter of a window, or half for a classifier.

    Raises:
        UserError: If `tile` or `overlap` is out of range.
    """
    if tile is None:
        window_shape = metadata.window_shape or metadata.shape or (_DEFAULT_TILE, _DEFAULT_TILE)
    else:
        window_shape = (tile, tile)
    side = min(window_shape)
    if not 1 <= side <= _MAX_TILE:
        raise UserError(f"`tile` must be from 1 to {_MAX_TILE} pixels; got {side}.", key="tile")
    if metadata.task.is_segmentation:
        default_overlap, input_shape = side // 4, metadata.get_resized_shape(window_shape)
    else:  # A classifier predicts one class for each window, so it needs a smaller stride.
        default_overlap, input_shape = side // 2, metadata.shape or window_shape
    if overlap is None:
        overlap = default_overlap
    if not 0 <= overlap < side:
        raise UserError(
            f"`overlap` must be from 0 to {side - 1} pixels; got {overlap}.", key="overlap"
        )
    return Tiling(window_shape, overlap, input_shape)


def check_finite_outputs(outputs: np.ndarray) -> None:
    """Raises `UserError` if `outputs` are not finite, since argmax would silently give class 0."""
    if not np.isfinite(outputs).all():
        raise UserError(
            "`model` produced non-finite (NaN or Inf) logits. Check its weights, and check the "
            "input for extreme values.",
            key="model",
        )


class SlidingWindowPredictor:
    """Predicts the class of each pixel of one image."""

    def __init__(
        self,
        predictor: Fused,
        *,
        task: Task,
        class_count: int,
        image_shape: tuple[int, int],
        tiling: Tiling,
    ) -> None:
        """Computes the grid of windows, the strip width and the batch size.

        Args:
            predictor: A segmenter, or a classifier whose logits apply to its entire window.
            task: The predictor's task.
            class_count: The number of its logits.
            image_shape: The height and width of the image.
            tiling: The geometry of the windows.
        """
        self._predictor = sharding.replicate_for_inference(predictor)
        self._task = task
        self._class_count = class_count
        self._image_shape = image_shape
        self._tiling = tiling
        self._weights_by_top, self._weights_by_left = (
            blending.compute_window_weights(length, window_size, tiling.overlap)
            for length, window_size in zip(image_shape, tiling.window_shape, strict=True)
        )

        window_height, window_width = tiling.window_shape
        channel_count = max(map(max, predictor.channels)) + 1
        values_per_column = window_height * (class_count + channel_count)
        min_width = max(_VALUES_PER_ROW // values_per_column, _MIN_WINDOWS_PER_STRIP * window_width)
        self._strip_width = math.ceil(min_width / BLOCK_SIDE) * BLOCK_SIDE
        windows_per_strip = self._strip_width // (window_width - tiling.overlap) + 2
        self._batch_size = compute_batch_size(
            min(len(self._weights_by_left), windows_per_strip), tiling.input_shape
        )

    def predict_blocks(self, read_input: InputReader) -> Iterator[OutputBlock]:
        """Yields blocks that cover the image exactly once, aligned to multiples of `BLOCK_SIDE`.

        Raises:
            UserError: If the model's outputs are not finite.
        """
        height, width = self._image_shape
        for left in range(0, width, self._strip_width):
            strip = Window(0, left, height, min(self._strip_width, width - left))
            yield from _align_blocks(self._predict_strip(read_input, strip), strip)

    def _predict_strip(self, read_input: InputReader, strip: Window) -> Iterator[OutputBlock]:
        """Yields, after each row of windows, the pixels of `strip` that no later row overlaps."""
        window_height, window_width = self._tiling.window_shape
        lefts = [
            left for left in self._weights_by_left if strip.left - window_width < left < strip.right
        ]
        weights_by_column = {left - lefts[0]: self._weights_by_left[left] for left in lefts}
        row_width = lefts[-1] + window_width - lefts[0]
        rows = [Window(top, lefts[0], window_height, row_width) for top in self._weights_by_top]
        next_tops = [*(row.top for row in rows[1:]), strip.bottom]
        row_inputs = thread_pool.map_in_threads(read_input, rows, thread_count=1)

        probabilities = np.zeros((self._class_count, window_height, row_width), np.float32)
        for row, next_top, (image, valid_mask) in zip(rows, next_tops, row_inputs, strict=True):
            windows_with_data = {
                column: weights
                for column, weights in weights_by_column.items()
                if valid_mask[:, column : column + window_width].any()
            }
            self._accumulate_windows(
                probabilities, image, self._weights_by_top[row.top], windows_with_data
            )

            completed = Window.from_bounds(row.top, strip.left, next_top, strip.right)
            slices = get_window_slices(completed, within=row)
            check_finite_outputs(probabilities[0][slices])
            yield OutputBlock(
                completed, *blending.select_classes(probabilities[:, *slices], valid_mask[slices])
            )
            # Moves the pixels that the next row of windows overlaps to the top of the buffer.
            overlap_height = window_height - completed.height
            probabilities[:, :overlap_height] = probabilities[:, completed.height :]
            probabilities[:, overlap_height:] = 0

    def _accumulate_windows(
        self,
        probabilities: np.ndarray,
        image: np.ndarray,
        row_weights: np.ndarray,
        weights_by_column: Mapping[int, np.ndarray],
    ) -> None:
        """Runs the model on a row of windows, and adds their weighted probabilities in place.

        Args:
            probabilities: The sums [K, H, W] for the row.
            image: The model's input [H, W, C] for the row.
            row_weights: The blending weights [H] of the row.
            weights_by_column: The blending weights of each window, by its first column in `image`.
        """
        _, window_width = self._tiling.window_shape
        columns = np.array(list(weights_by_column))
        pending_batches = []  # All batches are dispatched before any result is copied to the host.
        for indices, example_mask in iterate_padded_indices(len(columns), self._batch_size):
            local_columns = sharding.get_process_slice(columns[indices]).tolist()
            images = [
                resize_image(image[:, column : column + window_width], self._tiling.input_shape)
                for column in local_columns
            ]
            weights = [weights_by_column[column] for column in local_columns]
            batch, column_weights = sharding.shard_batch((np.stack(images), np.stack(weights)))
            weighted = blending.compute_weighted_probabilities(
                compute_logits(self._predictor, batch), row_weights, column_weights, self._task
            )
            pending_batches.append((columns[indices[example_mask]], weighted))
        for batch_columns, weighted in pending_batches:
            host_weighted = sharding.gather_to_host(weighted)
            for index, column in enumerate(batch_columns):
                probabilities[..., column : column + window_width] += host_weighted[index]


def _align_blocks(blocks: Iterable[OutputBlock], strip: Window) -> Iterator[OutputBlock]:
    """Regroups the consecutive `blocks` of `strip` so that each ends on a GeoTIFF tile boundary."""
    top = strip.top
    classes = np.zeros((0, strip.width), np.int16)
    confidence = np.zeros((0, strip.width), np.float32)
    for block in blocks:
        classes = np.concatenate([classes, block.classes])
        confidence = np.concatenate([confidence, block.confidence])
        bottom = block.window.bottom
        if bottom < strip.bottom:
            bottom -= bottom % BLOCK_SIDE
        if height := bottom - top:
            window = Window(top, strip.left, height, strip.width)
            yield OutputBlock(window, classes[:height], confidence[:height])
            top, classes, confidence = bottom, classes[height:], confidence[height:]
