"""Renders a few attacked test examples, which the `attacks` analysis stores for the report."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from msjax.analysis.attack_sweep import AttackEvaluator
from msjax.core.bands import Band
from msjax.core.types import IGNORED
from msjax.runtime import sharding
from msjax.runtime.batching import iterate_padded_indices, read_device_batch
from msjax.study import thumbnails
from msjax.study.analyses.attack_config import CLASS_REMOVAL_PREFIX
from msjax.study.analyses.base import AnalysisContext

_EXAMPLE_COUNT = 2


class _AttackedExamples(NamedTuple):
    """Examples before and after an attack, on the host."""

    clean_images: np.ndarray
    attacked_images: np.ndarray
    valid: np.ndarray
    labels: np.ndarray
    clean_predictions: np.ndarray
    attacked_predictions: np.ndarray


def render_attack_examples(
    evaluator: AttackEvaluator, attack_name: str, budget: np.ndarray, context: AnalysisContext
) -> dict[str, np.ndarray]:
    """Attacks N representative test examples with `budget` [C].

    Returns:
        The arrays by their stored names: `pictures` (RGBA images [2, N, H, W, 4]) and
        `predictions` [2, N, ...], both before and after the attack; `truths` (the labels); and
        `change` (the perturbations as RGB [N, H, W, 3]).
    """
    examples = _attack_examples(evaluator, attack_name, budget, context)
    task = context.study.dataset.task

    images = np.stack([examples.clean_images, examples.attacked_images])
    images = np.where(examples.valid[..., None], images, np.nan)
    images = images[..., thumbnails.select_display_channels(context.bands)]
    images = np.stack([thumbnails.downsample_arrays(batch) for batch in images])

    def format_labels(labels: np.ndarray) -> np.ndarray:
        if task.is_segmentation:
            labels = thumbnails.downsample_arrays(np.where(examples.valid, labels, IGNORED))
        return labels.astype(np.int16)

    perturbations = examples.attacked_images - examples.clean_images
    return {
        "pictures": thumbnails.stretch_contrast(images, reference=images[0]),
        "change": _render_perturbations(perturbations, budget, context.bands),
        "truths": format_labels(examples.labels),
        "predictions": np.stack(
            [
                format_labels(examples.clean_predictions),
                format_labels(examples.attacked_predictions),
            ]
        ),
    }


def _attack_examples(
    evaluator: AttackEvaluator, attack_name: str, budget: np.ndarray, context: AnalysisContext
) -> _AttackedExamples:
    dataset = context.study.dataset
    ids = thumbnails.select_representative_tiles(dataset, "test", _EXAMPLE_COUNT)
    example_indices = np.searchsorted(context.test_split.ids, ids)
    budgets = np.tile(budget, (evaluator.batch_size, 1))
    batches = []
    for indices, example_mask in iterate_padded_indices(len(ids), evaluator.batch_size):
        batch = read_device_batch(context.test_split, example_indices[indices], example_mask)
        if attack_name.startswith(CLASS_REMOVAL_PREFIX):
            class_index = dataset.classes.index(attack_name.removeprefix(CLASS_REMOVAL_PREFIX))
            clean_logits, result = evaluator.remove_class(class_index, batch, budgets)
        else:
            attack_config = evaluator.attack_configs[attack_name].with_options(stops_early=False)
            clean_logits = evaluator.compute_clean_logits(batch)
            result = evaluator.attack_batch(attack_config, batch, budgets)
        predictions = map(dataset.task.predict_labels, (clean_logits, result.logits))
        arrays = sharding.gather_to_host(
            (batch.images, result.images, batch.valid, batch.labels, *predictions)
        )
        batches.append([array[example_mask] for array in arrays])
    return _AttackedExamples(*map(np.concatenate, zip(*batches, strict=True)))


def _render_perturbations(
    perturbations: np.ndarray, budget: np.ndarray, bands: Sequence[Band]
) -> np.ndarray:
    """Returns uint8 [N, H, W, 3], with `-budget` mapped to 0 and `+budget` to 255."""
    # Display only attacked bands, since the RGB bands may be unperturbed.
    attacked_channels = np.flatnonzero(budget)
    attacked_bands = [bands[channel] for channel in attacked_channels.tolist()]
    channels = attacked_channels[thumbnails.select_display_channels(attacked_bands)]
    relative = thumbnails.downsample_arrays(perturbations[..., channels] / budget[channels])
    return np.rint(127.5 + 127.5 * relative.clip(-1, 1)).astype(np.uint8)
