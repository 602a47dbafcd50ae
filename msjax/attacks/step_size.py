"""The adaptive step size of APGD (Auto-PGD; Croce and Hein 2020).

At fixed iterations, called checkpoints, an image's step size is halved if either condition holds:

1. Fewer than 75% of the steps since the previous checkpoint increased the loss.
2. The previous checkpoint did not halve the step size, and the best iterate has not changed since.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# The checkpoints, as fractions of the total number of steps.
_CHECKPOINTS = np.array([0.22, 0.41, 0.57, 0.70, 0.80, 0.87, 0.93, 0.99], np.float32)
_MIN_INCREASE_FRACTION = 0.75  # The threshold of condition 1.


class StepSizeState(NamedTuple):
    """Each image's step size and its progress since the last checkpoint. All fields are [N].

    Attributes:
        scale: The multiplier of the initial step size.
        increase_count: The number of steps that increased the loss.
        step_count: The number of steps.
        was_halved: Whether the last checkpoint halved the step size.
        has_improved: Whether any step found a new best iterate.
    """

    scale: Array
    increase_count: Array
    step_count: Array
    was_halved: Array
    has_improved: Array


def create_step_size_state(scale: Array) -> StepSizeState:
    """Returns the state with the multipliers `scale` [N] and no recorded steps."""
    zeros, falses = jnp.zeros_like(scale), jnp.zeros_like(scale, bool)
    return StepSizeState(scale, zeros, zeros, was_halved=falses, has_improved=falses)


def is_checkpoint(step: Array, total_steps: Array) -> Array:
    """Returns whether the step size may be halved at `step` of `total_steps`."""
    return (step == jnp.ceil(_CHECKPOINTS * total_steps)).any() & (step > 0)


def update_step_size(
    state: StepSizeState, *, loss_increased: Array, best_improved: Array, at_checkpoint: Array
) -> tuple[StepSizeState, Array]:
    """Records one step. At a checkpoint, halves the step sizes that meet condition 1 or 2.

    Args:
        state: The state before this step.
        loss_increased: bool [N], whether the loss exceeds that of the previous iterate.
        best_improved: bool [N], whether this iterate is the best so far.
        at_checkpoint: A scalar bool.

    Returns:
        The new state, and a bool [N] of the images whose step size was halved.
    """
    state = state._replace(
        increase_count=state.increase_count + loss_increased,
        step_count=state.step_count + 1,
        has_improved=state.has_improved | best_improved,
    )
    oscillates = state.increase_count < _MIN_INCREASE_FRACTION * state.step_count
    is_stagnant = ~state.was_halved & ~state.has_improved
    is_halved = at_checkpoint & (oscillates | is_stagnant)
    scale = jnp.where(is_halved, state.scale / 2, state.scale)
    reset_state = create_step_size_state(scale)._replace(was_halved=is_halved)
    return jax.tree.map(functools.partial(jnp.where, at_checkpoint), reset_state, state), is_halved
