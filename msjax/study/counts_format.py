"""Reads and writes the .npz files in a study's counts/ directory.

Counts are the arrays that an analysis stores, from which its scores are computed. There is one file
for each analysis and run (a model with one seed). A condition is one (bands, name, level)
combination that a model is scored under.
"""

import io
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from msjax.analysis.conditions import Condition
from msjax.core import file_io
from msjax.core.errors import UserError

# What one analysis stores for one run: the named arrays of each condition.
type Counts = dict[Condition, dict[str, np.ndarray]]

FORMAT_VERSION = 2


class CorruptCountsError(UserError):
    """A file in counts/ is truncated, or was not written by msjax."""

    def __init__(self, path: Path, cause: Exception) -> None:
        """Creates the error for `path`. `cause` is the exception that reading it raised."""
        super().__init__(
            f"{path} is corrupt ({cause}). Run the evaluate stage with the settings that wrote it "
            "to recompute it, or delete it.",
            path=path,
        )


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Returns all arrays of an .npz file.

    Raises:
        CorruptCountsError: If it is not a complete .npz file.
    """
    content = io.BytesIO(path.read_bytes())  # An I/O error does not indicate corruption.
    try:
        return dict(np.lib.npyio.NpzFile(content))
    except MemoryError:
        raise
    except Exception as error:  # zipfile, its decompressors and NumPy have no common error type.
        raise CorruptCountsError(path, error) from error


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes an .npz file atomically."""
    with file_io.write_atomically(path) as temporary_path:
        np.savez_compressed(temporary_path, allow_pickle=False, **arrays)


def write_counts(path: Path, counts: Counts) -> None:
    """Writes the named arrays of each condition, with an index and the format version."""
    keys = [(condition, name) for condition in counts for name in counts[condition]]
    arrays = {
        f"arr_{position}": counts[condition][name]
        for position, (condition, name) in enumerate(keys)
    }
    arrays["index"] = np.array(json.dumps([(*condition, name) for condition, name in keys]))
    arrays["format_version"] = np.array(FORMAT_VERSION)
    write_arrays(path, arrays)


def read_counts(path: Path) -> tuple[Counts, int]:
    """Returns the counts that `write_counts` wrote, and their format version.

    Raises:
        CorruptCountsError: If the file or its index is incomplete.
        UserError: If the format version is newer than `FORMAT_VERSION`.
    """
    arrays = read_arrays(path)
    version = arrays["format_version"].item() if "format_version" in arrays else 1
    file_io.check_format_version(path, version, FORMAT_VERSION)
    counts: Counts = {}
    try:
        for position, (*condition, name) in enumerate(json.loads(str(arrays["index"]))):
            counts.setdefault(Condition(*condition), {})[name] = arrays[f"arr_{position}"]
    except (KeyError, TypeError, ValueError) as error:
        raise CorruptCountsError(path, error) from error
    return counts, version
