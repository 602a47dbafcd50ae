"""SGD and Adam with PyTorch's weight decay, and separate optimizers for band selectors.

A band selector is an input layer that learns which k bands to read: `ilfs` (Ortiz et al. 2018)
learns fractional band positions, and `annealed` a softmax over the bands.
"""

import jax
import optax
from jax import Array

from msjax.training.config import TrainConfig

# The labels of the parameter groups, which are keys in stored checkpoints. The last two are also
# the parameter names of the ILFS selector and of the annealed selector.
_NETWORK, _ILFS_POSITIONS, _ANNEALED_SCORES = "network", "places", "scores"


def create_optimizer(config: TrainConfig) -> optax.GradientTransformation:
    """Returns the optimizer for a learning rate of 1. The training step scales its updates.

    Weight decay is coupled: it is added to the gradient before momentum or Adam's moments, and
    excludes biases. A band selector uses Adam without weight decay, at a separate learning rate
    that follows the same schedule.
    """
    if config.optimizer == "sgd":
        network_optimizer = optax.sgd(1.0, config.momentum)
    else:
        network_optimizer = optax.adam(1.0)
    weight_decay = optax.add_decayed_weights(config.weight_decay, _get_weight_decay_mask)
    optimizers = {
        _NETWORK: optax.chain(weight_decay, network_optimizer),
        _ILFS_POSITIONS: optax.adam(config.ilfs_rate / config.learning_rate),
        _ANNEALED_SCORES: optax.adam(config.annealed_rate / config.learning_rate),
    }
    return optax.partition(optimizers, _label_parameters)  # type: ignore[arg-type]


def clip_band_positions(params: optax.Params) -> optax.Params:
    """Clips ILFS's normalized band positions to [0, 1]."""

    def clip_parameter(label: str, parameter: Array) -> Array:
        return parameter.clip(0, 1) if label == _ILFS_POSITIONS else parameter

    return jax.tree.map(clip_parameter, _label_parameters(params), params)


def _get_weight_decay_mask(params: optax.Params) -> optax.Params:
    return jax.tree.map_with_path(lambda path, _: path[-1].key != "bias", params)


def _label_parameters(params: optax.Params) -> optax.Params:
    def get_label(path: jax.tree_util.KeyPath, _: Array) -> str:
        name = path[-1].key
        return name if name in (_ILFS_POSITIONS, _ANNEALED_SCORES) else _NETWORK

    return jax.tree.map_with_path(get_label, params)
