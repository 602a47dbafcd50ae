"""Threads for raster I/O, during which GDAL and NumPy release the GIL."""

import concurrent.futures
import os
from collections.abc import Callable, Iterable, Iterator

_DEFAULT_THREAD_COUNT = min(os.process_cpu_count() or 1, 4)  # A thread may use a few hundred MB.


def map_in_threads[Input, Output](
    function: Callable[[Input], Output],
    inputs: Iterable[Input],
    *,
    thread_count: int = _DEFAULT_THREAD_COUNT,
) -> Iterator[Output]:
    """Yields `function(x)` for each x in `inputs`, in order, buffering `thread_count` results."""
    with concurrent.futures.ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(function, inputs, buffersize=thread_count)
