"""Saves and restores training checkpoints with Orbax, and verifies them with checksums."""

import errno
import functools
import json
import logging
import shutil
import tempfile
import zlib
from pathlib import Path

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from msjax.core import file_io
from msjax.core.errors import UserError
from msjax.core.types import HostOrDeviceArray, PyTree
from msjax.runtime import distributed, sharding
from msjax.runtime.root_logger import preserve_root_logger

_log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_FORMAT_FILE = "format.json"  # Next to the step directories. Without it, the version is 1.
_MAX_CHECKPOINT_COUNT = 2
_CLOUD_ROOTS = ("gs", "s3", "az", "hf")  # Orbax reads /gs/bucket as gs://bucket.


def save_checkpoint(directory: Path, step: int, tree: PyTree) -> None:
    """Saves a tree of arrays atomically. Every process must call it.

    Orbax first removes the temporary files of any interrupted save. Once this checkpoint is
    complete, it deletes all but the two latest.

    Raises:
        OSError: If the checkpoint cannot be written. Earlier checkpoints are unchanged.
    """
    directory = _resolve_local_directory(directory)
    distributed.run_on_primary_process(functools.partial(_write_format_version, directory))
    try:
        with (
            preserve_root_logger(),
            ocp.training.Checkpointer(
                directory,
                preservation_policy=ocp.training.preservation_policies.LatestN(
                    _MAX_CHECKPOINT_COUNT
                ),
                cleanup_tmp_directories=True,
                lightweight_initialize=True,  # An earlier checkpoint's metadata may be corrupt.
            ) as checkpointer,
        ):
            checkpointer.save(
                step, {"tree": tree, "checksum": _compute_checksums(tree)}, force=True
            )
    except (OSError, ValueError) as error:  # TensorStore reports a failed write as a ValueError.
        if distributed.is_primary_process():  # Frees the disk space now, not at the next save.
            for temporary_directory in directory.glob(f"{step}.*"):
                shutil.rmtree(temporary_directory, ignore_errors=True)
        raise OSError(
            f"Cannot write a checkpoint to {directory} ({str(error)[:200]}). The disk may be full. "
            "Earlier checkpoints are intact: free some space, and run the same command."
        ) from error


def restore_checkpoint(directory: Path, template: PyTree) -> PyTree:
    """Returns the latest valid checkpoint, or `template` itself if there is none.

    A corrupt checkpoint is moved to a directory next to `directory`, and not deleted.

    Args:
        directory: The directory that was passed to `save_checkpoint`.
        template: A tree with the expected structure, shapes and dtypes. Its device arrays are
            restored as replicated device arrays, and its host arrays as host arrays.

    Raises:
        UserError: If `directory` has a newer format version. It is then left unchanged.
    """
    directory = _resolve_local_directory(directory)
    distributed.run_on_primary_process(functools.partial(_check_format_version, directory))
    for step in distributed.run_on_primary_process(functools.partial(_list_steps, directory)):
        path = directory / str(step)
        tree = _load_if_valid(path, template)
        if sharding.all_gather_host_array(np.array(tree is not None)).all():
            return tree
        _log.warning("Checkpoint %s is corrupt. Falling back to the previous one, if any.", path)
        distributed.run_on_primary_process(functools.partial(_quarantine_checkpoint, path))
    return template


def _resolve_local_directory(directory: Path) -> Path:
    resolved = directory.resolve()
    if resolved.parts[1] in _CLOUD_ROOTS:
        raise UserError(
            f"Orbax would treat {resolved} as a cloud bucket, since it starts with "
            f"/{resolved.parts[1]}/. Use another `workdir`, or mount this one at another path.",
            key="workdir",
            path=resolved,
        )
    return resolved


def _write_format_version(directory: Path) -> None:
    with file_io.write_atomically(directory / _FORMAT_FILE) as temporary_path:
        content = {"format": "msjax checkpoint", "format_version": FORMAT_VERSION}
        temporary_path.write_text(json.dumps(content) + "\n")


def _check_format_version(directory: Path) -> None:
    path = directory / _FORMAT_FILE
    try:
        version = json.loads(path.read_bytes())["format_version"]
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return  # The checksums determine whether the checkpoints are valid.
    file_io.check_format_version(path, version, FORMAT_VERSION)


def _list_steps(directory: Path) -> list[int]:
    """Returns the saved steps, latest first.

    Orbax's listing would create `directory`, and would omit a checkpoint that has lost its commit
    marker and must be quarantined.
    """
    steps = [int(path.name) for path in directory.glob("*") if path.name.isdigit()]
    return sorted(steps, reverse=True)


def _compute_checksums(tree: PyTree) -> np.ndarray:
    """Returns the CRC-32 of each leaf. Orbax detects a missing file, but not every changed byte."""
    checksums = [zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in jax.tree.leaves(tree)]
    return np.array(checksums, np.uint32)


def _load_if_valid(path: Path, template: PyTree) -> PyTree | None:
    """Returns the tree in the checkpoint at `path`, or None if it is corrupt."""
    abstract_state = {
        "tree": jax.tree.map(_get_restore_target, template),
        "checksum": np.zeros(len(jax.tree.leaves(template)), np.uint32),
    }
    try:
        with preserve_root_logger():
            stored: PyTree = ocp.load(path, abstract_state)
    except Exception as error:  # Orbax has no common exception type for corrupt data.
        is_transient = getattr(error, "errno", None) not in (None, errno.ENOENT)
        if is_transient or sharding.is_out_of_memory(error):
            raise
        return None
    is_valid = np.array_equal(stored["checksum"], _compute_checksums(stored["tree"]))
    return stored["tree"] if is_valid else None


def _get_restore_target(array: HostOrDeviceArray) -> np.ndarray | jax.ShapeDtypeStruct:
    if not isinstance(array, jax.Array):
        return array
    replicated = sharding.get_replicated_sharding()
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=replicated)


def _quarantine_checkpoint(path: Path) -> None:
    quarantine_directory = tempfile.mkdtemp(prefix="damaged-", dir=path.parents[1])
    path.rename(Path(quarantine_directory, path.name))
