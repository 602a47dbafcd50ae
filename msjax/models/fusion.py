"""The network of a model: one encoder for each group of bands, and one head for all of them.

A group and its encoder form a branch. RGB, NIR and early fusion models have one branch. Late fusion
has several (Godfrey et al. 2023, figure 1).
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import VariableDict
from jax import Array
from jax.typing import DTypeLike

from msjax.core.arrays import select_channels
from msjax.core.predictor import Fused
from msjax.core.types import PyTree
from msjax.models.band_reduction import BandReducer, BandReductionConfig
from msjax.models.specs import VariablePath
from msjax.runtime.inference import BoundEncoder, BoundModule


class Encoder(nn.Module):
    """One branch: standardization, optional band reduction, a backbone and a neck.

    Attributes:
        backbone: Maps standardized images to feature maps.
        neck: Maps the feature maps to the features that the head receives from this branch.
        band_reduction: The layer that maps the bands to fewer channels, if any.
        dtype: The compute dtype of the backbone and later layers, or None for the images' dtype.
            Weights and statistics keep their dtype.
    """

    backbone: nn.Module
    neck: nn.Module
    band_reduction: BandReductionConfig | None = None
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, images: Array, *, train: bool = False) -> PyTree:
        """Returns the neck's output for `images` [N, H, W, C]."""
        mean = self.variable("input", "mean", jnp.zeros, images.shape[-1:]).value
        std = self.variable("input", "std", jnp.ones, images.shape[-1:]).value
        x = (images - mean) / std
        if self.band_reduction:
            x = BandReducer(self.band_reduction, name="mixer")(x)
        maps = self.backbone(x.astype(x.dtype if self.dtype is None else self.dtype), train=train)
        return self.neck(maps, images.shape[1:3])


class Network(nn.Module):
    """Encoders and a head.

    Attributes:
        channels: The channel indices that each encoder reads.
        encoders: The encoder of each branch.
        head: Maps the list of the encoders' outputs to logits.
        image_shape: The height and width that the variables are initialized for.
    """

    channels: tuple[tuple[int, ...], ...]
    encoders: tuple[Encoder, ...]
    head: nn.Module
    image_shape: tuple[int, int]

    def __call__(self, images: Array, *, train: bool = False) -> Array:
        """Returns the logits of `images` [N, H, W, C]."""
        features = [
            encoder(select_channels(images, channels), train=train)
            for encoder, channels in zip(self.encoders, self.channels, strict=True)
        ]
        return self.head(features, train=train)


def get_component(path: VariablePath) -> str:
    """Returns the owner of a learned variable: `backbone`, `neck`, `head` or `mixer`.

    `mixer` is the name of the band reduction layer in saved weights.
    """
    _, module, submodule, *_ = path
    return module if module == "head" else submodule


def factorize_network(network: Network, variables: VariableDict) -> Fused:
    """Returns the encoders and the head of `network` as separate inference functions."""

    def select_variables(name: str) -> VariableDict:
        return {collection: tree[name] for collection, tree in variables.items() if name in tree}

    encoders = tuple(
        BoundEncoder(encoder, select_variables(f"encoders_{index}"))
        for index, encoder in enumerate(network.encoders)
    )
    return Fused(encoders, BoundModule(network.head, select_variables("head")), network.channels)


def initialize_variables(key: Array, network: Network) -> VariableDict:
    """Returns random variables. Under `jit`, the forward pass is only traced."""
    channel_count = max(map(max, network.channels)) + 1
    return network.init(key, jnp.zeros((1, *network.image_shape, channel_count)))


@functools.cache
def get_variable_shapes(network: Network) -> VariableDict:
    """Returns the variables of `network` as `jax.ShapeDtypeStruct`s, without computing them."""
    return jax.eval_shape(lambda: initialize_variables(jax.random.key(0), network))


def count_parameters(network: Network) -> int:
    """Returns the number of trainable scalars."""
    return sum(leaf.size for leaf in jax.tree.leaves(get_variable_shapes(network)["params"]))
