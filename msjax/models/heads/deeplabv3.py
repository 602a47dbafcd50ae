"""DeepLabv3 (Chen et al. 2017), with torchvision's structure."""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from msjax.models import layers
from msjax.models.heads.features import BranchFeatures, sum_branches, upsample_bilinear
from msjax.models.layers import PYTORCH_DEFAULT_INIT
from msjax.models.specs import FeatureMaps, HeadSpec

_DILATIONS = (12, 24, 36)
_WIDTH_MULTIPLIER = 4  # Gives torchvision's 256 channels at the default `model.width`.

# Each module below transposes to [H, W, N, C] once, instead of once for each convolution.
_create_conv = functools.partial(layers.Conv, kernel_init=PYTORCH_DEFAULT_INIT, layout="HWNC")


def _initialize_center_only(key: Array, shape: tuple[int, ...]) -> Array:
    """Returns a 3 x 3 kernel that is 0 except at its center.

    On small training crops, the outer positions read only padding and get no gradient. Random
    values there would add noise on larger images.
    """
    return jnp.zeros(shape).at[1, 1].set(PYTORCH_DEFAULT_INIT(key, shape[2:]))


class AsppNeck(nn.Module):
    """The five convolutions of atrous spatial pyramid pooling, with `features` channels each."""

    features: int

    @nn.compact
    def __call__(self, maps: FeatureMaps, image_shape: tuple[int, int]) -> BranchFeatures:
        """Returns the five outputs for the deepest feature map. The last one is 1 x 1."""
        x = layers.nhwc_to_hwnc(maps[max(maps)])
        outputs = [_create_conv(self.features, 1, name="pyramid0")(x)]
        for number, dilation in enumerate(_DILATIONS, 1):
            convolution = _create_conv(
                self.features,
                3,
                dilation=dilation,
                kernel_init=_initialize_center_only,
                name=f"pyramid{number}",
            )
            outputs.append(convolution(x))
        pooled = x.mean((0, 1), keepdims=True)
        outputs.append(_create_conv(self.features, 1, name="pyramid4")(pooled))
        return BranchFeatures(tuple(map(layers.hwnc_to_nhwc, outputs)), image_shape)


class DeepLabHead(nn.Module):
    """The layers of DeepLabv3 after the pyramid's convolutions."""

    class_count: int
    features: int
    dropout_rate: float = 0.5

    @nn.compact
    def __call__(self, branches: Sequence[BranchFeatures], *, train: bool = False) -> Array:
        """Returns logits [N, H, W, K] for the outputs of `AsppNeck`."""

        def apply_norm_relu(x: Array, name: str) -> Array:
            return nn.relu(layers.BatchNorm(name=f"{name}_bn")(x, train=train))

        total = sum_branches(branches)
        levels = [apply_norm_relu(x, f"pyramid{number}") for number, x in enumerate(total.maps)]
        # The 1 x 1 projection is a sum of one matrix product for each pyramid level. That avoids
        # concatenating the levels, and upsampling the pooled one.
        shape = (1, 1, len(levels) * self.features, self.features)
        project = self.param("project", lambda key: {"kernel": PYTORCH_DEFAULT_INIT(key, shape)})
        kernels = jnp.split(project["kernel"][0, 0].astype(levels[0].dtype), len(levels))
        x = sum(map(jnp.matmul, levels[1:], kernels[1:], strict=True), levels[0] @ kernels[0])
        x = nn.Dropout(self.dropout_rate, deterministic=not train)(apply_norm_relu(x, "project"))
        x = _create_conv(self.features, 3, name="refine")(layers.nhwc_to_hwnc(x))
        x = layers.promote_to_float32(apply_norm_relu(x, "refine"))
        x = _create_conv(self.class_count, 1, use_bias=True, name="logits")(x)
        return upsample_bilinear(layers.hwnc_to_nhwc(x), total.image_shape)


DEEPLABV3 = HeadSpec(
    tasks=frozenset({"segmentation"}),
    build_head=lambda options: DeepLabHead(options.class_count, _WIDTH_MULTIPLIER * options.width),
    build_neck=lambda options: AsppNeck(_WIDTH_MULTIPLIER * options.width),
    max_output_stride=8,
    torch_names={
        **{f"pyramid{level}": f"classifier.0.convs.{level}.0" for level in range(4)},
        **{f"pyramid{level}_bn": f"classifier.0.convs.{level}.1" for level in range(4)},
        "pyramid4": "classifier.0.convs.4.1",  # Its module 0 is the pooling.
        "pyramid4_bn": "classifier.0.convs.4.2",
        "project": "classifier.0.project.0",
        "project_bn": "classifier.0.project.1",
        "refine": "classifier.1",
        "refine_bn": "classifier.2",
        "logits": "classifier.4",
    },
)
