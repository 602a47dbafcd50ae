"""The feature maps that necks pass to a head, and the operations that heads share."""

import operator
from collections.abc import Sequence

import flax.linen as nn
import jax
from flax import struct
from jax import Array

from msjax.models.specs import FeatureMaps


@struct.dataclass
class BranchFeatures:
    """The output of one branch's neck.

    Attributes:
        maps: Feature maps [N, h, w, F].
        image_shape: The height and width of the input images.
    """

    maps: tuple[Array, ...]
    image_shape: tuple[int, int] = struct.field(pytree_node=False)


class IdentityNeck(nn.Module):
    """The default neck, which passes feature maps to the head unchanged."""

    strides: tuple[int, ...]

    def __call__(self, maps: FeatureMaps, image_shape: tuple[int, int]) -> BranchFeatures:
        """Returns the maps at `strides`, or the deepest map if `strides` is empty."""
        strides = self.strides or (max(maps),)
        return BranchFeatures(tuple(maps[stride] for stride in strides), image_shape)


def sum_branches(branches: Sequence[BranchFeatures]) -> BranchFeatures:
    """Returns the element-wise sum of the branches' maps."""
    first, *remaining = branches
    return jax.tree.map(operator.add, first, sum_branches(remaining)) if remaining else first


def upsample_bilinear(x: Array, shape: Sequence[int]) -> Array:
    """Resizes [N, h, w, C] to the height and width in `shape`."""
    return jax.image.resize(x, (len(x), *shape, x.shape[-1]), "bilinear")
