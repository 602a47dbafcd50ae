"""Runs two microbatches of a batch concurrently, to reduce data transfers between CPU cores.

XLA partitions every operation between the cores independently. Where they share no cache, as on a
large server or in a virtual machine, moving feature maps between them can cost a third of a pass.
JAX serializes only the programs that one thread dispatches, so a worker thread dispatches every
second microbatch.
"""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from msjax.runtime.cpu.chunking import compute_max_chunk_size

# A smaller microbatch does not amortize the cost of reading the weights.
MIN_MICROBATCH_PIXELS = 2**15
MAX_MICROBATCH_PIXELS = 2**18
# The last microbatch overlaps the previous one, so that all have the same shape and share one
# compiled program. This is the maximum fraction of the batch that is computed twice.
_MAX_OVERLAP_FRACTION = 1 / 8


def choose_microbatch_size(batch_size: int, height: int, width: int, channel_count: int) -> int:
    """Returns the largest size that gives two or more efficient microbatches, or `batch_size`."""
    max_size = compute_max_chunk_size(MAX_MICROBATCH_PIXELS, height, width, channel_count)
    for microbatch_count in range(max(2, math.ceil(batch_size / max_size)), batch_size + 1):
        size = math.ceil(batch_size / microbatch_count)
        if batch_size <= max_size and size * height * width < MIN_MICROBATCH_PIXELS:
            break
        if _count_overlap(batch_size, size) <= _MAX_OVERLAP_FRACTION * batch_size:
            return size
    return batch_size


def run_microbatches[Batch, Output](
    function: Callable[[Batch], Output], batch: Batch, microbatch_size: int
) -> Output:
    """Computes `function(batch)` on microbatches, dispatched from two threads in turn.

    Args:
        function: A jitted function that treats examples independently, and returns arrays with the
            batch axis first.
        batch: A pytree of arrays with the batch axis first.
        microbatch_size: The number of examples in each call.
    """
    batch_size = len(jax.tree.leaves(batch)[0])
    if microbatch_size == batch_size:
        return function(batch)
    host_batch = jax.tree.map(np.asarray, batch)

    def run_microbatch(start: int) -> Output:
        microbatch = jax.tree.map(lambda array: array[start : start + microbatch_size], host_batch)
        return function(jax.device_put(microbatch))

    # Context managers such as `jax.enable_x64()` apply only to the thread that entered them.
    can_use_worker = _call_in_worker(lambda: jax.config.values) == jax.config.values
    outputs = []
    for index, offset in enumerate(range(0, batch_size, microbatch_size)):
        run = functools.partial(run_microbatch, min(offset, batch_size - microbatch_size))
        outputs.append(_call_in_worker(run) if can_use_worker and index % 2 == 1 else run())
    return _concatenate_outputs(outputs, _count_overlap(batch_size, microbatch_size))


@functools.cache
def get_executor() -> ThreadPoolExecutor:
    """Returns the executor of the worker thread, which is created on first use."""
    return ThreadPoolExecutor(1, "msjax-dispatch")


def _call_in_worker[Output](function: Callable[[], Output]) -> Output:
    try:
        future = get_executor().submit(function)
    except RuntimeError:  # The main thread has exited, and Python has shut down every executor.
        return function()
    return future.result()


def _count_overlap(batch_size: int, microbatch_size: int) -> int:
    """Returns the number of examples that the last two microbatches share."""
    return math.ceil(batch_size / microbatch_size) * microbatch_size - batch_size


@functools.partial(jax.jit, static_argnums=1)
def _concatenate_outputs[Output](outputs: list[Output], overlap: int) -> Output:
    return jax.tree.map(
        lambda *arrays: jnp.concatenate([*arrays[:-1], arrays[-1][overlap:]]), *outputs
    )
