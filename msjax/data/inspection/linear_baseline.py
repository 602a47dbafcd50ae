"""A baseline to compare networks with: linear discriminant analysis of per-band statistics."""

import dataclasses
import math

import numpy as np

from msjax.core.types import Batch, Task
from msjax.data.dataset import DecodedDataset
from msjax.runtime.batching import choose_batch_size, iterate_batches
from msjax.tasks import metrics

# The training sample has this many pixels, but at least this many tiles (for segmentation) or chips
# (for classification) if the split contains them.
_FITTED_PIXEL_COUNT = 2**22
_FITTED_TILE_COUNT, _FITTED_CHIP_COUNT = 64, 8192
_MAX_VALUES_PER_BATCH = 2**22
_SHRINKAGE = 1e-3  # The fraction of its diagonal that is added to the covariance matrix.
_PRIOR_EXPONENTS = (1, 0.5, 0)  # Candidate exponents of the class prior: 1 empirical, 0 uniform.


@dataclasses.dataclass(frozen=True)
class LinearBaseline:
    """A linear classifier whose logits are `features @ weights + biases`.

    Attributes:
        task: Determines the features: a pixel's values, or a chip's mean and standard deviation in
            each band.
        weights: The weights [F, K] for F features and K classes.
        biases: The bias [K] of each class.
    """

    task: Task
    weights: np.ndarray
    biases: np.ndarray

    def predict_labels(self, batch: Batch[np.ndarray]) -> np.ndarray:
        """Returns the class index of each example [N] or pixel [N, H, W]."""
        return (_compute_features(batch, self.task) @ self.weights + self.biases).argmax(-1)

    def compute_score(self, dataset: DecodedDataset, split: str) -> float:
        """Returns the task's primary metric on `split`."""
        examples = dataset.get_split(split, dataset.bands)
        batch_size = choose_batch_size(examples, _get_max_batch_size(dataset))
        confusion = sum(
            metrics.count_confusion(self.predict_labels(batch), batch.labels, len(dataset.classes))
            for _, batch in iterate_batches(examples, batch_size)
        )
        return float(self.task.metric.compute(metrics.to_class_counts(confusion)))


def fit_baseline(dataset: DecodedDataset) -> LinearBaseline:
    """Fits on the training split, and selects the weight of the class prior by validation score."""
    counts, sums, products = _accumulate_moments(dataset)
    means = sums / np.maximum(counts, 1)[:, None]
    covariance = (products - sums.T @ means) / counts.sum()
    ridge = np.diag(_SHRINKAGE * covariance.diagonal() + 1e-10)
    weights = np.linalg.solve(covariance + ridge, means.T)
    biases = np.where(counts > 0, -(means * weights.T).sum(1) / 2, -np.inf)
    log_prior = np.log(np.maximum(counts, 1))
    candidates = [
        LinearBaseline(dataset.task, weights, biases + exponent * log_prior)
        for exponent in _PRIOR_EXPONENTS
    ]
    return max(candidates, key=lambda candidate: candidate.compute_score(dataset, "val"))


def _accumulate_moments(dataset: DecodedDataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the sufficient statistics of a random sample of the training split.

    Returns:
        The label count [K] and the feature sums [K, F] of each class, and the sum of the outer
        products [F, F] of all feature vectors.
    """
    task, class_count = dataset.task, len(dataset.classes)
    train = dataset.get_split("train", dataset.bands)
    max_example_count = max(
        _FITTED_PIXEL_COUNT // math.prod(dataset.image_shape),
        _FITTED_TILE_COUNT if task.is_segmentation else _FITTED_CHIP_COUNT,
    )
    indices = np.random.default_rng(0).permutation(len(train.ids))[:max_example_count]
    feature_count = _compute_features(train.take(indices[:1]), task).shape[-1]
    counts, sums = np.zeros(class_count), np.zeros((class_count, feature_count))
    products = np.zeros((feature_count, feature_count))
    batch_count = math.ceil(len(indices) / _get_max_batch_size(dataset))
    for batch_indices in np.array_split(indices, batch_count):
        batch = train.take(batch_indices)
        is_labeled = batch.labels >= 0
        labels = batch.labels[is_labeled]
        features = _compute_features(batch, task)[is_labeled].astype(float)
        counts += np.bincount(labels, minlength=class_count)
        sums += np.column_stack([np.bincount(labels, column, class_count) for column in features.T])
        products += features.T @ features
    return counts, sums, products


def _compute_features(batch: Batch[np.ndarray], task: Task) -> np.ndarray:
    """Returns the pixels [N, H, W, C], or each chip's per-band mean and std [N, 2 C]."""
    if task.is_segmentation:
        return batch.images
    valid_mask = batch.valid[..., None]
    means = batch.images.mean((1, 2), where=valid_mask)
    return np.hstack([means, batch.images.std((1, 2), where=valid_mask)])


def _get_max_batch_size(dataset: DecodedDataset) -> int:
    return max(_MAX_VALUES_PER_BATCH // math.prod(dataset.values.shape), 1)
