"""The behavior of tasks in which each label is one of K mutually exclusive classes."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from msjax.core.types import LossConfig
from msjax.tasks import losses, metrics


@dataclasses.dataclass(frozen=True)
class SingleLabelTask:
    """The part of `Task` that classification and segmentation share."""

    def compute_loss(self, logits: Array, labels: Array, config: LossConfig) -> Array:
        """Returns the sum of the loss terms that `config` names."""
        return losses.compute_total_loss(
            config.loss, logits, labels, config.class_weights, config.label_smoothing
        )

    def compute_label_losses(self, logits: Array, labels: Array) -> Array:
        """Returns the cross-entropy of each label; 0 where it is ignored."""
        return losses.compute_cross_entropy(logits, labels)

    def compute_probabilities(self, logits: Array, *, axis: int = -1) -> Array:
        """Returns the softmax of `logits` along `axis`."""
        return jax.nn.softmax(logits, axis)

    def predict_labels(self, logits: Array) -> Array:
        """Returns the index of the largest logit."""
        return logits.argmax(-1)

    def count_outcomes(self, logits: Array, labels: Array) -> Array:
        """Returns each example's true positives, support and predicted positives [N, 3, K]."""
        return metrics.count_outcomes(self.predict_labels(logits), labels, logits.shape[-1])

    def count_baseline_outcomes(self, support: np.ndarray, majority_class: int) -> np.ndarray:
        """Returns the class counts [..., 3, K] of always predicting `majority_class`."""
        return metrics.count_constant_outcomes(support, majority_class)

    def compute_margins(self, logits: Array, labels: Array) -> tuple[Array, Array]:
        """Returns the log-sum-exp and the maximum of the other logits, minus the label's logit."""
        is_label = jax.nn.one_hot(labels, logits.shape[-1], dtype=bool)
        label_logit = logits.sum(-1, where=is_label)
        soft_margin = jax.nn.logsumexp(logits, -1, where=~is_label) - label_logit
        hard_margin = logits.max(-1, where=~is_label, initial=-jnp.inf) - label_logit
        return soft_margin, hard_margin
