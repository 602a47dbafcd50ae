"""The report section on which bands a model relies on: permutation importance and Shapley values.

A drop is the score that a model loses when some bands are permuted across test examples. The
perceptual score (Gat et al., 2021) divides it by the model's clean score (model-normalized), or by
the majority-class predictor's score (task-normalized).
"""

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from msjax.analysis.conditions import Condition
from msjax.report import comparisons, dataset_plots, plotting, summary
from msjax.report.sections.base import FigureFactories
from msjax.study.results import StudyScores
from msjax.study.scores import MetricKey
from msjax.study.targets import get_band_label
from msjax.study.workdir import Workdir

_MAX_PLOTTED_CLASSES = 30
_MAX_SHAPLEY_GROUPS = 13
_MAX_LISTED_NAMES = 4
_MAX_SUMMARIZED_MODELS = 2


class RelianceSection:
    """The permutation importance and Shapley values of bands and band groups.

    Attributes:
        group_keys: The model-normalized perceptual score of each model and group.
        band_keys: The drop of each model and single band.
        shapley_keys: The largest Shapley values of each model.
    """

    anchor = "reliance"
    question = "Which bands does it rely on?"
    template = "reliance.html"

    def __init__(self, scores: StudyScores) -> None:
        """Selects the scores of the bands that each model reads."""
        self._scores = scores
        self.group_keys = list_group_keys(scores)
        self.band_keys = _list_band_keys(scores)
        self.shapley_keys = _list_shapley_keys(scores)

    def summarize_results(self) -> summary.Summary:
        """Reports the most important group and band, preferably of the highest-scoring model."""
        top_model = summary.find_top_model(self._scores)
        drop_keys = [key._replace(metric="drop") for key in self.group_keys]
        rankings = [
            (keys, "drop under permutation")
            for keys in _group_by_model(drop_keys, top_model)[:_MAX_SUMMARIZED_MODELS]
        ]
        if not rankings and self.shapley_keys:
            rankings.append((_group_by_model(self.shapley_keys, top_model)[0], "Shapley value"))
        if self.band_keys:
            keys = self.band_keys.get(top_model) or max(self.band_keys.values(), key=len)
            rankings.append((keys, "single-band drop"))
        if not rankings:
            return summary.Summary(
                "Not measured. It needs the perceptual analysis, and a model of several bands."
            )
        summaries = list(itertools.starmap(self._summarize_largest, rankings))
        subjects = itertools.chain.from_iterable(entry.subjects for entry in summaries)
        text = " ".join(entry.text for entry in summaries)
        return summary.Summary(text, tuple(dict.fromkeys(subjects)))

    def _summarize_largest(self, keys: Mapping[str, MetricKey], quantity: str) -> summary.Summary:
        """Describes the largest of one model's `keys`; a subject only if significantly largest."""
        scores = self._scores
        largest, *lower_ranked = comparisons.rank_by_mean(scores, keys)
        model = keys[largest].model
        value = summary.format_estimate(scores.estimate_mean(keys[largest]), " points")
        if not lower_ranked:
            return summary.Summary(f"In the {model} model, the {quantity} of {largest} is {value}.")
        second_value = summary.format_estimate(scores.estimate_mean(keys[lower_ranked[0]]), "")
        runner_up = f"{second_value} for {lower_ranked[0]}"
        if tied := comparisons.find_tied_with_largest(scores, keys):
            if len(tied) > _MAX_LISTED_NAMES:
                tied = [*tied[: _MAX_LISTED_NAMES - 1], f"{len(tied) - _MAX_LISTED_NAMES + 1} more"]
            return summary.Summary(
                f"In the {model} model, the largest {quantity} is inconclusive between "
                f"{summary.join_names([largest, *tied])}: {value} for {largest}, against "
                f"{runner_up}."
            )
        scope = "this one run of the" if len(scores.scores[keys[largest]]) == 1 else "the"
        return summary.Summary(
            f"In {scope} {model} model, {largest} has the largest {quantity}, {value}, "
            f"against {runner_up}.",
            (largest,),
        )

    def list_figures(self, workdir: Workdir) -> FigureFactories:
        """Yields the figures of groups, of single bands and of Shapley values."""
        metric = self._scores.metric_name
        if self.group_keys:
            label = f"Fraction of its {metric} that a model loses when the group is permuted"
            yield "perceptual", functools.partial(self._plot_groups, self.group_keys, label)
            keys = [key._replace(metric="task_normalized") for key in self.group_keys]
            label = f"Drop in {metric}, divided by the score of the majority-class predictor"
            yield "perceptual_by_task", functools.partial(self._plot_groups, keys, label)
            yield "class_reliance", self._plot_class_drops
        if self.band_keys:
            yield "band_map", self._plot_band_drops
        if self.shapley_keys:
            label = f"Shapley value, in {metric}"
            yield "shapley", functools.partial(self._plot_groups, self.shapley_keys, label)

    def _plot_groups(self, keys: Sequence[MetricKey], x_label: str) -> Figure:
        figure = plotting.plot_intervals(self._scores, keys, list(map(format_label, keys)), x_label)
        figure.axes[0].axvline(0, color="0.4", linewidth=0.8)
        return figure

    def _compute_class_percentages(self, key: MetricKey) -> list[float]:
        """Returns the per-class counterparts of the score `key`, times 100."""
        return [
            100 * self._scores.compute_mean(key._replace(metric=f"class_{key.metric}", label=label))
            for label in self._scores.manifest.data.classes[:_MAX_PLOTTED_CLASSES]
        ]

    def _plot_class_drops(self) -> Figure:
        """Plots the percentage of its score that each class loses when a group is permuted."""
        classes = self._scores.manifest.data.classes[:_MAX_PLOTTED_CLASSES]
        drops = np.transpose(list(map(self._compute_class_percentages, self.group_keys)))
        figure = plotting.ReportFigure((2 + 0.5 * len(self.group_keys), 1 + 0.24 * len(classes)))
        axes = figure.subplots()
        axes.imshow(drops, cmap="Oranges", vmin=0, vmax=100, aspect="auto")
        plotting.annotate_cells(axes, drops, is_dark=drops > 60)
        names = list(map(format_label, self.group_keys))
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(classes)), map(plotting.truncate_label, classes))
        return figure

    def _plot_band_drops(self) -> Figure:
        """Plots each model's drop for each class and band, above the band correlations."""
        scores, data = self._scores, self._scores.manifest.data
        classes = data.classes[:_MAX_PLOTTED_CLASSES]
        row_labels = ["all classes", *map(plotting.truncate_label, classes)]
        scored_bands = set().union(*self.band_keys.values())
        bands = [band for band in data.band_positions if band in scored_bands]
        heights = [0.6 + 0.19 * len(row_labels)] * len(self.band_keys)
        heights.append(0.6 + 0.19 * min(len(bands), 14))
        figure = plotting.ReportFigure((2.8 + 0.42 * min(len(bands), 13), 0.5 + sum(heights)))
        *panels, correlation_axes = figure.subplots(len(heights), height_ratios=heights)
        for axes, (model, keys) in zip(panels, self.band_keys.items(), strict=True):
            drops = np.full((len(row_labels), len(bands)), np.nan)
            for band, key in keys.items():
                overall_drop = 100 * scores.compute_mean(key)
                drops[:, bands.index(band)] = [overall_drop, *self._compute_class_percentages(key)]
            # Each model has its own color range, since one of 200 bands causes a small drop.
            limit = max(np.nanmax(np.abs(drops)), 1)
            image = axes.imshow(drops, cmap="PuOr_r", vmin=-limit, vmax=limit, aspect="auto")
            axes.set_yticks(range(len(row_labels)), row_labels)
            axes.set_title(model)
            plotting.set_band_ticks(axes, bands)
            if len(bands) <= 16:
                plotting.annotate_cells(axes, drops, is_dark=np.abs(drops) > 0.6 * limit)
            figure.colorbar(image, label=f"Drop in {scores.class_metric_name}, points", aspect=12)
        indices = [data.bands.index(band) for band in bands]
        correlations = np.array(data.checks.correlations)[np.ix_(indices, indices)]
        dataset_plots.draw_correlations(correlation_axes, bands, correlations, aspect=8)
        correlation_axes.set_title("correlations")
        return figure


def format_label(key: MetricKey) -> str:
    """Returns the model and band group of `key`."""
    return f"{key.model}: {key.condition.bands}"


def list_group_keys(scores: StudyScores) -> list[MetricKey]:
    """Returns the perceptual score of each group in each model that also reads other bands."""
    keys = []
    for model, (name, group) in itertools.product(scores.models, scores.manifest.groups.items()):
        model_bands = scores.model_bands[model]
        key = MetricKey(model, "perceptual", Condition(name), "model_normalized")
        if model_bands & set(group) and model_bands - set(group) and key in scores.scores:
            keys.append(key)
    return keys


def _list_band_keys(scores: StudyScores) -> dict[str, dict[str, MetricKey]]:
    """Returns the drop of each band, by wavelength, for each model that reads several."""
    keys_by_model: dict[str, dict[str, MetricKey]] = {}
    for model, band in itertools.product(scores.models, scores.manifest.data.band_positions):
        condition = Condition(get_band_label(band, scores.manifest.groups))
        key = MetricKey(model, "perceptual", condition, "drop")
        if band in scores.model_bands[model] and key in scores.scores:
            keys_by_model.setdefault(model, {})[band] = key
    return {
        model: keys
        for model, keys in keys_by_model.items()
        if len(keys) == len(scores.model_bands[model]) > 1
    }


def _list_shapley_keys(scores: StudyScores) -> list[MetricKey]:
    """Returns the largest Shapley values of each model that reads several groups."""
    keys = []
    for model in scores.models:
        model_keys = [
            key
            for condition in scores.list_conditions("shapley")
            if (key := MetricKey(model, "shapley", condition, "value")) in scores.scores
            and _reads_group(scores, model, condition.bands)
        ]
        largest = sorted(model_keys, key=scores.compute_mean)[-_MAX_SHAPLEY_GROUPS:]
        if len(largest) > 1:
            keys += [key for key in model_keys if key in largest]
    return keys


def _reads_group(scores: StudyScores, model: str, group: str) -> bool:
    if group == "other":  # The bands that belong to no group.
        grouped_bands = itertools.chain.from_iterable(scores.manifest.groups.values())
        return bool(scores.model_bands[model].difference(grouped_bands))
    return group != "all" and scores.reads_target(model, group)


def _group_by_model(keys: Sequence[MetricKey], first_model: str) -> list[dict[str, MetricKey]]:
    """Returns each model's keys by band group, starting with those of `first_model`."""
    keys_by_model: dict[str, dict[str, MetricKey]] = {}
    for key in sorted(keys, key=lambda key: key.model != first_model):
        keys_by_model.setdefault(key.model, {})[key.condition.bands] = key
    return list(keys_by_model.values())
