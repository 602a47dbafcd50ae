"""Finds duplicate examples: identical, or equal up to brightness and contrast."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from msjax.core.errors import UserError
from msjax.data.array_store import ArrayStore
from msjax.data.example_spec import ExampleSpec
from msjax.data.splits.overlap import find_connected_components

# Locality-sensitive hashing. Each bit is the sign of the difference between two nearby pixels.
_HASH_TABLE_COUNT, _BITS_PER_HASH = 20, 24
# The distance between those pixels. At larger distances, unrelated images have similar signs.
_MAX_PIXEL_OFFSET = 2
_MIN_IMAGE_SIZE = 8  # In pixels. For smaller examples, only exact duplicates are detected.
# Two duplicates must agree on this many positive signs, and on this many negative signs.
_MIN_AGREEING_COUNT = 48
# The tolerated number of opposite signs, as a fraction of the number of agreeing signs.
_MAX_REVERSED_FRACTION = 0.01


def check_label_conflicts(examples: Sequence[ExampleSpec], digests: Sequence[bytes | None]) -> None:
    """Rejects chips that have identical pixels and different classes.

    Examples that are extracted from labeled scenes are not checked.

    Args:
        examples: The examples to check.
        digests: The hash of each example's pixels; None for a constant example, which is skipped.

    Raises:
        UserError: For the first conflicting pair. The message names both files.
    """
    first_by_digest: dict[bytes, ExampleSpec] = {}
    for example, digest in zip(examples, digests, strict=True):
        if digest is None or example.label_source is not None:
            continue
        first = first_by_digest.setdefault(digest, example)
        if first.label != example.label:
            path = example.raster.metadata.path
            raise UserError(
                f"{first.raster.metadata.path} and {path} have identical pixels but conflicting "
                f"classes, {first.label!r} and {example.label!r}. Remove the mislabeled file.",
                path=path,
            )


def find_duplicates(
    examples: Sequence[ExampleSpec], digests: Sequence[bytes | None], values: ArrayStore
) -> np.ndarray:
    """Returns ids [N] that are equal for duplicate examples.

    A change of gain, offset or gamma preserves the order of pixel values. So each example is
    described by the signs of differences between nearby pixels, and locality-sensitive hashing of
    those signs gives it a bounded number of candidates to compare with. If all examples are from
    one raster, or are under 8 pixels on a side, only exact duplicates are found.

    Args:
        examples: The examples to compare.
        digests: The hash of each example's pixels; None for a constant example, which is never a
            duplicate.
        values: The pixels [H, W, C] of each example.
    """
    is_single_raster = len({example.raster.metadata.path for example in examples}) == 1
    if is_single_raster or min(values.shape[:2]) < _MIN_IMAGE_SIZE:
        return find_connected_components(digests)
    signs = _compute_difference_signs(values)
    components = DisjointSet(range(len(examples)))
    for hashed_signs in np.array_split(signs, max(signs.shape[1] // _BITS_PER_HASH, 1), axis=1):
        hashes = (hashed_signs > 0) @ (1 << np.arange(hashed_signs.shape[1]))
        _, first_indices, buckets = np.unique(hashes, return_index=True, return_inverse=True)
        indices = np.flatnonzero(first_indices[buckets] != np.arange(len(examples)))
        candidates = first_indices[buckets[indices]]
        is_match = _match_signs(signs[indices], signs[candidates])
        for pair in zip(indices[is_match].tolist(), candidates[is_match].tolist(), strict=True):
            components.merge(*pair)
    return find_connected_components(digests, [components[index] for index in range(len(examples))])


def _compute_difference_signs(values: ArrayStore) -> np.ndarray:
    """Returns the int8 signs [N, P] of the differences of P fixed pixel pairs; 0 for nodata."""
    generator = np.random.default_rng(0)
    size, pair_count = int(np.prod(values.shape)), _HASH_TABLE_COUNT * _BITS_PER_HASH
    first = generator.choice(size, min(size, pair_count), replace=False)
    rows, columns, channels = np.unravel_index(first, values.shape)
    row_offsets, column_offsets = generator.integers(0, _MAX_PIXEL_OFFSET + 1, (2, len(first)))
    second = np.ravel_multi_index(
        (rows + row_offsets, columns + column_offsets, channels), values.shape, "clip"
    )
    first, second = first[first != second], second[first != second]
    signs = np.empty((len(values), len(first)), np.int8)
    for index in range(len(values)):
        flat_values = values[index].ravel()
        signs[index] = np.nan_to_num(np.sign(flat_values[first] - flat_values[second]))
    return signs


def _match_signs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns a mask [N] of the rows in which the signs `first` and `second` [N, P] nearly agree.

    Zeros are ignored, because rounding and clipping can create ties but cannot reverse an order.
    """
    positive_count = np.count_nonzero(first + second == 2, axis=1)
    negative_count = np.count_nonzero(first + second == -2, axis=1)
    reversed_count = np.count_nonzero(first * second < 0, axis=1)
    return (np.minimum(positive_count, negative_count) >= _MIN_AGREEING_COUNT) & (
        reversed_count <= _MAX_REVERSED_FRACTION * (positive_count + negative_count)
    )
