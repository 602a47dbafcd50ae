"""Runs msjax in subprocesses, since the device count is fixed when JAX starts."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import jax

ROOT = Path(__file__).parents[1]


def start_process(*command, devices=1, **popen_options):
    """Starts `command` with `devices` CPU devices and the test session's compilation cache."""
    environment = os.environ | {
        "JAX_NUM_CPU_DEVICES": str(devices),
        "JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "PYTHON": sys.executable,
    }
    return subprocess.Popen(
        command, env=environment, cwd=ROOT, text=True, stderr=subprocess.PIPE, **popen_options
    )


def start_msjax(arguments, *, devices=1, processes=1, **popen_options):
    """Starts the command line in `processes` local processes, with `devices` devices each."""
    if processes == 1:
        program = [sys.executable, "-m", "msjax.main"]
    else:
        program = ["bash", ROOT / "launch/local.sh", str(processes)]
    return start_process(*program, *arguments, devices=devices, **popen_options)


def find_free_loopback_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def wait_for_exit(process, status=0):
    """Asserts that `process` exits with `status`, and returns its standard error."""
    try:
        _, log = process.communicate(timeout=900)
    finally:
        process.terminate()
    assert process.returncode == status, log[-4000:]
    return log


def wait_for_log_line(process, text):
    """Reads the standard error of `process` up to the first line that contains `text`."""
    assert any(text in line for line in process.stderr), f"The process exited without {text!r}."
