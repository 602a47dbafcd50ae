"""The `model` section of a config."""

from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveInt
from pydantic_core import PydanticCustomError

from msjax.core.config_fields import config_section
from msjax.models import registry


def _require_registered(names: Collection[str]) -> AfterValidator:
    """Returns a validator like `Literal`'s, for choices that can be added after import."""

    def validate_name(name: str) -> str:
        if name not in names:
            context = {"choices": " or ".join(map(repr, names))}
            raise PydanticCustomError("unregistered_name", "Input should be {choices}", context)
        return name

    return AfterValidator(validate_name)


@config_section
class ModelConfig:
    """The `model` section of a config. docs/config.md describes each key."""

    backbone: Annotated[str, _require_registered(registry.BACKBONES)] = "resnet34"
    head: Annotated[str, _require_registered(registry.HEADS)] = "fcn8"
    pretrained: str = "imagenet"
    width: Annotated[int, Field(ge=1, le=256)] = 64
    depth: PositiveInt | None = None
    statistics: Literal["data", "imagenet_rgb", "imagenet"] = "data"
