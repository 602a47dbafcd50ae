"""Decodes every example of a dataset index once, and summarizes it.

A label code is the raw value of a labeled pixel, before it is mapped to a class index. An example's
evaluation window is the part of it that is scored; these are disjoint even where tiles overlap.
"""

import functools
import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msjax.core.errors import UserError
from msjax.data.array_store import ArrayStore, PackedArray, pack_array
from msjax.data.contract.distribution import compute_quantiles
from msjax.data.contract.training import ExampleStatistics, check_uniform_units
from msjax.data.dataset_index import DatasetIndex
from msjax.data.example_spec import ExampleSpec, map_examples
from msjax.data.exclusions import Exclusion
from msjax.data.labels.label_codes import OUTSIDE_EXTENT_CODE
from msjax.data.raster import resampling
from msjax.data.raster.nodata import RULE_DESCRIPTIONS, NodataRule, count_nodata
from msjax.data.raster.window import get_window_slices, intersect_windows


class ExampleSummary(NamedTuple):
    """The statistics of one decoded example that splitting and validation need.

    Attributes:
        example: The specification of the example.
        pixel_digest: The SHA-256 of its values.
        is_constant: Whether every band is spatially constant. Such examples can be equal without
            being duplicates.
        quantiles: The result of `compute_quantiles` for its values.
        distinct_codes: Its distinct label codes, in ascending order; empty for classification.
        pixel_counts: The number of pixels of its evaluation window with each of `distinct_codes`.
        label_digest: The SHA-256 of its per-pixel label codes.
    """

    example: ExampleSpec
    pixel_digest: bytes
    is_constant: bool
    quantiles: np.ndarray
    distinct_codes: np.ndarray = np.zeros(0, np.int32)
    pixel_counts: np.ndarray = np.zeros(0, np.int64)
    label_digest: bytes = b""


class DecodedExamples(NamedTuple):
    """The examples that have at least one valid pixel.

    Attributes:
        summaries: The summary of each example.
        values: The float32 values [H, W, C] of each example, with NaN for nodata.
        label_codes: The int32 label codes [H, W] of each example; empty for classification.
        exclusions: The number of pixels and examples that each nodata rule excluded.
    """

    summaries: list[ExampleSummary]
    values: ArrayStore
    label_codes: ArrayStore
    exclusions: list[Exclusion]


class _DecodingResult(NamedTuple):
    """One decoded example. If all its pixels are nodata, only `nodata_counts` is set."""

    nodata_counts: np.ndarray
    summary: ExampleSummary | None = None
    values: PackedArray | None = None
    label_codes: PackedArray | None = None


def compute_evaluation_mask(example: ExampleSpec, shape: tuple[int, ...]) -> np.ndarray:
    """Returns the mask [H, W] of the example's evaluation window, resized to `shape`."""
    mask = np.zeros(example.window.shape, bool)
    mask[get_window_slices(example.evaluation_window or example.window, example.window)] = True
    return resampling.resize_nearest(mask, shape)


def decode_examples(dataset_index: DatasetIndex, scratch_directory: Path) -> DecodedExamples:
    """Decodes and resizes every example into temporary files in `scratch_directory`.

    Raises:
        UserError: If every pixel is nodata, or the files have different radiometric units.
    """
    examples, shape = dataset_index.examples, dataset_index.image_shape
    values = ArrayStore(scratch_directory, (*shape, len(dataset_index.bands)), np.float32(np.nan))
    label_codes = ArrayStore(scratch_directory, shape, np.int32(OUTSIDE_EXTENT_CODE))
    summaries, nodata_counts = [], np.zeros(len(NodataRule), np.int64)
    decode = functools.partial(_decode_example, shape=shape)
    for result in map_examples("Reading", examples, dataset_index.readers, decode):
        nodata_counts += result.nodata_counts
        if result.summary is not None:
            summaries.append(result.summary)
        if result.values is not None:
            values.append(result.values)
        if result.label_codes is not None:
            label_codes.append(result.label_codes)
    if not summaries:
        path = examples[0].raster.metadata.path
        raise UserError(
            f"Every pixel of the imagery, starting with {path}, is nodata. Check data.nodata.",
            key="data.nodata",
            path=path,
        )
    if dataset_index.needs_unit_check:
        check_uniform_units(list(map(_to_example_statistics, summaries)), dataset_index.bands)
    exclusions = [
        Exclusion(RULE_DESCRIPTIONS[rule], int(nodata_counts[rule]), "pixels")
        for rule in NodataRule
    ]
    empty_count = len(examples) - len(summaries)
    exclusions.append(Exclusion("Nodata in every pixel", empty_count, "examples"))
    exclusions = [exclusion for exclusion in exclusions if exclusion.count]
    return DecodedExamples(summaries, values, label_codes, exclusions)


def _decode_example(
    example: ExampleSpec,
    values: np.ndarray,
    codes: np.ndarray | None = None,
    *,
    shape: tuple[int, int],
) -> _DecodingResult:
    """Resizes `values` [H, W, C] and `codes` [H, W] to `shape`, then packs and summarizes them."""
    nodata_counts = _count_nodata_pixels(example, values)
    values = resampling.resize_image(values, shape)
    nodata_mask = np.isnan(values)
    if nodata_mask.all():
        return _DecodingResult(nodata_counts)
    packed_values = pack_array(values, nodata_mask)
    summary = ExampleSummary(
        example, _compute_digest(packed_values), _is_constant(values), compute_quantiles(values)
    )
    if codes is None:
        return _DecodingResult(nodata_counts, summary, packed_values)

    codes = resampling.resize_nearest(codes, shape)
    codes = np.where(nodata_mask.all(-1), np.int32(OUTSIDE_EXTENT_CODE), codes)
    packed_codes = pack_array(codes, codes == OUTSIDE_EXTENT_CODE)
    distinct_codes = np.unique(codes)
    code_indices = np.searchsorted(distinct_codes, codes[compute_evaluation_mask(example, shape)])
    summary = summary._replace(
        distinct_codes=distinct_codes,
        pixel_counts=np.bincount(code_indices, minlength=len(distinct_codes)),
        label_digest=_compute_digest(packed_codes),
    )
    return _DecodingResult(nodata_counts, summary, packed_values, packed_codes)


def _count_nodata_pixels(example: ExampleSpec, values: np.ndarray) -> np.ndarray:
    """Counts the pixels that each `NodataRule` excluded, ignoring padding and tile overlaps."""
    counted_window = intersect_windows(
        example.evaluation_window or example.window, example.raster.metadata.full_window
    )
    return count_nodata(values[get_window_slices(counted_window or example.window, example.window)])


def _is_constant(values: np.ndarray) -> bool:
    """Returns whether each band of `values` [H, W, C] has at most one value other than NaN."""
    return not (np.fmax.reduce(values, (0, 1)) > np.fmin.reduce(values, (0, 1))).any()


def _to_example_statistics(summary: ExampleSummary) -> ExampleStatistics:
    """Converts `summary` to the input of the check that all files have one radiometric unit."""
    example, codes = summary.example, summary.distinct_codes
    majority_label = codes[summary.pixel_counts.argmax()] if codes.size else example.label
    return ExampleStatistics(example.raster.metadata, majority_label, summary.quantiles)


def _compute_digest(packed: PackedArray) -> bytes:
    digest = hashlib.sha256(packed.values.data)
    if packed.nodata_bits is not None:
        digest.update(packed.nodata_bits.data)
    return digest.digest()
