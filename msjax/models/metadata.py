"""Everything that describes a model except its weights: the content of model.json."""

import dataclasses
from collections.abc import Sequence

import flax.linen as nn
import numpy as np
from jax.typing import DTypeLike

from msjax.core.bands import Band
from msjax.core.types import Task
from msjax.data.config import READER_VERSION, PrepareConfig
from msjax.data.contract.schema import InputContract
from msjax.data.normalization import Scaling
from msjax.models import registry
from msjax.models.band_reduction import BandReductionConfig
from msjax.models.config import ModelConfig
from msjax.models.fusion import Encoder, Network, get_component
from msjax.models.heads.features import IdentityNeck
from msjax.models.specs import BackboneOptions, BackboneSpec, HeadOptions, HeadSpec, VariablePath
from msjax.tasks.factory import create_task

_DEFAULT_IMAGE_SHAPE = (224, 224)  # For initializing a model that records no input shape.


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    """A model's architecture, inputs and outputs. The field names are the keys of model.json.

    Attributes:
        settings: The `model` section of its config.
        bands: The band of each input channel.
        branches: The channel indices that each encoder reads.
        classes: The name of each logit.
        scaling: The linear map from file values to about [0, 1], for each of `bands`.
        file_bands: The bands of its training files, in file order.
        file_descriptions: The band descriptions in those files.
        shape: The height and width that chips or tiles are resized to, or None for no resizing.
        nodata: The value that overrides the files' nodata tag, if any.
        majority: The index of the majority class of its training split, if known.
        codes: The value of each class in a segmentation model's label masks; None for a classifier.
        colours: The color of each class as `#rrggbb`, if its labels had colors.
        tile: The height and width of a segmentation model's training tiles, before resizing.
        unscored: The indices of the classes that mean IoU excludes.
        prepare: The preprocessing of its training scenes, if any.
        mixing: Its band reduction layer, if any.
        has_chosen_bands: Whether its bands are a subset that a band selector chose, or a baseline
            subset that the selector is compared with.
        reader_version: The version of the file reading rules that it was trained with.
        contract: The units, value distribution and pixel size of its training data, if recorded.
            Input files are checked against them.
        patch_size: The side of a classifier's training patches, if they were cut from scenes.
        patch_codes: The value of each class in the label masks of those scenes.
        has_named_classes: Whether the user named the classes of a model imported from PyTorch.
    """

    settings: ModelConfig
    bands: tuple[Band, ...]
    branches: tuple[tuple[int, ...], ...]
    classes: tuple[str, ...]
    scaling: Scaling
    file_bands: tuple[Band, ...]
    file_descriptions: tuple[str | None, ...] = ()
    shape: tuple[int, int] | None = None
    nodata: float | None = dataclasses.field(default=None, compare=False)  # It can be NaN.
    majority: int | None = None
    codes: tuple[int, ...] | None = None
    colours: tuple[str, ...] = ()
    tile: tuple[int, int] | None = None
    unscored: tuple[int, ...] = ()
    prepare: PrepareConfig | None = None
    mixing: BandReductionConfig | None = None
    has_chosen_bands: bool = False
    reader_version: int = READER_VERSION
    contract: InputContract | None = None
    patch_size: int | None = None
    patch_codes: tuple[int, ...] | None = None
    has_named_classes: bool = False

    @property
    def window_shape(self) -> tuple[int, int] | None:
        """The shape of the tiles or patches that were cut from its training scenes."""
        return (self.patch_size, self.patch_size) if self.patch_size else self.tile

    @property
    def task(self) -> Task:
        """The task that it was trained for."""
        return create_task(is_segmentation=self.codes is not None, excluded_classes=self.unscored)

    @property
    def backbone_spec(self) -> BackboneSpec:
        """The spec of its backbones."""
        return registry.get_backbone(self.settings.backbone)

    @property
    def head_spec(self) -> HeadSpec:
        """The spec of its head."""
        return registry.get_head(self.settings.head, self.task)

    @property
    def head_name(self) -> str | None:
        """`settings.head`, or None if it has the default classifier instead."""
        return self.settings.head if self.head_spec is registry.HEADS[self.settings.head] else None

    @property
    def architecture(self) -> str:
        """The name of its network, such as `resnet34` or `deeplabv3_resnet50`."""
        backbone_name = self.settings.backbone
        return f"{self.head_name}_{backbone_name}" if self.head_name else backbone_name

    def get_resized_shape(self, size: Sequence[int]) -> tuple[int, int]:
        """Returns `size` (height, width) times the factors that resized its training tiles."""
        factors = np.divide(self.shape, self.tile) if self.shape and self.tile else 1
        height, width = np.rint(np.multiply(size, factors)).clip(1).astype(int).tolist()
        return height, width

    def is_input_kernel(self, path: VariablePath) -> bool:
        """Returns whether `path` is a backbone's first kernel, with input channels on axis -2."""
        return path[2:] == ("backbone", *self.backbone_spec.input_kernel_path)

    def is_logit_variable(self, path: VariablePath) -> bool:
        """Returns whether the last axis of the variable at `path` is the classes."""
        return get_component(path) in ("neck", "head") and path[-2] in self.head_spec.logit_layers

    def build_network(self, *, dtype: DTypeLike | None = None, remat: bool = False) -> Network:
        """Returns its Flax module.

        Args:
            dtype: The compute dtype. Default: that of the images.
            remat: Whether gradients recompute activations instead of storing them.

        Raises:
            UserError: If its backbone and head are incompatible.
        """
        registry.check_compatible(self.settings.backbone, self.settings.head, self.task)
        head_spec = self.head_spec
        options = HeadOptions(
            class_count=len(self.classes),
            width=self.settings.width,
            branch_count=len(self.branches),
            backbone=self.backbone_spec,
        )
        build_neck = head_spec.build_neck or (lambda _: IdentityNeck(head_spec.required_strides))
        encoders = tuple(
            Encoder(self._build_backbone(channels, remat), build_neck(options), self.mixing, dtype)
            for channels in self.branches
        )
        image_shape = self.shape or self.window_shape or _DEFAULT_IMAGE_SHAPE
        return Network(self.branches, encoders, head_spec.build_head(options), image_shape)

    def _build_backbone(self, channels: Sequence[int], remat: bool) -> nn.Module:
        options = BackboneOptions(
            width=self.settings.width,
            depth=self.settings.depth,
            bands=() if self.mixing else tuple(self.bands[channel] for channel in channels),
            output_stride=registry.choose_output_stride(self.backbone_spec, self.head_spec),
            remat=remat,
        )
        return self.backbone_spec.build(options)
