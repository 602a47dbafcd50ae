"""Class counts, and the metrics that are computed from them.

Class counts [..., 3, K] have each class's true positives, support and predicted positives. An image
label counts as one pixel, so both tasks use them. The metrics take NumPy or JAX arrays with any
leading axes, return the same kind, and are NaN where they are undefined.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from msjax.core.types import IGNORED

# The rows of class counts.
TRUE_POSITIVE, SUPPORT, PREDICTED_POSITIVE = range(3)

# A NumPy or JAX array, used through the array API standard, which has no static type.
type ApiArray = Any


def count_confusion(predictions: ApiArray, labels: ApiArray, class_count: int) -> ApiArray:
    """Returns the confusion matrix [K, K], with labels as rows. Ignored labels are skipped."""
    cells, cell_count = labels * class_count + predictions, class_count**2
    if isinstance(cells, np.ndarray):
        counts = np.bincount(cells[labels >= 0], minlength=cell_count)
        return counts.reshape(class_count, class_count)
    cells = jnp.where(labels >= 0, cells, cell_count)  # An extra bin takes the ignored labels.
    return jnp.bincount(cells.ravel(), length=cell_count + 1)[:-1].reshape(class_count, class_count)


def count_outcomes(predictions: Array, labels: Array, class_count: int) -> Array:
    """Returns the class counts [N, 3, K] of each example. Ignored labels are skipped."""
    predictions = predictions.reshape(len(labels), 1, -1)
    labels = labels.reshape(len(labels), 1, -1)
    rows = (
        jnp.where(labels == predictions, labels, IGNORED),
        labels,
        jnp.where(labels >= 0, predictions, IGNORED),
    )
    return jnp.stack([(row == jnp.arange(class_count)[:, None]).sum(-1) for row in rows], 1)


def count_constant_outcomes(support: np.ndarray, predicted_class: int) -> np.ndarray:
    """Returns the class counts of always predicting one class, from the `support` [..., K]."""
    is_predicted = np.arange(support.shape[-1]) == predicted_class
    true_positives = np.where(is_predicted, support, 0)
    predicted_positives = np.where(is_predicted, support.sum(-1, keepdims=True), 0)
    return np.stack([true_positives, support, predicted_positives], -2)


def to_class_counts(confusion: ApiArray) -> ApiArray:
    """Returns the class counts [3, K] of a confusion matrix."""
    rows = [confusion.diagonal(), confusion.sum(1), confusion.sum(0)]
    return confusion.__array_namespace__().stack(rows)


def divide_or_nan(numerator: ApiArray, denominator: ApiArray) -> ApiArray:
    """Returns the quotient, or NaN where `denominator` is 0."""
    xp = denominator.__array_namespace__()
    return numerator / xp.where(denominator == 0, xp.nan, denominator)


def compute_accuracy(class_counts: ApiArray) -> ApiArray:
    """Returns the fraction of labels that are predicted correctly."""
    true_positives, support = class_counts[..., TRUE_POSITIVE, :], class_counts[..., SUPPORT, :]
    return divide_or_nan(true_positives.sum(-1), support.sum(-1))


def compute_class_accuracy(class_counts: ApiArray) -> ApiArray:
    """Returns each class's recall."""
    return divide_or_nan(class_counts[..., TRUE_POSITIVE, :], class_counts[..., SUPPORT, :])


def compute_iou(class_counts: ApiArray) -> ApiArray:
    """Returns each class's intersection over union, over all pixels in `class_counts`."""
    intersection = class_counts[..., TRUE_POSITIVE, :]
    union = class_counts[..., SUPPORT, :] + class_counts[..., PREDICTED_POSITIVE, :] - intersection
    return divide_or_nan(intersection, union)


def compute_miou(class_counts: ApiArray, excluded_classes: Sequence[int] = ()) -> ApiArray:
    """Returns the mean IoU of the classes that are labeled or predicted, and not excluded."""
    xp = class_counts.__array_namespace__()
    is_excluded = np.isin(np.arange(class_counts.shape[-1]), excluded_classes)
    iou = xp.where(is_excluded, xp.nan, compute_iou(class_counts))
    return divide_or_nan(xp.nansum(iou, -1), (~xp.isnan(iou)).sum(-1))
