"""Computes the validation loss and score after each epoch."""

import functools

import jax
import numpy as np
from jax import Array

from msjax.core.types import Dataset, Task
from msjax.models.model import Model
from msjax.runtime import sharding
from msjax.runtime.batching import choose_batch_size, iterate_device_batches
from msjax.runtime.inference import compute_logits
from msjax.tasks import metrics
from msjax.training import adversarial
from msjax.training.config import TrainConfig


def validate_model(
    model: Model, dataset: Dataset, config: TrainConfig, max_batch_size: int | None = None
) -> tuple[float, float]:
    """Returns the mean loss per label, and the score by the primary metric of the model's task.

    With adversarial training, each example counts twice: once clean and once attacked.
    """
    predictor = model.factorize(len(model.bands))
    total_loss, class_counts = 0.0, np.zeros((3, len(model.classes)), np.int64)
    with sharding.translate_out_of_memory(
        "analysis_batch_size", "Set it lower.", value=max_batch_size
    ):
        for _, batch in iterate_device_batches(dataset, choose_batch_size(dataset, max_batch_size)):
            images, valid, labels, ids = batch
            inputs = [images]
            if config.adversarial != "none":
                inputs.append(
                    adversarial.generate_adversarial_images(
                        jax.random.key(0), predictor, images, labels, valid, config, ids=ids
                    )
                )
            for input_images in inputs:
                logits = compute_logits(predictor, input_images)
                batch_loss, batch_counts = sharding.gather_to_host(
                    _sum_losses_and_counts(logits, labels, task=model.task)
                )
                total_loss += float(batch_loss)
                class_counts += batch_counts
    label_count = class_counts[metrics.SUPPORT].sum()
    return total_loss / label_count, float(model.task.metric.compute(class_counts))


@functools.partial(jax.jit, static_argnames="task")
def _sum_losses_and_counts(logits: Array, labels: Array, *, task: Task) -> tuple[Array, Array]:
    """Returns the total loss and the class counts [3, K] of a batch."""
    total_loss = task.compute_label_losses(logits, labels).sum()
    return total_loss, task.count_outcomes(logits, labels).sum(0)
