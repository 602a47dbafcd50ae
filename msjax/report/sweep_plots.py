"""Plots scores against the severity of a corruption or the budget of an attack."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from msjax.analysis.conditions import Condition
from msjax.analysis.intervals import Estimate
from msjax.report import plotting
from msjax.study.analyses.corruptions import ALL_CORRUPTIONS
from msjax.study.results import StudyScores
from msjax.study.scores import MetricKey


def plot_sweep(
    scores: StudyScores,
    analysis: str,
    conditions: Sequence[Condition],
    x_label: str,
    *,
    as_ratio: bool = False,
) -> Figure:
    """Plots each model's score against the level, in a panel for each perturbation and band group.

    Args:
        scores: The study's scores.
        analysis: The analysis that `conditions` belong to.
        conditions: The perturbations to plot, each with a band group and a level (a severity or a
            budget). Those without a level are skipped.
        x_label: The axis label of the levels.
        as_ratio: Whether to plot the ratio to the clean score.
    """
    conditions = [condition for condition in conditions if condition.level is not None]
    names = list(dict.fromkeys(condition.name for condition in conditions))
    # With a single corruption family, the overall mean would duplicate that family's panel.
    if len(names) == 2 and ALL_CORRUPTIONS in names:
        names = names[-1:]
    names.sort(key=lambda name: name != ALL_CORRUPTIONS)
    groups = list(dict.fromkeys(condition.bands for condition in conditions))
    panel_keys = [(name, group) for name in names for group in groups]
    column_count = len(groups) if len(groups) > 1 else min(len(names), 2 if len(names) == 4 else 3)
    row_count = math.ceil(len(panel_keys) / column_count)
    figure = plotting.ReportFigure((max(5, 0.6 + 2.5 * column_count), 0.8 + 1.8 * row_count))
    panels = plotting.create_panels(figure, len(panel_keys), column_count, share_y=True)
    metric = f"{scores.metric}_ratio" if as_ratio else scores.metric
    for axes, (name, group) in zip(panels, panel_keys, strict=True):
        levels = sorted(
            {
                condition.level
                for condition in conditions
                if condition.level and (condition.name, condition.bands) == (name, group)
            }
        )
        for model in scores.models:
            clean_key = scores.get_clean_key(model)
            estimates = [Estimate(1, 1, 1) if as_ratio else scores.estimate_mean(clean_key)]
            for level in levels:
                key = MetricKey(model, analysis, Condition(group, name, level), metric)
                estimates.append(scores.estimate_mean(key))
            _draw_curve(axes, estimates, plotting.get_plot_style(scores, model))
        axes.set_xticks(range(1 + len(levels)), [f"{level:g}" for level in (0, *levels)])
        axes.set(title=f"{name.replace('_', ' ')} on {group}", ylim=(-0.02, 1.02))
        axes.yaxis.set_major_formatter(plotting.format_percent_tick)
        axes.grid(axis="y")
    plotting.add_top_legend(figure, panels[0].get_lines(), scores.models)
    figure.supxlabel(x_label, size=9)
    figure.supylabel(f"{'Fraction of clean' if as_ratio else 'Test'} {scores.metric_name}", size=9)
    return figure


def _draw_curve(axes: Axes, estimates: Sequence[Estimate], style: plotting.PlotStyle) -> None:
    indices = np.flatnonzero(~np.isnan(estimates))
    low, high = np.array([estimate.interval for estimate in estimates])[indices].T
    axes.fill_between(indices, low, high, color=style.color, alpha=0.13, linewidth=0)
    axes.plot(indices, np.array(estimates)[indices], markersize=4, linewidth=1.4, **style._asdict())
