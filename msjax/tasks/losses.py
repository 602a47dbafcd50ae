"""Training losses. An ignored label contributes nothing to a loss or to its gradient."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import optax
from jax import Array


def get_label_weights(labels: Array, class_weights: Sequence[float] | Array) -> Array:
    """Returns each label's class weight, or 1 if `class_weights` is empty; 0 if it is ignored."""
    weights = jnp.asarray(class_weights)[labels] if len(class_weights) else 1.0
    return jnp.where(labels >= 0, weights, 0)


def compute_cross_entropy(logits: Array, labels: Array, *, smoothing: float = 0.0) -> Array:
    """Returns the cross-entropy of each label; 0 where it is ignored."""
    targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), smoothing)
    return jnp.where(labels >= 0, optax.softmax_cross_entropy(logits, targets), 0)


def compute_mean_cross_entropy(
    logits: Array, labels: Array, class_weights: Array, *, smoothing: float
) -> Array:
    """Returns the mean cross-entropy, with each label weighted by its class."""
    weights = get_label_weights(labels, class_weights)
    total = (weights * compute_cross_entropy(logits, labels, smoothing=smoothing)).sum()
    return total / jnp.maximum(weights.sum(), 1e-12)


def compute_dice_loss(logits: Array, labels: Array, class_weights: Array) -> Array:
    """Returns one minus the batch's soft Dice score, as a weighted mean over its labeled classes.

    optax's Dice loss is per example, and cannot skip ignored labels or absent classes.
    """
    axes = tuple(range(labels.ndim))
    targets = jax.nn.one_hot(labels, logits.shape[-1])
    probabilities = jax.nn.softmax(logits) * (labels >= 0)[..., None]
    overlap = (probabilities * targets).sum(axes)
    dice = 2 * overlap / jnp.maximum((probabilities + targets).sum(axes), 1)
    weights = class_weights * targets.any(axes)
    return (weights * (1 - dice)).sum() / jnp.maximum(weights.sum(), 1e-12)


def compute_total_loss(
    names: Sequence[str],
    logits: Array,
    labels: Array,
    class_weights: Sequence[float],
    smoothing: float,
) -> Array:
    """Returns the sum of the losses in `names`. Empty `class_weights` means equal weights."""
    weights = jnp.array(class_weights or [1.0] * logits.shape[-1])
    terms = {
        "cross_entropy": lambda: compute_mean_cross_entropy(
            logits, labels, weights, smoothing=smoothing
        ),
        "dice": lambda: compute_dice_loss(logits, labels, weights),
    }
    return jnp.stack([terms[name]() for name in names]).sum()
