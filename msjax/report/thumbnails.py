"""Draws grids of images and label masks."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from msjax.core.colors import get_class_colors
from msjax.core.types import IGNORED
from msjax.report import plotting
from msjax.study.dataset_summary import DatasetSummary

_MAX_LEGEND_CLASSES = 24


def create_image_grid(
    row_count: int, column_count: int, panel_size: float, *, margins: tuple[float, float]
) -> tuple[Figure, np.ndarray]:
    """Returns a figure and its square axes [row_count, column_count], without ticks or frames.

    Args:
        row_count: The number of rows.
        column_count: The number of columns.
        panel_size: The side of each panel, in inches.
        margins: The additional width and height for text, in inches.
    """
    margin_width, margin_height = margins
    figure = plotting.ReportFigure(
        (panel_size * column_count + margin_width, panel_size * row_count + margin_height)
    )
    panels = figure.subplots(
        row_count, column_count, squeeze=False, gridspec_kw={"wspace": 0, "hspace": 0}
    )
    for axes in panels.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    return figure, panels


def _get_palette(data: DatasetSummary) -> list[str]:
    """Returns the color of each class, and black last, at index `IGNORED` (-1)."""
    return [*(data.colours or get_class_colors(len(data.classes))), "black"]


def draw_image(axes: Axes, array: np.ndarray, data: DatasetSummary) -> None:
    """Draws an RGB image [H, W, 3], or a label mask [H, W] in the class colors."""
    if array.ndim == 2:
        array = to_rgba_array(_get_palette(data))[array]
    axes.imshow(array, interpolation="nearest")


def add_class_legend(figure: Figure, data: DatasetSummary, masks: np.ndarray) -> None:
    """Adds a legend of the class colors below `figure`, which shows `masks`."""
    names = dict(enumerate(data.classes[:_MAX_LEGEND_CLASSES]))
    if (masks == IGNORED).any():
        names[IGNORED] = "ignored"
    palette = _get_palette(data)
    patches = [Patch(facecolor=palette[index], edgecolor="0.5") for index in names]
    labels = list(map(plotting.truncate_label, names.values()))
    figure.legend(patches, labels, loc="outside lower center", ncols=min(len(labels), 5))
