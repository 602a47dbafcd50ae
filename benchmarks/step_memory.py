"""Compiles the full-size training step of configs/us3d.py for 8 simulated devices.

python -m benchmarks.step_memory [MODEL [KEY=VALUE ...]]

MODEL is `early` or `late` fusion. It compiles XLA's convolutions, as on an accelerator, and prints
the sizes of the collective operations and the memory that XLA allocates on each device.
"""

import json
import math
import re
import sys
from unittest import mock

import jax
import numpy as np

from msjax import config
from msjax.core.bands import Band
from msjax.data.normalization import Scaling
from msjax.models.config import ModelConfig
from msjax.models.fusion import count_parameters, get_variable_shapes
from msjax.models.metadata import ModelMetadata
from msjax.runtime import sharding
from msjax.runtime.cpu import convolution
from msjax.training import step
from msjax.training.state import create_train_state

_BAND_COUNT, _CLASS_COUNT = 4, 7
_BRANCHES = {"early": ((0, 1, 2, 3),), "late": ((0, 1, 2), (3,))}
_COLLECTIVE = re.compile(
    r" = (.*?) (all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-start)?\("
)


def count_collective_values(hlo_text: str) -> dict[str, int]:
    """Returns the total number of output values of each kind of collective in a program."""
    value_counts: dict[str, int] = {}
    for output_types, kind in _COLLECTIVE.findall(hlo_text):
        shapes = map(json.loads, re.findall(r"\[[\d,]*\]", output_types))
        value_counts[kind] = value_counts.get(kind, 0) + sum(map(math.prod, shapes))
    return value_counts


def _create_metadata(model_config: ModelConfig, model_name: str) -> ModelMetadata:
    bands, ones = tuple(map(Band, "rgbn")), (1.0,) * _BAND_COUNT
    return ModelMetadata(
        model_config,
        bands,
        _BRANCHES[model_name],
        classes=tuple(map(str, range(_CLASS_COUNT))),
        scaling=Scaling(*[ones] * 6, is_8_bit=True),
        file_bands=bands,
        codes=tuple(range(_CLASS_COUNT)),
    )


def analyze_step(model_name: str, overrides: dict[str, str]) -> dict[str, object]:
    """Returns the parameter count, the communication and the memory of one training step."""
    study_config = config.build_config(config.read_file("us3d"), overrides)
    train_config, side = study_config.train.get_step_config(), study_config.data.tile
    network = _create_metadata(study_config.model, model_name).build_network(
        dtype=train_config.get_compute_dtype(), remat=train_config.remat
    )
    state = jax.eval_shape(
        lambda variables: create_train_state(variables, train_config), get_variable_shapes(network)
    )
    replicated, batch_sharding = sharding.get_replicated_sharding(), sharding.get_batch_sharding()
    state = jax.tree.map(lambda leaf: leaf.update(sharding=replicated), state)
    label_shape = (train_config.batch_size, side, side)
    images = jax.ShapeDtypeStruct((*label_shape, _BAND_COUNT), np.float32, sharding=batch_sharding)
    labels = jax.ShapeDtypeStruct(label_shape, np.int32, sharding=batch_sharding)
    compiled = step.train_step.lower(
        state, images, labels, 1e-3, network=network, config=train_config
    ).compile()
    memory = compiled.memory_analysis()
    device_bytes = memory.temp_size_in_bytes + memory.argument_size_in_bytes
    return {
        "parameters": count_parameters(network),
        "values exchanged": count_collective_values(compiled.as_text()),
        "GiB on each device": round(device_bytes / 2**30, 1),
    }


def main() -> None:
    """Prints the result of `analyze_step` as JSON."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 8)
    model_name, *assignments = sys.argv[1:] or ["early"]
    overrides = dict(assignment.split("=", 1) for assignment in assignments)
    with mock.patch.object(convolution, "is_cpu_backend", return_value=False):
        print(json.dumps(analyze_step(model_name, overrides)))


if __name__ == "__main__":
    main()
