"""The losses that attacks maximize, in forms whose gradient does not vanish on a confident model.

Once a softmax rounds to 1, the standard cross-entropy (optax's too) has a wrong or zero gradient,
and the model looks robust. With p the probability of the label and the soft margin
m = log((1 - p) / p), the cross-entropy is softplus(m), and m itself never saturates. The hard
margin is the largest other logit minus the label's logit.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from msjax.core.types import Task

# `focused` is the cross-entropy of only the pixels on which the attack has not yet succeeded.
LOSSES = ("cross_entropy", "margin", "focused")

# `margin` loss: a pixel has no gradient once the attack succeeds on it by this margin, in logits.
_MAX_MARGIN = 1.0
# Targeted `focused` loss: a pixel has no gradient once its target class has a probability of 0.75
# (Metzen et al. 2017).
_MIN_TARGET_CROSS_ENTROPY = -math.log(0.75)


def compute_attack_loss(
    logits: Array,
    labels: Array,
    weights: Array,
    *,
    loss_index: ArrayLike,
    targeted: ArrayLike,
    task: Task,
) -> tuple[Array, Array]:
    """Returns each image's loss [N], and the weight [N] of labels on which the attack still fails.

    Args:
        logits: [N, K] or [N, H, W, K].
        labels: The classes to move away from, or toward if `targeted`.
        weights: The weight of each label; 0 if it is ignored.
        loss_index: An index into `LOSSES`.
        targeted: A scalar bool.
        task: Defines the margins and the predictions.
    """
    soft_margin, hard_margin = task.compute_margins(logits, labels)
    predicts_label = task.predict_labels(logits) == labels
    sign = jnp.where(targeted, -1, 1)
    if task.is_segmentation:
        cross_entropy = jax.nn.softplus(soft_margin)
        # A correctly classified pixel has a cross-entropy of at most log K.
        untargeted_focused = jnp.where(predicts_label, cross_entropy, math.log(logits.shape[-1]))
        targeted_focused = -jnp.maximum(cross_entropy, _MIN_TARGET_CROSS_ENTROPY)
        losses = (
            sign * cross_entropy,
            jnp.minimum(sign * hard_margin, _MAX_MARGIN),
            jnp.where(targeted, targeted_focused, untargeted_focused),
        )
    else:
        # With one label per image, every increasing function of m has the same ascent direction.
        losses = (sign * soft_margin, sign * hard_margin, sign * soft_margin)
    label_axes = tuple(range(1, labels.ndim))
    weighted_losses = jnp.where(weights > 0, weights * jax.lax.select_n(loss_index, *losses), 0)
    remaining_weight = (weights * (predicts_label != targeted)).sum(label_axes)
    return weighted_losses.sum(label_axes), remaining_weight


@jax.jit
def compute_label_weights(labels: Array) -> Array:
    """Returns a float32 weight for each label: 0 if it is ignored, and 1 otherwise."""
    return (labels >= 0).astype(jnp.float32)
