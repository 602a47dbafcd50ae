"""Loads a study's stored counts as scores, and estimates their confidence intervals.

A run is one model with one training seed. Counts are the arrays that an analysis stores, from which
its scores are computed. Clean counts are those on unperturbed test examples. A condition is one
(bands, name, level) combination that a model is scored under.
"""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from msjax.analysis import intervals, statistics
from msjax.analysis.conditions import Condition
from msjax.analysis.intervals import Estimate
from msjax.analysis.statistics import Statistic
from msjax.core.errors import UserError
from msjax.models import serialization
from msjax.models.metadata import ModelMetadata
from msjax.study import result_tables
from msjax.study.analyses import band_selection, registry
from msjax.study.analyses.base import Analysis, RunCounts
from msjax.study.layout import SOFT_MODEL_DIRECTORY
from msjax.study.manifest import StudyManifest
from msjax.study.plan import FUSED_MODELS, Run
from msjax.study.result_tables import ResultRow
from msjax.study.score_table import CLEAN_ANALYSIS, ScoreTable
from msjax.study.scores import MetricKey
from msjax.study.workdir import Workdir
from msjax.training import history

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class StudyScores(ScoreTable):
    """Every stored result of a study, whichever command computed it.

    Attributes:
        manifest: The study's config and dataset.
        model_metadata: The metadata of each model whose directory still exists.
        histories: For each model and seed, one row of `history.COLUMNS` for each epoch.
        migrated_analyses: The analyses whose counts, of format version 1, support no interval.
        unregistered_analyses: For each run, the analyses that have counts but are not registered,
            and so have no scores here.
        analyses: The analysis that writes each value of `MetricKey.analysis`.
    """

    manifest: StudyManifest
    model_metadata: dict[str, ModelMetadata] = dataclasses.field(default_factory=dict)
    histories: dict[str, list[np.ndarray]] = dataclasses.field(default_factory=dict)
    migrated_analyses: set[str] = dataclasses.field(default_factory=set)
    unregistered_analyses: dict[Run, set[str]] = dataclasses.field(default_factory=dict)
    analyses: dict[str, Analysis] = dataclasses.field(
        default_factory=registry.get_analyses_by_result_name
    )

    @classmethod
    def from_workdir(cls, workdir: Workdir) -> Self:
        """Scores the counts that are stored in `workdir`.

        Raises:
            UserError: If there are no results, counts are corrupt, or clean counts are missing.
        """
        table = cls(workdir.read_manifest())
        model_order = [*table.manifest.groups, *FUSED_MODELS, "all"]
        ranks = {model: rank for rank, model in enumerate(model_order)}
        runs = sorted(workdir.list_runs("counts"), key=lambda run: ranks.get(run.model, len(ranks)))
        for run in runs:
            table._add_run(run, workdir)
        if not table.models:
            raise UserError(
                f"`workdir={workdir.root}` contains no results. Run the evaluate stage first.",
                key="workdir",
                path=workdir.root,
            )
        for analysis in registry.get_analyses().values():
            analysis.add_summaries(table, table.manifest.settings.get_section(analysis))
        table._mark_exact_scores()
        if names := set().union(*table.unregistered_analyses.values()):
            _log.warning(
                "These analyses have stored counts but are not registered: %s. Their counts, "
                "settings and existing CSV rows are preserved, but not updated.",
                ", ".join(sorted(names)),
            )
        return table

    def _add_run(self, run: Run, workdir: Workdir) -> None:
        analyses = registry.get_analyses()
        # A concurrent job writes the clean counts first. Reading them last guarantees that they are
        # present whenever any other counts are.
        counts_by_name = {name: workdir.read_counts(run, name) for name in reversed([*analyses])}
        clean_arrays = counts_by_name[CLEAN_ANALYSIS].get(Condition(), {})
        for name, analysis in analyses.items():
            stored = RunCounts(run, counts_by_name[name], clean_arrays)
            if stored.counts and not clean_arrays and not analysis.defines_models:
                path = workdir.get_counts_path(run, CLEAN_ANALYSIS)
                raise UserError(
                    f"{path} is missing. Run the evaluate stage with {run.model} in models to "
                    "recompute it.",
                    path=path,
                )
            if stored.counts:
                for key, score in analysis.compute_scores(stored, self.manifest):
                    self.add_score(key, run.seed, score)
            analysis.collect_arrays(self, stored)
            if self._is_migrated_without_intervals(analysis, stored):
                self.migrated_analyses.add(name)
        if clean_arrays:
            self._add_model_files(run.model, workdir.get_model_directory(run))
        self.unregistered_analyses[run] = workdir.list_stored_analyses(run).difference(analyses)

    def _is_migrated_without_intervals(self, analysis: Analysis, stored: RunCounts) -> bool:
        """Returns whether the dataset allows intervals, but migrated version 1 counts do not."""
        return self.manifest.data.test_scenes >= statistics.MIN_SCENE_COUNT and any(
            len(arrays.get("tallies", ())) == 1 or not analysis.has_interval_arrays(arrays)
            for arrays in stored.counts.values()
        )

    def _add_model_files(self, model: str, model_directory: Path) -> None:
        if model_directory.exists():
            self.model_metadata.setdefault(model, serialization.read_metadata(model_directory))
        if (model_directory / history.FILE_NAME).exists():
            phases = [history.read_history(model_directory)]
            if (soft_directory := model_directory / SOFT_MODEL_DIRECTORY).exists():
                # A band selector's first phase. Row 0 has only the initial band positions.
                phases.insert(0, history.read_history(soft_directory)[1:])
            rows = np.vstack([phase[:, : len(history.COLUMNS)] for phase in phases])
            self.histories.setdefault(model, []).append(rows)

    def _mark_exact_scores(self) -> None:
        for key, seed_scores in self.scores.items():
            if self.analyses[key.analysis].is_exact(key, self):
                seed_scores |= {seed: score.as_exact() for seed, score in seed_scores.items()}

    @property
    def validation_shortfalls(self) -> dict[Condition, Estimate]:
        """For each k, the validation score with all bands minus that with k learned bands."""
        return band_selection.estimate_score_drops(self)

    @property
    def minimal_band_subset(self) -> Condition | None:
        """The condition with the fewest learned bands that is within `selection.tolerance`."""
        return band_selection.find_minimal_subset(self, self.manifest.settings.selection.tolerance)

    def estimate_mean(self, key: MetricKey) -> Estimate:
        """Returns the mean over seeds with an interval over seeds and scenes; NaN if missing."""
        if key not in self.scores:
            return Estimate(np.nan)
        return self._estimate_mean(key, self.scores[key].values())

    def estimate_seed(self, key: MetricKey, seed: int) -> Estimate:
        """Returns the score of one seed, with an interval over scenes."""
        return self._estimate_mean(key, [self.scores[key][seed]])

    def _estimate_mean(self, key: MetricKey, seed_scores: Iterable[Statistic]) -> Estimate:
        analysis = self.analyses[key.analysis]
        metric_range = analysis.get_metric_range(key.metric, self.manifest.data.task)
        return intervals.estimate_mean(seed_scores, metric_range)

    def estimate_difference(
        self, first_key: MetricKey, second_key: MetricKey, comparison_count: float = 1
    ) -> Estimate:
        """Returns the first score minus the second, as one of `comparison_count` comparisons.

        The interval is paired by scene, and also by seed if both scores are of the same runs.
        """
        first, second = self.scores[first_key], self.scores[second_key]
        same_runs = (
            first_key.model == second_key.model
            and not self.analyses[first_key.analysis].defines_models
            and not self.analyses[second_key.analysis].defines_models
            and list(first) == list(second)
        )
        return intervals.estimate_difference(
            list(first.values()),
            list(second.values()),
            comparison_count=comparison_count,
            same_runs=same_runs,
        )

    def write_tables(self, output_directory: Path) -> None:
        """Writes results.csv, with a row for each seed, and summary.csv, with their means.

        The existing rows of analyses that are no longer registered are preserved.
        """
        tables = (
            (output_directory / "results.csv", "seed", self._iterate_seed_rows()),
            (output_directory / "summary.csv", "seeds", self._iterate_mean_rows()),
        )
        for path, seed_column, rows in tables:
            preserved_rows = result_tables.read_unregistered_rows(
                path, self.analyses.keys(), self.unregistered_analyses
            )
            result_tables.write_table(path, seed_column, [*rows, *preserved_rows])

    def _iterate_seed_rows(self) -> Iterator[ResultRow]:
        for key, seed_scores in self.scores.items():
            for seed in seed_scores:
                yield self._create_row(key, [seed], seed, self.estimate_seed(key, seed))

    def _iterate_mean_rows(self) -> Iterator[ResultRow]:
        for key, seed_scores in self.scores.items():
            seeds = list(seed_scores)
            yield self._create_row(key, seeds, len(seeds), self.estimate_mean(key))

    def _create_row(
        self, key: MetricKey, seeds: Sequence[int], seed_cell: int, estimate: Estimate
    ) -> ResultRow:
        level = key.condition.level
        return ResultRow(
            model=key.model,
            seed=seed_cell,
            analysis=key.analysis,
            bands=self.analyses[key.analysis].format_bands(key, seeds, self),
            condition=key.condition.name,
            level="" if level is None else f"{level:g}",
            metric=key.metric,
            value=float(estimate),
            low=estimate.low,
            high=estimate.high,
            class_name=key.label,
        )
