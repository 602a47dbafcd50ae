"""The training step: one jitted program for any number of devices."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from msjax.core.types import PyTree, Task
from msjax.models.fusion import Network
from msjax.tasks import losses
from msjax.tasks.factory import infer_task
from msjax.training import adversarial
from msjax.training.config import TrainConfig
from msjax.training.optimizer import clip_band_positions, create_optimizer
from msjax.training.schedule import ScheduleLength, compute_schedule_factor
from msjax.training.state import TrainState

# (key, images, labels, valid) -> ((loss, BatchNorm statistics), gradients).
type _GradientFunction = Callable[[Array, Array, Array, Array | None], PyTree]

_BATCH_NORM_MOMENTUM = 0.1  # PyTorch's default: the weight of the new batch.


@functools.partial(jax.jit, static_argnames=("network", "config", "task"), donate_argnames="state")
def train_step(
    state: TrainState,
    images: Array,
    labels: Array,
    learning_rate: float | Array,
    seed: int = 0,
    *,
    valid: Array | None = None,
    schedule_length: ScheduleLength | None = None,
    network: Network,
    config: TrainConfig,
    task: Task | None = None,
) -> tuple[TrainState, Array]:
    """Returns the next state and the loss of the batch.

    With a replicated state and a sharded batch, XLA inserts the collectives, so gradients and
    BatchNorm statistics are those of the global batch.

    Args:
        state: The current state. Its buffers are donated.
        images: [N, H, W, C].
        labels: [N] or [N, H, W].
        learning_rate: The base learning rate, which the schedule's factor multiplies.
        seed: With `state.step`, determines the random key of dropout and of the perturbations.
        valid: bool [N, H, W], False where a pixel is nodata.
        schedule_length: The length of the run. If it is None, the learning rate is constant, and
            a band selector's temperature and the adversarial budget have their final values.
        network: The Flax module.
        config: The result of `TrainConfig.get_step_config`.
        task: Defines the loss. Default: inferred from the shape of `labels`.
    """
    progress: float | Array = 1.0
    if schedule_length is not None:
        progress = (state.step + 1) / schedule_length.step_count
        learning_rate *= compute_schedule_factor(config.schedule, state.step, schedule_length)
    variables = dict(state.variables)
    if "schedule" in variables:  # A band selector anneals its temperature by this collection.
        variables["schedule"] = optax.tree.full_like(variables["schedule"], progress)
    params = variables["params"]

    def compute_gradients(key: Array, images: Array, labels: Array, valid: Array | None) -> PyTree:
        images = adversarial.perturb_training_images(
            key,
            images,
            labels,
            valid,
            network=network,
            variables=variables,
            progress=progress,
            config=config,
        )
        return jax.value_and_grad(compute_loss_and_statistics, has_aux=True)(
            params, variables, images, labels, key, network, config, task
        )

    key = jax.random.fold_in(jax.random.key(seed), state.step)
    (loss, statistics), gradients = _accumulate_gradients(
        compute_gradients, key, images, labels, valid, config
    )
    updates, optimizer_state = create_optimizer(config).update(gradients, state.optimizer, params)
    variables |= _update_running_statistics(variables, statistics, state.step)
    variables["params"] = clip_band_positions(optax.tree.add_scale(params, learning_rate, updates))
    return TrainState(step=state.step + 1, variables=variables, optimizer=optimizer_state), loss


def compute_loss_and_statistics(
    params: optax.Params,
    variables: PyTree,
    images: Array,
    labels: Array,
    dropout_key: Array,
    network: Network,
    config: TrainConfig,
    task: Task | None = None,
) -> tuple[Array, PyTree]:
    """Returns the loss of a batch and its BatchNorm statistics, with `params` in `variables`."""
    logits, statistics = network.apply(
        {**variables, "params": params}, images, train=True, mutable="batch_stats", rngs=dropout_key
    )
    assert labels.shape == logits.shape[:-1], (labels.shape, logits.shape)
    assert config.class_weights != "balanced", "resolve_train_config must be called first."
    task = task or infer_task(images, labels)
    return task.compute_loss(logits, labels, config), statistics


def _update_running_statistics(variables: PyTree, statistics: PyTree, step: Array) -> PyTree:
    """Returns the collections of `variables` that the batch's `statistics` update.

    The first ten steps take a cumulative mean, and later steps PyTorch's moving average. Otherwise
    the pretrained ImageNet statistics would persist, which can be wrong by orders of magnitude for
    other bands.
    """
    batch_weight = jnp.maximum(1 / (step + 1), _BATCH_NORM_MOMENTUM)
    running_statistics = {collection: variables[collection] for collection in statistics}
    return optax.incremental_update(statistics, running_statistics, batch_weight)


def _accumulate_gradients(
    compute_gradients: _GradientFunction,
    key: Array,
    images: Array,
    labels: Array,
    valid: Array | None,
    config: TrainConfig,
) -> PyTree:
    """Returns the mean of `compute_gradients` over microbatches, weighted by total label weight."""
    count = config.accumulate
    if count == 1:
        return compute_gradients(key, images, labels, valid)

    keys = jax.random.split(key, count)
    images, labels, valid = jax.tree.map(
        functools.partial(_split_microbatches, count=count), (images, labels, valid)
    )
    microbatches = (keys, images, labels, valid)
    assert config.class_weights != "balanced", "resolve_train_config must be called first."
    weights = losses.get_label_weights(labels, config.class_weights).reshape(count, -1).sum(1)
    fractions = jnp.where(weights.any(), weights / weights.sum(), 1 / count)

    def add_microbatch(total: PyTree, inputs: tuple[Array, PyTree]) -> tuple[PyTree, None]:
        fraction, microbatch = inputs
        return optax.tree.add_scale(total, fraction, compute_gradients(*microbatch)), None

    output_shapes = jax.eval_shape(
        lambda: compute_gradients(*jax.tree.map(lambda array: array[0], microbatches))
    )
    total, _ = lax.scan(
        add_microbatch, optax.tree.zeros_like(output_shapes), (fractions, microbatches)
    )
    return total


def _split_microbatches(array: Array, *, count: int) -> Array:
    """Reshapes [N, ...] to [count, N / count, ...].

    A microbatch takes every `count`-th example, so that no example has to change devices.
    """
    return array.reshape(-1, count, *array.shape[1:]).swapaxes(0, 1)
