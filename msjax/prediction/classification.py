"""Classifies chips, and writes the results as a CSV."""

import collections
import functools
import itertools
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from msjax.core import file_io
from msjax.core.types import Task
from msjax.data import thread_pool
from msjax.data.contract.distribution import compute_quantiles
from msjax.data.contract.units import UnitCheck, check_outlier_files
from msjax.data.raster.resampling import resize_image
from msjax.models.input_reader import ModelInput
from msjax.models.model import Model
from msjax.prediction.outputs import TABLE_HEADER
from msjax.prediction.sliding_window import check_finite_outputs
from msjax.runtime import distributed, sharding
from msjax.runtime.batching import compute_batch_size, iterate_padded_indices
from msjax.runtime.inference import compute_logits
from msjax.runtime.progress import create_progress_bar

_log = logging.getLogger(__name__)

_CONFIDENCE_DECIMALS = 6


class _ChipBatch(NamedTuple):
    """The names of the chips in one batch. Entries after the first `example_count` are padding."""

    names: list[str]
    example_count: int


class _TableRow(NamedTuple):
    """One chip's row of the CSV. `class_name` and `confidence` are empty if it has no data."""

    name: str
    class_name: str
    confidence: float | str


def classify_chips(
    model: Model,
    chips: Mapping[str, ModelInput],
    output_path: Path,
    *,
    unit_check: UnitCheck | None,
    show_progress: bool,
) -> None:
    """Writes each chip's class and its probability. Both are empty for a chip without data.

    Args:
        model: A classifier.
        chips: Maps the file name of each CSV row to its chip, in row order.
        output_path: The CSV to write.
        unit_check: If set, the chips' values are compared with the training data's units before
            the CSV is written.
        show_progress: Whether to show a progress bar on a terminal.

    Raises:
        UserError: If the logits are not finite, or some chips fail `unit_check`.
    """
    quantiles_by_path: dict[Path, np.ndarray] = {}

    def read_chip(name: str) -> tuple[np.ndarray, np.ndarray]:
        raster, shape = chips[name]
        values = raster.read(raster.metadata.full_window)
        if unit_check:
            quantiles_by_path[raster.metadata.path] = compute_quantiles(values)[None]
        return model.metadata.scaling.apply(resize_image(values, shape))

    batches = _list_batches(chips)
    local_names = [sharding.get_process_slice(np.array(batch.names, object)) for batch in batches]
    local_examples = thread_pool.map_in_threads(read_chip, itertools.chain(*local_names))
    predictor = sharding.replicate_for_inference(model.factorize(len(model.bands)))
    rows_by_name: dict[str, _TableRow] = {}
    with create_progress_bar("Classifying", len(chips), "chip", enabled=show_progress) as bar:
        for batch, names in zip(batches, local_names, strict=True):
            examples = itertools.islice(local_examples, len(names))
            images, valid_masks = map(np.stack, zip(*examples, strict=True))
            images, has_data = sharding.shard_batch((images, valid_masks.any((1, 2))))
            logits = compute_logits(predictor, images)
            rows_by_name |= {row.name: row for row in _create_rows(model, batch, logits, has_data)}
            bar.update(batch.example_count)

    if unit_check:
        check_outlier_files(dict(sorted(quantiles_by_path.items())), unit_check, is_declared=False)
    rows = [rows_by_name[name] for name in chips]
    distributed.run_on_primary_process(lambda: file_io.write_csv(output_path, TABLE_HEADER, rows))
    _log.info("Wrote the classes of %d chips to %s.", len(chips), output_path)


def _list_batches(chips: Mapping[str, ModelInput]) -> list[_ChipBatch]:
    """Groups `chips` into batches. All batches of one image shape have the same size."""
    names_by_shape = collections.defaultdict(list)
    for name, chip in chips.items():
        names_by_shape[chip.shape].append(name)
    batches = []
    for shape, names in names_by_shape.items():
        batch_size = compute_batch_size(len(names), shape)
        for indices, example_mask in iterate_padded_indices(len(names), batch_size):
            batches.append(_ChipBatch([names[index] for index in indices], int(example_mask.sum())))
    return batches


def _create_rows(
    model: Model, batch: _ChipBatch, logits: Array, has_data: Array
) -> Iterator[_TableRow]:
    """Yields the row of each chip of `batch`, from sharded `logits` [N, K] and `has_data` [N]."""
    host_logits, (labels, confidences), chip_mask = sharding.gather_to_host(
        (logits, _predict_classes(logits, model.task), has_data)
    )
    check_finite_outputs(host_logits)
    for index, name in enumerate(batch.names):
        if chip_mask[index]:
            confidence = round(float(confidences[index]), _CONFIDENCE_DECIMALS)
            yield _TableRow(name, model.classes[labels[index]], confidence)
        else:
            yield _TableRow(name, class_name="", confidence="")


@functools.partial(jax.jit, static_argnames="task")
def _predict_classes(logits: Array, task: Task) -> tuple[Array, Array]:
    """Returns the predicted class [N] of `logits` [N, K], and its probability [N]."""
    return task.predict_labels(logits), task.compute_probabilities(logits).max(-1)
