"""Runs inference. On one CPU device, it uses microbatches and cached convolution kernels.

A `Fused` is a predictor (a function from images to logits) that is split into encoders and a head.
"""

import dataclasses
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from flax.typing import VariableDict
from jax import Array

from msjax.core.arrays import select_channels
from msjax.core.predictor import Fused
from msjax.core.types import HostOrDeviceArray, PyTree
from msjax.runtime.cpu import chunking, convolution, kernel_cache, matmul_backend, parallel_dispatch
from msjax.runtime.tracing import call_jitted, is_traced

# The maximum number of pixels in one encoder pass on a CPU, regardless of the caller's batch size.
_MAX_ENCODER_PIXELS = 2**19
# Larger host arrays are transferred in blocks of about this size. An accelerator then needs no
# memory for the full array, and a CPU reuses one allocation.
MAX_TRANSFER_BYTES = 30 * 2**20

_call_with_eigen = jax.jit(call_jitted, compiler_options=matmul_backend.EIGEN_COMPILER_OPTIONS)


@struct.dataclass
class BoundModule:
    """A Flax module and its variables, as a callable pytree.

    The module must treat examples independently, since its batches may be split.
    """

    module: nn.Module = struct.field(pytree_node=False)
    variables: VariableDict

    def __call__(self, inputs: PyTree) -> PyTree:
        """Applies the module in inference mode."""
        return self.module.apply(self.variables, inputs)


@struct.dataclass
class BoundEncoder(BoundModule):
    """A `BoundModule` whose input is images [N, H, W, C]."""

    def __call__(self, images: Array) -> PyTree:
        """Applies the module in inference mode. On a CPU, it splits the batch into chunks."""
        if not is_cpu_backend():
            return self.module.apply(self.variables, images)
        return chunking.map_chunks(
            self.module.apply, self.variables, images, max_pixels=_MAX_ENCODER_PIXELS
        )


def run_inference(function: Callable[[Array], PyTree], images: HostOrDeviceArray) -> PyTree:
    """Returns `function(images)`, compiled, for an encoder or a `Fused`."""
    if not _can_use_cpu_dispatch(function, images):
        return call_jitted(function, images)
    use_eigen = matmul_backend.IS_EIGEN_FASTER
    call = _call_with_eigen if use_eigen else call_jitted
    return _dispatch_on_cpu(call, function, images, use_eigen=use_eigen)


def run_inference_in_blocks(predictor: Fused, images: HostOrDeviceArray) -> Array:
    """Returns `predictor(images)`, transferring a large host array in several blocks."""
    if not isinstance(images, np.ndarray) or images.nbytes <= MAX_TRANSFER_BYTES:
        return run_inference(predictor, images)
    block_count = min(len(images), math.ceil(images.nbytes / MAX_TRANSFER_BYTES))
    blocks = np.array_split(images, block_count)
    return jnp.concatenate([run_inference(predictor, block) for block in blocks])


def map_over_examples(
    function: Callable[..., PyTree], predictor: Fused, batch: PyTree, *shared: PyTree
) -> PyTree:
    """Returns `function(predictor, batch, *shared)`, possibly computed in microbatches.

    Args:
        function: A jitted function that treats examples independently. All its results have the
            example axis first.
        predictor: The model.
        batch: Arrays with the example axis first. The first leaf is the images.
        *shared: Arguments that every microbatch receives unchanged.
    """
    if not _can_use_cpu_dispatch(predictor, batch, *shared):
        return function(predictor, batch, *shared)
    return _dispatch_on_cpu(function, predictor, batch, *shared, use_eigen=False)


def encode_images(predictor: Fused, images: Array) -> list[PyTree]:
    """Returns each encoder's features. Encoders of the same shape share a compiled program."""
    branches = zip(predictor.encoders, predictor.channels, strict=True)
    return [
        run_inference(encoder, select_channels(images, channels)) for encoder, channels in branches
    ]


def compute_logits(predictor: Fused, images: Array) -> Array:
    """Returns `predictor(images)`, with the encoders and the head compiled separately.

    The analyses call them separately too, so they reuse the same compiled programs.
    """
    return call_jitted(predictor.head, encode_images(predictor, images))


def is_cpu_backend() -> bool:
    """Returns whether programs that are traced now run on a CPU."""
    return convolution.is_cpu_backend()


def clear_inference_cache() -> None:
    """Frees the transformed convolution kernels that CPU inference has cached."""
    kernel_cache.clear_cache()


def _can_use_cpu_dispatch(predictor: object, *arguments: PyTree) -> bool:
    """Returns whether `predictor` consists of `BoundModule`s, and runs untraced on one CPU device.

    Any other callable may combine examples, so its batch must not be split.
    """
    if isinstance(predictor, Fused):
        is_bound = isinstance(predictor.head, BoundModule) and all(
            isinstance(encoder, BoundEncoder) for encoder in predictor.encoders
        )
    else:
        is_bound = isinstance(predictor, BoundEncoder)
    return is_bound and convolution.is_single_cpu_device() and not is_traced(predictor, arguments)


def _dispatch_on_cpu(
    function: Callable[..., PyTree],
    predictor: PyTree,
    batch: PyTree,
    *shared: PyTree,
    use_eigen: bool,
) -> PyTree:
    """Returns `function(predictor, batch, *shared)`, with cached kernels and in microbatches."""
    batch_size, height, width, channel_count = jax.tree.leaves(batch)[0].shape
    size = parallel_dispatch.choose_microbatch_size(batch_size, height, width, channel_count)

    def add_cached_kernels(encoder: PyTree, input_channels: int) -> BoundEncoder:
        shape = (size, height, width, input_channels)
        variables = kernel_cache.add_cached_kernels(
            encoder.module, encoder.variables, shape, use_eigen=use_eigen
        )
        return BoundEncoder(encoder.module, variables)

    if isinstance(predictor, Fused):
        branches = zip(predictor.encoders, predictor.channels, strict=True)
        encoders = tuple(add_cached_kernels(encoder, len(group)) for encoder, group in branches)
        predictor = dataclasses.replace(predictor, encoders=encoders)
    else:
        predictor = add_cached_kernels(predictor, channel_count)
    return parallel_dispatch.run_microbatches(
        lambda microbatch: function(predictor, microbatch, *shared), batch, size
    )
