"""Input perturbations for robust training: band dropout and adversarial examples."""

import jax
import jax.numpy as jnp
from jax import Array

from msjax.attacks.api import pgd
from msjax.core import perturbation
from msjax.core.predictor import PredictFunction
from msjax.core.types import PyTree
from msjax.models.fusion import Network, factorize_network
from msjax.training.config import TrainConfig

# The fraction of training over which the budget increases linearly. With the full budget from the
# first step, a model can collapse to a constant prediction.
_BUDGET_WARMUP_FRACTION = 0.25


def perturb_training_images(
    key: Array,
    images: Array,
    labels: Array,
    valid: Array | None,
    *,
    network: Network,
    variables: PyTree,
    progress: float | Array,
    config: TrainConfig,
) -> Array:
    """Applies band dropout and then the attack, each only if `config` enables it.

    `progress` is the completed fraction of the training run.
    """
    dropout_key, attack_key = jax.random.split(jax.random.fold_in(key, 0))
    if config.band_dropout:
        images = drop_bands(dropout_key, images, valid, config.band_dropout)
    if config.adversarial == "none":
        return images
    budget_fraction = jnp.minimum(progress / _BUDGET_WARMUP_FRACTION, 1)
    predict = factorize_network(network, variables)
    return generate_adversarial_images(
        attack_key, predict, images, labels, valid, config, budget_fraction=budget_fraction
    )


def drop_bands(key: Array, images: Array, valid: Array | None, rate: float) -> Array:
    """Sets each band of each image to 0 with probability `rate`, but never all of its bands."""
    samples = jax.random.uniform(key, (len(images), 1, 1, images.shape[-1]))
    is_dropped = (samples < rate) & (samples < samples.max(-1, keepdims=True))
    return perturbation.apply_masked_perturbation(images, jnp.zeros_like(images), is_dropped, valid)


def generate_adversarial_images(
    key: Array,
    predict: PredictFunction,
    images: Array,
    labels: Array,
    valid: Array | None,
    config: TrainConfig,
    *,
    budget_fraction: float | Array = 1.0,
    ids: Array | None = None,
) -> Array:
    """Runs PGD, or FGSM with a random start and a step of 1.25 epsilon (Wong et al. 2020)."""
    # `adversarial_budget` is in units of 1 / 255 of the normalized [0, 1] range.
    epsilon = budget_fraction * config.adversarial_budget / 255
    step_count = 1 if config.adversarial == "fgsm" else config.adversarial_steps
    return pgd(
        key,
        predict,
        images,
        labels,
        epsilon=epsilon,
        steps=step_count,
        # The steps total 2.5 epsilon, enough to cross the norm ball from any start.
        step_size=min(1.25, 2.5 / step_count) * epsilon,
        keep_worst=False,
        valid=valid,
        ids=ids,
    )
