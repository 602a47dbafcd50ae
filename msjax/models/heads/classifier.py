"""The default classification head: global average pooling and a multilayer perceptron."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from msjax.models.layers import PYTORCH_DEFAULT_INIT, promote_to_float32
from msjax.models.specs import FeatureMaps, HeadOptions, HeadSpec


class AveragePoolNeck(nn.Module):
    """Global average pooling."""

    def __call__(self, maps: FeatureMaps, image_shape: tuple[int, int]) -> Array:
        """Returns the spatial mean [N, F] of the deepest feature map."""
        return promote_to_float32(maps[max(maps)]).mean((1, 2))


class ClassifierHead(nn.Module):
    """A multilayer perceptron, which is linear if `hidden_widths` is empty."""

    class_count: int
    hidden_widths: tuple[int, ...] = ()

    @nn.compact
    def __call__(self, features: Sequence[Array], *, train: bool = False) -> Array:
        """Returns logits [N, K] for the concatenation of the branches' `features` [N, F]."""
        x = jnp.concatenate(features, -1)
        for number, width in enumerate(self.hidden_widths, 1):
            x = nn.Dense(width, kernel_init=PYTORCH_DEFAULT_INIT, name=f"hidden{number}")(x)
            x = nn.relu(x)
        return nn.Dense(self.class_count, kernel_init=PYTORCH_DEFAULT_INIT, name="logits")(x)


def _build_head(options: HeadOptions) -> ClassifierHead:
    # Late fusion has two hidden layers, of 512 units at the default width. Other models have none.
    hidden_widths = (8 * options.width, 8 * options.width) if options.branch_count > 1 else ()
    return ClassifierHead(options.class_count, hidden_widths)


CLASSIFIER = HeadSpec(
    tasks=frozenset({"classification"}),
    build_head=_build_head,
    build_neck=lambda _: AveragePoolNeck(),
    torch_names={"logits": "fc"},
)
