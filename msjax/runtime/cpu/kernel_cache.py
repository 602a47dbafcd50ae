"""Caches the transformed kernels of a model, so that they are not recomputed in every pass.

A kernel here is a convolution's weights. Its transform is Winograd's filter transform, or a split
into one matrix per position. Transformed kernels are up to four times as large as the weights. So
an entry is evicted when its weights are garbage-collected, and nothing is added above
`MAX_CACHE_BYTES`. Without cached kernels, every pass transforms them, with bit-identical results.
"""

import functools
import operator
import weakref
from typing import NamedTuple, Protocol

import flax.linen as nn
import jax
import numpy as np
from flax import struct, traverse_util
from flax.typing import VariableDict
from jax import Array
from jax.tree_util import PyTreeDef

from msjax.runtime.cpu import matmul_backend

MAX_CACHE_BYTES = 2**30  # For all models in a process.
_COLLECTION = "kernel_cache"

# One array, or the [input channels, output channels] matrix of each (row, column) position.
type Kernel = Array | dict[tuple[int, int], Array]


class KernelTransform(Protocol):
    """A function of a kernel. Equivalent transforms must compare and hash equal."""

    def __call__(self, kernel: Array) -> Kernel:
        """Returns `kernel` [K, K, C, O] in the form that a CPU convolution routine needs."""


@struct.dataclass
class _CacheEntry:
    transform: KernelTransform = struct.field(pytree_node=False)
    kernel: Kernel


class _CacheKey(NamedTuple):
    kernel_id: int
    transform: KernelTransform
    use_eigen: bool


_cache: dict[_CacheKey, _CacheEntry] = {}


def is_recording_transforms(module: nn.Module) -> bool:
    """Returns whether this pass is the trace that records the transform of each kernel."""
    return module.is_mutable_collection(_COLLECTION) and not module.is_initializing()


def get_cached_kernel(layer: nn.Module, transform: KernelTransform, kernel: Array) -> Kernel:
    """Returns `transform(kernel)` if the variables of `layer` contain it, or else `kernel`."""
    if kernel.dtype != layer.get_variable("params", "kernel").dtype:
        return kernel
    if is_recording_transforms(layer):
        layer.put_variable(_COLLECTION, "kernel", _transform_kernel(transform, kernel))
    entry: _CacheEntry | None = layer.get_variable(_COLLECTION, "kernel")
    return entry.kernel if entry and entry.transform == transform else kernel


def add_cached_kernels(
    encoder: nn.Module, variables: VariableDict, shape: tuple[int, ...], *, use_eigen: bool
) -> VariableDict:
    """Returns `variables` with a collection of transformed kernels, if they can be cached.

    Args:
        encoder: The module that `variables` belong to.
        variables: Its weights.
        shape: The shape [N, H, W, C] of its input, which determines the transforms.
        use_eigen: Whether the forward pass multiplies with Eigen. The transforms use the same
            library, so that the result is bit-identical with and without the cache.
    """
    leaves, structure = jax.tree.flatten(variables)
    # Entries could become stale for NumPy arrays, which are mutable, and for 64-bit arrays, which
    # JAX truncates or not depending on `jax_enable_x64`.
    if not all(isinstance(leaf, Array) and leaf.dtype.itemsize <= 4 for leaf in leaves):
        return variables
    leaf_types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    abstract_entries = _trace_transforms(encoder, structure, leaf_types, shape)
    kernels = {
        path: functools.reduce(operator.getitem, path, variables["params"])
        for path in abstract_entries
    }
    keys = {
        path: _CacheKey(id(kernels[path]), entry.transform, use_eigen)
        for path, entry in abstract_entries.items()
    }
    missing_paths = [path for path, key in keys.items() if key not in _cache]
    if missing_paths:
        missing_bytes = _count_bytes([abstract_entries[path] for path in missing_paths])
        if get_cache_bytes() + missing_bytes > MAX_CACHE_BYTES:
            return variables
    transform_kernel = _transform_kernel_with_eigen if use_eigen else _transform_kernel
    for path in missing_paths:
        entry = transform_kernel(keys[path].transform, kernels[path])
        # The copy moves the entry off the heap of XLA's thread. That heap would otherwise have no
        # room for a pass's working memory, and glibc would map and unmap another for every pass.
        _cache[keys[path]] = jax.device_put(entry, may_alias=False)
        weakref.finalize(kernels[path], _cache.pop, keys[path], None)
    entries = traverse_util.unflatten_dict({path: _cache[key] for path, key in keys.items()})
    return {**variables, _COLLECTION: entries}


def get_cache_bytes() -> int:
    """Returns the total size of the cached kernels."""
    # A finalizer can remove an entry during the iteration, hence the copy.
    return _count_bytes(list(_cache.copy().values()))


def clear_cache() -> None:
    """Evicts every cached kernel."""
    _cache.clear()


@functools.partial(jax.jit, static_argnums=0)
def _transform_kernel(transform: KernelTransform, kernel: Array) -> _CacheEntry:
    return _CacheEntry(transform, transform(kernel))


_transform_kernel_with_eigen = jax.jit(
    _transform_kernel, static_argnums=0, compiler_options=matmul_backend.EIGEN_COMPILER_OPTIONS
)


@functools.lru_cache(256)
def _trace_transforms(
    encoder: nn.Module,
    structure: PyTreeDef,
    leaf_types: tuple[tuple[tuple[int, ...], np.dtype], ...],
    shape: tuple[int, ...],
) -> dict[tuple[str, ...], _CacheEntry]:
    """Returns an entry with abstract arrays for the path of each kernel that has a transform."""
    variables = structure.unflatten(jax.ShapeDtypeStruct(*leaf_type) for leaf_type in leaf_types)
    apply = functools.partial(encoder.apply, mutable=_COLLECTION)
    _, recorded = jax.eval_shape(apply, variables, jax.ShapeDtypeStruct(shape, "float32"))
    return traverse_util.flatten_dict(recorded.get(_COLLECTION, {}))


def _count_bytes(entries: list[_CacheEntry]) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(entries))
