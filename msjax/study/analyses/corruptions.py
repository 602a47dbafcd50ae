"""The `corruptions` analysis: scores under each corruption, severity and band target.

A target is a named set of bands: a group, a single band or `all`. A condition is one combination of
target, corruption and severity. A run is one model with one training seed. The stored array
`tallies` contains class counts: the true positives, labels and predictions of each class, for each
cluster of examples (usually a scene).
"""

import collections
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Annotated

import jax
import numpy as np
from pydantic import Field

from msjax.analysis import corruption_sweep
from msjax.analysis.conditions import Condition
from msjax.analysis.intervals import RATIO_RANGE, RELATIVE_DROP_RANGE
from msjax.analysis.statistics import Statistic
from msjax.core.bands import RGB, Band
from msjax.core.config_fields import COMMA_SEPARATED, Names, config_section
from msjax.corruptions.registry import (
    CORRUPTION_SETS,
    CORRUPTIONS,
    FAMILIES,
    SEVERITIES,
    expand_corruption_names,
)
from msjax.models import serialization
from msjax.models.metadata import ModelMetadata
from msjax.study import thumbnails
from msjax.study.analyses.base import (
    Additive,
    Analysis,
    AnalysisContext,
    RunCounts,
    StudyContext,
    validate_choices,
)
from msjax.study.analyses.corruption_conditions import select_for_model, select_for_study
from msjax.study.analyses.corruption_summary import SweepScores, summarize_sweep
from msjax.study.counts_format import Counts
from msjax.study.plan import Run
from msjax.study.score_table import ScoreTable, StudyInfo
from msjax.study.scores import MetricKey, Scores, score_class_counts
from msjax.study.targets import BandTargets

# The `analysis` column of the means, and the `condition` column of the mean of all corruptions.
CORRUPTION_SUMMARY = "corruption_summary"
ALL_CORRUPTIONS = "mean"

_RANDOM_SEED = 1
# The approximate number of pixels, over all runs and conditions, evaluated between two saves.
_PIXELS_BETWEEN_SAVES = 2**29
_GALLERY = "gallery"
# `share_lost` is the relative score drop: (clean - corrupted) / clean.
_METRIC_RANGES = {"share_lost": RELATIVE_DROP_RANGE, "corruption_error": RATIO_RANGE}

_Severity = Annotated[int, Field(ge=1, le=5)]


@config_section
class CorruptionSweepConfig:
    """The corruption sweep. Without `bands`, it corrupts each group alone, and all bands."""

    names: Annotated[Names, Additive()] = (
        "gaussian_noise",
        "shot_noise",
        "impulse_noise",
        "defocus_blur",
        "fog",
        "contrast",
        "haze",
        "striping",
    )
    severities: Annotated[tuple[_Severity, ...], COMMA_SEPARATED, Additive()] = SEVERITIES
    bands: Annotated[Names, Additive()] = ()
    warp_labels: bool = True
    original_elastic: bool = False


class CorruptionAnalysis(Analysis[CorruptionSweepConfig]):
    """Evaluates each model on corrupted test examples."""

    name = "corruptions"
    config_type = CorruptionSweepConfig
    is_default = True
    extra_result_names = (CORRUPTION_SUMMARY,)
    metric_ranges = _METRIC_RANGES
    thumbnail_names = (_GALLERY,)

    def validate_config(self, config: CorruptionSweepConfig) -> None:
        """Rejects unknown corruptions."""
        choices = (*CORRUPTION_SETS, *CORRUPTIONS)
        validate_choices(config.names, choices, key="corruptions.names", kind="corruption")

    def validate_targets(self, config: CorruptionSweepConfig, targets: BandTargets) -> None:
        """Rejects unknown groups and bands."""
        targets.validate_names(config.bands, "corruptions.bands")

    def list_conditions(
        self, config: CorruptionSweepConfig, study: StudyContext
    ) -> list[Condition]:
        """Returns each combination of target, corruption and severity that changes a band."""
        targets = study.plan.targets
        combinations = itertools.product(
            targets.resolve_names(config.bands, "corruptions.bands"),
            expand_corruption_names(config.names),
            config.severities,
        )
        conditions = list(itertools.starmap(Condition, combinations))
        return select_for_study(conditions, targets.bands_by_name, study.reader_version)

    def filter_conditions(
        self, conditions: Sequence[Condition], run: Run, study: StudyContext
    ) -> Sequence[Condition]:
        """Returns the conditions that apply to the bands of the run's model."""
        metadata = serialization.read_metadata(study.workdir.get_model_directory(run))
        return select_for_model(conditions, study.plan.targets.bands_by_name, metadata.bands)

    def get_batching_key(self, run: Run, metadata: ModelMetadata) -> Hashable:
        """Returns a constant, since all models share the corrupted images."""
        return None

    def list_extra_bands(self, dataset_bands: Sequence[Band]) -> list[Band]:
        """Returns the RGB bands, since the corruption of one can depend on the other two."""
        return [band for band in dataset_bands if any(map(band.has_name, RGB))]

    def compute_counts(
        self, context: AnalysisContext[CorruptionSweepConfig], conditions: Sequence[Condition]
    ) -> Iterator[Mapping[Run, Counts]]:
        """Yields class counts in chunks, so that a long sweep survives repeated preemption."""
        info = context.test_split.info
        pixel_count = len(context.runs) * info.example_count * math.prod(info.image_shape)
        names = _list_corruption_names(conditions)
        chunk_count = math.ceil(pixel_count * len(conditions) / _PIXELS_BETWEEN_SAVES)
        for chunk_names in np.array_split(names, min(chunk_count, len(names))):
            sweeps = corruption_sweep.sweep_corruptions(
                jax.random.key(_RANDOM_SEED),
                context.models,
                context.test_split,
                [condition for condition in conditions if condition.name in chunk_names],
                context.target_channels,
                context.bands,
                warp_labels=context.config.warp_labels,
                original_elastic=context.config.original_elastic,
                batch_size=context.study.batch_size,
            )
            yield {
                run: {condition: {"tallies": counts} for condition, counts in sweep.items()}
                for run, sweep in zip(context.runs, sweeps, strict=True)
            }

    def write_thumbnails(
        self, config: CorruptionSweepConfig, conditions: Sequence[Condition], study: StudyContext
    ) -> None:
        """Adds the corruptions of `conditions` to the gallery of corrupted examples."""
        stored_names = list(map(str, study.workdir.read_thumbnails(_GALLERY).get("names", ())))
        names = list(dict.fromkeys([*stored_names, *_list_corruption_names(conditions)]))
        if names != stored_names:
            gallery = thumbnails.render_corruption_gallery(
                study.dataset, names, original_elastic=config.original_elastic
            )
            study.workdir.write_thumbnails(_GALLERY, gallery)

    def compute_scores(self, stored: RunCounts, study: StudyInfo) -> Scores:
        """Yields the scores under each condition."""
        for condition, arrays in stored.counts.items():
            key = MetricKey(stored.run.model, self.name, condition, "")
            yield from score_class_counts(key, arrays["tallies"], study.data)

    def add_summaries(self, table: ScoreTable, config: CorruptionSweepConfig) -> None:
        """Adds the mean scores. To be comparable, they use only conditions that all runs have."""
        sweeps: dict[Run, dict[Condition, Statistic]] = collections.defaultdict(dict)
        for key, seed_scores in table.scores.items():
            if key.analysis == self.name and key.metric == table.metric:
                for seed, score in seed_scores.items():
                    sweeps[Run(key.model, seed)][key.condition] = score
        common_conditions = []
        for condition in table.list_conditions(self.name):
            if all(condition in sweep for sweep in sweeps.values()):
                common_conditions.append(condition)
            else:
                table.incomplete_corruptions.append(condition)

        families = {**FAMILIES, ALL_CORRUPTIONS: None}
        for run, sweep in sweeps.items():
            scores = SweepScores(
                clean=table.scores[table.get_clean_key(run.model)][run.seed],
                corrupted={condition: sweep[condition] for condition in common_conditions},
            )
            reference = _get_reference_scores(table, sweeps, run.seed)
            for condition, metric, score in summarize_sweep(
                scores, reference, families, table.metric
            ):
                key = MetricKey(run.model, CORRUPTION_SUMMARY, condition, metric)
                table.add_score(key, run.seed, score)

    def is_exact(self, key: MetricKey, table: ScoreTable) -> bool:
        """Returns whether the score of `key` is constant by construction.

        The reference model's corruption errors are 1, and corrupting bands that a model does not
        read changes its score by 0.
        """
        model, target = key.model, key.condition.bands
        if key.metric.endswith("corruption_error") and target == "all":
            return model == table.reference_model
        is_change = key.metric in ("share_lost", "relative_corruption_error")
        return is_change and not table.reads_target(model, target)


def _list_corruption_names(conditions: Sequence[Condition]) -> list[str]:
    return list(dict.fromkeys(condition.name for condition in conditions))


def _get_reference_scores(
    table: ScoreTable, sweeps: Mapping[Run, Mapping[Condition, Statistic]], seed: int
) -> SweepScores:
    """Returns the reference model's scores for `seed`, or else for its first seed.

    Matching the seed makes the reference model's corruption errors exactly 1.
    """
    model = table.reference_model
    clean_scores = table.scores[table.get_clean_key(model)]
    reference_seed = seed if Run(model, seed) in sweeps else min(clean_scores)
    return SweepScores(clean_scores[reference_seed], sweeps.get(Run(model, reference_seed), {}))
