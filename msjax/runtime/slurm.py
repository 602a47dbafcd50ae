"""Chooses the GPUs of a Slurm task.

JAX's default is the one GPU whose index is `SLURM_LOCALID`. That is correct only if a node has as
many tasks as GPUs, and each task sees all of them.
"""

import math
import re
from collections.abc import Mapping

_VISIBLE_DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def choose_local_device_ids(environment: Mapping[str, str]) -> list[int] | None:
    """Returns `local_device_ids` for `jax.distributed.initialize`, or None for JAX's default.

    The ids index the GPUs that are visible to this task. JAX applies no restriction for an empty
    list.
    """
    if environment.get("JAX_LOCAL_DEVICE_IDS") or "SLURM_LOCALID" not in environment:
        return None
    task_count, gpus_per_task = _count_node_tasks(environment), _count_task_gpus(environment)
    node_gpu_count = int(environment.get("SLURM_GPUS_ON_NODE") or 0)
    visible_list = next(filter(None, map(environment.get, _VISIBLE_DEVICE_VARIABLES)), "")
    visible_count = (
        len(visible_list.split(",")) if visible_list else gpus_per_task or node_gpu_count
    )
    # Whether Slurm has already restricted the visible GPUs to those of this task.
    is_bound_to_task = visible_count == gpus_per_task or 0 < visible_count < node_gpu_count
    if task_count == 1 or visible_count == 1 or (visible_count and is_bound_to_task):
        return list(range(visible_count))
    device_count = gpus_per_task or (visible_count // task_count if task_count else 0)
    start = int(environment["SLURM_LOCALID"]) * device_count
    return list(range(start, start + device_count)) or None


def _count_node_tasks(environment: Mapping[str, str]) -> int | None:
    """Returns the number of tasks on this node, or None if the environment lacks it."""
    # `2(x3),1` means two tasks on each of three nodes, and one task on the fourth.
    text = environment.get("SLURM_STEP_TASKS_PER_NODE") or environment.get("SLURM_TASKS_PER_NODE")
    if counts := [
        int(count)
        for count, repeats in re.findall(r"(\d+)(?:\(x(\d+)\))?", text or "")
        for _ in range(int(repeats or 1))
    ]:
        return counts[min(int(environment.get("SLURM_NODEID", 0)), len(counts) - 1)]
    if count := environment.get("SLURM_NTASKS_PER_NODE"):
        return int(count)
    node_count = environment.get("SLURM_STEP_NUM_NODES") or environment.get("SLURM_NNODES")
    if node_count and (task_count := environment.get("SLURM_NTASKS")):
        return math.ceil(int(task_count) / int(node_count))
    return None


def _count_task_gpus(environment: Mapping[str, str]) -> int:
    """Returns the value of `--gpus-per-task`, which may include a GPU type, or 0 without it."""
    match = re.search(r"(?:^|:)(\d+)$", environment.get("SLURM_GPUS_PER_TASK", "")) or re.search(
        r"gres[/:]gpu(?::[^,:=]+)?[:=](\d+)(?:,|$)", environment.get("SLURM_TRES_PER_TASK", "")
    )
    return int(match[1]) if match else 0
