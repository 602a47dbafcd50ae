"""The `perceptual` analysis: the permutation importance of each band group and each band.

The name is that of the perceptual score: the drop in a model's score when one input is permuted
between test examples. A run is one model with one training seed. A condition names the permuted
group or band.
"""

import collections
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Annotated

import jax
import numpy as np
from pydantic import Field

from msjax.analysis import permutation, scoring
from msjax.analysis.conditions import Condition
from msjax.analysis.intervals import DROP_RANGE, RELATIVE_DROP_RANGE, MetricRange
from msjax.analysis.perceptual import compute_perceptual_statistics
from msjax.core.config_fields import config_section
from msjax.core.types import Task
from msjax.models.metadata import ModelMetadata
from msjax.study.analyses.base import Additive, Analysis, AnalysisContext, RunCounts, StudyContext
from msjax.study.counts_format import Counts
from msjax.study.plan import Run
from msjax.study.score_table import ScoreTable, StudyInfo
from msjax.study.scores import CLASS_PREFIX, MetricKey, Scores, score_each_class

_RANDOM_SEED = 0
# The absolute scores, before and after permutation. All other metrics derive from their difference.
_SCORE_METRICS = ("clean", "shuffled")
_METRIC_RANGES = {"drop": DROP_RANGE, "model_normalized": RELATIVE_DROP_RANGE}


@config_section
class PerceptualConfig:
    """The number of permutations of each group, and of each single band; 0 omits the bands."""

    permutations: Annotated[int, Field(ge=1, le=1000)] = 10
    band_permutations: Annotated[int, Field(ge=0, le=1000), Additive(only_from=(0,))] = 3


class PerceptualAnalysis(Analysis[PerceptualConfig]):
    """Permutes some bands between test examples, and measures the drop in score."""

    name = "perceptual"
    config_type = PerceptualConfig
    is_default = True
    metric_ranges = _METRIC_RANGES
    interval_array = "by_donor"

    def list_conditions(self, config: PerceptualConfig, study: StudyContext) -> list[Condition]:
        """Returns a condition for each group, and then for each single band."""
        target_names = list(study.plan.targets.groups)
        if config.band_permutations:
            target_names.extend(study.plan.targets.band_labels.values())
        return [Condition(name) for name in target_names]

    def get_batching_key(self, run: Run, metadata: ModelMetadata) -> Hashable:
        """Returns the metadata, since the seeds of one model share their permuted inputs."""
        return metadata

    def compute_counts(
        self, context: AnalysisContext[PerceptualConfig], conditions: Sequence[Condition]
    ) -> Iterator[Mapping[Run, Counts]]:
        """Yields the class counts before (`clean`) and after (`shuffled`) permutation.

        Both are summed by the cluster, usually the scene, of the labeled example. `by_donor` sums
        the outcomes by the cluster that supplied the permuted bands.
        """
        config, study = context.config, context.study
        targets_by_count: dict[int, dict[str, Sequence[int]]] = collections.defaultdict(dict)
        for condition in conditions:
            is_group = condition.bands in study.plan.targets.groups
            count = config.permutations if is_group else config.band_permutations
            targets_by_count[count][condition.bands] = context.target_channels[condition.bands]

        counts: dict[Run, Counts] = {run: {} for run in context.runs}
        for permutation_count, targets in targets_by_count.items():
            results = permutation.count_permuted_outcomes(
                jax.random.key(_RANDOM_SEED),
                context.models,
                context.test_split,
                targets,
                permutation_count,
                study.batch_size,
            )
            for run, (clean, permuted, by_source) in zip(context.runs, results, strict=True):
                for name in targets:
                    counts[run][Condition(name)] = {
                        "clean": clean,
                        "shuffled": permuted[name],
                        "by_donor": by_source[name],
                    }
        yield counts

    def compute_scores(self, stored: RunCounts, study: StudyInfo) -> Scores:
        """Yields each metric overall and by class. Single bands have only `drop` by class."""
        majority_class = int(np.argmax(study.data.class_counts["train"]))
        for condition, arrays in stored.counts.items():
            scores_by_metric = compute_perceptual_statistics(
                arrays["clean"],
                arrays["shuffled"],
                arrays.get("by_donor"),
                majority_class,
                task=study.data.task,
            )
            for metric, scores in scores_by_metric.items():
                key = MetricKey(stored.run.model, self.name, condition, metric)
                yield key, scores[0]
                # There can be hundreds of single bands.
                if metric == "drop" or condition.bands in study.groups:
                    yield from score_each_class(key, scores[1:], study.data)

    def is_exact(self, key: MetricKey, table: ScoreTable) -> bool:
        """Returns whether `key` is a change for bands that the model does not read: exactly 0."""
        is_change = key.metric.removeprefix(CLASS_PREFIX) not in _SCORE_METRICS
        return is_change and not table.reads_target(key.model, key.condition.bands)

    def get_metric_range(self, metric: str, task: Task) -> MetricRange:
        """Returns the range of a metric, which for the absolute scores depends on the task."""
        if metric.removeprefix(CLASS_PREFIX) in _SCORE_METRICS:
            return scoring.get_score_range(task)
        return super().get_metric_range(metric, task)
