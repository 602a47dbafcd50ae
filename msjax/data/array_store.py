"""A temporary file of decoded arrays, so that each raster is decoded once in constant memory."""

import math
import tempfile
import threading
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msjax.core.arrays import select_channels

_COMPACT_DTYPES = (np.uint8, np.int16, np.uint16)


class PackedArray(NamedTuple):
    """An array in its most compact lossless form.

    Attributes:
        values: The values in the smallest dtype that represents them exactly; 0 at nodata.
        nodata_bits: The nodata mask from `np.packbits`, or None if no value is nodata.
    """

    values: np.ndarray
    nodata_bits: np.ndarray | None


def pack_array(array: np.ndarray, nodata_mask: np.ndarray) -> PackedArray:
    """Packs `array`, discarding its values where `nodata_mask` is True."""
    has_nodata = nodata_mask.any()
    if has_nodata:
        array = np.where(nodata_mask, 0, array)
    min_value, max_value = array.min(), array.max()
    candidate_dtypes = (
        dtype
        for dtype in _COMPACT_DTYPES
        if np.iinfo(dtype).min <= min_value and max_value <= np.iinfo(dtype).max
    )
    compact = array.astype(next(candidate_dtypes, array.dtype), order="C")
    values = compact if np.array_equal(compact, array) else np.ascontiguousarray(array)
    return PackedArray(values, np.packbits(nodata_mask) if has_nodata else None)


class _Entry(NamedTuple):
    file_offset: int
    dtype: np.dtype
    has_nodata: bool


class ArrayStore:
    """A file-backed list of arrays of one shape. All appends must precede the first read."""

    def __init__(self, directory: Path, shape: Sequence[int], fill_value: np.generic) -> None:
        """Creates an empty store.

        Args:
            directory: The directory of the anonymous temporary file.
            shape: The shape of every array.
            fill_value: The value that reads return at nodata. Reads also have its dtype.
        """
        self.shape = tuple(shape)
        self._fill_value = fill_value
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self._lock = threading.Lock()
        self._entries: list[_Entry] = []
        # Closing the raw file skips the flush, which would fail on a full disk.
        weakref.finalize(self, self._file.raw.close)

    def append(self, packed: PackedArray) -> None:
        """Appends an array."""
        has_nodata = packed.nodata_bits is not None
        self._entries.append(_Entry(self._file.tell(), packed.values.dtype, has_nodata))
        self._file.writelines(array.data for array in packed if array is not None)

    def select_entries(self, indices: Iterable[int]) -> None:
        """Removes all arrays except those at `indices`, and renumbers them from 0."""
        self._entries = [self._entries[index] for index in indices]

    def __len__(self) -> int:
        """Returns the number of arrays."""
        return len(self._entries)

    def __getitem__(self, index: int) -> np.ndarray:
        """Reads the array at `index`."""
        return self.read(index)

    def read(self, index: int, channels: Sequence[int] | None = None) -> np.ndarray:
        """Reads the array at `index`, or only `channels` of its last axis. Thread-safe."""
        entry = self._entries[index]
        stored = np.empty(self.shape, entry.dtype)
        # With a memory map, the entire file would count toward the process's resident memory.
        with self._lock:
            self._file.seek(entry.file_offset)
            self._file.readinto(stored.data)
            nodata_bits = self._file.read(math.ceil(stored.size / 8)) if entry.has_nodata else b""
        array = _select_channels_or_all(stored, channels).astype(self._fill_value.dtype)
        if entry.has_nodata:
            bits = np.unpackbits(np.frombuffer(nodata_bits, np.uint8), count=stored.size)
            nodata_mask = bits.view(bool).reshape(self.shape)
            array[_select_channels_or_all(nodata_mask, channels)] = self._fill_value
        return array


def _select_channels_or_all(array: np.ndarray, channels: Sequence[int] | None) -> np.ndarray:
    return array if channels is None else select_channels(array, channels)
