"""Layers that map C bands to k channels: two learned band selectors, and a fixed projection.

The ILFS selector (integrated learning and feature selection, Ortiz et al. 2018) learns a fractional
band index for each channel. The annealed selector learns a softmax over the bands for each channel,
whose temperature decreases during training. The projection is onto principal components.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.typing import VariableDict
from jax import Array, lax
from jax.typing import ArrayLike

from msjax.core.errors import UserError

_FINAL_INVERSE_TEMPERATURE = 50.0  # The annealed selector's factor on its logits grows from 1.


@dataclasses.dataclass(frozen=True)
class BandReductionConfig:
    """A band reduction layer.

    Attributes:
        kind: The ILFS selector, the annealed selector, or principal components.
        count: The number k of output channels.
    """

    kind: Literal["ilfs", "annealed", "pca"]
    count: int


def _project_bands(images: Array, weights: Array) -> Array:
    # At an accelerator's default precision, one-hot weights would not copy a band exactly.
    return jnp.einsum("...c,kc->...k", images, weights, precision="highest")


@jax.jit
def _interpolate_bands(images: Array, positions: Array) -> Array:
    band_count = images.shape[-1]
    last_index = band_count - 1
    # `jnp.clip` would halve the gradient at the first and last band.
    clipped = jnp.where(positions < 0, 0, jnp.where(positions > last_index, last_index, positions))
    lower_index = jnp.clip(jnp.floor(clipped), 0, max(last_index - 1, 0))
    lower = jax.nn.one_hot(lower_index.astype(int), band_count)
    upper = jax.nn.one_hot(lower_index.astype(int) + 1, band_count) if band_count > 1 else lower
    return _project_bands(images, lower + (clipped - lower_index)[:, None] * (upper - lower))


def select_bands(images: Array, positions: ArrayLike | Sequence[float]) -> Array:
    """Applies the ILFS layer of Ortiz et al. (2018): linear interpolation between bands.

    The derivative at position z is `band[floor(z) + 1] - band[floor(z)]`, as in their poster. At
    the last band, it is the difference of the last two bands.

    Args:
        images: [..., C].
        positions: k fractional band indices, which are clipped to [0, C - 1].

    Returns:
        The interpolated channels [..., k].

    Raises:
        UserError: If `positions` is not one-dimensional.
    """
    positions = jnp.asarray(positions, float)
    if positions.ndim != 1:
        raise UserError(
            f"`positions` must be a list of k numbers; got shape {positions.shape}.",
            key="positions",
        )
    return _interpolate_bands(images, positions)


def compute_uniform_positions(count: int, band_count: int) -> np.ndarray:
    """Returns the centers of `count` equal intervals of the band axis, as fractional indices."""
    return (np.arange(count) + 0.5) * band_count / count - 0.5


def compute_annealed_weights(scores: Array, progress: Array) -> Array:
    """Returns the band weights [k, C] of the annealed selector.

    Each row is a softmax of its scores, with a penalty on the bands that earlier rows have used,
    so the rows converge to distinct bands.

    Args:
        scores: The learned logits [k, C].
        progress: The annealing progress, from 0 (diffuse weights) to 1 (nearly one-hot weights).
    """

    def compute_row(unused_fraction: Array, row_scores: Array) -> tuple[Array, Array]:
        logits = row_scores + jnp.log(unused_fraction + 1e-30)
        weights = jax.nn.softmax(_FINAL_INVERSE_TEMPERATURE**progress * logits)
        return unused_fraction * (1 - lax.stop_gradient(weights)), weights

    return lax.scan(compute_row, jnp.ones(scores.shape[1], scores.dtype), scores)[1]


class BandReducer(nn.Module):
    """The band selector or projection that `config.kind` names."""

    config: BandReductionConfig

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Maps standardized bands [..., C], in wavelength order, to channels [..., k]."""
        count, band_count = self.config.count, x.shape[-1]
        if self.config.kind == "pca":
            components = self.variable("fixed", "components", jnp.eye, count, band_count).value
            return _project_bands(x, components)
        if self.config.kind == "annealed":
            progress = self.variable("schedule", "progress", jnp.zeros, ()).value
            scores = self.param("scores", nn.initializers.zeros, (count, band_count))
            return _project_bands(x, compute_annealed_weights(scores, progress))
        # The parameter "places" stores the positions scaled to [0, 1], so that the same learning
        # rate works for any band count.
        initial = compute_uniform_positions(count, band_count) / max(band_count - 1, 1)
        normalized_positions = self.param("places", lambda _: jnp.asarray(initial, jnp.float32))
        return select_bands(x, normalized_positions * (band_count - 1))


def get_band_positions(variables: VariableDict, band_count: int) -> np.ndarray:
    """Returns the fractional band index [k] of each channel; empty if there is no selector."""
    parameters = jax.device_get(_get_reducer_variables(variables, "params"))
    if "places" in parameters:
        return parameters["places"] * (band_count - 1)
    return _compute_current_weights(variables).argmax(1) if parameters else np.zeros(0)


def assign_distinct_bands(variables: VariableDict, band_count: int) -> np.ndarray:
    """Returns a distinct band index [k] for each channel of a selector, by optimal assignment."""
    from scipy.optimize import linear_sum_assignment

    if "places" in _get_reducer_variables(variables, "params"):
        positions = get_band_positions(variables, band_count)
        costs = np.square(positions[:, None] - np.arange(band_count))
    else:
        costs = -_compute_current_weights(variables)
    _, band_indices = linear_sum_assignment(costs)
    return band_indices


def _get_reducer_variables(variables: VariableDict, collection: str) -> Mapping[str, Array]:
    """Returns one collection of the `BandReducer`, whose name in saved weights is "mixer"."""
    return variables.get(collection, {}).get("encoders_0", {}).get("mixer", {})


def _compute_current_weights(variables: VariableDict) -> np.ndarray:
    scores = _get_reducer_variables(variables, "params")["scores"]
    progress = _get_reducer_variables(variables, "schedule")["progress"]
    return np.asarray(jax.jit(compute_annealed_weights)(scores, progress))
