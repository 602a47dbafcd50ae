import gc
import logging
import os

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")  # Lowering is then faster.

import filelock
import hypothesis
import jax
import pytest

from msjax.cli import process_setup
from tests import synthetic

FAST_COMPILATION_FLAGS = (
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",  # The test workers already occupy the cores.
)

process_setup.keep_freed_memory()
hypothesis.settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True)
hypothesis.settings.load_profile("quick")


def pytest_configure(config):
    # The default tests spend their time compiling. The others use XLA's default optimization.
    if config.option.markexpr == "not slow and not peer":
        os.environ.setdefault("XLA_FLAGS", " ".join(FAST_COMPILATION_FLAGS))
    # Tracing allocates millions of objects, and Python's default scans them too often.
    gc.set_threshold(200_000)


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """A temporary directory that all of pytest-xdist's workers see."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


def build_once(directory, build):
    """Calls `build(directory)` in the first worker that needs it, while the others wait."""
    marker = directory.with_suffix(".complete")
    with filelock.FileLock(directory.with_suffix(".lock")):
        if not marker.exists():
            build(directory)
            marker.touch()
    return directory


@pytest.fixture(scope="session", autouse=True)
def _enable_compilation_cache(shared_directory):
    jax.config.update(
        "jax_compilation_cache_dir",
        os.environ.get("JAX_COMPILATION_CACHE_DIR", str(shared_directory / "compiled")),
    )
    jax.config.update("jax_compilation_cache_max_size", 2**32)  # With a limit, JAX locks the cache.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture(autouse=True)
def _remove_log_handlers():
    """Removes the handlers that a command bound to the captured stream of a test."""
    yield
    logging.getLogger("msjax").handlers.clear()


@pytest.fixture(scope="session")
def chips(shared_directory):
    """Three classes that differ only in the NIR band. Tests must not change the files."""
    return build_once(shared_directory / "data" / "chips", synthetic.write_chips)


@pytest.fixture(scope="session")
def study(chips, shared_directory):
    """A finished study of `chips`. Tests that change it work on a copy."""

    def run_study(workdir):
        assert synthetic.run_command(chips, workdir, models="rgb,early,late", seeds=2) == 0

    return build_once(shared_directory / "study", run_study)
