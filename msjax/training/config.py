"""The `train` section of a config."""

import dataclasses
from typing import Annotated, Literal

import jax
import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from msjax.core.config_fields import COMMA_SEPARATED, config_section
from msjax.core.errors import UserError
from msjax.core.types import Task

_Fraction = Annotated[float, Field(ge=0, lt=1)]
_LearningRate = Annotated[float, Field(gt=0, allow_inf_nan=False)]


@config_section
class TrainConfig:
    """The training hyperparameters. docs/config.md describes each key."""

    epochs: PositiveInt = 20
    batch_size: PositiveInt = 32
    optimizer: Literal["sgd", "adam"] = "adam"
    learning_rate: _LearningRate = 0.0006
    momentum: _Fraction = 0.9
    weight_decay: NonNegativeFloat = 1e-4
    loss: Annotated[
        tuple[Literal["cross_entropy", "dice"], ...], COMMA_SEPARATED, Field(min_length=1)
    ] = ("cross_entropy",)
    class_weights: (
        Literal["balanced"] | Annotated[tuple[NonNegativeFloat, ...], COMMA_SEPARATED]
    ) = ()
    label_smoothing: _Fraction = 0.1
    schedule: Literal["cosine", "plateau"] = "cosine"
    warmup: _Fraction = 0.15
    patience: NonNegativeInt = 10
    plateau_factor: Annotated[float, Field(gt=0, lt=1)] = 0.1
    plateau_threshold: NonNegativeFloat = 0.01
    augment: bool = True
    crop: PositiveInt | None = None
    min_epoch_steps: PositiveInt = 1
    band_dropout: _Fraction = 0.0
    adversarial: Literal["none", "fgsm", "pgd"] = "none"
    adversarial_budget: Annotated[float, Field(gt=0, le=255)] = 4.0
    adversarial_steps: PositiveInt = 5
    # The learning rates of the two band selectors, the input layers that learn which bands to read.
    ilfs_rate: _LearningRate = 0.01
    annealed_rate: _LearningRate = 0.03
    # The fraction of the epochs that fine-tune a model after its band selector is discretized.
    hardening: Annotated[float, Field(gt=0, lt=1)] = 0.25
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    accumulate: PositiveInt = 1
    remat: bool = False
    checkpoint_seconds: NonNegativeFloat = 120.0

    def get_compute_dtype(self) -> Literal["bfloat16", "float32"]:
        """Returns the dtype of a training step. `auto` is float32 on a CPU, and else bfloat16."""
        if self.precision != "auto":
            return self.precision
        return "float32" if jax.default_backend() == "cpu" else "bfloat16"

    def get_step_config(self) -> TrainConfig:
        """Returns a copy with constant `epochs` and `checkpoint_seconds`.

        The config is a static argument of the jitted step, which uses neither. Runs that differ
        only in these then share one compilation.
        """
        return dataclasses.replace(self, epochs=1, checkpoint_seconds=0)


def check_batch_size(config: TrainConfig) -> None:
    """Raises `UserError` unless the batch divides evenly among the devices and microbatches."""
    divisor = jax.device_count() * config.accumulate
    if config.batch_size % divisor == 0:
        return
    partition = f"{jax.device_count()} devices"
    if config.accumulate > 1:
        partition += f" and train.accumulate={config.accumulate} microbatches"
    raise UserError(
        f"train.batch_size={config.batch_size} does not divide evenly among {partition}. Use a "
        f"multiple of {divisor}.",
        key="train.batch_size",
    )


def resolve_train_config(
    config: TrainConfig, label_counts: np.ndarray, image_shape: tuple[int, int], *, task: Task
) -> TrainConfig:
    """Validates `config` against the training data, and resolves its data-dependent values.

    Args:
        config: The `train` section.
        label_counts: The number of training labels [K] of each class.
        image_shape: The height and width of the training images.
        task: The task of the dataset.

    Returns:
        A config with numeric `class_weights`. `crop` is None if it was at least the shorter side.

    Raises:
        UserError: If `crop` is set for classification, or `class_weights` is invalid.
    """
    if config.crop and not task.is_segmentation:
        raise UserError(
            f"train.crop={config.crop} applies only to segmentation, since a crop may not show the "
            "class of its chip. Remove it.",
            key="train.crop",
        )
    if config.crop and config.crop >= min(image_shape):
        config = dataclasses.replace(config, crop=None)
    class_count = len(label_counts)
    if config.class_weights == "balanced":
        weights = label_counts.sum() / (class_count * np.maximum(label_counts, 1))
        return dataclasses.replace(config, class_weights=tuple(weights.tolist()))
    if config.class_weights and (
        len(config.class_weights) != class_count or not any(config.class_weights)
    ):
        raise UserError(
            f"train.class_weights must have one weight for each of the {class_count} classes, not "
            f"all 0; got {list(config.class_weights)}.",
            key="train.class_weights",
        )
    return config
