"""Reads PyTorch state dicts, and maps Flax variables to their names and layouts."""

import pickle
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from msjax.core.errors import UserError
from msjax.models.fusion import get_component
from msjax.models.serialization import read_safetensors
from msjax.models.specs import HeadSpec, VariablePath

type StateDict = Mapping[str, np.ndarray]

_TENSOR_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "var": "running_var",
}
# The prefixes that DataParallel, torch.compile, Lightning modules and segmentation models add.
_WRAPPER_PREFIXES = re.compile(r"^((module|_orig_mod|model|net|backbone)\.)+")
# The keys under which training checkpoints commonly store the state dict.
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")


def get_torch_name(path: VariablePath, head: HeadSpec) -> str:
    """Returns the state dict key of the variable at `path`, in a network that ends with `head`.

    For example, (..., "backbone", "layer1_0", "bn2", "var") gives `layer1.0.bn2.running_var`.
    """
    *modules, variable = path
    if get_component(path) == "backbone":
        names = [name.replace("_", ".") for name in modules[modules.index("backbone") + 1 :]]
    else:
        names = [head.torch_names.get(modules[-1], modules[-1])]
    return ".".join([*names, _TENSOR_NAMES.get(variable, variable)])


def convert_to_flax_layout(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """Returns a PyTorch tensor as float32 in Flax's layout, or None if it cannot have `shape`."""
    if len(shape) == 4:
        height, width, input_channels, output_channels = shape
        if array.shape == (output_channels, height * width * input_channels):
            # A dense layer that becomes a convolution.
            array = array.reshape(output_channels, input_channels, height, width)
    array = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T
    return np.ascontiguousarray(array, np.float32) if array.shape == shape else None


def read_state_dict(path: Path) -> StateDict:
    """Reads a .safetensors file directly, and any other file with PyTorch's safe loader."""
    if not path.is_file():
        raise UserError(
            f"{path} does not exist. Specify a .safetensors or .pth file of weights.", path=path
        )
    if path.suffix.lower() == ".safetensors":
        return _strip_prefixes(read_safetensors(path, "Save it again as float32 or float16."))
    return load_with_torch(lambda torch, **options: torch.load(path, **options), path)


def load_with_torch(
    load: Callable[..., object], source: Path | str, *, key: str | None = None
) -> StateDict:
    """Loads a state dict or a training checkpoint without running any code from it.

    Args:
        load: Takes the `torch` module and keyword arguments of `torch.load`, and returns the
            file's content.
        source: The file's path or URL, for error messages.
        key: The config key that named the file, if any.

    Raises:
        UserError: If PyTorch is not installed, or the file is unsafe, corrupt or not a state dict.
    """

    def make_error(cause: str) -> UserError:
        message = f"{key}: {source} {cause}" if key else f"{source} {cause}"
        return UserError(message, key=key, path=source if isinstance(source, Path) else None)

    try:
        import torch
    except ImportError as error:
        raise make_error(
            "can only be read with PyTorch. Run `pip install torch`, or provide the weights as a "
            ".safetensors file."
        ) from error
    try:
        content = load(torch, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise make_error(
            "is not a PyTorch file, or contains objects other than tensors, whose loading could "
            "run code. Save only `model.state_dict()`."
        ) from error
    except Exception as error:  # A corrupt archive or a failed download raises many types.
        raise make_error(f"cannot be loaded ({error}). Provide a complete copy.") from error
    if not isinstance(content, Mapping):
        raise make_error("does not contain a state dict. Save `model.state_dict()`.")
    candidates = (content.get(name) for name in _CHECKPOINT_KEYS)
    tensors = next((value for value in candidates if isinstance(value, Mapping)), content)
    return _strip_prefixes(
        {
            name: tensor.detach().float().numpy()
            for name, tensor in tensors.items()
            if torch.is_tensor(tensor)
        }
    )


def _strip_prefixes(weights: StateDict) -> StateDict:
    return {_WRAPPER_PREFIXES.sub("", name): array for name, array in weights.items()}
