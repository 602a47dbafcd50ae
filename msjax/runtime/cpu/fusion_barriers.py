"""Prevents the XLA operator fusions that make a CPU program slower."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata


@jax.custom_jvp
def add_relu(x: Array, y: Array) -> Array:
    """Returns exactly `relu(x + y)`, in a form that XLA materializes.

    XLA would recompute a plain ReLU in each consumer, and so store and reread the output of every
    earlier residual block.
    """
    return jnp.maximum(x, -y) + y


@add_relu.defjvp
def _differentiate_add_relu(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    output = add_relu(*primals)
    return output, jnp.where(output > 0, tangents[0] + tangents[1], 0)


def call_without_fusion(function: Callable[[Array], Array], x: Array) -> Array:
    """Returns `function(x)`, and prevents XLA from fusing it with adjacent operations.

    A gather or transpose that is fused with its neighbors compiles to a slow loop.
    """
    with set_xla_metadata(inlineable="false"):
        return jax.jit(function)(x)
