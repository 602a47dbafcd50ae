"""The programs that test_sharding.py runs in subprocesses.

Usage:
    python -m tests.runtime.data_parallel_program step OUTPUT_PATH [COORDINATOR PROCESS_INDEX]
    python -m tests.runtime.data_parallel_program commands JSON_LIST_OF_COMMAND_LINES
"""

import json
import sys
from pathlib import Path

import jax
import numpy as np

import msjax
from msjax.main import main
from msjax.runtime import distributed, sharding
from msjax.training.config import TrainConfig
from msjax.training.state import create_train_state
from msjax.training.step import train_step
from tests import synthetic
from tests.assertions import raises_user_error

EXAMPLE_COUNT = 499  # A prime, so that evaluation needs padding.


def compute_step_and_confusion():
    """Returns the results of one training step and of an evaluation, on all available devices."""
    model = synthetic.create_random_model(((0, 1, 2), (3,)))
    config = TrainConfig(optimizer="sgd", weight_decay=0, band_dropout=0.2)
    images = synthetic.sample_uniform(EXAMPLE_COUNT, 16, 16, 4)
    labels = np.arange(EXAMPLE_COUNT) % 3
    local_batch = [sharding.get_process_slice(array[:32]) for array in (images, labels)]
    state, loss = train_step(
        sharding.replicate(create_train_state(model.variables, config)),
        *sharding.shard_batch(local_batch),
        1.0,
        network=model.metadata.build_network(),
        config=config,
    )
    update = jax.tree.map(np.subtract, *jax.device_get((model.variables, state.variables)))
    evaluation = msjax.evaluate(lambda batch: batch.mean((1, 2))[:, :3], (images, labels))
    return {
        "device_count": jax.device_count(),
        "loss": np.asarray(loss),
        "update": np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(update)]),
        "confusion": evaluation.confusion,
    }


def run_step(output_path, coordinator_address=None, process_index=None):
    if coordinator_address:
        distributed.initialize_distributed(coordinator_address, 2, int(process_index))
    results = compute_step_and_confusion()
    if distributed.is_primary_process():
        np.savez(output_path, **results)


def run_commands(command_lines_json):
    """Runs several commands in one process, and checks that errors reach every process."""
    for arguments in json.loads(command_lines_json):
        assert main(arguments) == 0

    def raise_error():
        raise msjax.UserError("seeds conflicts with a.json.", key="seeds", path=Path("a.json"))

    with raises_user_error(key="seeds", path="a.json"):
        distributed.run_on_primary_process(raise_error)


if __name__ == "__main__":
    {"step": run_step, "commands": run_commands}[sys.argv[1]](*sys.argv[2:])
