"""The report section on image corruptions, such as noise, blur and haze.

A condition is one corruption of one band group at one severity (its `level`, or None for the mean
over severities). A relative drop, stored as `share_lost`, is the fraction of the clean score that
a model loses.
"""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from msjax.analysis.conditions import Condition
from msjax.corruptions.registry import CORRUPTIONS
from msjax.report import plotting, summary, thumbnails
from msjax.report.sections import reliance
from msjax.report.sections.base import FigureFactories
from msjax.report.sweep_plots import plot_sweep
from msjax.study.analyses.corruptions import ALL_CORRUPTIONS, CORRUPTION_SUMMARY
from msjax.study.results import StudyScores
from msjax.study.scores import MetricKey
from msjax.study.workdir import Workdir

_MAX_GALLERY_ROWS = 10


class CorruptionSection:
    """Scores under natural corruptions.

    Attributes:
        mean_keys: The mean score over all corruptions, for each model and band group.
    """

    anchor = "corruptions"
    question = "What happens under corruption?"
    template = "corruptions.html"

    def __init__(self, scores: StudyScores) -> None:
        """Selects the means over corruptions and severities."""
        self._scores = scores
        self._summary_conditions = scores.list_conditions(CORRUPTION_SUMMARY)
        self.mean_keys = [
            key
            for key in scores.scores
            if (key.analysis, key.metric) == (CORRUPTION_SUMMARY, scores.metric)
            and _is_overall_mean(key.condition)
        ]

    def summarize_results(self) -> summary.Summary:
        """Reports the mean score under corruption, and the corruption with the lowest score."""
        scores = self._scores
        means = list(filter(_is_overall_mean, self._summary_conditions))
        if not means:
            if scores.incomplete_corruptions:
                return summary.Summary("No corruption has been run on every model.")
            return summary.summarize_missing_analysis("corruptions")
        mean = max(means, key=lambda condition: condition.bands == "all")
        model, clause, ranking = summary.describe_degradation(scores, CORRUPTION_SUMMARY, mean)
        candidates = (
            MetricKey(model, CORRUPTION_SUMMARY, mean._replace(name=name), scores.metric)
            for name in CORRUPTIONS
        )
        keys = [key for key in candidates if key in scores.scores]
        worst_key = min(keys, key=scores.compute_mean)
        name, bands = worst_key.condition.name.replace("_", " "), summary.describe_bands(mean)
        if len(keys) == 1:
            text = f"Under {name} of {bands}, {clause}, as a mean over severities."
        else:
            worst_score = summary.format_estimate(scores.estimate_mean(worst_key))
            text = (
                f"Over {len(keys)} corruptions of {bands}, {clause} on average, and under {name} "
                f"to {worst_score}."
            )
        return ranking._replace(text=text + ranking.text)

    def list_figures(self, workdir: Workdir) -> FigureFactories:
        """Yields the severity curves, the heat map, the gallery and the sensitivity plot."""
        scores, means = self._scores, self._summary_conditions
        plot_severities = functools.partial(plot_sweep, scores, x_label="Severity")
        if any(condition.level for condition in means):
            yield "corruptions", functools.partial(plot_severities, CORRUPTION_SUMMARY, means)
        conditions = self._list_conditions_of_one_group()
        if len({condition.name for condition in conditions}) > 1:
            yield "each_corruption", functools.partial(plot_severities, "corruptions", conditions)
        if means:
            yield "corruption_map", self._plot_heat_map
        if gallery := workdir.read_thumbnails("gallery"):
            yield "gallery", functools.partial(plot_gallery, gallery)
        reliance_keys = [
            key
            for key in reliance.list_group_keys(scores)
            if _get_relative_drop_key(key.model, key.condition.bands) in scores.scores
        ]
        if reliance_keys:
            yield "sensitivity", functools.partial(self._plot_sensitivity, reliance_keys)

    def _list_conditions_of_one_group(self) -> list[Condition]:
        """Returns the conditions on all bands, or else those on the first group."""
        conditions = self._scores.list_conditions("corruptions")
        groups = [condition.bands for condition in conditions]
        group = max(groups, key=lambda name: name == "all", default=None)
        return [condition for condition in conditions if condition.bands == group]

    def _plot_heat_map(self) -> Figure:
        """Plots each model's relative drop under each corruption, averaged over severities."""
        scores, models = self._scores, self._scores.models
        measured_names = {condition.name for condition in self._summary_conditions}
        names = [*(name for name in CORRUPTIONS if name in measured_names), ALL_CORRUPTIONS]
        groups = list(dict.fromkeys(condition.bands for condition in self._summary_conditions))
        width = 1.6 + len(groups) * (0.2 + 0.48 * len(models))
        figure = plotting.ReportFigure((width, 1.1 + 0.25 * len(names)))
        panels = plotting.create_panels(figure, len(groups), len(groups), share_y=True)
        for axes, group in zip(panels, groups, strict=True):
            drops = np.empty((len(names), len(models)))
            for row, column in np.ndindex(drops.shape):
                key = _get_relative_drop_key(models[column], group, names[row])
                drops[row, column] = scores.estimate_mean(key)
            axes.imshow(drops, cmap="Oranges", vmin=0, vmax=1, aspect="auto")
            plotting.annotate_cells(axes, 100 * drops, is_dark=drops > 0.6)
            labels = map(plotting.truncate_label, models)
            axes.set_xticks(range(len(models)), labels, rotation=45, ha="right")
            axes.set_yticks(range(len(names)), [name.replace("_", " ") for name in names])
            axes.set_title(f"on {group}")
        return figure

    def _plot_sensitivity(self, reliance_keys: Sequence[MetricKey]) -> Figure:
        """Plots each group's relative drop under corruption against that under permutation."""
        scores = self._scores
        figure = plotting.ReportFigure((5.5, 3.8))
        axes = figure.subplots()
        for key in reliance_keys:
            x = scores.estimate_mean(key)
            y = scores.estimate_mean(_get_relative_drop_key(key.model, key.condition.bands))
            color, marker = plotting.get_plot_style(scores, key.model)
            axes.hlines(y, *x.interval, color=color, linewidth=1)
            axes.vlines(x, *y.interval, color=color, linewidth=1)
            axes.plot(x, y, markersize=7, color=color, marker=marker)
            label = reliance.format_label(key)
            axes.annotate(label, (x, y), (5, 5), textcoords="offset points", color=color)
        axes.update_datalim([(0, 0)])
        axes.margins(0.12)
        axes.grid()
        axes.set(
            xlabel="Relative drop when the group is permuted",
            ylabel="Mean relative drop when it is corrupted",
        )
        return figure


def _is_overall_mean(condition: Condition) -> bool:
    return condition.name == ALL_CORRUPTIONS and condition.level is None


def _get_relative_drop_key(model: str, group: str, corruption: str = ALL_CORRUPTIONS) -> MetricKey:
    return MetricKey(model, CORRUPTION_SUMMARY, Condition(group, corruption), "share_lost")


def plot_gallery(arrays: Mapping[str, np.ndarray]) -> Figure:
    """Plots one example under each corruption: in color at several severities, and in one band."""
    names, images, titles = arrays["names"].tolist(), arrays["pictures"], arrays["titles"].tolist()
    block_count, panel_size = (2, 1.0) if len(names) > _MAX_GALLERY_ROWS else (1, 1.25)
    row_count = math.ceil(len(names) / block_count)
    figure, panels = thumbnails.create_image_grid(
        row_count, block_count * len(titles), panel_size, margins=(0.5, 0.3)
    )
    blocks = np.hsplit(panels, block_count)
    for index, (name, row_images) in enumerate(zip(names, images, strict=True)):
        block, row = divmod(index, row_count)
        blocks[block][row, 0].set_ylabel(name.replace("_", "\n"), size=8)
        for axes, image, title in zip(blocks[block][row], row_images, titles, strict=True):
            axes.imshow(image, interpolation="antialiased")
            if row == 0:
                axes.set_title(plotting.truncate_label(title), size=8)
    return figure
