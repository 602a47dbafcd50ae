"""The interface of an analysis, and what a study passes to it.

A study calls the methods of `Analysis` in the order in which they are defined: it validates the
config, lists the conditions, computes and stores the missing counts, and later scores the stored
counts without the data or the models. A subclass implements the three abstract methods.

A run is one model with one training seed. A condition is one (bands, name, level) combination that
a model is scored under. Counts are the arrays that an analysis stores, from which its scores are
computed. A target is a named set of bands: a group, a single band or `all`. The main models are
those of the config keys `models` and `imported`.
"""

import abc
import dataclasses
import types
import typing
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msjax.analysis.conditions import ChannelGroups, Condition
from msjax.analysis.intervals import IOU_RANGE, PROPORTION_RANGE, UNBOUNDED_RANGE, MetricRange
from msjax.core.bands import Band
from msjax.core.config_fields import config_section
from msjax.core.errors import make_unknown_name_error
from msjax.core.predictor import Fused
from msjax.core.types import Task
from msjax.data.dataset import DatasetSplit, DecodedDataset
from msjax.models.metadata import ModelMetadata
from msjax.study.counts_format import Counts
from msjax.study.layout import WorkdirLayout
from msjax.study.plan import Plan, Run
from msjax.study.score_table import ScoreTable, StudyInfo
from msjax.study.scores import CLASS_PREFIX, Arrays, MetricKey, Scores
from msjax.study.targets import BandTargets


@dataclasses.dataclass(frozen=True)
class Additive:
    """Marks a config field that may change after results are stored: `Annotated[int, Additive()]`.

    Such a field only selects which conditions are computed, or only affects scoring. A study
    rejects a change of any other field once the analysis has stored counts.

    Attributes:
        only_from: If not empty, the field may change only from one of these stored values.
    """

    only_from: tuple[Hashable, ...] = ()


@config_section
class EmptyConfig:
    """The config section of an analysis that has no settings."""


@dataclasses.dataclass(frozen=True)
class StudyContext:
    """The inputs that are common to all analyses and runs.

    Attributes:
        dataset: The decoded dataset.
        plan: The band groups, and the runs of this job.
        workdir: The paths of the study's models.
        batch_size: `analysis_batch_size`; None selects it by the image size.
        reader_version: `data.reader_version`, the version of the rules for reading the data.
    """

    dataset: DecodedDataset
    plan: Plan
    workdir: WorkdirLayout
    batch_size: int | None
    reader_version: int


@dataclasses.dataclass(frozen=True)
class AnalysisContext[ConfigType]:
    """A batch of runs with the same conditions left to compute, their models and the test data.

    Attributes:
        config: The config section of the analysis.
        study: The inputs that are common to all runs.
        runs: The runs, which have the same `Analysis.get_batching_key`.
        models: The model of each run, on every device. Each takes images of `bands`.
        bands: The bands that any of the models reads, and `Analysis.list_extra_bands`.
        test_split: The test examples, with `bands` as channels.
        target_channels: The channel indices of each value of `Condition.bands`.
    """

    config: ConfigType
    study: StudyContext
    runs: Sequence[Run]
    models: Sequence[Fused]
    bands: tuple[Band, ...]
    test_split: DatasetSplit
    target_channels: ChannelGroups


class RunCounts(NamedTuple):
    """What one analysis has stored for one run.

    Attributes:
        run: The model and seed.
        counts: The named arrays of each condition.
        clean_arrays: The arrays of the `clean` analysis; empty unless the run is of a main model.
    """

    run: Run
    counts: Counts
    clean_arrays: Arrays


class Analysis[ConfigType = Any](abc.ABC):
    """One analysis of a study: its config, conditions, computation and scores.

    Attributes:
        name: Its name in `analyses` and results.csv, and that of its config section and files.
        config_type: Its config section: a `config_section` class whose fields all have defaults.
        is_default: Whether it runs if `analyses` is not set.
        is_required: Whether it runs even if `analyses` omits it.
        defines_models: Whether it evaluates the models of `list_models` instead of the main ones.
            Scores of such an analysis are never paired by seed.
        extra_result_names: The values other than `name` that it writes in the `analysis` column.
        metric_ranges: The range of each metric, without `class_`, which bounds its intervals.
        thumbnail_names: The thumbnails that `write_thumbnails` stores. They are deleted while the
            analysis has no counts, since its settings may then change.
        interval_array: The name of a stored array that confidence intervals require, if counts of
            format version 1 do not contain it.
    """

    name: str
    config_type: type[ConfigType]
    is_default: bool
    is_required: bool = False
    defines_models: bool = False
    extra_result_names: tuple[str, ...] = ()
    metric_ranges: Mapping[str, MetricRange] = types.MappingProxyType({})
    thumbnail_names: tuple[str, ...] = ()
    interval_array: str | None = None

    # Validation. These methods run before any training, even if the analysis is not enabled.

    def validate_config(self, config: ConfigType) -> None:  # noqa: B027
        """Raises `UserError` for settings that are invalid for any dataset."""

    def validate_targets(self, config: ConfigType, targets: BandTargets) -> None:  # noqa: B027
        """Raises `UserError` for settings that name missing bands or groups, before decoding."""

    def validate_dataset(self, config: ConfigType, study: StudyContext) -> None:  # noqa: B027
        """Raises `UserError` for settings that are invalid for the decoded dataset."""

    # Compatibility with stored results.

    def list_fixed_fields(self, stored_config: ConfigType) -> list[str]:
        """Returns the config fields that must not change: all that are not marked `Additive`."""
        annotations = typing.get_type_hints(self.config_type, include_extras=True)
        fixed_fields = []
        for field in dataclasses.fields(self.config_type):  # type: ignore[arg-type]
            stored_value = getattr(stored_config, field.name)
            is_additive = any(
                not marker.only_from or stored_value in marker.only_from
                for marker in getattr(annotations[field.name], "__metadata__", ())
                if isinstance(marker, Additive)
            )
            if not is_additive:
                fixed_fields.append(field.name)
        return fixed_fields

    def uses_all_groups(self, config: ConfigType) -> bool:
        """Returns whether a new band group would change the stored results."""
        return False

    def has_interval_arrays(self, arrays: Arrays) -> bool:
        """Returns whether a condition's arrays support intervals. If not, it is recomputed."""
        return self.interval_array is None or self.interval_array in arrays

    # Planning.

    def list_models(self, config: ConfigType, targets: BandTargets) -> dict[str, str]:
        """Returns the models to train and evaluate if `defines_models`, each with its method."""
        return {}

    @abc.abstractmethod
    def list_conditions(self, config: ConfigType, study: StudyContext) -> Iterable[Condition]:
        """Returns the conditions to compute for each run. Each is stored separately."""

    def filter_conditions(
        self, conditions: Sequence[Condition], run: Run, study: StudyContext
    ) -> Iterable[Condition]:
        """Returns those of the missing `conditions` that can be computed for `run` now."""
        return conditions

    def is_cross_run(self, condition: Condition) -> bool:
        """Returns whether a condition needs another run, which a concurrent job may be training."""
        return False

    # Computation. Every process of a distributed study calls these, except `write_thumbnails`.

    def get_batching_key(self, run: Run, metadata: ModelMetadata) -> Hashable:
        """Returns a key that is equal for the runs that can share computation in one context."""
        return run

    def list_extra_bands(self, dataset_bands: Sequence[Band]) -> Sequence[Band]:
        """Returns the bands that the images must contain even if no model reads them."""
        return ()

    @abc.abstractmethod
    def compute_counts(
        self, context: AnalysisContext[ConfigType], conditions: Sequence[Condition]
    ) -> Iterator[Mapping[Run, Counts]]:
        """Yields the arrays of `conditions` for each of `context.runs`.

        Each yielded value is stored at once, so a long computation can yield it in chunks. The
        arrays of a run must not depend on which other runs or conditions are computed with it.
        """

    def write_thumbnails(  # noqa: B027
        self, config: ConfigType, conditions: Sequence[Condition], study: StudyContext
    ) -> None:
        """Stores the missing `thumbnail_names`, on the primary process."""

    # Scoring.

    @abc.abstractmethod
    def compute_scores(self, stored: RunCounts, study: StudyInfo) -> Scores:
        """Yields the key and statistic of each score of one run, whose counts are not empty."""

    def collect_arrays(self, table: ScoreTable, stored: RunCounts) -> None:  # noqa: B027
        """Adds to `table` what the report shows of one run's counts, which may be empty."""

    def add_summaries(self, table: ScoreTable, config: ConfigType) -> None:  # noqa: B027
        """Adds the scores that depend on several runs, after all runs are scored."""

    def is_exact(self, key: MetricKey, table: ScoreTable) -> bool:
        """Returns whether a score is fixed by construction, so that its interval has no width."""
        return False

    def get_metric_range(self, metric: str, task: Task) -> MetricRange:
        """Returns the range of a metric: by `metric_ranges`, or else by the end of its name."""
        name = metric.removeprefix(CLASS_PREFIX)
        if name in self.metric_ranges:
            return self.metric_ranges[name]
        if name.endswith("accuracy"):
            return PROPORTION_RANGE
        return IOU_RANGE if name.endswith("iou") else UNBOUNDED_RANGE

    def format_bands(self, key: MetricKey, seeds: Sequence[int], table: ScoreTable) -> str:
        """Returns the `bands` cell of the CSV row that describes these seeds."""
        return key.condition.bands


def validate_choices(names: Iterable[str], choices: Sequence[str], *, key: str, kind: str) -> None:
    """Raises `UserError` for the config `key` if one of `names` is not in `choices`.

    `kind` is the noun for a name in the error message, such as `attack`.
    """
    for name in names:
        if name not in choices:
            raise make_unknown_name_error(key, kind, name, choices)
