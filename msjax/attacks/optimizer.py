"""The projected gradient ascent loop that runs every attack.

The options that distinguish attacks are traced values, so all attacks of one norm share one
compiled program. The best iterate is the attacker's best, which is the worst for the model.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax

from msjax.attacks.losses import compute_attack_loss
from msjax.attacks.norm_ball import Norm, NormBall
from msjax.attacks.step_size import (
    StepSizeState,
    create_step_size_state,
    is_checkpoint,
    update_step_size,
)
from msjax.core.perturbation import derive_example_keys
from msjax.core.predictor import Fused
from msjax.core.types import Task
from msjax.core.validation import check_logits
from msjax.runtime import inference
from msjax.runtime.tracing import call_jitted

_MOMENTUM = 0.25  # The weight of the previous update in APGD (Croce and Hein 2020).


class AttackOptions(NamedTuple):
    """The scalar options of the optimizer. Each may be traced.

    Attributes:
        loss_index: An index into `LOSSES`.
        targeted: Whether to move toward the labels.
        least_likely: Whether to replace the labels with the least likely classes at step 0.
        adaptive: Whether to use APGD's momentum, and halve the step size when progress stalls.
        random_start: Whether to start from a random point within the budget (the norm ball).
        on_boundary: Whether that point is on the boundary of the ball.
        random_stream: Folded into the key, so that attacks that share a key start differently.
        restarts: The number of independent runs.
        keeps_worst: Whether the result is the iterate that is worst for the model, not the last.
        stops_early: Whether an image stops once the attack has succeeded on all of its labels.
        needs_logits: Whether to evaluate the last iterate even if `keeps_worst` is False.
    """

    loss_index: int | Array = 0
    targeted: bool | Array = False
    least_likely: bool | Array = False
    adaptive: bool | Array = False
    random_start: bool | Array = False
    on_boundary: bool | Array = False
    random_stream: int | Array = 0
    restarts: int | Array = 1
    keeps_worst: bool | Array = False
    stops_early: bool | Array = False
    needs_logits: bool | Array = True


@struct.dataclass
class AttackInputs:
    """A batch to attack. Each image has a separate budget, so one batch can mix many budgets.

    Attributes:
        images: [N, H, W, C].
        valid: bool [N, H, W], False where a pixel is nodata.
        labels: int32 [N] or [N, H, W].
        ids: int32 [N], which seed the random starts.
        weights: The weight of each label; 0 if it is ignored.
        epsilon: The budget of each band [N, 1, 1, C].
        step_size: The initial step size of each band [N, 1, 1, C].
        steps: int32 [N], the number of gradient steps.
        task: Defines the loss. It is static under `jit`.
    """

    images: Array
    valid: Array
    labels: Array
    ids: Array
    weights: Array
    epsilon: Array
    step_size: Array
    steps: Array
    task: Task = struct.field(pytree_node=False)


class AttackResult(NamedTuple):
    """The outcome of an attack on each image.

    Attributes:
        images: The adversarial images [N, H, W, C].
        logits: Their logits.
        loss: Their attack loss [N].
        remaining_weight: The total weight [N] of the labels on which the attack has not succeeded.
    """

    images: Array
    logits: Array
    loss: Array
    remaining_weight: Array


class _AscentState(NamedTuple):
    step: Array
    labels: Array
    images: Array
    previous_images: Array
    previous_loss: Array
    best: AttackResult
    best_gradient: Array
    step_size: StepSizeState


def select_per_example[Tree](mask: Array, on_true: Tree, on_false: Tree) -> Tree:
    """Returns each example of `on_true` where `mask` [N] is True, and of `on_false` elsewhere."""

    def select_leaf(true_leaf: Array, false_leaf: Array) -> Array:
        leaf_mask = jnp.expand_dims(mask, tuple(range(1, true_leaf.ndim)))
        return jnp.where(leaf_mask, true_leaf, false_leaf)

    return jax.tree.map(select_leaf, on_true, on_false)


def run_attack(
    key: Array, model: Fused, inputs: AttackInputs, options: AttackOptions, *, norm: Norm = "linf"
) -> AttackResult:
    """Runs an attack. With no steps and no random start, it only evaluates the images."""
    run_restarts = functools.partial(_run_restarts, norm=norm)
    return inference.map_over_examples(run_restarts, model, inputs, key, options)


@functools.partial(jax.jit, static_argnames="norm")
def _run_restarts(
    model: Fused, inputs: AttackInputs, key: Array, options: AttackOptions, norm: Norm
) -> AttackResult:
    # Adversarial training differentiates through the attack, and must see it as a constant.
    model, inputs = lax.stop_gradient((model, inputs))
    options = AttackOptions(*map(jnp.asarray, options))
    ball = NormBall.from_budgets(inputs.images, inputs.epsilon, inputs.valid, norm)
    initial_result = _create_initial_result(model, inputs)

    def run_restart(carry: tuple[Array, AttackResult]) -> tuple[Array, AttackResult]:
        restart_index, best = carry
        stream_key = jax.random.fold_in(key, options.random_stream)
        restart_key = jax.random.fold_in(stream_key, restart_index)
        keys = derive_example_keys(restart_key, inputs.ids, len(inputs.ids))
        random_images = ball.sample_images(keys, on_boundary=options.on_boundary)
        restart_inputs = dataclasses.replace(
            inputs,
            images=jnp.where(options.random_start, random_images, ball.center),
            # With -1 steps, a finished image does not even evaluate its starting point.
            steps=jnp.where(_is_finished(best, options), -1, inputs.steps),
        )
        result = _GradientAscent(model, ball, restart_inputs, options).run_steps(initial_result)
        is_best = (restart_index == 0) | _is_stronger(result, best)
        return restart_index + 1, select_per_example(is_best, result, best)

    def should_restart(carry: tuple[Array, AttackResult]) -> Array:
        restart_index, best = carry
        return (restart_index < options.restarts) & ~_is_finished(best, options).all()

    _, best = lax.while_loop(should_restart, run_restart, (jnp.int32(0), initial_result))
    return best


def _create_initial_result(model: Fused, inputs: AttackInputs) -> AttackResult:
    """Returns a placeholder that is weaker than any evaluated iterate."""
    logits = jax.eval_shape(call_jitted, model, inputs.images)
    check_logits(logits, inputs.labels)
    infinity = jnp.full(len(inputs.images), jnp.inf, jnp.promote_types(logits.dtype, np.float32))
    zero_logits = jnp.zeros(logits.shape, logits.dtype)
    return AttackResult(inputs.images, zero_logits, loss=-infinity, remaining_weight=infinity)


def _is_stronger(result: AttackResult, other: AttackResult) -> Array:
    """Returns, per image, whether `result` has less remaining weight, or a tie and higher loss."""
    is_tied = result.remaining_weight == other.remaining_weight
    breaks_tie = is_tied & (result.loss > other.loss)
    return (result.remaining_weight < other.remaining_weight) | breaks_tie


def _is_finished(best: AttackResult, options: AttackOptions) -> Array:
    """Returns whether early stopping has ended the attack on each image."""
    return (best.remaining_weight == 0) & options.stops_early


@dataclasses.dataclass(frozen=True)
class _GradientAscent:
    """One run of projected gradient ascent that starts at `inputs.images`."""

    model: Fused
    ball: NormBall
    inputs: AttackInputs
    options: AttackOptions

    def run_steps(self, initial_result: AttackResult) -> AttackResult:
        images = self.inputs.images
        initial_state = _AscentState(
            step=jnp.int32(0),
            labels=self.inputs.labels,
            images=images,
            previous_images=images,
            previous_loss=jnp.full_like(initial_result.loss, jnp.inf),
            best=initial_result,
            best_gradient=images,
            step_size=create_step_size_state(jnp.ones_like(initial_result.loss)),
        )
        state = lax.while_loop(self._should_continue, self._run_step, initial_state)
        final_images = jnp.where(self.options.keeps_worst, state.best.images, state.images)
        return state.best._replace(images=final_images)

    def _is_active(self, step: Array, best: AttackResult) -> Array:
        """Returns, for each image, whether the attack continues up to iteration `step`."""
        return (step <= self.inputs.steps) & ~_is_finished(best, self.options)

    def _should_continue(self, state: _AscentState) -> Array:
        skips_last_iterate = ~jnp.logical_or(self.options.keeps_worst, self.options.needs_logits)
        return self._is_active(state.step + skips_last_iterate, state.best).any()

    def _run_step(self, state: _AscentState) -> _AscentState:
        """Evaluates the current iterate, records it if it is the best, and takes one step."""
        logits, model_vjp = jax.vjp(functools.partial(call_jitted, self.model), state.images)
        least_likely = logits.argmin(-1).astype(state.labels.dtype)
        is_first = state.step == 0
        labels = jnp.where(is_first & self.options.least_likely, least_likely, state.labels)
        compute_loss = functools.partial(self._compute_loss, labels, state.previous_loss.dtype)
        loss, loss_vjp, remaining_weight = jax.vjp(compute_loss, logits, has_aux=True)
        result = AttackResult(state.images, logits, loss, remaining_weight.astype(loss.dtype))
        is_best = self._is_active(state.step, state.best) & (
            jnp.logical_not(self.options.keeps_worst) | is_first | _is_stronger(result, state.best)
        )
        best = select_per_example(is_best, result, state.best)

        # No step follows the last iterate, so it needs no backward pass.
        takes_step = self._is_active(state.step + 1, best)
        (gradient,) = lax.cond(
            takes_step.any(),
            lambda: model_vjp(*loss_vjp(jnp.ones_like(loss))),
            lambda: (jnp.zeros_like(state.images),),
        )
        best_gradient = select_per_example(is_best, gradient, state.best_gradient)
        step_size, is_halved = update_step_size(
            state.step_size,
            loss_increased=loss > state.previous_loss,
            best_improved=is_best,
            at_checkpoint=is_checkpoint(state.step, self.inputs.steps.max())
            & self.options.adaptive,
        )
        # After halving the step size, APGD resumes from the best iterate, without momentum.
        origin, gradient = select_per_example(
            is_halved, (best.images, best_gradient), (state.images, gradient)
        )
        uses_momentum = ~is_halved & ~is_first & self.options.adaptive
        next_images = self._compute_next_images(
            origin, gradient, step_size.scale, state.previous_images, uses_momentum
        )
        return _AscentState(
            step=state.step + 1,
            labels=labels,
            images=select_per_example(takes_step, next_images, state.images),
            previous_images=origin,
            previous_loss=loss,
            best=best,
            best_gradient=best_gradient,
            step_size=step_size,
        )

    def _compute_loss(self, labels: Array, dtype: np.dtype, logits: Array) -> tuple[Array, Array]:
        return compute_attack_loss(
            logits.astype(dtype),
            labels,
            self.inputs.weights,
            loss_index=self.options.loss_index,
            targeted=self.options.targeted,
            task=self.inputs.task,
        )

    def _compute_next_images(
        self, origin: Array, gradient: Array, scale: Array, previous: Array, uses_momentum: Array
    ) -> Array:
        """Returns the projected step from `origin`, with step sizes multiplied by `scale` [N]."""
        step_size = scale[:, None, None, None] * self.inputs.step_size
        update = (step_size * self.ball.compute_ascent_direction(gradient)).astype(origin.dtype)
        without_momentum = self.ball.project_images(origin + update)
        with_momentum = self.ball.project_images(
            without_momentum + _MOMENTUM * (2 * origin - without_momentum - previous)
        )
        return select_per_example(uses_momentum, with_momentum, without_momentum)
