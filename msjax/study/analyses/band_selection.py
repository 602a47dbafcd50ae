"""The `selection` analysis: learns subsets of k bands, and finds the smallest sufficient k.

A band selector is an input layer that learns which k bands to read: `ilfs` (Ortiz et al. 2018)
learns fractional band positions, and `annealed` a softmax over the bands. Its soft model mixes
bands. Discretization rounds it to k distinct bands, which gives the hard model. The controls are
baselines for the learned bands: RGB, evenly spaced bands, random bands or principal components. A
run is one model with one training seed. A condition is a method and its k. The main models are
those of the config keys `models` and `imported`. Stored arrays whose names end in `tallies` contain
class counts.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from msjax.analysis.conditions import Condition
from msjax.analysis.evaluation import evaluate
from msjax.analysis.intervals import Estimate, estimate_difference
from msjax.analysis.statistics import create_point_statistic
from msjax.core.config_fields import COMMA_SEPARATED, Names, config_section
from msjax.core.errors import UserError
from msjax.models import serialization
from msjax.study import thumbnails
from msjax.study.analyses.base import (
    Additive,
    Analysis,
    AnalysisContext,
    RunCounts,
    StudyContext,
    validate_choices,
)
from msjax.study.counts_format import Counts
from msjax.study.dataset_summary import DatasetSummary
from msjax.study.layout import SOFT_MODEL_DIRECTORY
from msjax.study.model_variant import CONTROL_METHODS, SELECTORS, ModelVariant
from msjax.study.plan import Run
from msjax.study.score_table import ScoreTable, StudyInfo
from msjax.study.scores import Arrays, MetricKey, Scores, score_overall
from msjax.study.selected_bands import SelectedBands
from msjax.study.targets import BandTargets
from msjax.training import history

# The condition of the bands that `selection.selector` learns.
LEARNED = "learned"

_ANALYSIS_NAME = "selection"
# The model that reads all bands. results.csv lists the scores of every method under its name.
_FULL_MODEL = "all"
# The conditions in which the model reads every band.
_FULL_SPECTRUM_CONDITIONS = ("all", "pca", "soft")
_THUMBNAIL_COUNT = 4

_BandCounts = Annotated[tuple[PositiveInt, ...], COMMA_SEPARATED, Field(min_length=1)]


@config_section
class BandSelectionConfig:
    """The band counts to try, the selector, its baselines, and the acceptable score drop."""

    counts: Annotated[_BandCounts, Additive()] = (1, 2, 3, 4, 5, 6, 7)
    selector: Literal["annealed", "ilfs"] = "annealed"
    controls: Annotated[Names, Additive()] = ("rgb", "even", "random", "pca")
    tolerance: Annotated[float, Field(ge=0, lt=1), Additive()] = 0.02


class BandSelectionAnalysis(Analysis[BandSelectionConfig]):
    """Trains a selector and its controls for each band count, and compares them with all bands."""

    name = _ANALYSIS_NAME
    config_type = BandSelectionConfig
    is_default = False  # It trains several models for each band count.
    defines_models = True

    def validate_config(self, config: BandSelectionConfig) -> None:
        """Rejects unknown controls."""
        choices = ("rgb", *CONTROL_METHODS, *SELECTORS)
        validate_choices(config.controls, choices, key="selection.controls", kind="control")

    def list_models(self, config: BandSelectionConfig, targets: BandTargets) -> dict[str, str]:
        """Returns each model to compare, with the name of its condition."""
        band_count = len(targets.bands)
        channel_counts = sorted({count for count in config.counts if count <= band_count})
        if not channel_counts:
            raise UserError(
                f"selection.counts: every value exceeds the dataset's {band_count} bands. "
                "Lower them.",
                key="selection.counts",
            )
        models = {_FULL_MODEL: _FULL_MODEL}
        if "rgb" in config.controls and "rgb" in targets.groups:
            models["rgb"] = "rgb"
        controls = [method for method in config.controls if method not in ("rgb", config.selector)]
        for channel_count in channel_counts:
            models[ModelVariant(config.selector, channel_count).name] = LEARNED
            models |= {ModelVariant(method, channel_count).name: method for method in controls}
        return models

    def list_conditions(self, config: BandSelectionConfig, study: StudyContext) -> list[Condition]:
        """Returns one default condition, since each method and band count is a separate run."""
        return [Condition()]

    def compute_counts(
        self, context: AnalysisContext[BandSelectionConfig], conditions: Sequence[Condition]
    ) -> Iterator[Mapping[Run, Counts]]:
        """Yields the test and validation class counts, the bands and the method of each run."""
        study = context.study
        splits = {
            "tallies": context.test_split,
            "val_tallies": study.dataset.get_split("val", context.bands),
        }
        for run, model in zip(context.runs, context.models, strict=True):
            arrays = {
                name: evaluate(model, split, batch_size=study.batch_size).tallies
                for name, split in splits.items()
            }
            arrays |= collect_band_arrays(run, context)
            arrays["method"] = np.array(study.plan.analysis_models[self.name][run.model])
            yield {run: {Condition(): arrays}}

    def compute_scores(self, stored: RunCounts, study: StudyInfo) -> Scores:
        """Yields the test and validation scores, and a selector's score before discretization."""
        for arrays in stored.counts.values():
            condition = _get_condition(stored.run, arrays)
            for prefix in ("", "val_", "soft_"):
                if f"{prefix}tallies" in arrays:
                    key = MetricKey(_FULL_MODEL, self.name, condition, prefix)
                    yield from score_overall(key, arrays[f"{prefix}tallies"], study.data)

    def collect_arrays(self, table: ScoreTable, stored: RunCounts) -> None:
        """Adds the bands of a run of this analysis, or of a selector among the main models."""
        run = stored.run
        entries = {}
        if run.variant and "soft_tallies" in stored.clean_arrays:
            condition = Condition("", "hard", run.variant.channel_count)
            entries[run.model, condition] = stored.clean_arrays
        for arrays in stored.counts.values():
            entries[_FULL_MODEL, _get_condition(run, arrays)] = arrays
        for key, entry in entries.items():
            table.selected_bands.setdefault(key, SelectedBands()).arrays_by_seed[run.seed] = entry

    def add_summaries(self, table: ScoreTable, config: BandSelectionConfig) -> None:
        """Adds each selector's Jaccard index between seeds, and the `find_minimal_subset` score."""
        for (model, condition), selected in table.selected_bands.items():
            if len(selected.arrays_by_seed) > 1 and selected.is_learned:
                key = MetricKey(model, self.name, condition, "stability")
                for seed in selected.arrays_by_seed:
                    stability = create_point_statistic(selected.compute_mean_jaccard(seed))
                    table.add_score(key, seed, stability)
        if minimal := find_minimal_subset(table, config.tolerance):
            alias = minimal._replace(name="smallest")
            key = MetricKey(_FULL_MODEL, self.name, minimal, table.metric)
            table.scores[key._replace(condition=alias)] = table.scores[key]
            table.selected_bands[_FULL_MODEL, alias] = table.selected_bands[_FULL_MODEL, minimal]

    def format_bands(self, key: MetricKey, seeds: Sequence[int], table: ScoreTable) -> str:
        """Returns the selected bands in wavelength order, joined by `+`; empty if seeds differ."""
        if key.condition.name in _FULL_SPECTRUM_CONDITIONS:
            return "all"
        selected = table.selected_bands[key.model, key.condition]
        band_order = list(table.manifest.data.band_positions)
        texts = {"+".join(sorted(selected.get_bands(seed), key=band_order.index)) for seed in seeds}
        return texts.pop() if len(texts) == 1 else ""


def _get_condition(run: Run, arrays: Arrays) -> Condition:
    """Returns the method and channel count of a run, as the condition of its scores."""
    channel_count = run.variant.channel_count if run.variant else len(arrays["bands"])
    return Condition("", str(arrays["method"]), channel_count)


def collect_band_arrays(run: Run, context: AnalysisContext) -> dict[str, np.ndarray]:
    """Returns the band names of a run.

    For a selector, it also returns the class counts of the soft model, the band positions after
    each epoch, and thumbnails in the selected bands (`false_colour`) and in the default display
    bands (`usual_colour`).
    """
    dataset = context.study.dataset
    arrays = {"bands": np.array([band.name for band in context.bands])}
    soft_directory = context.study.workdir.get_model_directory(run) / SOFT_MODEL_DIRECTORY
    if not soft_directory.exists():
        return arrays
    soft_model = serialization.load(soft_directory)
    test_split = dataset.get_split("test", soft_model.metadata.bands)
    soft_result = evaluate(soft_model, test_split, batch_size=context.study.batch_size)
    ids = thumbnails.select_representative_tiles(dataset, "test", _THUMBNAIL_COUNT)
    return arrays | {
        "soft_tallies": soft_result.tallies,
        "positions": history.read_history(soft_directory)[:, history.POSITIONS],
        "false_colour": thumbnails.render_examples(dataset, ids, context.bands),
        "usual_colour": thumbnails.render_examples(dataset, ids),
    }


def score_selector_phases(run: Run, clean_arrays: Arrays, summary: DatasetSummary) -> Scores:
    """Yields the scores before and after discretization, if a main model is a selector."""
    if run.variant and "soft_tallies" in clean_arrays:
        for phase, array_name in (("soft", "soft_tallies"), ("hard", "tallies")):
            condition = Condition("", phase, run.variant.channel_count)
            key = MetricKey(run.model, _ANALYSIS_NAME, condition, "")
            yield from score_overall(key, clean_arrays[array_name], summary)


def estimate_score_drops(table: ScoreTable) -> dict[Condition, Estimate]:
    """Returns, for each k, the validation score with all bands minus that with k learned bands.

    The upper bounds of the intervals hold simultaneously with 95% confidence, whichever k is
    chosen. The models share their architecture and training, so their seed variances are pooled.
    """
    validation_metric = f"val_{table.metric}"
    scores = {
        key.condition: list(seed_scores.values())
        for key, seed_scores in table.scores.items()
        if key.analysis == _ANALYSIS_NAME and key.metric == validation_metric
    }
    learned = sorted(condition for condition in scores if condition.name == LEARNED)
    comparison_count = len(learned) / 2  # The tests are one-sided.
    return {
        condition: estimate_difference(
            full_scores, scores[condition], comparison_count=comparison_count, equal_variance=True
        )
        for reference, full_scores in scores.items()
        if reference.name == _FULL_MODEL
        for condition in learned
    }


def find_minimal_subset(table: ScoreTable, tolerance: float) -> Condition | None:
    """Returns the learned condition with the smallest k whose score drop is within `tolerance`.

    The drop is relative to all bands. Its upper confidence bound must not exceed `tolerance`.
    """
    drops = estimate_score_drops(table)
    sufficient = [condition for condition in drops if drops[condition].high <= tolerance]
    return min(sufficient, default=None)
