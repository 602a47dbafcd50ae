"""The feasible set of an attack: projection, steepest ascent and random sampling."""

from typing import Literal

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax
from jax.typing import ArrayLike

from msjax.core.perturbation import get_value_range

type Norm = Literal["linf", "l2"]

NORMS = ("linf", "l2")

_BISECTION_STEPS = 30  # Enough for the L2 projection to reach float32 precision.


def _compute_l2_norm(values: Array) -> Array:
    """Returns the L2 norm [N, 1, 1, 1] of each example of `values` [N, H, W, C]."""
    return jnp.sqrt(jnp.square(values).sum((1, 2, 3), keepdims=True))


def _add_without_overshoot(images: Array, offset: Array) -> Array:
    """Returns `images + offset`, rounded so that it is at most `abs(offset)` from `images`."""
    shifted = images + offset
    overshoots = jnp.abs(shifted - images) > jnp.abs(offset)
    return jnp.where(overshoots, jnp.nextafter(shifted, images), shifted)


@struct.dataclass
class NormBall:
    """All images whose perturbation, divided by each band's budget, has a norm of at most 1.

    Attributes:
        center: The clean images [N, H, W, C].
        radius: The budget of each value; 0 where it must not change.
        lower_bound: The minimum of each value, given its budget and the valid range.
        upper_bound: The maximum of each value.
        norm: `linf` or `l2`.
    """

    center: Array
    radius: Array
    lower_bound: Array
    upper_bound: Array
    norm: Norm = struct.field(pytree_node=False)

    @classmethod
    def from_budgets(cls, images: Array, epsilon: Array, valid: Array, norm: Norm) -> NormBall:
        """Returns the ball around `images`, for budgets [N, 1, 1, C] on `valid` [N, H, W]."""
        radius = jnp.where(valid[..., None], epsilon, 0).astype(images.dtype)
        range_minimum, range_maximum = get_value_range(images)
        return cls(
            center=images,
            radius=radius,
            lower_bound=jnp.maximum(range_minimum, _add_without_overshoot(images, -radius)),
            upper_bound=jnp.minimum(range_maximum, _add_without_overshoot(images, radius)),
            norm=norm,
        )

    def project_images(self, images: Array) -> Array:
        """Returns the point of the ball that is nearest to each of `images` [N, H, W, C]."""
        if self.norm == "linf":
            return jnp.clip(images, self.lower_bound, self.upper_bound)

        # Scaling to the sphere and then clipping would waste the budget that clipping removes, so
        # this bisects for the largest scale whose clipped perturbation is inside the ball.
        def update_scale(iteration: Array, scale: Array) -> Array:
            candidate = scale + 0.5**iteration
            is_inside = self._compute_relative_norm(self._scale_and_clip(images, candidate)) <= 1
            return jnp.where((candidate <= 1) & is_inside, candidate, scale)

        initial_scale = jnp.zeros((len(images), 1, 1, 1), images.dtype)
        scale = lax.fori_loop(0, _BISECTION_STEPS, update_scale, initial_scale)
        return self._scale_and_clip(images, scale)

    def compute_ascent_direction(self, gradient: Array) -> Array:
        """Returns the unit-norm direction of steepest ascent. NaN in `gradient` counts as 0."""
        gradient = jnp.where(jnp.isnan(gradient), 0, gradient)
        if self.norm == "linf":
            return jnp.sign(gradient)
        gradient *= self.radius
        max_magnitude = jnp.abs(gradient).max((1, 2, 3), keepdims=True)
        gradient /= jnp.where(max_magnitude > 0, max_magnitude, 1)  # Its square could underflow.
        return gradient / jnp.maximum(_compute_l2_norm(gradient), 1)

    def sample_images(self, keys: Array, *, on_boundary: ArrayLike) -> Array:
        """Returns a random point for each of `keys` [N], inside the ball or on its boundary."""
        shape, dtype = self.center.shape[1:], self.center.dtype
        noise = jax.vmap(lambda key: jax.random.uniform(key, shape, dtype, -1, 1))(keys)
        if self.norm == "l2":
            magnitude = jnp.where(on_boundary, 1, jnp.abs(noise[:, :1, :1, :1]))
            noise = self.compute_ascent_direction(noise) * magnitude
        else:
            noise = jnp.where(on_boundary, jnp.sign(noise), noise)
        return self.project_images(self.center + self.radius * noise)

    def _scale_and_clip(self, images: Array, scale: Array) -> Array:
        scaled = self.center + scale * (images - self.center)
        return jnp.clip(scaled, self.lower_bound, self.upper_bound)

    def _compute_relative_norm(self, images: Array) -> Array:
        return _compute_l2_norm((images - self.center) / jnp.where(self.radius > 0, self.radius, 1))
