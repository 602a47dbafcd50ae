"""A model directory: model.json and weights.safetensors. It is self-contained, with no pickle."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util

from msjax.core import file_io
from msjax.core.errors import UserError
from msjax.core.paths import parse_local_path
from msjax.models.fusion import get_variable_shapes
from msjax.models.metadata import ModelMetadata
from msjax.models.model import Model

_METADATA_FILE = "model.json"
_WEIGHTS_FILE = "weights.safetensors"


def _migrate_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """Upgrades model.json from format version 1, whose models use the first file reading rules."""
    return content | {"reader_version": 1}


_FORMAT = file_io.RecordFormat("model", ModelMetadata, [_migrate_version_1])


def save_model(model: Model, model_directory: Path) -> None:
    """Writes the metadata and weights of `model` into the existing `model_directory`."""
    file_io.write_record(model_directory / _METADATA_FILE, _FORMAT, model.metadata)
    variables = traverse_util.flatten_dict(model.variables, sep="/")
    arrays = {name: np.asarray(array, order="C") for name, array in variables.items()}
    (model_directory / _WEIGHTS_FILE).write_bytes(safetensors.numpy.save(arrays))


def read_safetensors(path: Path, fix: str) -> dict[str, np.ndarray]:
    """Reads a safetensors file, or raises a `UserError` that ends with the advice `fix`."""
    try:
        return safetensors.numpy.load_file(path)
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise UserError(f"Cannot read {path} as safetensors ({error}). {fix}", path=path) from error


def check_finite_weights(arrays: Mapping[str, np.ndarray], source: Path | str, fix: str) -> None:
    """Raises `UserError` if any array of the file `source` contains NaN or infinity."""
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise UserError(f"{source}: {name} contains NaN or infinite values. {fix}", path=source)


def read_metadata(model_directory: Path) -> ModelMetadata:
    """Reads a model's metadata without its weights."""
    if not (model_directory / _METADATA_FILE).is_file():
        raise UserError(
            f"{model_directory} does not contain {_METADATA_FILE}. Specify a model directory, such "
            "as WORKDIR/models/late-seed0.",
            path=model_directory,
        )
    return file_io.read_record(model_directory / _METADATA_FILE, _FORMAT)


def load(folder: str | os.PathLike[str]) -> Model:
    """Loads a trained model.

    Args:
        folder: Its directory, such as `runs/eurosat/models/late-seed0`.

    Raises:
        UserError: If a file is missing or corrupt, or the weights do not match model.json.
    """
    model_directory = parse_local_path("`folder`", folder)
    metadata = read_metadata(model_directory)
    weights_path = model_directory / _WEIGHTS_FILE
    fix = "Copy the model directory again, or retrain the model."
    arrays = read_safetensors(weights_path, fix)
    variables = traverse_util.unflatten_dict(arrays, sep="/")
    expected_shapes = jax.tree.map(np.shape, get_variable_shapes(metadata.build_network()))
    if jax.tree.map(np.shape, variables) != expected_shapes:
        raise UserError(
            f"The arrays in {weights_path} do not match the network in {_METADATA_FILE}. {fix}",
            path=weights_path,
        )
    check_finite_weights(arrays, weights_path, fix)
    return Model(metadata, jax.device_put(variables))
