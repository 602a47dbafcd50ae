"""The convolutional layers of VGG-19 (Simonyan and Zisserman 2015), with torchvision's names."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from msjax.models import layers
from msjax.models.specs import BackboneSpec, FeatureMaps, TorchHubWeights

_STRIDES = (2, 4, 8, 16, 32)
_WIDTH_MULTIPLIERS = (1, 2, 4, 8, 8)
# For each stage, the indices of its convolutions in torchvision's `features`.
_LAYER_INDICES = ((0, 2), (5, 7), (10, 12, 14, 16), (19, 21, 23, 25), (28, 30, 32, 34))


class Vgg19(nn.Module):
    """VGG-19 without its fully connected layers.

    Attributes:
        width: The channels of the first stage.
        depth: The maximum number of layers in a stage, or None for no limit.
        remat: Whether gradients recompute the activations of each stage.
    """

    width: int = 64
    depth: int | None = None
    remat: bool = False

    @nn.compact
    def __call__(self, images: Array, *, train: bool = False) -> FeatureMaps:
        """Returns the feature maps of standardized `images` [N, H, W, C]."""
        run_stage = nn.remat(_run_stage, static_argnums=(2, 3)) if self.remat else _run_stage
        x, maps = layers.nhwc_to_hwnc(images), {}
        stages = zip(_STRIDES, _WIDTH_MULTIPLIERS, _LAYER_INDICES, strict=True)
        for stride, multiplier, layer_indices in stages:
            x = run_stage(self, x, multiplier * self.width, layer_indices[: self.depth])
            maps[stride] = layers.hwnc_to_nhwc(x)
        return maps


def _run_stage(parent: nn.Module, x: Array, features: int, layer_indices: tuple[int, ...]) -> Array:
    for index in layer_indices:
        convolution = layers.Conv(
            features, 3, use_bias=True, layout="HWNC", name=f"features_{index}", parent=parent
        )
        x = nn.relu(convolution(x))
    return _apply_max_pool_2x2(x)


def _apply_max_pool_2x2(x: Array) -> Array:
    """Pools non-negative [H, W, N, C]. An odd side is padded, so that no pixel is dropped."""
    x = jnp.pad(x, ((0, x.shape[0] % 2), (0, x.shape[1] % 2), (0, 0), (0, 0)))
    return x.reshape(x.shape[0] // 2, 2, x.shape[1] // 2, 2, *x.shape[2:]).max((1, 3))


VGG19 = BackboneSpec(
    build=lambda options: Vgg19(options.width, options.depth, options.remat),
    strides=_STRIDES,
    input_kernel_path=("features_0", "kernel"),
    pretrained={
        "imagenet": TorchHubWeights("https://download.pytorch.org/models/vgg19-dcbb9e9d.pth")
    },
    # The shape of VGG's fully connected layers, whose pretrained weights FCN reuses.
    fc_width_multiplier=64,
    fc_kernel_size=7,
)
