"""Wraps any callable as a pytree, so that it can be an argument of `jax.jit`.

This is the only module that inspects jaxprs.
"""

import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from flax import struct
from jax import Array
from jax.extend.core import Literal

from msjax.core.errors import UserError
from msjax.core.predictor import Fused, PredictFunction, Predictor
from msjax.core.types import HostOrDeviceArray, PyTree

type ImageSpec = HostOrDeviceArray | jax.ShapeDtypeStruct


@jax.jit
def call_jitted(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """Calls a callable pytree. Pytrees with equal structure and shapes share a compiled program."""
    return function(*arguments)


def is_traced(*trees: PyTree) -> bool:
    """Returns whether a JAX transformation is active. Under `jit`, even a new array is a tracer."""
    leaves = jax.tree.leaves((trees, jax.device_put(0)))
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def factorize_predictor(predict: PredictFunction, images: ImageSpec) -> Fused:
    """Returns `predict` as a `Fused` (encoders and a head) that can be an argument of `jit`.

    Args:
        predict: A `Predictor`, a `Fused`, or any pure function, which becomes a single encoder.
        images: An input, or its shape and dtype.

    Raises:
        UserError: If `predict` is not callable, or expects another channel count than `images`.
    """
    channel_count = images.shape[-1]
    if isinstance(predict, Predictor):
        return predict.factorize(channel_count)
    if not callable(predict):
        raise UserError(
            f"`predict` must be a function from images to logits; got {predict!r}.", key="predict"
        )
    has_array_leaves = any(map(_is_array, jax.tree.leaves(predict)))
    if not isinstance(predict, Fused):
        predict = Fused((predict,), _get_single_feature, (tuple(range(channel_count)),))
    elif all(map(_is_array, jax.tree.leaves(predict))):
        return predict
    closure_key = () if has_array_leaves else _compute_closure_key(predict, images)
    encoders = tuple(_make_traceable(encoder, closure_key) for encoder in predict.encoders)
    return Fused(encoders, _make_traceable(predict.head, closure_key), predict.channels)


class _StaticValue:
    """Makes any object a valid static argument. An unhashable one is compared by identity."""

    def __init__(self, value: object) -> None:
        self.value = value
        try:
            self._key: Hashable = (type(value), hash(value), value)
        except TypeError:
            self._key = id(value)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _StaticValue) and self._key == other._key


@struct.dataclass
class _TraceableFunction:
    """A callable whose array leaves are traced and whose other leaves are static.

    Attributes:
        arrays: Each leaf that is an array, and None for the others.
        static_leaves: Each leaf that is not an array, and None for the others.
        structure: The callable's pytree structure.
        closure_key: A cache key of the values that the callable closes over. They are compiled as
            constants, so a change must trigger recompilation.
    """

    arrays: list[HostOrDeviceArray | None]
    static_leaves: tuple[_StaticValue | None, ...] = struct.field(pytree_node=False)
    structure: jax.tree_util.PyTreeDef = struct.field(pytree_node=False)
    closure_key: tuple[Hashable, ...] = struct.field(pytree_node=False)

    def __call__(self, inputs: PyTree) -> PyTree:
        pairs = zip(self.arrays, self.static_leaves, strict=True)
        leaves = [array if static is None else static.value for array, static in pairs]
        return jax.tree.unflatten(self.structure, leaves)(inputs)


def _is_array(leaf: object) -> bool:
    return isinstance(leaf, Array | np.ndarray)


def _get_single_feature(features: Sequence[Array]) -> Array:
    return features[0]


def _make_traceable(
    function: Callable[..., PyTree], closure_key: tuple[Hashable, ...]
) -> _TraceableFunction:
    leaves, structure = jax.tree.flatten(function)
    arrays = [leaf if _is_array(leaf) else None for leaf in leaves]
    static_leaves = tuple(None if _is_array(leaf) else _StaticValue(leaf) for leaf in leaves)
    return _TraceableFunction(arrays, static_leaves, structure, closure_key)


def _compute_closure_key(predict: PredictFunction, images: ImageSpec) -> tuple[Hashable, ...]:
    """Returns a cache key that changes with the operations and constants that `predict` traces to.

    In a notebook, the weights are often global variables that change between calls.
    """
    # The shape is [N, H, W, C]; a single image [H, W, C] gets a batch axis.
    spec = jax.ShapeDtypeStruct((1, *images.shape)[-4:], jax.dtypes.result_type(images))
    jaxpr = jax.make_jaxpr(lambda function, x: function(x))(_make_traceable(predict, ()), spec)
    return tuple(_iterate_jaxpr_contents(jaxpr))


def _iterate_jaxpr_contents(jaxpr: Any) -> Iterator[Hashable]:
    """Yields the constants, primitives and scalar parameters of a jaxpr and its nested jaxprs."""
    operands = [operand for equation in jaxpr.eqns for operand in equation.invars]
    literals = (operand.val for operand in operands if isinstance(operand, Literal))
    for value in (*getattr(jaxpr, "consts", ()), *literals):
        if isinstance(value, Array):
            yield _StaticValue(value)
        else:  # A NumPy array is mutable, so its identity is not enough.
            yield zlib.crc32(np.asarray(value).tobytes())
    for equation in jaxpr.eqns:
        yield equation.primitive
        for parameter in jax.tree.leaves(list(equation.params.values())):
            if hasattr(parameter, "eqns"):
                yield from _iterate_jaxpr_contents(parameter)
            elif isinstance(parameter, int | float | str | np.number):
                yield parameter
