"""Plots adversarial examples, and their effect on each class's mean spectrum.

The stored arrays of an attack are `pictures` and `predictions` (clean and attacked), `change` (the
magnified perturbation), `truths` (the labels) and `signatures` (the class mean spectra). A
class-removal attack makes a segmentation model stop predicting one class.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from msjax.analysis.conditions import Condition
from msjax.report import plotting, thumbnails
from msjax.study.analyses.attacks import CLASS_REMOVAL_PREFIX
from msjax.study.results import StudyScores
from msjax.study.scores import Arrays

_MAX_CLASSES = 12
_MAX_MODELS = 12


class ExampleRow(NamedTuple):
    """The stored thumbnails of one model under one attack."""

    model: str
    condition: Condition
    arrays: Arrays


def list_examples(scores: StudyScores, *, is_class_removal: bool) -> list[ExampleRow]:
    """Returns a row for each model that has thumbnails, preferring an attack on all bands."""
    rows = []
    for model, counts in scores.attack_counts.items():
        conditions = [
            condition
            for condition, arrays in counts.items()
            if "change" in arrays
            and condition.name.startswith(CLASS_REMOVAL_PREFIX) == is_class_removal
        ]
        if conditions:
            selected = max(conditions, key=lambda condition: (condition.bands == "all", condition))
            rows.append(ExampleRow(model, selected, counts[selected]))
    return rows[:_MAX_MODELS]


def plot_examples(scores: StudyScores, rows: Sequence[ExampleRow]) -> Figure:
    """Plots a row for each model: clean and attacked images, the perturbation and predictions."""
    data = scores.manifest.data
    titles = ["clean", "attacked", "change"]
    if data.task.is_segmentation:
        titles += ["before", "after", "labels"]
        example_count, margin_height = 1, 0.7
    else:
        example_count, margin_height = len(rows[0].arrays["change"]), 0.3 * len(rows)
    figure, grid = thumbnails.create_image_grid(
        len(rows), example_count * len(titles), 1.25, margins=(0.5, margin_height)
    )
    for row_panels, (model, condition, arrays) in zip(grid, rows, strict=True):
        lines = [model, f"{condition.level:g} on {condition.bands}"]
        if condition.name.startswith(CLASS_REMOVAL_PREFIX):
            lines.append(f"removes {condition.name.removeprefix(CLASS_REMOVAL_PREFIX)}")
        row_panels[0].set_ylabel("\n".join(map(plotting.truncate_label, lines)), size=8)
        for index, panels in enumerate(np.split(row_panels, example_count)):
            images = [*arrays["pictures"][:, index], arrays["change"][index]]
            labels = [*arrays["predictions"][:, index], arrays["truths"][index]]
            if data.task.is_segmentation:
                images += labels
            else:
                for axes, label, prefix in zip(panels, labels, ("", "", "label:\n"), strict=True):
                    name = plotting.truncate_label(data.classes[label])
                    axes.set_xlabel(prefix + name, size=7, labelpad=1)
            for axes, image in zip(panels, images, strict=True):
                thumbnails.draw_image(axes, image, data)
    for axes, title in zip(grid[0], titles * example_count, strict=True):
        axes.set_title(title)
    if data.task.is_segmentation:
        thumbnails.add_class_legend(figure, data, rows[0].arrays["truths"][0])
    return figure


def find_spectra_model(scores: StudyScores) -> str | None:
    """Returns the model with the most bands, of those that have stored class mean spectra."""
    models = [
        model
        for model, counts in scores.attack_counts.items()
        if model in scores.model_metadata
        and any("signatures" in arrays for arrays in counts.values())
    ]
    return max(models, key=lambda model: len(scores.model_metadata[model].bands), default=None)


def _read_spectra(
    scores: StudyScores, model: str
) -> tuple[np.ndarray, dict[float | None, np.ndarray]]:
    """Returns the sorted wavelengths or band numbers [C], and the mean spectra of each budget.

    The spectra [2, K, C] are clean and attacked, in the units of the dataset's files.
    """
    metadata, counts = scores.model_metadata[model], scores.attack_counts[model]
    conditions = [condition for condition, arrays in counts.items() if "signatures" in arrays]
    group = max((condition.bands for condition in conditions), key=lambda name: name == "all")
    band_positions = scores.manifest.data.band_positions
    positions = np.array([band_positions[band.name] for band in metadata.bands])
    order = np.argsort(positions, stable=True)
    low, high = np.array(metadata.scaling.low), np.array(metadata.scaling.high)
    return positions[order], {
        condition.level: (counts[condition]["signatures"] * (high - low) + low)[..., order]
        for condition in sorted(conditions)
        if condition.bands == group
    }


def plot_mean_spectra(scores: StudyScores, model: str) -> Figure:
    """Plots each class's mean spectrum before and after FGSM, above their difference."""
    data = scores.manifest.data
    positions, spectra = _read_spectra(scores, model)
    clean_spectra, _ = next(iter(spectra.values()))
    classes = np.flatnonzero(~np.isnan(clean_spectra).any(1))[:_MAX_CLASSES]
    # Five columns where four would leave a nearly empty last row.
    column_count = min(len(classes), 5 if len(classes) in (5, 9, 10) else 4)
    row_count = math.ceil(len(classes) / column_count)
    figure = plotting.ReportFigure((max(5.5, 0.6 + 1.7 * column_count), 0.8 + 2.2 * row_count))
    grid = figure.subplots(
        2 * row_count, column_count, squeeze=False, sharex=True, height_ratios=[2, 1] * row_count
    )
    colors = matplotlib.colormaps["plasma"](np.linspace(0.85, 0.25, len(spectra)))
    axes_pairs = list(zip(grid[::2].flat, grid[1::2].flat, strict=True))
    line_style = {"linewidth": 1, "marker": "." if len(positions) <= 20 else ""}
    for label, (mean_axes, shift_axes) in zip(classes, axes_pairs, strict=False):
        clean = clean_spectra[label]
        for (_, attacked_spectra), color in zip(spectra.values(), colors, strict=True):
            mean_axes.plot(positions, attacked_spectra[label], color=color, **line_style)
            shift_axes.plot(positions, attacked_spectra[label] - clean, color=color, **line_style)
        mean_axes.plot(positions, clean, color="black", **line_style)
        mean_axes.set_title(plotting.truncate_label(data.classes[label]))
        shift_axes.axhline(0, color="black", linewidth=0.6)
    for axes in np.ravel(axes_pairs[len(classes) :]):
        axes.remove()
    for mean_axes, shift_axes in axes_pairs[::column_count]:
        mean_axes.set_ylabel("Mean")
        shift_axes.set_ylabel("Shift")
    labels = [*(f"budget {level:g}" for level in spectra), "clean"]
    plotting.add_top_legend(figure, grid[0, 0].get_lines(), labels)
    figure.supxlabel(plotting.get_band_axis_label(data), size=9)
    return figure
