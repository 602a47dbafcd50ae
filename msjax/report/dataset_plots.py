"""Plots a dataset's contact sheet (a grid of labeled examples) and its band correlations."""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from msjax.report import plotting, thumbnails
from msjax.report.sections.base import FigureFactories
from msjax.study.dataset_summary import DatasetSummary

_MAX_TILE_COLUMNS = 6
_MAX_ROW_TICKS = 16


def list_figures(data: DatasetSummary, contact_sheet: Mapping[str, np.ndarray]) -> FigureFactories:
    """Yields the band correlations, and the contact sheet if its arrays are stored."""
    if contact_sheet:
        plot_sheet = _plot_tiles if data.task.is_segmentation else _plot_chips
        images, labels = contact_sheet["pictures"], contact_sheet["labels"]
        yield "contact_sheet", functools.partial(plot_sheet, images, labels, data)
    yield "correlations", functools.partial(_plot_correlations, data)


def _plot_tiles(images: np.ndarray, masks: np.ndarray, data: DatasetSummary) -> Figure:
    """Plots each tile above its label mask."""
    column_count = min(len(masks), _MAX_TILE_COLUMNS)
    row_count = 2 * math.ceil(len(masks) / column_count)
    figure, panels = thumbnails.create_image_grid(row_count, column_count, 1.4, margins=(0.3, 0.7))
    for index, (image, mask) in enumerate(zip(images, masks, strict=True)):
        row, column = divmod(index, column_count)
        thumbnails.draw_image(panels[2 * row, column], image, data)
        thumbnails.draw_image(panels[2 * row + 1, column], mask, data)
    thumbnails.add_class_legend(figure, data, masks)
    return figure


def _plot_chips(images: np.ndarray, labels: np.ndarray, data: DatasetSummary) -> Figure:
    """Plots a row of chips for each class."""
    classes, counts = np.unique_counts(labels)
    figure, panels = thumbnails.create_image_grid(
        len(classes), int(counts.max()), 0.8, margins=(1.6, 0.1)
    )
    for row, label in zip(panels, classes, strict=True):
        name = plotting.truncate_label(data.classes[label])
        row[0].set_ylabel(name, rotation=0, ha="right", va="center")
        for axes, image in zip(row, images[labels == label], strict=False):
            thumbnails.draw_image(axes, image, data)
    return figure


def _plot_correlations(data: DatasetSummary) -> Figure:
    size = 1.6 + 0.25 * min(len(data.bands), _MAX_ROW_TICKS)
    figure = plotting.ReportFigure((size + 0.9, size))
    draw_correlations(figure.subplots(), data.bands, data.checks.correlations, shrink=0.8)
    return figure


def draw_correlations(
    axes: Axes, bands: Sequence[str], matrix: ArrayLike, *, shrink: float = 1, aspect: float = 20
) -> None:
    """Draws a band correlation matrix, and a color bar with matplotlib's `shrink` and `aspect`."""
    image = axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    axes.figure.colorbar(image, shrink=shrink, aspect=aspect)
    plotting.set_band_ticks(axes, bands)
    rows = range(0, len(bands), math.ceil(len(bands) / _MAX_ROW_TICKS))
    axes.set_yticks(rows, [plotting.truncate_label(bands[row]) for row in rows])
