"""Distributed initialization. JAX's distributed runtime is always mocked."""

import os
from unittest import mock

import jax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msjax.runtime import distributed, slurm


@pytest.fixture
def initialize_with_mock():
    """A function that returns the keyword arguments passed to `jax.distributed.initialize`."""

    def initialize_with_mock(environment, coordinator_address=None):
        process_count, process_index = (2, 0) if coordinator_address else (None, None)
        with (
            mock.patch.dict(os.environ, environment, clear=True),
            mock.patch.object(jax.distributed, "initialize", autospec=True) as initialize,
            mock.patch.object(jax.config, "update"),
        ):
            distributed.initialize_distributed(coordinator_address, process_count, process_index)
        return initialize.call_args.kwargs

    jax.devices()  # The backend must start in the real environment.
    return initialize_with_mock


@pytest.mark.parametrize(
    ("variables", "visible_devices", "expected"),
    [
        ("LOCALID=0 STEP_TASKS_PER_NODE=1(x2)", "0,1,2,3", [0, 1, 2, 3]),
        ("LOCALID=0 NTASKS=2 STEP_NUM_NODES=2", "4,5", [0, 1]),
        ("LOCALID=0 NTASKS_PER_NODE=1 GPUS_ON_NODE=2", "", [0, 1]),
        ("LOCALID=0 STEP_TASKS_PER_NODE=1(x2)", "", []),
        ("LOCALID=0 STEP_TASKS_PER_NODE=2(x2),1 NODEID=2", "0,1", [0, 1]),
        ("LOCALID=3 STEP_TASKS_PER_NODE=4 GPUS_PER_TASK=1", "3", [0]),
        ("LOCALID=3 STEP_TASKS_PER_NODE=4", "GPU-8f6e", [0]),
        ("LOCALID=1 STEP_TASKS_PER_NODE=2 GPUS_PER_TASK=a100:2", "2,3", [0, 1]),
        ("LOCALID=1 STEP_TASKS_PER_NODE=2 TRES_PER_TASK=cpu=8,gres/gpu:h100=2", "0,1", [0, 1]),
        ("LOCALID=1 STEP_TASKS_PER_NODE=2 GPUS_ON_NODE=4", "2,3", [0, 1]),
        ("LOCALID=2 STEP_TASKS_PER_NODE=4 GPUS_PER_TASK=1", "0,1,2,3", [2]),  # --gpu-bind=none
        ("LOCALID=1 STEP_TASKS_PER_NODE=2", "", None),
    ],
)
def test_slurm_task_selects_its_gpus(initialize_with_mock, variables, visible_devices, expected):
    environment = dict(f"SLURM_{entry}".split("=", 1) for entry in variables.split())
    if visible_devices:
        environment["CUDA_VISIBLE_DEVICES"] = visible_devices
    assert initialize_with_mock(environment)["local_device_ids"] == expected
    assert (
        initialize_with_mock(environment | {"JAX_LOCAL_DEVICE_IDS": "1"})["local_device_ids"]
        is None
    )


@given(task_count=st.integers(1, 8), gpus_per_task=st.integers(1, 4))
def test_tasks_of_a_node_partition_its_gpus(task_count, gpus_per_task):
    gpu_ids = list(range(task_count * gpus_per_task))
    environment = {
        "SLURM_STEP_TASKS_PER_NODE": f"{task_count}(x3)",
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, gpu_ids)),
    }
    assert gpu_ids == [
        gpu_id
        for task in range(task_count)
        for gpu_id in slurm.choose_local_device_ids(environment | {"SLURM_LOCALID": str(task)})
    ]


def test_bind_address_variable_overrides_coordinator_address(initialize_with_mock):
    key, coordinator = "coordinator_bind_address", "127.0.0.1:1234"
    assert initialize_with_mock({}, coordinator)[key] == coordinator
    environment = {"JAX_COORDINATOR_BIND_ADDRESS": "127.0.0.2:1234"}
    assert initialize_with_mock(environment, coordinator)[key] == "127.0.0.2:1234"
