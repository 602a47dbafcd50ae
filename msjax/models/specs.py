"""The interfaces of backbones and heads. Arrays that pass between modules are [N, H, W, C].

A network has a backbone and a neck for each branch (a group of bands), followed by one head:

    backbone(images, train=...) -> FeatureMaps
    neck(feature_maps, image_shape) -> a pytree of arrays with the batch axis first
    head([each neck's output], train=...) -> logits [N, K] or [N, H, W, K]

With `train=False`, all three must treat examples independently.
"""

import dataclasses
from collections.abc import Callable, Mapping

import flax.linen as nn
from jax import Array

from msjax.core.bands import Band

# Maps each stride, in input pixels, to the last feature map that has this stride.
type FeatureMaps = dict[int, Array]
# The keys that lead to one array of a nested Flax variable dict.
type VariablePath = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class HubWeights:
    """The model.safetensors of a Hugging Face Hub repository, for `model.width=width`."""

    repository: str
    width: int = 64


@dataclasses.dataclass(frozen=True)
class TorchHubWeights:
    """A state dict that `torch.hub` downloads and verifies, for `model.width=width`."""

    url: str
    width: int = 64


type WeightSource = HubWeights | TorchHubWeights


@dataclasses.dataclass(frozen=True)
class BackboneOptions:
    """The arguments for building the backbone of one branch.

    Attributes:
        width: `model.width`, the number of channels of the first stage.
        depth: `model.depth`, the maximum number of blocks in a stage, or None for no limit.
        bands: The band of each input channel. Empty if a layer before the backbone maps the
            bands to k learned channels. The variables' shapes must not depend on `bands`, because
            such a network's weights are reused for the k bands that it selects.
        output_stride: One of the spec's `output_strides`, to reach by dilation; or None.
        remat: Whether gradients should recompute activations instead of storing them.
    """

    width: int
    depth: int | None
    bands: tuple[Band, ...]
    output_stride: int | None
    remat: bool


@dataclasses.dataclass(frozen=True)
class BackboneSpec:
    """A choice of `model.backbone`.

    Attributes:
        build: Returns a module that maps standardized images to `FeatureMaps`.
        strides: The keys of its `FeatureMaps` without dilation, in ascending order.
        input_kernel_path: The path of the first layer's kernel in the module's parameters. Its
            axis -2 is the input channels, which pretrained weights and band selection reorder.
        output_strides: The strides at which it can stop downsampling, and dilate instead.
        pretrained: The source of each named choice of `model.pretrained`. The parameter at
            ("layer1_0", "conv1", "kernel") is read from the tensor `layer1.0.conv1.weight`.
        fc_width_multiplier: The channels of FCN's layers fc6 and fc7, divided by `model.width`.
        fc_kernel_size: The kernel size of FCN's layer fc6.
    """

    build: Callable[[BackboneOptions], nn.Module]
    strides: tuple[int, ...]
    input_kernel_path: VariablePath
    output_strides: tuple[int, ...] = ()
    pretrained: Mapping[str, WeightSource] = dataclasses.field(default_factory=dict)
    fc_width_multiplier: int = 8
    fc_kernel_size: int = 1


@dataclasses.dataclass(frozen=True)
class HeadOptions:
    """The arguments for building a head and its necks.

    Attributes:
        class_count: The number of logits.
        width: `model.width`.
        branch_count: The number of necks whose outputs the head receives.
        backbone: The spec of the backbones.
    """

    class_count: int
    width: int
    branch_count: int
    backbone: BackboneSpec


@dataclasses.dataclass(frozen=True)
class HeadSpec:
    """A choice of `model.head`.

    Attributes:
        tasks: The names of the tasks that it supports.
        build_head: Returns the module that maps the outputs of all necks to logits.
        build_neck: Returns the module that runs on each branch. Pretrained neck weights are
            divided by the number of branches, so the head should sum the necks' outputs. Without
            a neck, the head receives `BranchFeatures` of the maps at `required_strides`.
        required_strides: The strides of the feature maps that it reads by key.
        max_output_stride: The largest stride that the deepest feature map may have, if any.
        logit_layers: The names of the layers whose variables have the classes as their last axis.
        torch_names: Maps a layer's name to its module name in PyTorch, if the two differ.
    """

    tasks: frozenset[str]
    build_head: Callable[[HeadOptions], nn.Module]
    build_neck: Callable[[HeadOptions], nn.Module] | None = None
    required_strides: tuple[int, ...] = ()
    max_output_stride: int | None = None
    logit_layers: tuple[str, ...] = ("logits",)
    torch_names: Mapping[str, str] = dataclasses.field(default_factory=dict)
