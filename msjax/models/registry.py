"""The backbones and heads that `model.backbone` and `model.head` can name."""

from collections.abc import Mapping

from msjax.core.errors import UserError, make_unknown_name_error
from msjax.core.types import Task
from msjax.models.backbones import resnet, vgg
from msjax.models.heads import classifier, deeplabv3, fcn
from msjax.models.specs import BackboneSpec, HeadSpec

BACKBONES: dict[str, BackboneSpec] = {
    "resnet18": resnet.RESNET18,
    "resnet34": resnet.RESNET34,
    "resnet50": resnet.RESNET50,
    "vgg19": vgg.VGG19,
}
HEADS: dict[str, HeadSpec] = {
    "deeplabv3": deeplabv3.DEEPLABV3,
    "fcn8": fcn.FCN8,
}


def register_backbone(name: str, spec: BackboneSpec, *, overwrite: bool = False) -> None:
    """Makes `name` a choice of `model.backbone` in this process.

    Raises:
        UserError: If `name` is already registered and `overwrite` is False.
    """
    _check_name_unused(BACKBONES, name, overwrite=overwrite)
    BACKBONES[name] = spec


def register_head(name: str, spec: HeadSpec, *, overwrite: bool = False) -> None:
    """Makes `name` a choice of `model.head` in this process.

    Raises:
        UserError: If `name` is already registered and `overwrite` is False.
    """
    _check_name_unused(HEADS, name, overwrite=overwrite)
    HEADS[name] = spec


def _check_name_unused(specs: Mapping[str, object], name: str, *, overwrite: bool) -> None:
    if name in specs and not overwrite:
        raise UserError(
            f"`name` {name!r} is already registered. Choose another, or set `overwrite=True`.",
            key="name",
        )


def get_backbone(name: str) -> BackboneSpec:
    """Returns the spec of `model.backbone=name`."""
    if name not in BACKBONES:
        raise make_unknown_name_error("model.backbone", "backbone", name, BACKBONES)
    return BACKBONES[name]


def get_head(name: str, task: Task) -> HeadSpec:
    """Returns the spec that `model.head=name` gives for `task`.

    If `name` is a segmentation head, classification ignores it and uses the default classifier.
    """
    if name not in HEADS:
        raise make_unknown_name_error("model.head", "head", name, HEADS)
    if task.name not in HEADS[name].tasks and task.name in classifier.CLASSIFIER.tasks:
        return classifier.CLASSIFIER
    return HEADS[name]


def list_pretrained_names() -> tuple[str, ...]:
    """Returns the names of all registered pretrained weights, such as `imagenet`."""
    return tuple(dict.fromkeys(name for spec in BACKBONES.values() for name in spec.pretrained))


def choose_output_stride(backbone: BackboneSpec, head: HeadSpec) -> int | None:
    """Returns the output stride that `head` needs `backbone` to reach by dilation, or None."""
    limit = head.max_output_stride
    if limit is None or max(backbone.strides) <= limit:
        return None
    return max((stride for stride in backbone.output_strides if stride <= limit), default=None)


def is_compatible(backbone_name: str, head_name: str, task: Task) -> bool:
    """Returns whether `model.backbone` and `model.head` form a network for `task`."""
    return _find_incompatibility(backbone_name, head_name, task) is None


def check_compatible(backbone_name: str, head_name: str, task: Task) -> None:
    """Raises `UserError` unless `model.backbone` and `model.head` form a network for `task`."""
    if cause := _find_incompatibility(backbone_name, head_name, task):
        choices = [name for name in HEADS if is_compatible(backbone_name, name, task)]
        fix = f"Set model.head to {' or '.join(choices)}, or change" if choices else "Change"
        raise UserError(f"model.head={head_name} {cause}. {fix} model.backbone.", key="model.head")


def _find_incompatibility(backbone_name: str, head_name: str, task: Task) -> str | None:
    """Returns why the head cannot be used, or None if it can."""
    backbone, head = get_backbone(backbone_name), get_head(head_name, task)
    if task.name not in head.tasks:
        return f"does not support {task.name}"
    output_stride = choose_output_stride(backbone, head) or max(backbone.strides)
    if head.max_output_stride is not None and output_stride > head.max_output_stride:
        return (
            f"needs an output stride of at most {head.max_output_stride}, but "
            f"model.backbone={backbone_name} has {output_stride}"
        )
    strides = [stride for stride in backbone.strides if stride <= output_stride]
    if not set(head.required_strides) <= set(strides):
        return (
            f"needs feature maps at strides {list(head.required_strides)}, but "
            f"model.backbone={backbone_name} has {strides}"
        )
    return None
