"""The `clean` analysis: scores on unperturbed test examples, latency and sample predictions.

A run is one model with one training seed. The stored array `tallies` contains class counts: the
true positives, labels and predictions of each class, for each cluster of examples (usually a
scene).
"""

import dataclasses
import timeit
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from msjax.analysis import scoring
from msjax.analysis.conditions import Condition
from msjax.analysis.evaluation import evaluate
from msjax.core.predictor import Fused
from msjax.core.types import IGNORED
from msjax.runtime import inference, sharding
from msjax.runtime.batching import choose_batch_size, iterate_device_batches
from msjax.study import thumbnails
from msjax.study.analyses import band_selection
from msjax.study.analyses.base import (
    Analysis,
    AnalysisContext,
    EmptyConfig,
    RunCounts,
    StudyContext,
)
from msjax.study.counts_format import Counts
from msjax.study.plan import Run
from msjax.study.score_table import CLEAN_ANALYSIS, ScoreTable, StudyInfo
from msjax.study.scores import MetricKey, Scores, score_class_counts, score_each_class

_SAMPLE_TILE_COUNT = 4


class CleanAnalysis(Analysis[EmptyConfig]):
    """Evaluates each model on the test split."""

    name = CLEAN_ANALYSIS
    config_type = EmptyConfig
    is_default = True
    is_required = True  # Every other score is relative to the clean score.

    def list_conditions(self, config: EmptyConfig, study: StudyContext) -> list[Condition]:
        """Returns the default condition, which means no perturbation."""
        return [Condition()]

    def compute_counts(
        self, context: AnalysisContext[EmptyConfig], conditions: Sequence[Condition]
    ) -> Iterator[Mapping[Run, Counts]]:
        """Yields the class counts and confusion matrix, the bands, the latency and samples."""
        dataset = context.study.dataset
        for run, model in zip(context.runs, context.models, strict=True):
            result = evaluate(
                model,
                context.test_split,
                unscored=dataset.excluded_classes,
                batch_size=context.study.batch_size,
            )
            arrays = {"tallies": result.tallies, "confusion": result.confusion}
            arrays |= band_selection.collect_band_arrays(run, context)
            if run.seed == 0:
                arrays["latency"] = _measure_latency(model, context)
            if dataset.task.is_segmentation:
                arrays |= {"image_sums": result.image_sums, **_predict_sample_tiles(model, context)}
            yield {run: {Condition(): arrays}}

    def compute_scores(self, stored: RunCounts, study: StudyInfo) -> Scores:
        """Yields the overall and per-class scores, and those of a band selector's two phases."""
        arrays = stored.clean_arrays
        key = MetricKey(stored.run.model, self.name, Condition(), "")
        yield from score_class_counts(key, arrays["tallies"], study.data)
        recalls = scoring.compute_class_accuracy(arrays["tallies"])
        yield from score_each_class(key._replace(metric="accuracy"), recalls, study.data)
        if "image_sums" in arrays:
            image_miou = scoring.compute_proportion(arrays["image_sums"])
            yield key._replace(metric="image_miou"), image_miou
        yield from band_selection.score_selector_phases(stored.run, arrays, study.data)

    def collect_arrays(self, table: ScoreTable, stored: RunCounts) -> None:
        """Adds the model's confusion matrix, bands, latency and sample predictions."""
        model = stored.run.model
        for arrays in stored.counts.values():
            confusion = table.confusion_matrices.get(model, 0) + arrays["confusion"]
            table.confusion_matrices[model] = confusion
            table.model_bands.setdefault(model, set()).update(arrays["bands"].tolist())
            if "latency" in arrays:
                table.latencies[model] = float(arrays["latency"])
            if "pictures" in arrays:
                table.sample_predictions.setdefault(model, arrays)


def _measure_latency(model: Fused, context: AnalysisContext[EmptyConfig]) -> np.ndarray:
    """Returns the seconds per example for a batch that is on the devices: the minimum of 3."""
    batch_size = choose_batch_size(context.test_split, context.study.batch_size)
    indices, batch = next(iterate_device_batches(context.test_split, batch_size))
    inference.clear_inference_cache()  # A full cache would slow down the models timed last.
    durations = timeit.repeat(
        lambda: inference.compute_logits(model, batch.images).block_until_ready(),
        number=1,
        repeat=3,
    )
    return np.array(min(durations) / len(indices))


def _predict_sample_tiles(
    model: Fused, context: AnalysisContext[EmptyConfig]
) -> dict[str, np.ndarray]:
    """Returns the thumbnails (`pictures`), labels (`truths`) and predictions of a few tiles."""
    dataset = context.study.dataset
    batch_size = choose_batch_size(context.test_split, context.study.batch_size)
    ids = thumbnails.select_representative_tiles(dataset, "test", _SAMPLE_TILE_COUNT)
    sample_split = dataclasses.replace(context.test_split, ids=ids)
    labels: list[np.ndarray] = []
    predictions: list[np.ndarray] = []
    for _, batch in iterate_device_batches(sample_split, batch_size):
        logits, valid, batch_labels = sharding.gather_to_host(
            (inference.compute_logits(model, batch.images), batch.valid, batch.labels)
        )
        labels.extend(batch_labels)
        predictions.extend(np.where(valid, dataset.task.predict_labels(logits), IGNORED))
    return {
        "pictures": thumbnails.render_examples(dataset, ids),
        "truths": thumbnails.downsample_arrays(labels[: len(ids)]).astype(np.int16),
        "predictions": thumbnails.downsample_arrays(predictions[: len(ids)]).astype(np.int16),
    }
