"""The specification of an example, and parallel reading of many examples.

A dataset with too few scenes for three splits is divided into square spatial blocks, which are
assigned to splits separately. Overlapping rasters, such as two dates, share one block grid.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from msjax.data import thread_pool
from msjax.data.labels.label_codes import OUTSIDE_EXTENT_CODE
from msjax.data.labels.label_source import LabelSource
from msjax.data.raster import resampling
from msjax.data.raster.metadata import Raster
from msjax.data.raster.window import Window, get_window_slices
from msjax.runtime.progress import create_progress_bar

SPLITS = ("train", "val", "test")
SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Limits on one read that serves several examples: its pixels times bands, and its area divided by
# the total area of those examples.
_MAX_VALUES_PER_READ = 2**23
_MAX_READ_AMPLIFICATION = 4


class BlockGridOrigin(NamedTuple):
    """The position of a raster on the pixel grid that defines its spatial blocks.

    Attributes:
        name: The name of the reference raster that defines the grid.
        top: The grid row of the raster's first pixel.
        left: The grid column of the raster's first pixel.
    """

    name: str
    top: int
    left: int


@dataclasses.dataclass(frozen=True)
class ExampleSpec:
    """An example that has not been read: a raster or a window of one, with labels and grouping.

    Attributes:
        name: Its id in splits.csv. If a raster is not split by blocks, its tiles share one name.
        raster: The raster that contains it.
        label: Its class name, for classification.
        label_source: The mask raster or vector file that provides its per-pixel labels.
        crop_window: Its window, which may extend beyond the raster; None for the full raster.
        evaluation_window: The part of its window that is scored. Evaluation windows are disjoint
            even where tiles overlap.
        group: The id of its scene or block, if known. A group is assigned to a single split.
        block_grid_origin: The position of `raster` on the block grid, if it is split by blocks.
        split: The split that the user assigned to it, if any.
        metadata: Its values in the columns of splits.csv other than id, split and group.
        pan: The panchromatic raster of the same footprint.
        has_explicit_group: Whether `group` comes from the user's splits.csv.
        has_placeholder_georeference: Whether the raster's coordinates are not its true location.
    """

    name: str
    raster: Raster
    label: str | None = None
    label_source: LabelSource | None = None
    crop_window: Window | None = None
    evaluation_window: Window | None = None
    group: str | None = None
    block_grid_origin: BlockGridOrigin | None = None
    split: str | None = None
    metadata: Mapping[str, str] = dataclasses.field(default_factory=dict)
    pan: Raster | None = None
    has_explicit_group: bool = False
    has_placeholder_georeference: bool = False

    @property
    def window(self) -> Window:
        """The example's window in `raster`."""
        return self.crop_window or self.raster.metadata.full_window

    def read_values(self) -> np.ndarray:
        """Reads float32 [H, W, C], with NaN for nodata and outside the raster."""
        return resampling.read_padded(self.raster.read, self.raster.metadata, self.window)

    def read_label_codes(self) -> np.ndarray:
        """Reads int32 label codes [H, W], with `OUTSIDE_EXTENT_CODE` outside the raster."""
        assert self.label_source
        metadata = self.raster.metadata
        read_codes = functools.partial(self.label_source.read_codes, metadata)
        return resampling.read_padded(read_codes, metadata, self.window, OUTSIDE_EXTENT_CODE)


type ExampleReader = Callable[[ExampleSpec], np.ndarray]


class _MergedRead(NamedTuple):
    """Consecutive examples of one raster, and their bounding window."""

    window: Window
    examples: list[ExampleSpec]


def map_examples[Result](
    description: str,
    examples: Sequence[ExampleSpec],
    readers: Sequence[ExampleReader],
    function: Callable[..., Result],
) -> Iterator[Result]:
    """Reads and processes examples in threads, and yields the results in order.

    Adjacent examples of one raster share a read, so that a file with a strip layout is not decoded
    again for each of them.

    Args:
        description: The label of the progress bar.
        examples: The examples to read.
        readers: Functions that each read one array [H, W, ...] of an example.
        function: Called as `function(example, *arrays)`, with one array for each reader.
    """

    def process_read(merged: _MergedRead) -> list[Result]:
        bounding_example = dataclasses.replace(merged.examples[0], crop_window=merged.window)
        arrays = [read(bounding_example) for read in readers]
        results = []
        for example in merged.examples:
            slices = get_window_slices(example.window, merged.window)
            results.append(function(example, *(array[slices] for array in arrays)))
        return results

    with create_progress_bar(description, len(examples), "chip") as progress_bar:
        for results in thread_pool.map_in_threads(process_read, _merge_reads(examples)):
            yield from results
            progress_bar.update(len(results))


def _merge_reads(examples: Sequence[ExampleSpec]) -> Iterator[_MergedRead]:
    """Groups consecutive examples of one raster while their bounding window is small and dense."""
    merged, example_area = None, 0
    for example in examples:
        example_area += example.window.area
        if merged and example.raster is merged.examples[0].raster:
            window = _compute_bounding_window(merged.window, example.window)
            max_area = min(
                _MAX_READ_AMPLIFICATION * example_area,
                _MAX_VALUES_PER_READ // len(example.raster.metadata.bands),
            )
            if window.area <= max_area:
                merged.examples.append(example)
                merged = merged._replace(window=window)
                continue
        if merged:
            yield merged
        merged, example_area = _MergedRead(example.window, [example]), example.window.area
    if merged:
        yield merged


def _compute_bounding_window(first: Window, second: Window) -> Window:
    top, left = min(first.top, second.top), min(first.left, second.left)
    bottom, right = max(first.bottom, second.bottom), max(first.right, second.right)
    return Window.from_bounds(top, left, bottom, right)
