"""Data parallelism on one or more hosts: weights are replicated, and batches are sharded.

Every process must make the same calls in the same order, and reads only its slice of each batch.
"""

import contextlib
import functools
from collections.abc import Iterator

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils

from msjax.core.errors import UserError
from msjax.core.types import HostOrDeviceArray, PyTree


@functools.cache
def _get_mesh() -> jax.sharding.Mesh:
    # In this order, the devices of a process own one contiguous slice of each batch.
    devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    # With Explicit axes, plain indexing of a sharded array is an error.
    return jax.sharding.Mesh(np.array(devices), ("data",), (jax.sharding.AxisType.Auto,))


def get_replicated_sharding() -> jax.NamedSharding:
    """Returns the sharding that puts a full copy of an array on every device."""
    return jax.NamedSharding(_get_mesh(), jax.P())


def get_batch_sharding() -> jax.NamedSharding:
    """Returns the sharding that partitions an array's first axis over the devices."""
    return jax.NamedSharding(_get_mesh(), jax.P("data"))


def replicate[Tree](tree: Tree) -> Tree:
    """Copies each array to every device. All processes must pass the same values."""
    if jax.process_count() == 1:
        return jax.device_put(tree, get_replicated_sharding())
    return jax.tree.map(_replicate_over_processes, tree)


def _replicate_over_processes(array: HostOrDeviceArray) -> Array:
    if not getattr(array, "is_fully_addressable", True):
        return jax.device_put(array, get_replicated_sharding())
    return jax.make_array_from_process_local_data(get_replicated_sharding(), np.asarray(array))


def replicate_for_inference[Tree](weights: Tree) -> Tree:
    """Replicates `weights` on every device.

    A single device reuses the same array objects, since `runtime.cpu.kernel_cache` looks up
    precomputed convolution kernels by the identity of the weights.
    """
    return jax.device_put(weights) if jax.device_count() == 1 else replicate(weights)


def get_process_slice(array: np.ndarray) -> np.ndarray:
    """Returns this process's slice of the first axis of a host array."""
    return np.split(array, jax.process_count())[jax.process_index()]


def shard_batch(tree: PyTree) -> PyTree:
    """Builds a sharded global batch from each process's slice of it."""
    return jax.make_array_from_process_local_data(get_batch_sharding(), tree)


def get_local_shards(tree: PyTree) -> PyTree:
    """Returns this process's slice of a sharded batch, as host arrays."""
    if jax.process_count() == 1:
        return jax.device_get(tree)
    return jax.tree.map(_concatenate_local_shards, tree)


def _concatenate_local_shards(array: Array) -> np.ndarray:
    shards = jax.device_put(array, get_batch_sharding()).addressable_shards
    shards = sorted(shards, key=lambda shard: shard.index[0].start)
    return np.concatenate([shard.data for shard in shards])


def gather_to_host(tree: PyTree) -> PyTree:
    """Returns the full arrays on the host, in every process."""
    if jax.process_count() == 1:
        return jax.device_get(tree)
    return multihost_utils.process_allgather(tree, tiled=True)


def all_gather_host_array(array: np.ndarray) -> np.ndarray:
    """Stacks the host arrays of all processes along a new first axis.

    The values are sent as bytes, since JAX would truncate 64-bit dtypes to 32 bits.
    """
    if jax.process_count() == 1:
        return array[None]
    buffers = multihost_utils.process_allgather(np.frombuffer(array.tobytes(), np.uint8))
    return np.frombuffer(buffers.tobytes(), array.dtype).reshape(len(buffers), *array.shape)


def sum_over_processes(array: np.ndarray) -> np.ndarray:
    """Returns the elementwise sum of the host arrays of all processes."""
    return all_gather_host_array(array).sum(0)


def is_out_of_memory(error: Exception) -> bool:
    """Returns whether `error` reports a failed allocation on a device or on the host."""
    if isinstance(error, MemoryError):
        return True
    message = str(error)
    return isinstance(error, jax.errors.JaxRuntimeError | ValueError) and (
        "RESOURCE_EXHAUSTED" in message or "out of memory" in message.lower()
    )


@contextlib.contextmanager
def translate_out_of_memory(key: str, fix: str, *, value: int | None = None) -> Iterator[None]:
    """Converts an out-of-memory error into a `UserError`.

    Args:
        key: The config key, or the argument in backticks, that determines the memory use.
        fix: The sentences that tell the user what to change.
        value: The current value of `key`, if it is set.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or not is_out_of_memory(error):
            raise
        setting = f"the current {key}" if value is None else f"{key}={value}"
        raise UserError(f"Out of memory with {setting}. {fix}", key=key.strip("`")) from error
