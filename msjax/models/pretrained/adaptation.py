"""Adapts weights that were pretrained on RGB to a model with any bands and branches."""

import hashlib
import re
from collections.abc import Iterable

import numpy as np

from msjax.core.errors import UserError
from msjax.models.fusion import get_component
from msjax.models.initialization import FlatVariables, get_learned_shapes
from msjax.models.metadata import ModelMetadata
from msjax.models.pretrained.torch_state_dict import (
    StateDict,
    convert_to_flax_layout,
    get_torch_name,
)

_TORCHVISION_BACKBONE_TENSOR = re.compile(r"(conv1|layer|features).*(weight|bias)")


def compute_weights_digest(weights: StateDict) -> str:
    """Returns the SHA-256 of the arrays' values, in the order of their names."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(np.ascontiguousarray(weights[name]).data)
    return digest.hexdigest()


def adapt_pretrained_weights(metadata: ModelMetadata, weights: StateDict | None) -> FlatVariables:
    """Returns the variables that `weights` initialize.

    These are all variables of each backbone, and those of the necks and the head whose names and
    shapes match, except the logit layers.

    Raises:
        UserError: If `weights` do not match the model's backbone with three input channels.
    """
    values: FlatVariables = {}
    if weights is None:
        return values
    rgb_indices = _assign_rgb_indices(metadata)
    used_names = []
    for path, shape in get_learned_shapes(metadata).items():
        component = get_component(path)
        is_band_reduction = component == "mixer"
        if is_band_reduction or metadata.is_logit_variable(path):
            continue
        name = get_torch_name(path, metadata.head_spec)
        used_names.append(name)
        array = weights.get(name)
        if metadata.is_input_kernel(path):
            if array is None or array.shape[1:2] != (3,):
                raise UserError(
                    f"model.pretrained: the weights have no first layer {name!r} for 3 bands. "
                    "Provide torchvision-style weights of model.backbone for RGB.",
                    key="model.pretrained",
                )
            array = array[:, rgb_indices[path[1]]]
        if array is not None:
            array = convert_to_flax_layout(array, shape)
        if array is not None:
            # The head sums the necks' outputs, so dividing by the branch count preserves its scale.
            values[path] = array / len(rgb_indices) if component == "neck" else array
        elif component == "backbone":
            raise UserError(
                f"model.pretrained: {name!r} is missing from the weights or has another shape. "
                "Provide torchvision-style weights that match model.backbone and model.width.",
                key="model.pretrained",
            )
    if metadata.settings.depth is None:
        check_all_layers_used(weights, used_names, "model.backbone")
    return values


def check_all_layers_used(weights: StateDict, used_names: Iterable[str], key: str) -> None:
    """Raises `UserError` if `weights` contain a backbone layer that is not in `used_names`.

    ResNet-18's layers are a subset of ResNet-34's, so it would otherwise load the wrong weights.

    Args:
        weights: The state dict.
        used_names: The names of the tensors that the network reads.
        key: The config key, or the argument in backticks, that names the network.
    """
    backbone_names = set(filter(_TORCHVISION_BACKBONE_TENSOR.fullmatch, weights))
    if unused_names := backbone_names - set(used_names):
        raise UserError(
            f"The weights contain {min(unused_names)!r}, which this network does not have. Set "
            f"{key} to the network that they were trained with.",
            key=key.strip("`"),
        )


def _assign_rgb_indices(metadata: ModelMetadata) -> dict[str, list[int]]:
    """Returns the pretrained filter for each channel of each encoder: red 0, green 1 or blue 2.

    Bands other than these three use the red filter.
    """
    if metadata.mixing:  # Band reduction: thirds of the channels use blue, green and red, in order.
        count = metadata.mixing.count
        return {"encoders_0": [2 - 3 * channel // count for channel in range(count)]}
    return {
        f"encoders_{index}": [metadata.bands[channel].rgb_index or 0 for channel in channels]
        for index, channels in enumerate(metadata.branches)
    }
