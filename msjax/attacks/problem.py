"""Validates the arguments of the public attacks, and converts them to the optimizer's inputs."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from msjax.attacks.losses import compute_label_weights
from msjax.attacks.optimizer import AttackInputs, AttackOptions, AttackResult, run_attack
from msjax.attacks.presets import AttackConfig
from msjax.core.errors import UserError
from msjax.core.perturbation import Channels, get_channel_mask
from msjax.core.predictor import Fused, PredictFunction
from msjax.core.types import HostOrDeviceArray, Task
from msjax.core.validation import check_images, check_label_range, check_labels
from msjax.runtime.tracing import factorize_predictor
from msjax.tasks.factory import infer_task

# The maximum size of a perturbation (epsilon): one number, or one for each channel.
type Budget = ArrayLike | Sequence[float]


def broadcast_budget(budget: Budget, channel_count: int, key: str) -> HostOrDeviceArray:
    """Returns `budget` as float32 [C]. It is a NumPy array unless `budget` is traced.

    Raises:
        UserError: For the argument `key`, if its shape is wrong or a value is negative or not
            finite.
    """
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(budget))
    xp: Any = jnp if is_traced else np
    try:
        values = xp.asarray(budget, np.float32)
    except TypeError, ValueError:
        values = xp.asarray(np.nan)  # Rejected below.
    is_in_range = is_traced or np.all(np.isfinite(values) & (values >= 0))
    if values.shape not in ((), (channel_count,)) or not is_in_range:
        raise UserError(
            f"`{key}` must be a finite number of at least 0, such as 4 / 255, or one for each of "
            f"the {channel_count} channels; got {budget}.",
            key=key,
        )
    return xp.broadcast_to(values, (channel_count,))


def check_positive_integer(value: int | Array, key: str) -> None:
    """Raises `UserError` for the argument `key` unless `value` is traced or a positive integer."""
    if not isinstance(value, jax.core.Tracer) and (value < 1 or value % 1):
        raise UserError(f"`{key}` must be an integer of at least 1; got {value}.", key=key)


@dataclasses.dataclass(frozen=True)
class AttackProblem:
    """The validated arguments of a public attack, reusable for several `AttackConfig`s.

    Attributes:
        model: The model under attack.
        images: [N, H, W, C], or one image [H, W, C].
        labels: Their labels.
        epsilon: The budget [C], which is 0 for the channels that are not attacked.
        valid: A bool for each pixel, or None if no pixel is nodata.
        ids: An integer for each image, which seeds its random start; None uses the image's index.
    """

    model: Fused
    images: Array
    labels: HostOrDeviceArray
    epsilon: HostOrDeviceArray
    valid: HostOrDeviceArray | None
    ids: Array | None

    @classmethod
    def from_arguments(
        cls,
        predict: PredictFunction,
        images: Array,
        labels: ArrayLike,
        *,
        epsilon: Budget,
        bands: Channels | None,
        valid: HostOrDeviceArray | None,
        ids: Array | None = None,
    ) -> AttackProblem:
        """Validates the arguments, which `pgd` documents, and raises `UserError` if one is bad."""
        label_array = labels if isinstance(labels, Array) else np.asarray(labels)
        check_images(images, valid)
        check_labels(label_array, images)
        if valid is not None and valid.shape != images.shape[:-1]:
            raise UserError(
                f"`valid` must have shape {list(images.shape[:-1])}; got {list(valid.shape)}.",
                key="valid",
            )
        image_count, channel_count = math.prod(images.shape[:-3]), images.shape[-1]
        if ids is not None and ids.size != image_count:
            raise UserError(
                f"`ids` must contain one id for each of the {image_count} images; got {ids.size}.",
                key="ids",
            )
        model = factorize_predictor(predict, images)
        budget = broadcast_budget(epsilon, channel_count, "epsilon")
        channel_mask = get_channel_mask(bands, channel_count, bands=getattr(predict, "bands", ()))
        return cls(model, images, label_array, budget * channel_mask, valid, ids)

    @property
    def task(self) -> Task:
        """Classification or segmentation, inferred from the shape of the labels."""
        return infer_task(self.images, self.labels)

    def run_config(
        self,
        config: AttackConfig,
        key: Array | None = None,
        *,
        step_size: HostOrDeviceArray | None = None,
        weights: Array | None = None,
        example_mask: Array | bool = True,
    ) -> AttackResult:
        """Runs one attack. The result has a batch axis even for one image.

        Args:
            config: The attack.
            key: Seeds the random starts. A deterministic attack needs none.
            step_size: A step size [C] that replaces that of `config`.
            weights: The weight of each label. Default: 1, or 0 if it is ignored.
            example_mask: bool [N], False for the images that take no gradient steps.

        Raises:
            UserError: If a label is not a class of the model.
        """
        inputs = _build_inputs(
            self.images,
            self.labels,
            valid=self.valid,
            ids=self.ids,
            weights=weights,
            epsilon=self.epsilon,
            step_size=step_size,
            relative_step_size=config.relative_step_size,
            steps=config.steps,
            example_mask=example_mask,
            task=self.task,
        )
        key = jax.random.key(0) if key is None else key
        result = run_attack(key, self.model, inputs, config.options, norm=config.norm)
        is_traced = isinstance(self.labels, jax.core.Tracer)
        if not is_traced and getattr(self.labels, "is_fully_addressable", True):
            check_label_range(np.asarray(self.labels), result.logits.shape[-1])
        return result


@functools.partial(jax.jit, static_argnames="task")
def _build_inputs(
    images: Array,
    labels: Array,
    *,
    valid: Array | None,
    ids: Array | None,
    weights: Array | None,
    epsilon: Array,
    step_size: Array | None,
    relative_step_size: Array,
    steps: Array | None,
    example_mask: Array,
    task: Task,
) -> AttackInputs:
    """Adds a missing batch axis and fills in the defaults, in one compiled program."""
    if images.ndim == 3:
        images, valid, labels = jax.tree.map(lambda array: array[None], (images, valid, labels))
    epsilon = jnp.broadcast_to(epsilon, (len(images), 1, 1, len(epsilon)))
    config = AttackConfig(AttackOptions(), steps, relative_step_size)
    step_sizes, step_counts = config.compute_schedule(epsilon)
    return AttackInputs(
        images=images,
        valid=jnp.ones(images.shape[:-1], bool) if valid is None else valid.astype(bool),
        labels=labels.astype(jnp.int32),
        ids=jnp.arange(len(images)) if ids is None else ids.ravel(),
        weights=compute_label_weights(labels) if weights is None else weights,
        epsilon=epsilon,
        step_size=step_sizes if step_size is None else jnp.broadcast_to(step_size, epsilon.shape),
        steps=jnp.where(example_mask, step_counts, 0),
        task=task,
    )
