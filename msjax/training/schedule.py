"""Learning rate schedules.

The learning rate of a step is a base rate times a factor. The base rate is computed on the host
once per epoch, since the plateau schedule depends on validation scores. The factor is computed on
the device from the step index.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from msjax.training.config import TrainConfig

_MIN_PLATEAU_LEARNING_RATE = 1e-6


class ScheduleLength(NamedTuple):
    """The length of a training run. It is traced, so runs of any length share a compiled step.

    Attributes:
        step_count: The total number of steps, including the warmup.
        warmup_step_count: The number of steps of linear warmup.
    """

    step_count: int
    warmup_step_count: int


def get_schedule_length(config: TrainConfig, step_count: int) -> ScheduleLength:
    """Returns the schedule length for a run of `step_count` steps."""
    return ScheduleLength(step_count, warmup_step_count=int(config.warmup * step_count))


@functools.partial(jax.jit, static_argnames="name")
def compute_schedule_factor(name: str, step: int | Array, length: ScheduleLength) -> Array:
    """Returns the factor on the base learning rate at the zero-based `step` of schedule `name`.

    For `cosine`, it increases linearly to 1 at the last warmup step, and then decays toward 0. For
    `plateau`, it is 1.
    """
    if name == "plateau":
        return jnp.ones(())
    # Optax requires static lengths, so each phase has length 1 and takes its completed fraction.
    warmup = optax.linear_schedule(init_value=0.0, end_value=1.0, transition_steps=1)
    decay = optax.cosine_decay_schedule(init_value=1.0, decay_steps=1)
    phases = [
        lambda count: warmup((count + 1) / jnp.maximum(length.warmup_step_count, 1)),
        lambda count: decay(count / (length.step_count - length.warmup_step_count)),
    ]
    return jnp.asarray(optax.join_schedules(phases, [length.warmup_step_count])(step))


def compute_base_learning_rate(config: TrainConfig, validation_scores: Iterable[float]) -> float:
    """Returns the base learning rate after the epochs with these `validation_scores`."""
    if config.schedule != "plateau":
        return config.learning_rate
    scale = config.plateau_factor ** _count_plateau_reductions(config, validation_scores)
    return max(config.learning_rate * scale, min(config.learning_rate, _MIN_PLATEAU_LEARNING_RATE))


def _count_plateau_reductions(config: TrainConfig, validation_scores: Iterable[float]) -> int:
    """Counts reductions as PyTorch's `ReduceLROnPlateau` in `max` mode (Godfrey et al. 2023).

    Optax's `reduce_on_plateau` cannot express a relative gain in accuracy, and counts steps instead
    of epochs.
    """
    best_score, bad_epoch_count, reduction_count = -1.0, 0, 0
    for score in validation_scores:
        if score > best_score * (1 + config.plateau_threshold):
            best_score, bad_epoch_count = score, 0
        elif bad_epoch_count >= config.patience:
            bad_epoch_count = 0
            reduction_count += 1
        else:
            bad_epoch_count += 1
    return reduction_count
