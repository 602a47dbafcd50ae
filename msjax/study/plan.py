"""The models and training runs of a study. `planning` derives them from a config."""

import dataclasses
from typing import NamedTuple, Self

from msjax.core.bands import Band
from msjax.study.model_variant import ModelVariant
from msjax.study.targets import BandTargets

# The models that fuse all band groups: in one encoder (`early`), or with one encoder each (`late`).
FUSED_MODELS = ("early", "late")

# The bands of each encoder branch of a model.
type Fusion = tuple[tuple[Band, ...], ...]


class Run(NamedTuple):
    """One model with one training seed."""

    model: str
    seed: int

    def __str__(self) -> str:
        """Returns the name of the run's directories."""
        return f"{self.model}-seed{self.seed}"

    @property
    def variant(self) -> ModelVariant | None:
        """The model's band reduction, if it has one."""
        return ModelVariant.parse(self.model)


def get_source_run(run: Run) -> Run:
    """Returns the run that determines the bands of `run`.

    That is `run` itself, except for a `refit` model, which reuses the bands of an `ilfs` model.
    """
    source = run.variant.band_source if run.variant else None
    return Run(source.name, run.seed) if source else run


@dataclasses.dataclass(frozen=True)
class Plan:
    """The work that a config requests, whether or not it is complete.

    Attributes:
        targets: The dataset's bands and their groups.
        fusions: The bands of each model's branches. For a `ModelVariant`, before the reduction.
        imported: The directory of each model that was trained elsewhere.
        models: The main models: those of the config keys `models` and `imported`.
        analysis_models: The result of `Analysis.list_models`, for each analysis that defines them.
        runs: Every run, each after the run that it depends on.
    """

    targets: BandTargets
    fusions: dict[str, Fusion]
    imported: dict[str, str]
    models: tuple[str, ...]
    analysis_models: dict[str, dict[str, str]]
    runs: tuple[Run, ...]

    def list_runs(self, analysis_name: str) -> list[Run]:
        """Returns the runs that an analysis evaluates."""
        models = self.analysis_models.get(analysis_name, self.models)
        return [run for run in self.runs if run.model in models]

    def select_shard(self, job_index: int, job_count: int) -> Self:
        """Returns the plan of one job of a job array. A run and its dependency share a job."""
        source_runs = list(dict.fromkeys(map(get_source_run, self.runs)))[job_index::job_count]
        runs = tuple(run for run in self.runs if get_source_run(run) in source_runs)
        return dataclasses.replace(self, runs=runs)
