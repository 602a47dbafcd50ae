"""Times msjax and peer libraries on one workload.

The first calls check that the outputs agree. Each reported time is the median of later calls, which
alternate between the implementations.
"""

import importlib.metadata
import os
import platform
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import torch
from numpy.typing import ArrayLike

from benchmarks.networks import ON_GPU

_TARGET_SECONDS = 2  # For each implementation, over all rounds.
_MIN_ROUNDS, _MAX_ROUNDS = 3, 30
# On a CPU, a library's threads busy-wait briefly after a call, which would slow the next library.
_PAUSE_SECONDS = 0 if ON_GPU else 0.03

type Workload = Callable[[], ArrayLike]


class Benchmark(NamedTuple):
    """Implementations of one workload.

    Attributes:
        run_msjax: The implementation in msjax.
        peers: The other implementations, by name.
        tolerance: The largest allowed difference of the `summarize` outputs, as a fraction of the
            peer's largest absolute value.
        summarize: Maps a result to the values that are compared.
    """

    run_msjax: Workload
    peers: dict[str, Workload]
    tolerance: float = 1e-4
    summarize: Callable[[np.ndarray], ArrayLike] = np.asarray


def format_header() -> str:
    """Returns the hardware, the library versions, and the header of a Markdown table."""
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", "torch"))
    return (
        f"{os.process_cpu_count()} cores, {platform.machine()}, {jax.devices()[0].device_kind}, "
        f"Python {platform.python_version()}, {versions}\n\n| Work | Peer | Peer, ms | msjax, ms "
        "| Ratio | Compile, s | Extra memory, MB |\n|---|---|--:|--:|--:|--:|--:|"
    )


def _time_call(function: Workload) -> tuple[float, np.ndarray]:
    """Returns the duration in seconds, and the result."""
    time.sleep(_PAUSE_SECONDS)
    start = time.perf_counter()
    result = np.asarray(function())
    return time.perf_counter() - start, result


def _read_status_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _get_peak_gpu_megabytes() -> float:
    jax_bytes = jax.devices()[0].memory_stats()["peak_bytes_in_use"]
    return (jax_bytes + torch.cuda.max_memory_allocated()) / 2**20


def _profile_first_call(function: Workload) -> tuple[float, np.ndarray, float]:
    """Returns the duration in seconds, the result, and the rise of GPU or resident memory in MB."""
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
        baseline = _get_peak_gpu_megabytes()
        return *_time_call(function), _get_peak_gpu_megabytes() - baseline
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak, VmHWM.
    baseline = _read_status_megabytes("VmRSS")
    return *_time_call(function), max(_read_status_megabytes("VmHWM") - baseline, 0)


def _measure_warm_seconds(functions: Sequence[Workload]) -> np.ndarray:
    """Returns the median duration of each function, over interleaved calls."""
    if ON_GPU:  # PyTorch records its CUDA graphs in the second call.
        for function in functions:
            function()
    rounds: list[list[float]] = []
    while len(rounds) < _MIN_ROUNDS or (
        len(rounds) < _MAX_ROUNDS and np.sum(rounds, 0).mean() < _TARGET_SECONDS
    ):
        rounds.append([_time_call(function)[0] for function in functions])
    return np.median(rounds, 0)


def run_benchmark(name: str, benchmark: Benchmark) -> Iterator[str]:
    """Yields a table row for each peer. Compile time and memory are given as peer / msjax."""
    functions = [benchmark.run_msjax, *benchmark.peers.values()]
    cold_seconds, results, megabytes = zip(*map(_profile_first_call, functions), strict=True)
    actual, *peer_summaries = map(benchmark.summarize, results)
    for expected in peer_summaries:
        tolerance = benchmark.tolerance * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, atol=tolerance)
    seconds = _measure_warm_seconds(functions)
    compile_seconds = np.subtract(cold_seconds, seconds).clip(0)
    decimals = 1 if seconds.min() < 0.1 else 0
    for index, peer_name in enumerate(benchmark.peers, 1):
        cells = (
            name,
            peer_name,
            f"{1e3 * seconds[index]:,.{decimals}f}",
            f"{1e3 * seconds[0]:,.{decimals}f}",
            f"{seconds[index] / seconds[0]:.2f}",
            f"{compile_seconds[index]:.0f} / {compile_seconds[0]:.0f}",
            f"{megabytes[index]:,.0f} / {megabytes[0]:,.0f}",
        )
        yield f"| {' | '.join(cells)} |"
