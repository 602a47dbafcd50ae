"""The shared style and plotting functions. A model has the same color and marker everywhere."""

import base64
import contextlib
import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import rcsetup
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from msjax.core import file_io
from msjax.core.colors import get_class_colors
from msjax.study.dataset_summary import DatasetSummary
from msjax.study.results import StudyScores
from msjax.study.scores import MetricKey

_RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,  # A class may be named $x_1$.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": rcsetup.cycler(color=get_class_colors(8)[1:]),
    "axes.axisbelow": True,
    "axes.titlesize": 9.5,
    "grid.color": "0.9",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 160,
    "svg.fonttype": "none",  # The browser then renders names in any script.
    "svg.hashsalt": "msjax",  # Makes the element ids deterministic.
    "pdf.fonttype": 42,  # TrueType, so that the text stays editable.
}
_MAX_LABEL_LENGTH = 22
_MAX_LEGEND_COLUMNS = 6
_MAX_BAND_TICKS = 24


class PlotStyle(NamedTuple):
    """The color and marker of one series."""

    color: str
    marker: str


# Okabe and Ito's palette, which is distinguishable under color blindness.
_MODEL_STYLES = {
    "rgb": PlotStyle("#0072b2", "o"),
    "nir": PlotStyle("#d55e00", "s"),
    "early": PlotStyle("#009e73", "^"),
    "late": PlotStyle("#cc79a7", "D"),
    "all": PlotStyle("#000000", "v"),
}
_FALLBACK_COLORS = ("#e69f00", "#56b4e9", "#777777")
_FALLBACK_MARKERS = "PX*hp<>"


class ReportFigure(Figure):
    """A figure that a notebook can display without pyplot, which has process-wide state."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        with apply_report_style():
            self.savefig(png, format="png", dpi=100)
        return png.getvalue()


@contextlib.contextmanager
def apply_report_style() -> Iterator[None]:
    """Sets the matplotlib parameters under which figures are drawn and saved."""
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def save_figure(figure: Figure, path_stem: Path) -> str:
    """Saves `figure` as PNG and PDF, and returns it as an SVG data URL."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.set_layout_engine("none")  # The first save has computed the layout.
    for suffix in (".png", ".pdf"):
        with file_io.write_atomically(path_stem.with_suffix(suffix)) as temporary_path:
            figure.savefig(temporary_path)
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def get_plot_style(scores: StudyScores, model: str) -> PlotStyle:
    """Returns the color and marker of `model`."""
    if model in _MODEL_STYLES:
        return _MODEL_STYLES[model]
    index = [name for name in scores.models if name not in _MODEL_STYLES].index(model)
    return PlotStyle(
        _FALLBACK_COLORS[index % len(_FALLBACK_COLORS)],
        _FALLBACK_MARKERS[index % len(_FALLBACK_MARKERS)],
    )


def format_percent_tick(fraction: float, _tick_index: object) -> str:
    """Returns a tick label in percent."""
    return f"{round(100 * fraction, 3):g}%"


def truncate_label(name: str) -> str:
    """Returns `name` with its middle elided if it is too long for an axis."""
    name = re.sub(r"[\x00-\x1f]", "?", name)  # Control characters are invalid in SVG.
    return name if len(name) <= _MAX_LABEL_LENGTH else f"{name[:12]}…{name[-9:]}"


def get_band_axis_label(data: DatasetSummary) -> str:
    """Returns the axis label for `data.band_positions`."""
    return "Wavelength, nm" if data.wavelengths else "Band number"


def create_panels(
    figure: Figure, panel_count: int, column_count: int, *, share_y: bool = False
) -> list[Axes]:
    """Returns `panel_count` axes in rows of `column_count`, without the last row's spare axes."""
    row_count = math.ceil(panel_count / column_count)
    panels = list(figure.subplots(row_count, column_count, sharey=share_y, squeeze=False).flat)
    for axes in panels[panel_count:]:
        axes.remove()
    return panels[:panel_count]


def add_top_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Adds a legend above `figure`. `labels` are explicit, or matplotlib would hide `_name`."""
    column_count = min(len(labels), _MAX_LEGEND_COLUMNS)
    figure.legend(handles, labels, loc="outside upper center", ncols=column_count)


def annotate_cells(axes: Axes, values: np.ndarray, *, is_dark: np.ndarray) -> None:
    """Writes each value that is not NaN, rounded, on its cell of a heat map."""
    for row, column in np.argwhere(~np.isnan(values)).tolist():
        color = "white" if is_dark[row, column] else "black"
        text = str(round(values[row, column]))
        axes.text(column, row, text, ha="center", va="center", color=color, size=7.5)


def set_band_ticks(axes: Axes, bands: Sequence[str]) -> None:
    """Labels the columns of a heat map with as many band names as fit."""
    indices = range(0, len(bands), math.ceil(len(bands) / _MAX_BAND_TICKS))
    names = [truncate_label(bands[index]) for index in indices]
    axes.set_xticks(indices, names, rotation=45, ha="right", rotation_mode="anchor", size=7.5)


def plot_intervals(
    scores: StudyScores, keys: Sequence[MetricKey], row_labels: Sequence[str], x_label: str
) -> Figure:
    """Plots a row for each key: its mean and confidence interval, and a tick for each seed."""
    figure = ReportFigure((6.5, 0.7 + 0.36 * len(keys)))
    axes = figure.subplots()
    for row, key in enumerate(keys):
        mean = scores.estimate_mean(key)
        color, marker = get_plot_style(scores, key.model)
        seed_values = [statistic.value for statistic in scores.scores[key].values()]
        axes.hlines(row, mean.low, mean.high, color=color, linewidth=2)
        axes.plot(mean, row, markersize=7, color=color, marker=marker)
        axes.plot(seed_values, [row + 0.25] * len(seed_values), "|", color=color, markersize=5)
    axes.set_yticks(range(len(keys)), row_labels)
    axes.set_ylim(len(keys) - 0.4, -0.6)
    axes.grid(axis="x")
    axes.set_xlabel(x_label)
    return figure
