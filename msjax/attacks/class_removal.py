"""The class-removal ("dynamic") attack of Metzen et al. (2017).

Its target is the clean segmentation, in which each pixel of the removed class takes the class of
the nearest other pixel. It is "dynamic" because that target depends on the image.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from msjax.attacks.presets import AttackConfig, create_pgd_config
from msjax.tasks import metrics

DEFAULT_STEPS = 60
DEFAULT_REMOVAL_WEIGHT = 0.5  # The removed and the preserved pixels have equal total loss weights.


class ClassRemovalFractions(NamedTuple):
    """The success of a class-removal attack, relative to the clean prediction.

    Attributes:
        hidden: The fraction of the removed class's pixels that are now predicted as another class.
        kept: The fraction of the other pixels whose prediction is unchanged.
    """

    hidden: Array
    kept: Array


def create_attack_config(steps: int) -> AttackConfig:
    """Returns the targeted APGD attack that removes a class."""
    # The `focused` loss drops each pixel that already predicts its target with confidence.
    config = create_pgd_config(steps, adaptive=True, loss="focused")
    return config.with_options(targeted=True, random_start=False)


@jax.jit
def compute_targets(
    logits: Array, valid: Array, removed_class: ArrayLike, removal_weight: ArrayLike
) -> tuple[Array, Array]:
    """Returns the target class [N, H, W] and the loss weight [N, H, W] of each pixel.

    A pixel that is predicted as `removed_class` takes the class of the nearest other pixel, or its
    second most likely class if the image has no other pixel.

    Args:
        logits: The clean logits [N, H, W, K].
        valid: bool [N, H, W], False where a pixel is nodata.
        removed_class: The index of the class to remove.
        removal_weight: The total weight of that class's pixels in an image. The other pixels share
            `1 - removal_weight`.
    """
    is_removed = valid & (logits.argmax(-1) == removed_class)
    is_preserved = valid & ~is_removed
    is_removed_logit = jnp.arange(logits.shape[-1]) == removed_class
    targets = jnp.where(is_removed_logit, -jnp.inf, logits).argmax(-1)
    distances = jnp.where(is_preserved, 0.0, jnp.inf)
    for axis in (1, 2):
        distances, targets = _run_distance_transform_pass(distances, targets, axis)
    removed_weights = removal_weight * _normalize_mask(is_removed)
    return targets, removed_weights + (1 - removal_weight) * _normalize_mask(is_preserved)


def _normalize_mask(mask: Array) -> Array:
    """Returns `mask` [N, H, W] scaled to sum to 1 in each image that has a True pixel."""
    return mask / jnp.maximum(mask.sum((1, 2), keepdims=True), 1)


def _run_distance_transform_pass(
    distances: Array, classes: Array, axis: int
) -> tuple[Array, Array]:
    """Runs the pass along `axis` of an exact squared Euclidean distance transform.

    It returns the updated distances, and for each pixel the class of the nearest preserved pixel.
    """
    coordinates = lax.broadcasted_iota(jnp.int32, distances.shape, axis)

    def update_nearest(source_index: Array, nearest: tuple[Array, Array]) -> tuple[Array, Array]:
        nearest_distances, nearest_classes = nearest
        source_distances = lax.dynamic_slice_in_dim(distances, source_index, 1, axis)
        source_distances += jnp.square(coordinates - source_index)
        source_classes = lax.dynamic_slice_in_dim(classes, source_index, 1, axis)
        return (
            jnp.minimum(source_distances, nearest_distances),
            jnp.where(source_distances < nearest_distances, source_classes, nearest_classes),
        )

    return lax.fori_loop(0, distances.shape[axis], update_nearest, (distances, classes))


@jax.jit
def count_removed_pixels(
    clean_logits: Array, attacked_logits: Array, pixel_mask: Array, removed_class: ArrayLike
) -> Array:
    """Returns pixel counts [N, 2, 2] within `pixel_mask` [N, H, W].

    Axis 1 is the numerator and the denominator, and axis 2 the fields of `ClassRemovalFractions`.
    """
    clean, attacked = clean_logits.argmax(-1), attacked_logits.argmax(-1)
    was_removed_class = pixel_mask & (clean == removed_class)
    was_other_class = pixel_mask & (clean != removed_class)
    masks = [
        [was_removed_class & (attacked != removed_class), was_other_class & (attacked == clean)],
        [was_removed_class, was_other_class],
    ]
    return jnp.moveaxis(jnp.array(masks).sum((-2, -1)).reshape(2, 2, -1), -1, 0)


@jax.jit
def hiding_shares(
    before: Array, after: Array, hidden: int, *, valid: Array | None = None
) -> ClassRemovalFractions:
    """Measures the success of `hide_class`, pooled over all images.

    Args:
        before: The logits [N, H, W, K] of the clean images.
        after: The logits of the attacked images.
        hidden: The index of the removed class.
        valid: bool [N, H, W], False for the pixels to leave out.
    """
    pixel_mask = jnp.ones(before.shape[:-1], bool) if valid is None else valid
    counts = count_removed_pixels(before, after, pixel_mask, hidden)
    numerators, denominators = counts.astype(float).sum(0)
    return ClassRemovalFractions(*metrics.divide_or_nan(numerators, denominators))
