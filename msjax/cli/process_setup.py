"""Process-wide settings, which the command line applies and the library never does."""

import contextlib
import ctypes
import logging
import os
import platform
import warnings

import platformdirs

# Parameters of glibc's mallopt.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_MAX_CACHE_BYTES = 2**30
_DETERMINISTIC_FLAG = "--xla_gpu_deterministic_ops"


def keep_freed_memory() -> None:
    """Makes glibc reuse large allocations. Call it before JAX starts its threads.

    By default each step's working memory is returned to the system, and the resulting page faults
    can take a third of a step on a CPU. With this, the process retains its peak memory.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)  # Serve large allocations from the heap instead of mmap.
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)  # Shrink the heap only above 2 GiB of free space.
        mallopt(_M_ARENA_MAX, 1)  # Share one heap between all threads.


def enable_deterministic_gpu_ops() -> None:
    """Makes GPU results bit-identical between runs. Call it before JAX initializes its devices.

    By default XLA autotunes GPU kernels, and some reduce in a nondeterministic order. Training
    amplifies that, so one seed would give a different model each time. `XLA_FLAGS` overrides this.
    """
    flags = os.environ.get("XLA_FLAGS", "").strip()
    # XLA reads a value that does not start with `--` as the path of a file of flags.
    is_flag_file = flags and not flags.startswith("--")
    if not is_flag_file and _DETERMINISTIC_FLAG not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {_DETERMINISTIC_FLAG}=true".strip()


def enable_compilation_cache() -> None:
    """Caches up to 1 GiB of compiled programs for the user, unless JAX already has a cache."""
    import jax

    directory = platformdirs.user_cache_path("msjax") / "compiled"
    # Several hosts, like the jobs of an array, would contend for the directory's lock.
    if not jax.config.values["jax_compilation_cache_dir"] and jax.process_count() == 1:
        with contextlib.suppress(OSError):
            # Only the owner may write to it, since JAX executes the cached programs.
            directory.mkdir(0o700, parents=True, exist_ok=True)
        if os.access(directory, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(directory))
            jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def configure_logging() -> None:
    """Logs msjax's progress to standard error, and limits absl's logger (Orbax) to errors."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("msjax")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(logging.INFO)

    # Rasters without georeferencing are valid input. The filter is global, since `catch_warnings`
    # can miss a warning from a reader thread.
    warnings.filterwarnings("ignore", "Dataset has no geotransform")

    import absl.logging

    absl.logging.set_verbosity(absl.logging.ERROR)
