"""ResNet-18, -34 and -50 (He et al. 2015), with torchvision's structure and layer names."""

import functools
from collections.abc import Mapping

import flax.linen as nn
from jax import Array

from msjax.models import layers
from msjax.models.specs import (
    BackboneOptions,
    BackboneSpec,
    FeatureMaps,
    HubWeights,
    TorchHubWeights,
    WeightSource,
)

_STEM_STRIDE = 2
_STAGE_STRIDES = (4, 8, 16, 32)
_EARLY_STAGES, _LATE_STAGES = (0, 1), (2, 3)
# The maximum number of input pixels in one CPU pass of the early stages. They have large feature
# maps and few weights, so they are fastest on small batches. The late stages have many weights,
# whose reading is amortized over a large batch.
_MAX_EARLY_PIXELS = 2**17


class ResidualBlock(nn.Module):
    """Two 3 x 3 convolutions, or a bottleneck whose output has `4 * width` channels.

    Attributes:
        width: The channels of its 3 x 3 convolutions.
        stride: The stride of the first 3 x 3 convolution.
        dilations: The dilation of the first 3 x 3 convolution, and of the second if there is one.
        is_bottleneck: Whether it is a bottleneck.
    """

    width: int
    stride: int
    dilations: tuple[int, int]
    is_bottleneck: bool

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        """Applies the block to [H, W, N, C]."""
        conv = functools.partial(layers.Conv, layout="HWNC")
        first_dilation, second_dilation = self.dilations
        if self.is_bottleneck:
            convolutions = [
                conv(self.width, 1, name="conv1"),
                conv(self.width, 3, stride=self.stride, dilation=first_dilation, name="conv2"),
                conv(4 * self.width, 1, name="conv3"),
            ]
        else:
            convolutions = [
                conv(self.width, 3, stride=self.stride, dilation=first_dilation, name="conv1"),
                conv(self.width, 3, dilation=second_dilation, name="conv2"),
            ]
        y = x
        for number, convolution in enumerate(convolutions, 1):
            y = convolution(nn.relu(y) if number > 1 else y)
            y = layers.BatchNorm(name=f"bn{number}")(y, train=train)
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = conv(y.shape[-1], 1, stride=self.stride, name="downsample_0")(x)
            x = layers.BatchNorm(name="downsample_1")(x, train=train)
        return layers.add_relu(x, y)


class ResNet(nn.Module):
    """A ResNet without its pooling and classification layers.

    Attributes:
        block_counts: The number of blocks in each of the four stages.
        is_bottleneck: Whether the blocks are bottlenecks.
        width: The channels of the first stage; each later stage doubles them.
        output_stride: The stride after which stages dilate instead of downsampling.
        remat: Whether gradients recompute the activations of each block.
    """

    block_counts: tuple[int, ...]
    is_bottleneck: bool
    width: int = 64
    output_stride: int = _STAGE_STRIDES[-1]
    remat: bool = False

    def __call__(self, images: Array, *, train: bool = False) -> FeatureMaps:
        """Returns the feature maps of standardized `images` [N, H, W, C]."""
        maps = layers.apply_in_chunks(
            self, "run_early_stages", images, train=train, max_pixels=_MAX_EARLY_PIXELS
        )
        return maps | self._run_stages(maps[max(maps)], _LATE_STAGES, train=train)

    def run_early_stages(self, images: Array, *, train: bool) -> FeatureMaps:
        """Returns the feature maps of the stem and the first two stages."""
        return self._run_stages(images, _EARLY_STAGES, train=train)

    @nn.compact
    def _run_stages(self, x: Array, stages: tuple[int, ...], *, train: bool) -> FeatureMaps:
        """Runs consecutive stages on [N, H, W, C]. Stage 0 includes the stem."""
        maps = {}
        if stages[0] == 0:
            x = layers.StemConv(self.width, name="conv1")(x)
            x = layers.BatchNorm(name="bn1")(x, train=train)
            maps[_STEM_STRIDE] = nn.relu(x)
            # ReLU commutes with max pooling, and processes a quarter of the pixels after it.
            x = nn.relu(layers.apply_max_pool(x))
        x = layers.nhwc_to_hwnc(x)
        block = nn.remat(ResidualBlock, static_argnums=(2,)) if self.remat else ResidualBlock
        for stage in stages:
            stride = min(_STAGE_STRIDES[stage], self.output_stride)
            dilation = _STAGE_STRIDES[stage] // stride
            for index in range(self.block_counts[stage]):
                is_transition = stage > 0 and index == 0
                x = block(
                    width=self.width * 2**stage,
                    stride=2 if is_transition and dilation == 1 else 1,
                    # The layer that would have downsampled keeps the previous stage's dilation.
                    dilations=(max(dilation // 2, 1) if is_transition else dilation, dilation),
                    is_bottleneck=self.is_bottleneck,
                    name=f"layer{stage + 1}_{index}",
                )(x, train)
            maps[stride] = layers.hwnc_to_nhwc(x)
        return maps


def _create_spec(
    block_counts: tuple[int, ...], *, is_bottleneck: bool, pretrained: Mapping[str, WeightSource]
) -> BackboneSpec:
    def build_resnet(options: BackboneOptions) -> ResNet:
        return ResNet(
            block_counts=tuple(min(count, options.depth or count) for count in block_counts),
            is_bottleneck=is_bottleneck,
            width=options.width,
            output_stride=options.output_stride or _STAGE_STRIDES[-1],
            remat=options.remat,
        )

    return BackboneSpec(
        build=build_resnet,
        strides=(_STEM_STRIDE, *_STAGE_STRIDES),
        input_kernel_path=("conv1", "kernel"),
        output_strides=(8, 16),
        pretrained=pretrained,
    )


RESNET18 = _create_spec(
    (2, 2, 2, 2), is_bottleneck=False, pretrained={"imagenet": HubWeights("timm/resnet18.a1_in1k")}
)
RESNET34 = _create_spec(
    (3, 4, 6, 3), is_bottleneck=False, pretrained={"imagenet": HubWeights("timm/resnet34.tv_in1k")}
)
RESNET50 = _create_spec(
    (3, 4, 6, 3),
    is_bottleneck=True,
    pretrained={
        "imagenet": HubWeights("timm/resnet50.tv_in1k"),
        "coco": TorchHubWeights(
            "https://download.pytorch.org/models/deeplabv3_resnet50_coco-cd0a2569.pth"
        ),
    },
)
