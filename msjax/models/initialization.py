"""Creates a model from given variables, and initializes the missing ones randomly."""

import functools

import jax
import numpy as np
from flax import traverse_util
from jax import Array
from numpy.typing import ArrayLike

from msjax.core.types import HostOrDeviceArray
from msjax.models.fusion import Network, get_variable_shapes, initialize_variables
from msjax.models.metadata import ModelMetadata
from msjax.models.model import Model
from msjax.models.specs import VariablePath

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

type FlatVariables = dict[VariablePath, HostOrDeviceArray]


def get_learned_shapes(metadata: ModelMetadata) -> dict[VariablePath, tuple[int, ...]]:
    """Returns the shape of each variable except the mean and std that standardize the input."""
    variables = traverse_util.flatten_dict(get_variable_shapes(metadata.build_network()))
    return {path: leaf.shape for path, leaf in variables.items() if path[0] != "input"}


def initialize_model(key: Array, metadata: ModelMetadata, values: FlatVariables) -> Model:
    """Returns a model with `values`, and with random values for its other variables."""
    if missing_paths := tuple(path for path in get_learned_shapes(metadata) if path not in values):
        samples = _sample_variables(key, metadata.build_network(), missing_paths)
        values = values | dict(zip(missing_paths, samples, strict=True))
    return assemble_model(metadata, values, get_input_statistics(metadata))


def get_input_statistics(metadata: ModelMetadata) -> np.ndarray:
    """Returns the mean and standard deviation [2, C] that a new model standardizes with."""
    statistics = np.array([metadata.scaling.mean, metadata.scaling.std])
    source = metadata.settings.statistics
    for channel, band in enumerate(metadata.bands):
        if source == "imagenet" or (source == "imagenet_rgb" and band.rgb_index is not None):
            rgb_index = band.rgb_index or 0  # Other bands take the statistics of red.
            statistics[:, channel] = IMAGENET_MEAN[rgb_index], IMAGENET_STD[rgb_index]
    return statistics


@functools.partial(
    jax.jit,
    static_argnames=("network", "paths"),
    # Optimizing this program takes far longer than running it.
    compiler_options={"xla_backend_optimization_level": 0},
)
def _sample_variables(key: Array, network: Network, paths: tuple[VariablePath, ...]) -> list[Array]:
    variables = traverse_util.flatten_dict(initialize_variables(key, network))
    return [variables[path] for path in paths]


def assemble_model(metadata: ModelMetadata, values: FlatVariables, statistics: ArrayLike) -> Model:
    """Returns a model that has the learned variables `values` and the input `statistics`.

    Args:
        metadata: The model's metadata.
        values: Every variable of `get_learned_shapes`.
        statistics: The mean and standard deviation [2, C] that it standardizes its input with.
    """
    variables = dict(values)
    mean, std = np.array(statistics, np.float32)
    for index, channels in enumerate(metadata.branches):
        variables["input", f"encoders_{index}", "mean"] = mean[list(channels)]
        variables["input", f"encoders_{index}", "std"] = std[list(channels)]
    return Model(metadata, jax.device_put(traverse_util.unflatten_dict(variables)))
