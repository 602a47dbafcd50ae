"""Initializes band reducers from the training data, and discretizes a trained band selector.

A band reducer is an input layer that maps C bands to k channels: PCA or a band selector. A band
selector is an input layer that learns which k bands to read: `ilfs` (Ortiz et al. 2018) learns
fractional band positions, and `annealed` a softmax over the bands. In stored models, its config is
`metadata.mixing` and its Flax module is `mixer`.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import numpy as np
from flax import traverse_util

from msjax.core.types import Dataset
from msjax.models import band_reduction
from msjax.models.initialization import FlatVariables, assemble_model, get_input_statistics
from msjax.models.metadata import ModelMetadata
from msjax.models.model import Model

_MAX_SAMPLED_EXAMPLES = 4096
_MAX_SAMPLED_PIXELS = 2**18
_MAX_SAMPLED_VALUES = 2**24
_RIDGE = 1e-4  # Regularizes the variances, since bands can be constant or collinear.


class _TrainingSample(NamedTuple):
    """A random sample of the labeled training data.

    Attributes:
        pixels: [P, C].
        features: [F, M, C]. For segmentation, F is 1 and these are the pixels. For classification,
            F is 2: the mean and the standard deviation of each of M chips.
        labels: [M].
    """

    pixels: np.ndarray
    features: np.ndarray
    labels: np.ndarray


def compute_initial_variables(
    metadata: ModelMetadata, dataset: Dataset, seed: int
) -> FlatVariables:
    """Returns the initial PCA components or annealed selector logits; empty for other models."""
    reduction = metadata.mixing
    if reduction is None or reduction.kind == "ilfs":
        return {}
    generator = np.random.default_rng(seed)
    pixels, features, labels = _sample_training_data(dataset, generator)
    if reduction.kind == "pca":
        mean, std = get_input_statistics(metadata)
        components = compute_principal_components((pixels - mean) / std, reduction.count)
        return {("fixed", "encoders_0", "mixer", "components"): components.astype(np.float32)}
    # Each seed uses a different bootstrap sample, so that agreement between seeds reflects the data
    # and not a shared initialization.
    indices = generator.integers(len(labels), size=len(labels))
    gains = compute_discriminant_gains(features[:, indices], labels[indices], reduction.count)
    # After the softmax, the best band has as much weight as all uninformative bands together.
    band_count = gains.shape[1]
    scores = np.log(band_count) * gains / np.maximum(gains.max(1, keepdims=True), 1e-12)
    return {("params", "encoders_0", "mixer", "scores"): scores.astype(np.float32)}


def _sample_training_data(dataset: Dataset, generator: np.random.Generator) -> _TrainingSample:
    info = dataset.info
    example_indices = generator.permutation(info.example_count)[:_MAX_SAMPLED_EXAMPLES]
    max_pixel_count = min(_MAX_SAMPLED_VALUES // info.channel_count, _MAX_SAMPLED_PIXELS)
    pixels_per_example = math.ceil(max_pixel_count / len(example_indices))
    pixels, features, labels = [], [], []
    for index in example_indices:
        image, valid, label, _ = (array[0] for array in dataset.take(index[None]))
        is_labeled = valid & (label >= 0)
        labeled_pixels = image[is_labeled]
        if not len(labeled_pixels):
            continue
        pixel_indices = generator.permutation(len(labeled_pixels))[:pixels_per_example]
        pixels.append(labeled_pixels[pixel_indices])
        if info.task.is_segmentation:
            features.append(labeled_pixels[None, pixel_indices])
            labels.append(label[is_labeled][pixel_indices])
        else:
            features.append(np.stack([labeled_pixels.mean(0), labeled_pixels.std(0)])[:, None])
            labels.append(label[None])
    return _TrainingSample(
        np.concatenate(pixels), np.concatenate(features, axis=1), np.concatenate(labels)
    )


def compute_principal_components(pixels: np.ndarray, count: int) -> np.ndarray:
    """Returns the first `count` whitening principal components [count, C] of `pixels` [P, C]."""
    variances, eigenvectors = np.linalg.eigh(np.atleast_2d(np.cov(pixels, rowvar=False)))
    components = (eigenvectors / np.sqrt(np.maximum(variances, _RIDGE))).T[::-1][:count]
    # The sign of an eigenvector is arbitrary.
    return components * np.where(components.sum(1, keepdims=True) < 0, -1, 1)


def compute_discriminant_gains(features: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Selects bands by stepwise discriminant analysis, and scores every band in place of each.

    Args:
        features: [F, M, C]: F features of each band, for M samples.
        labels: The class [M] of each sample.
        count: The number of bands to select.

    Returns:
        Gains [count, C]. Entry (i, c) is the decrease in the logarithm of Wilks' lambda when band c
        is added to the selected bands other than the i-th, summed over the F features.
    """
    scatter = _compute_scatter_matrices(features, labels)
    selected: list[int] = []

    def compute_substitute_gains(position: int) -> np.ndarray:
        return _compute_conditional_gains(scatter, selected[:position] + selected[position + 1 :])

    while len(selected) < count:
        selected.append(int(_compute_conditional_gains(scatter, selected).argmax()))
    # An early choice may no longer be the best, given the later ones.
    for position in range(count):
        selected[position] = int(compute_substitute_gains(position).argmax())
    return np.array([compute_substitute_gains(position) for position in range(count)]).clip(0)


def _compute_scatter_matrices(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the total and the within-class scatter [2, F, C, C] of the standardized features."""
    classes, class_indices = np.unique(labels, return_inverse=True)
    standardized = features - features.mean(1, keepdims=True, dtype=float)
    standardized /= np.maximum(standardized.std(1, keepdims=True), 1e-9)
    class_means = np.stack(
        [standardized[:, class_indices == index].mean(1) for index in range(len(classes))], axis=1
    )
    residuals = standardized - class_means[:, class_indices]
    scatter = np.stack([values.mT @ values for values in (standardized, residuals)]) / len(labels)
    return scatter + _RIDGE * np.eye(features.shape[-1])


def _compute_conditional_gains(scatter: np.ndarray, given_bands: list[int]) -> np.ndarray:
    """Returns the gain [C] of adding each band to `given_bands`, and -1 for those bands."""
    rows = scatter[:, :, given_bands]
    explained = (rows * np.linalg.solve(rows[..., given_bands], rows)).sum(2)
    total, within_class = np.maximum(scatter.diagonal(axis1=2, axis2=3) - explained, 1e-12)
    gains = np.log(total / within_class).sum(0)
    gains[given_bands] = -1
    return gains


def discretize_selector(soft_model: Model) -> Model:
    """Returns the network without its selector, reading the nearest distinct bands directly."""
    selected = band_reduction.assign_distinct_bands(soft_model.variables, len(soft_model.bands))
    order = np.argsort(selected)
    channels = selected[order].tolist()
    variables = {
        path: np.take(array, order, axis=-2) if soft_model.metadata.is_input_kernel(path) else array
        for path, array in traverse_util.flatten_dict(jax.device_get(soft_model.variables)).items()
        if "mixer" not in path
    }
    statistics = [variables["input", "encoders_0", name][channels] for name in ("mean", "std")]
    metadata = build_band_subset_metadata(soft_model.metadata, channels)
    return assemble_model(metadata, variables, statistics)


def build_band_subset_metadata(metadata: ModelMetadata, channels: list[int]) -> ModelMetadata:
    """Returns the metadata of a model with one branch and no reducer that reads only `channels`."""
    return dataclasses.replace(
        metadata,
        bands=tuple(metadata.bands[channel] for channel in channels),
        branches=(tuple(range(len(channels))),),
        scaling=metadata.scaling.select_channels(channels),
        mixing=None,
        has_chosen_bands=True,
    )
