"""Multi-process JAX: initialization, and work that only the primary process performs."""

import json
import logging
import os
import platform
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from msjax.core.errors import UserError
from msjax.runtime import slurm

_SHUTDOWN_TIMEOUT_SECONDS = 30  # How long a process that has failed waits for the other processes.
_MIN_BROADCAST_LENGTH = 1024


def initialize_distributed(
    coordinator_address: str | None, process_count: int | None, process_index: int | None
) -> None:
    """Starts JAX's distributed runtime, and limits non-primary processes to error logs.

    This sets process-wide state, so only the command line calls it.

    Args:
        coordinator_address: HOST:PORT of process 0. If it is None, JAX detects all three arguments
            from Slurm or the TPU pod.
        process_count: The number of processes.
        process_index: The index of this process.

    Raises:
        UserError: If JAX cannot determine the cluster's configuration.
    """
    jax.config.update("jax_enable_preemption_service", False)  # It would intercept SIGTERM.
    is_automatic = not coordinator_address
    try:
        jax.distributed.initialize(
            coordinator_address,
            process_count,
            process_index,
            local_device_ids=slurm.choose_local_device_ids(os.environ) if is_automatic else None,
            cluster_detection_method=None if is_automatic else "deactivate",
            # By default JAX listens on every interface.
            coordinator_bind_address=(
                os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or coordinator_address
            ),
            shutdown_timeout_seconds=_SHUTDOWN_TIMEOUT_SECONDS,
        )
    except ValueError as error:
        raise UserError(
            f"`distributed` cannot connect to the other processes ({error}). Outside Slurm and TPU "
            "pods, set `coordinator`, `processes` and `process`.",
            key="distributed",
        ) from error
    if not is_primary_process():
        logging.getLogger("msjax").setLevel(logging.ERROR)


def is_primary_process() -> bool:
    """Returns whether this is process 0, the only one that writes files."""
    return jax.process_index() == 0


def run_on_primary_process[Result](function: Callable[[], Result]) -> Result:
    """Calls `function` in the primary process, and returns its result in all processes.

    The result is broadcast as JSON, so it should consist of JSON types.

    Raises:
        UserError: In all processes, if `function` raises one.
        OSError: In all processes, if `function` raises one.
    """
    if jax.process_count() == 1:
        return function()
    outcome: dict[str, object] = {}
    if is_primary_process():
        try:
            outcome = {"result": function()}
        except UserError as error:
            outcome = {"user_error": str(error), "key": error.key, "path": error.path}
        except OSError as error:
            outcome = {"os_error": str(error)}
    received = _broadcast_json(outcome)
    if "user_error" in received:
        raise UserError(received["user_error"], key=received["key"], path=received["path"])
    if "os_error" in received:
        raise OSError(received["os_error"])
    return received["result"]


def _broadcast_json(value: object) -> Any:
    """Returns the primary process's `value` in every process."""
    encoded = np.frombuffer(json.dumps(value, default=str).encode(), np.uint8)
    length = int(multihost_utils.broadcast_one_to_all(np.int32(len(encoded))))
    # Each distinct buffer length triggers a compilation, so lengths are rounded to a power of two.
    buffer_length = max(1 << length.bit_length(), _MIN_BROADCAST_LENGTH)
    buffer = np.resize(encoded, buffer_length).astype(np.int32)
    received = np.asarray(multihost_utils.broadcast_one_to_all(buffer))
    return json.loads(received[:length].astype(np.uint8).tobytes())


def describe_hardware() -> str:
    """Returns a one-line description of the devices, the processes and the platform."""
    device_kind = jax.devices()[0].device_kind
    system = f"{platform.system()} {platform.machine()}"
    return f"{jax.device_count()} x {device_kind} in {jax.process_count()} process(es), {system}"
