"""The state that a training step updates."""

import functools

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from msjax.core.types import PyTree
from msjax.training.config import TrainConfig
from msjax.training.optimizer import create_optimizer


@struct.dataclass
class TrainState:
    """The state of a training run. The field names are keys in stored checkpoints.

    Attributes:
        step: The number of completed steps, as an int32 scalar.
        variables: The network's Flax collections.
        optimizer: The optimizer's state.
    """

    step: Array
    variables: PyTree
    optimizer: optax.OptState


@functools.partial(jax.jit, static_argnames="config")
def create_train_state(variables: PyTree, config: TrainConfig) -> TrainState:
    """Returns the state at step 0. It copies `variables`, since steps donate their buffers."""
    return TrainState(
        step=jnp.zeros((), jnp.int32),
        variables=jax.tree.map(jnp.copy, variables),
        optimizer=create_optimizer(config).init(variables["params"]),
    )
