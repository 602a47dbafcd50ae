"""The table of a study's scores, which its analyses fill and query.

A condition is one (bands, name, level) combination that a model is scored under. A `Statistic` is a
score with the data for its confidence interval.
"""

import dataclasses
from typing import Protocol

import numpy as np

from msjax.analysis.conditions import Condition
from msjax.analysis.statistics import Statistic
from msjax.study.counts_format import Counts
from msjax.study.dataset_summary import DatasetSummary
from msjax.study.scores import Arrays, MetricKey
from msjax.study.selected_bands import SelectedBands
from msjax.study.targets import BAND_PREFIX

# The analysis whose scores all others are relative to.
CLEAN_ANALYSIS = "clean"


class StudyInfo(Protocol):
    """The part of `StudyManifest` that scoring depends on."""

    @property
    def data(self) -> DatasetSummary:
        """The summary of the dataset."""

    @property
    def groups(self) -> dict[str, tuple[str, ...]]:
        """The band names of each group."""


@dataclasses.dataclass(frozen=True)
class ScoreTable:
    """Every score of a study, and the stored arrays that the report shows beside them.

    Attributes:
        manifest: The study's dataset and groups.
        scores: The statistic of each key and seed, in the row order of the CSV files.
        model_bands: The bands that any seed of each model reads.
        confusion_matrices: Each model's confusion matrix, summed over its seeds.
        latencies: Each model's inference time in seconds per example of a batch.
        sample_predictions: Test tiles with the predictions of each segmenter's first seed.
        attack_counts: The stored attack arrays of each model's first seed.
        selected_bands: The bands of each model and condition of the `selection` analysis.
        incomplete_corruptions: The conditions that only some models or seeds have. Means omit them.
    """

    manifest: StudyInfo
    scores: dict[MetricKey, dict[int, Statistic]] = dataclasses.field(default_factory=dict)
    model_bands: dict[str, set[str]] = dataclasses.field(default_factory=dict)
    confusion_matrices: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    latencies: dict[str, float] = dataclasses.field(default_factory=dict)
    sample_predictions: dict[str, Arrays] = dataclasses.field(default_factory=dict)
    attack_counts: dict[str, Counts] = dataclasses.field(default_factory=dict)
    selected_bands: dict[tuple[str, Condition], SelectedBands] = dataclasses.field(
        default_factory=dict
    )
    incomplete_corruptions: list[Condition] = dataclasses.field(default_factory=list)

    @property
    def models(self) -> list[str]:
        """The models that have clean scores."""
        return list(self.confusion_matrices)

    @property
    def reference_model(self) -> str:
        """The model that corruption errors are relative to: the first, by default `rgb`."""
        return self.models[0]

    @property
    def metric(self) -> str:
        """The name of the metric by which models are compared."""
        return self.manifest.data.task.metric.name

    @property
    def metric_name(self) -> str:
        """The display name of `metric`."""
        return self.manifest.data.task.metric.display_name

    @property
    def class_metric(self) -> str:
        """The name of the per-class counterpart of `metric`."""
        return self.manifest.data.task.class_metric.name

    @property
    def class_metric_name(self) -> str:
        """The display name of `class_metric`."""
        return self.manifest.data.task.class_metric.display_name

    def add_score(self, key: MetricKey, seed: int, score: Statistic) -> None:
        """Adds the score of one seed."""
        self.scores.setdefault(key, {})[seed] = score

    def reads_target(self, model: str, target: str) -> bool:
        """Returns whether `model` reads any band of `target`: a group, a single band or `all`."""
        band_names = self.manifest.groups.get(target, [target.removeprefix(BAND_PREFIX)])
        return target == "all" or not self.model_bands[model].isdisjoint(band_names)

    def get_clean_key(self, model: str) -> MetricKey:
        """Returns the key of a model's primary metric on unperturbed examples."""
        return MetricKey(model, CLEAN_ANALYSIS, Condition(), self.metric)

    def list_conditions(self, analysis_name: str) -> list[Condition]:
        """Returns the conditions that have a score under `analysis_name` for any model."""
        keys = (key for key in self.scores if key.analysis == analysis_name)
        return list(dict.fromkeys(key.condition for key in keys))

    def compute_mean(self, key: MetricKey) -> float:
        """Returns the mean of a score over its seeds, without an interval."""
        return float(np.mean([score.value for score in self.scores[key].values()]))
