"""Imports complete models that were trained in PyTorch."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from msjax.core.band_names import resolve_band_names
from msjax.core.bands import RGB, Band
from msjax.core.errors import UserError, make_unknown_name_error
from msjax.core.paths import parse_local_path
from msjax.core.sensors import get_sensor_products
from msjax.data.normalization import Scaling
from msjax.models import registry
from msjax.models.config import ModelConfig
from msjax.models.initialization import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    FlatVariables,
    assemble_model,
    get_learned_shapes,
)
from msjax.models.metadata import ModelMetadata
from msjax.models.model import Model
from msjax.models.pretrained.adaptation import check_all_layers_used
from msjax.models.pretrained.download import load_pretrained_weights
from msjax.models.pretrained.torch_state_dict import (
    StateDict,
    convert_to_flax_layout,
    get_torch_name,
    read_state_dict,
)
from msjax.models.serialization import check_finite_weights
from msjax.tasks.factory import create_task

_RESNETS = ("resnet18", "resnet34", "resnet50")
ARCHITECTURES = (*_RESNETS, *(f"deeplabv3_{name}" for name in _RESNETS))
_HEAD_NAME = "deeplabv3"  # The only importable segmentation head. Classifiers ignore `model.head`.
_INPUT_KERNEL_NAME = "conv1.weight"

type PerBand = float | Sequence[float]


def pretrained(backbone: str = "resnet34") -> Model:
    """Returns a ResNet with its ImageNet head, for RGB images in [0, 1].

    The name of each class is its index.

    Args:
        backbone: `resnet18`, `resnet34` or `resnet50`.
    """
    if backbone not in _RESNETS:
        raise make_unknown_name_error("`backbone`", "backbone", backbone, _RESNETS)
    weights = load_pretrained_weights(ModelConfig(backbone=backbone))
    assert weights is not None
    return _convert_model(weights, Path("imagenet"), backbone, mean=IMAGENET_MEAN, std=IMAGENET_STD)


def from_torch(
    path: str | os.PathLike[str],
    *,
    architecture: str,
    mean: PerBand,
    std: PerBand,
    bands: Sequence[str] = (),
    sensor: str | None = None,
    scale: PerBand = 255,
    classes: Sequence[str] = (),
    size: int | None = None,
) -> Model:
    """Loads a torchvision-style network whose input was `(values / scale - mean) / std`.

    Args:
        path: Its state dict, as .safetensors or, with PyTorch installed, as .pth.
        architecture: `resnet18`, `resnet34` or `resnet50`, optionally prefixed by `deeplabv3_`.
        mean: The mean of the scaled values: one number, or one for each band.
        std: Their standard deviation: one number, or one for each band.
        bands: The name of each input channel. Default: the sensor's bands; otherwise red, green
            and blue for three channels; otherwise band1, band2 and so on.
        sensor: The sensor that those names belong to.
        scale: The file value that was scaled to 1.
        classes: The name of each logit. Default: its index.
        size: The side that chips were resized to, if they were.

    Raises:
        UserError: If the file cannot be read, or does not match the arguments.
    """
    if architecture not in ARCHITECTURES:
        raise make_unknown_name_error("`architecture`", "architecture", architecture, ARCHITECTURES)
    path = parse_local_path("`path`", path)
    return _convert_model(
        read_state_dict(path),
        path,
        architecture,
        mean=mean,
        std=std,
        band_names=bands,
        sensor=sensor,
        scale=scale,
        classes=classes,
        size=size,
    )


def _convert_model(
    weights: StateDict,
    source: Path,
    architecture: str,
    *,
    mean: PerBand,
    std: PerBand,
    band_names: Sequence[str] = (),
    sensor: str | None = None,
    scale: PerBand = 255,
    classes: Sequence[str] = (),
    size: int | None = None,
) -> Model:
    """Builds a model from `weights`, whose shapes give its width, band count and class count."""
    head_name, _, backbone_name = architecture.rpartition("_")
    task = create_task(is_segmentation=bool(head_name))
    logit_bias_name = f"{registry.get_head(_HEAD_NAME, task).torch_names['logits']}.bias"
    for name in (_INPUT_KERNEL_NAME, logit_bias_name):
        if name not in weights:
            raise _make_architecture_error(source, name, architecture)
    width, band_count, *_ = weights[_INPUT_KERNEL_NAME].shape
    class_count = len(weights[logit_bias_name])
    _check_class_count(class_count, classes, source)
    bands = _resolve_input_bands(band_names, sensor, band_count)
    metadata = ModelMetadata(
        ModelConfig(backbone=backbone_name, head=_HEAD_NAME, width=width, pretrained=source.name),
        bands,
        branches=(tuple(range(band_count)),),
        classes=tuple(classes or map(str, range(class_count))),
        scaling=_create_scaling(band_count, scale=scale, mean=mean, std=std),
        file_bands=bands,
        shape=(size, size) if size else None,
        codes=tuple(range(class_count)) if task.is_segmentation else None,
        has_named_classes=bool(classes),
    )
    values = _convert_variables(weights, source, metadata)
    return assemble_model(metadata, values, (metadata.scaling.mean, metadata.scaling.std))


def _convert_variables(weights: StateDict, source: Path, metadata: ModelMetadata) -> FlatVariables:
    values: FlatVariables = {}
    used_weights = {}
    for path, shape in get_learned_shapes(metadata).items():
        name = get_torch_name(path, metadata.head_spec)
        array = convert_to_flax_layout(weights[name], shape) if name in weights else None
        if array is None:
            raise _make_architecture_error(source, name, metadata.architecture)
        values[path], used_weights[name] = array, weights[name]
    check_finite_weights(used_weights, source, "Provide the weights of a run that did not diverge.")
    check_all_layers_used(weights, used_weights, "`architecture`")
    return values


def _make_architecture_error(source: Path, tensor_name: str, architecture: str) -> UserError:
    return UserError(
        f"{source} has no tensor {tensor_name!r} that matches `architecture={architecture}`. "
        "Specify the network that it was trained with.",
        key="architecture",
        path=source,
    )


def _check_class_count(class_count: int, classes: Sequence[str], source: Path) -> None:
    if classes and len(classes) != class_count:
        raise UserError(
            f"`classes` has {len(classes)} names, but {source} has {class_count} outputs.",
            key="classes",
            path=source,
        )
    if class_count < 2:
        raise UserError(
            f"{source} has one output. Provide a network with a logit for each class.", path=source
        )


def _resolve_input_bands(
    names: Sequence[str], sensor: str | None, band_count: int
) -> tuple[Band, ...]:
    if sensor and not names:
        products = get_sensor_products(sensor, "`sensor`")
        bands = min(products, key=lambda product: abs(len(product) - band_count))
    else:
        numbered_names = [f"band{index + 1}" for index in range(band_count)]
        default_names = RGB if band_count == 3 else numbered_names
        bands = resolve_band_names(names or default_names, sensor, "`bands`")
    if len(bands) != band_count:
        raise UserError(
            f"`bands` must name the {band_count} input channels of the first layer; got "
            f"{len(bands)} bands.",
            key="bands",
        )
    return bands


def _create_scaling(band_count: int, *, scale: PerBand, mean: PerBand, std: PerBand) -> Scaling:
    scales = _broadcast_to_bands("scale", scale, band_count, must_be_positive=True)
    means = _broadcast_to_bands("mean", mean, band_count, must_be_positive=False)
    stds = _broadcast_to_bands("std", std, band_count, must_be_positive=True)
    # The training data is unknown. So the unit check assumes that an example's mean absolute value
    # is between a tenth of |mean| + std (`dimmest`) and all of it (`brightest`).
    max_magnitudes = np.abs(means) + stds
    return Scaling(
        low=(0.0,) * band_count,
        high=scales,
        mean=means,
        std=stds,
        dimmest=tuple((max_magnitudes / 10).tolist()),
        brightest=tuple(max_magnitudes.tolist()),
        is_8_bit=set(scales) == {255},
    )


def _broadcast_to_bands(
    argument: str, value: PerBand, band_count: int, *, must_be_positive: bool
) -> tuple[float, ...]:
    array = np.asarray(value, float).ravel()
    is_valid = np.isfinite(array).all() and not (must_be_positive and (array <= 0).any())
    if len(array) not in (1, band_count) or not is_valid:
        requirement = "finite, positive" if must_be_positive else "finite"
        raise UserError(
            f"`{argument}` must contain 1 or {band_count} {requirement} values; got {value}.",
            key=argument,
        )
    return tuple(np.broadcast_to(array, band_count).tolist())
