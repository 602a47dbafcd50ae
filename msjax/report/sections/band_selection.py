"""The report section on band selection.

A selector is a layer that learns which k bands a model reads. It first trains on weighted mixtures
of bands (soft), and is then discretized to exactly k bands (hard). Controls are baselines that get
their channels another way, such as evenly spaced bands, random bands or PCA. A subset's shortfall
is the validation score with all bands minus the score with that subset.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from msjax.analysis.conditions import Condition
from msjax.analysis.intervals import Estimate
from msjax.report import comparisons, plotting, summary, thumbnails
from msjax.report.plotting import PlotStyle
from msjax.report.sections.base import FigureFactories
from msjax.study.analyses.band_selection import LEARNED
from msjax.study.model_variant import ModelVariant
from msjax.study.results import StudyScores
from msjax.study.scores import MetricKey
from msjax.study.selected_bands import SelectedBands
from msjax.study.workdir import Workdir

_METHOD_STYLES = {
    LEARNED: PlotStyle("#d55e00", "o"),
    "even": PlotStyle("#009e73", "s"),
    "random": PlotStyle("#777777", "x"),
    "pca": PlotStyle("#cc79a7", "D"),
    "ilfs": PlotStyle("#e69f00", "^"),
    "annealed": PlotStyle("#e69f00", "v"),
    "refit": PlotStyle("#56b4e9", "P"),
}
_FIXED_SUBSET_COLORS = {"all": "#000000", "rgb": "#0072b2"}
_MAX_PLOTTED_SELECTORS = 12


class BandRecommendation(NamedTuple):
    """The smallest band subset within `selection.tolerance`, with its best seed and test score."""

    condition: Condition
    bands: tuple[str, ...]
    seed: int
    score: Estimate


class Selector(NamedTuple):
    """A trained selector: its scores before and after discretization, and its bands."""

    soft_key: MetricKey
    hard_key: MetricKey
    selected_bands: SelectedBands


class BandSelectionSection:
    """The score of learned band subsets as a function of their size, compared with controls.

    Attributes:
        method_keys: The test score of each method at each band count.
        selectors: The trained selectors, by name.
        recommendation: The minimal subset, chosen on validation data; None if inconclusive.
    """

    anchor = "selection"
    question = "Which bands are enough?"
    template = "band_selection.html"

    def __init__(self, scores: StudyScores) -> None:
        """Selects the scores of each method and selector."""
        self._scores = scores
        self.method_keys = _list_method_keys(scores)
        self.selectors = _list_selectors(scores)
        self.recommendation = recommend_bands(scores)

    def summarize_results(self) -> summary.Summary:
        """Reports the recommended bands, and compares them with the controls."""
        scores = self._scores
        shortfalls = scores.validation_shortfalls if "all" in self.method_keys else {}
        if not shortfalls:
            return summary.summarize_missing_analysis("selection")
        tolerance = scores.manifest.settings.selection.tolerance
        criterion = f"within {100 * tolerance:g} points of all bands on validation data"
        bands: tuple[str, ...] = ()
        if self.recommendation:
            condition, bands, _, score = self.recommendation
            shortfall = summary.format_estimate(shortfalls[condition], " points")
            text = (
                f"{summary.join_names(bands)}: the smallest subset that is shown to be "
                f"{criterion}, with a shortfall of {shortfall}. It gives a test "
                f"{scores.metric_name} of {summary.format_estimate(score)}."
            )
            if len(scores.selected_bands["all", condition].arrays_by_seed) == 1:
                text += " With one seed, this holds for the trained model; retraining may differ."
        elif all(shortfall.low > tolerance for shortfall in shortfalls.values()):
            return summary.Summary(f"No band count that was tested is {criterion}.")
        else:
            # Report the smallest k whose mean is within the tolerance, or else the closest one.
            condition = min(shortfalls, key=lambda condition: max(shortfalls[condition], tolerance))
            shortfall = summary.format_estimate(shortfalls[condition], " points")
            text = (
                f"The result is inconclusive: no band count is shown to be {criterion} "
                f"({scores.manifest.data.examples['val']} examples). At k = {condition.level:g}, "
                f"the shortfall is {shortfall}. More validation scenes or seeds narrow the "
                "interval."
            )
        pairs = self._compare_controls(int(condition.level or 0))
        return summary.Summary(text + _describe_controls(pairs), bands, pairs)

    def _compare_controls(self, band_count: int) -> tuple[comparisons.Comparison, ...]:
        """Compares the learned bands with each control that has at most `band_count` channels."""
        control_keys = {
            name: key
            for name, keys in self.method_keys.items()
            for count, key in keys.items()
            if name not in (LEARNED, "all")
            and (count == band_count or (name in _FIXED_SUBSET_COLORS and count < band_count))
        }
        learned_key = self.method_keys[LEARNED][band_count]
        return tuple(
            comparisons.compare_scores(
                self._scores, learned_key, key, (LEARNED, name), len(control_keys)
            )
            for name, key in control_keys.items()
        )

    def list_figures(self, workdir: Workdir) -> FigureFactories:
        """Yields the score curves, the selectors' trajectories and false-color composites."""
        if LEARNED in self.method_keys:
            yield "selection", self._plot_scores
        if self.selectors:
            yield "positions", self._plot_trajectories
            yield "false_colour", self._plot_composites

    def _plot_scores(self) -> Figure:
        """Plots each method's test score against k, with lines for RGB and for all bands."""
        figure = plotting.ReportFigure((6.5, 3.8))
        axes = figure.subplots()
        methods = [name for name in self.method_keys if name in _METHOD_STYLES]
        for name, keys in self.method_keys.items():
            estimates = list(map(self._scores.estimate_mean, keys.values()))
            if color := _FIXED_SUBSET_COLORS.get(name):
                axes.axhline(estimates[0], color=color, linewidth=1, linestyle="--", label=name)
                if estimates[0].has_interval:
                    axes.axhspan(*estimates[0].interval, color=color, alpha=0.06, linewidth=0)
                continue
            color, marker = _METHOD_STYLES[name]
            # A small horizontal offset keeps the methods' error bars from overlapping.
            x = np.array(list(keys)) + 0.06 * (methods.index(name) - (len(methods) - 1) / 2)
            low, high = np.transpose([estimate.interval for estimate in estimates])
            axes.vlines(x, low, high, color=color, linewidth=0.8)
            axes.plot(x, estimates, color=color, marker=marker, markersize=5, label=name)
        axes.set_xticks(sorted({count for name in methods for count in self.method_keys[name]}))
        axes.set(xlabel="Number of bands, k", ylabel=f"Test {self._scores.metric_name}")
        axes.yaxis.set_major_formatter(plotting.format_percent_tick)
        figure.legend(loc="outside upper center", ncols=len(self.method_keys))
        return figure

    def _plot_trajectories(self) -> Figure:
        """Plots each selector's band positions over its soft epochs, and its final bands."""
        data = self._scores.manifest.data
        selectors = list(self.selectors.items())[:_MAX_PLOTTED_SELECTORS]
        positions = list(data.band_positions.values())
        column_count = min(len(selectors), 4)
        row_count = math.ceil(len(selectors) / column_count)
        figure = plotting.ReportFigure((max(4.5, 0.7 + 1.9 * column_count), 0.5 + 2.4 * row_count))
        panels = plotting.create_panels(figure, len(selectors), column_count, share_y=True)
        for axes, (name, (_, _, selected_bands)) in zip(panels, selectors, strict=True):
            if len(positions) <= 20:
                for position in positions:
                    axes.axhline(position, color="0.9", linewidth=0.6)
            for index, (seed, arrays) in enumerate(selected_bands.arrays_by_seed.items()):
                trajectory = np.interp(arrays["positions"], range(len(positions)), positions)
                final_y = [data.band_positions[band] for band in selected_bands.get_bands(seed)]
                # The final bands are drawn to the right of the curves, in one column per seed.
                final_x = (len(trajectory) - 1) * (1.06 + 0.05 * index)
                axes.plot(trajectory, color=f"C{index}", linewidth=1, alpha=0.8)
                axes.plot([final_x] * len(final_y), final_y, ".", color=f"C{index}")
            axes.set_title(name)
            axes.locator_params(axis="x", integer=True)
        figure.supxlabel("Epoch", size=9)
        figure.supylabel(plotting.get_band_axis_label(data), size=9)
        return figure

    def _plot_composites(self) -> Figure:
        """Plots test examples in the default bands, and in those of each selector's first seed."""
        columns: dict[str, np.ndarray] = {}
        for name, selector in list(self.selectors.items())[:_MAX_PLOTTED_SELECTORS]:
            arrays = next(iter(selector.selected_bands.arrays_by_seed.values()))
            columns.setdefault("default", arrays["usual_colour"])
            columns[name] = arrays["false_colour"]
        figure, panels = thumbnails.create_image_grid(
            len(columns["default"]), len(columns), 1.0, margins=(0.2, 0.3)
        )
        for column, (name, images) in zip(panels.T, columns.items(), strict=True):
            column[0].set_title(name)
            for axes, image in zip(column, images, strict=True):
                thumbnails.draw_image(axes, image, self._scores.manifest.data)
        return figure


def recommend_bands(scores: StudyScores) -> BandRecommendation | None:
    """Returns the minimal band subset and its best seed, both chosen on validation data alone."""
    condition = scores.minimal_band_subset
    if condition is None:
        return None
    key = MetricKey("all", "selection", condition, scores.metric)
    selected_bands = scores.selected_bands["all", condition]
    seed = selected_bands.select_best_seed(scores.scores[key._replace(metric=f"val_{key.metric}")])
    return BandRecommendation(
        condition, selected_bands.get_bands(seed), seed, scores.estimate_seed(key, seed)
    )


def _list_method_keys(scores: StudyScores) -> dict[str, dict[int, MetricKey]]:
    keys_by_method: dict[str, dict[int, MetricKey]] = {
        name: {} for name in (*_METHOD_STYLES, *_FIXED_SUBSET_COLORS)
    }
    for model, condition in sorted(scores.selected_bands):
        if model == "all" and condition.name in keys_by_method:
            key = MetricKey(model, "selection", condition, scores.metric)
            keys_by_method[condition.name][int(condition.level or 0)] = key
    return {name: keys for name, keys in keys_by_method.items() if keys}


def _list_selectors(scores: StudyScores) -> dict[str, Selector]:
    selectors = {}
    for (model, condition), selected_bands in scores.selected_bands.items():
        arrays = next(iter(selected_bands.arrays_by_seed.values()))
        # `smallest` is an alias of the recommended subset. Only selectors store `positions`.
        if condition.name == "smallest" or "positions" not in arrays:
            continue
        hard_key = MetricKey(model, "selection", condition, scores.metric)
        if condition.name == "hard":
            soft_key = hard_key._replace(condition=condition._replace(name="soft"))
        else:
            soft_key = hard_key._replace(metric=f"soft_{scores.metric}")
        method = condition.name
        if method == LEARNED:
            method = scores.manifest.settings.selection.selector
        name = f"{method}{condition.level:g}" if model == "all" else model
        selectors[name] = Selector(soft_key, hard_key, selected_bands)
    variants = sorted(filter(None, map(ModelVariant.parse, selectors)))
    return {variant.name: selectors[variant.name] for variant in variants}


def _describe_controls(pairs: Sequence[comparisons.Comparison]) -> str:
    """Returns sentences on how the learned bands compare with the controls on test data."""
    matching = [pair.second for pair in pairs if pair.difference <= 0]  # At least as good.
    outscored = [pair for pair in pairs if pair.second not in matching]
    text = ""
    if matching:
        subject = "control does" if len(matching) == 1 else "controls do"
        text += f" The {summary.join_names(matching)} {subject} as well on test data."
    if names := summary.join_names([pair.second for pair in outscored if pair.is_significant]):
        text += f" The learned bands are significantly better than {names}."
    if names := summary.join_names([pair.second for pair in outscored if not pair.is_significant]):
        text += f" A control may do as well: the comparison with {names} is inconclusive."
    return text
