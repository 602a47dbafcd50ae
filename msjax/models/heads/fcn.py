"""FCN-8 (Long et al. 2015), with bilinear upsampling."""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from msjax.models.heads.features import BranchFeatures, sum_branches, upsample_bilinear
from msjax.models.layers import PYTORCH_DEFAULT_INIT, Conv
from msjax.models.specs import FeatureMaps, HeadOptions, HeadSpec

_DROPOUT_RATE = 0.5


class FcnNeck(nn.Module):
    """The skip connections, and the layer fc6 without its bias.

    Attributes:
        class_count: The number of logits.
        features: The output channels of fc6.
        kernel_size: The kernel size of fc6.
    """

    class_count: int
    features: int
    kernel_size: int

    @nn.compact
    def __call__(self, maps: FeatureMaps, image_shape: tuple[int, int]) -> BranchFeatures:
        """Returns logits at strides 8 and 16, and the output of fc6 at stride 32."""
        skip = functools.partial(Conv, self.class_count, 1, kernel_init=nn.initializers.zeros)
        fc6 = Conv(self.features, self.kernel_size, kernel_init=PYTORCH_DEFAULT_INIT, name="fc6")
        outputs = skip(name="logits8")(maps[8]), skip(name="logits16")(maps[16]), fc6(maps[32])
        return BranchFeatures(outputs, image_shape)


class FcnHead(nn.Module):
    """The rest of FCN-8: the bias of fc6, the layer fc7, the logits and the upsampling."""

    class_count: int
    features: int

    @nn.compact
    def __call__(self, branches: Sequence[BranchFeatures], *, train: bool = False) -> Array:
        """Returns logits [N, H, W, K] for the outputs of `FcnNeck`."""
        total = sum_branches(branches)
        dropout = nn.Dropout(_DROPOUT_RATE, deterministic=not train)
        *skips, x = total.maps
        bias = self.param("fc6", lambda _: {"bias": jnp.zeros(self.features)})["bias"]
        x = dropout(nn.relu(x + bias.astype(x.dtype)))
        x = nn.Dense(self.features, dtype=x.dtype, kernel_init=PYTORCH_DEFAULT_INIT, name="fc7")(x)
        x = dropout(nn.relu(x))
        x = nn.Dense(self.class_count, kernel_init=PYTORCH_DEFAULT_INIT, name="logits")(x)
        for skip in reversed(skips):
            x = upsample_bilinear(x, skip.shape[1:3]) + skip
        return upsample_bilinear(x, total.image_shape)


def _count_features(options: HeadOptions) -> int:
    return options.backbone.fc_width_multiplier * options.width


FCN8 = HeadSpec(
    tasks=frozenset({"segmentation"}),
    build_head=lambda options: FcnHead(options.class_count, _count_features(options)),
    build_neck=lambda options: FcnNeck(
        options.class_count, _count_features(options), options.backbone.fc_kernel_size
    ),
    required_strides=(8, 16, 32),
    logit_layers=("logits", "logits8", "logits16"),
    torch_names={"fc6": "classifier.0", "fc7": "classifier.3"},
)
