"""The `shapley` analysis: attributes a model's gain over permuted inputs to groups or bands.

The players are the band groups, with `other` for the ungrouped bands, or the single bands. The gain
is the clean score minus the score with all players permuted between examples. A run is one model
with one training seed.
"""

import logging
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Annotated, Literal

import jax
import numpy as np
from pydantic import Field

from msjax.analysis.conditions import Condition
from msjax.analysis.intervals import DROP_RANGE
from msjax.analysis.shapley import compute_gain, compute_shapley_statistics
from msjax.analysis.statistics import Statistic, create_point_statistic
from msjax.core.config_fields import config_section
from msjax.models.metadata import ModelMetadata
from msjax.study.analyses.base import Analysis, AnalysisContext, RunCounts, StudyContext
from msjax.study.counts_format import Counts
from msjax.study.plan import Run
from msjax.study.score_table import StudyInfo
from msjax.study.scores import Arrays, MetricKey, Scores, score_each_class
from msjax.study.targets import GROUPS_HINT

_log = logging.getLogger(__name__)

_RANDOM_SEED = 0
_METRIC_RANGES = {"value": DROP_RANGE, "gain": DROP_RANGE}


@config_section
class ShapleyConfig:
    """The kind of player, and the numbers of permutations per coalition and of player orders."""

    over: Literal["groups", "bands"] = "groups"
    permutations: Annotated[int, Field(ge=1, le=1000)] = 5
    orders: Annotated[int, Field(ge=4, le=256, multiple_of=2)] = 8


class ShapleyAnalysis(Analysis[ShapleyConfig]):
    """Computes Shapley values, with the bands outside a coalition permuted between examples."""

    name = "shapley"
    config_type = ShapleyConfig
    is_default = True
    metric_ranges = _METRIC_RANGES
    interval_array = "deviations"

    def uses_all_groups(self, config: ShapleyConfig) -> bool:
        """Returns whether the groups are the players, so that a new one changes every value."""
        return config.over == "groups"

    def list_conditions(self, config: ShapleyConfig, study: StudyContext) -> list[Condition]:
        """Returns a condition for each player: each band, or each group and `other`."""
        targets = study.plan.targets
        if config.over == "bands":
            return [Condition(label) for label in targets.band_labels.values()]
        if not targets.groups:
            _log.warning(
                "There are no groups for Shapley values, unless shapley.over=bands. %s", GROUPS_HINT
            )
            return []
        players = list(targets.groups)
        if targets.ungrouped_bands:
            players.append("other")
        return [Condition(player) for player in players]

    def get_batching_key(self, run: Run, metadata: ModelMetadata) -> Hashable:
        """Returns the metadata, since the seeds of one model share their permuted inputs."""
        return metadata

    def compute_counts(
        self, context: AnalysisContext[ShapleyConfig], conditions: Sequence[Condition]
    ) -> Iterator[Mapping[Run, Counts]]:
        """Yields the fields of each player's statistic."""
        values_by_run = compute_shapley_statistics(
            jax.random.key(_RANDOM_SEED),
            context.models,
            context.test_split,
            {condition.bands: context.target_channels[condition.bands] for condition in conditions},
            permutation_count=context.config.permutations,
            order_count=context.config.orders,
            unscored=context.study.dataset.excluded_classes,
            batch_size=context.study.batch_size,
        )
        yield {
            run: dict(zip(conditions, map(_pack_statistic, values), strict=True))
            for run, values in zip(context.runs, values_by_run, strict=True)
        }

    def compute_scores(self, stored: RunCounts, study: StudyInfo) -> Scores:
        """Yields each player's value and sampling error, and then their sum, the gain."""
        values = []
        for condition, arrays in stored.counts.items():
            value = self._unpack_statistic(arrays)
            values.append(value)
            key = MetricKey(stored.run.model, self.name, condition, "value")
            yield key, value[0]
            yield from score_each_class(key, value[1:], study.data)
            yield key._replace(metric="sampling_error"), create_point_statistic(arrays["errors"][0])
        gain = compute_gain(values)
        key = MetricKey(stored.run.model, self.name, Condition("all"), "gain")
        yield key, gain[0]
        yield from score_each_class(key, gain[1:], study.data)

    def _unpack_statistic(self, arrays: Arrays) -> Statistic:
        if not self.has_interval_arrays(arrays):
            return create_point_statistic(arrays["values"])
        return Statistic(
            value=arrays["values"],
            deviations=arrays["deviations"],
            resolution=arrays["resolution"],
            cluster_count=arrays["unit_count"],
            sampling_error=arrays["errors"],
            sample_count=float(arrays["sample_count"]),
        )


def _pack_statistic(value: Statistic) -> dict[str, np.ndarray]:
    """Returns the arrays that store one player's Shapley value [1 + K]: overall, and by class."""
    return {
        "values": value.value,
        "errors": np.broadcast_to(value.sampling_error, value.value.shape),
        "deviations": value.deviations,
        "resolution": np.asarray(value.resolution),
        "unit_count": np.asarray(value.cluster_count),
        "sample_count": np.asarray(value.sample_count),
    }
