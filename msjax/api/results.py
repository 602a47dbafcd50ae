"""Reads a study's tables, models and figures."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from msjax.core import file_io
from msjax.core.errors import UserError, make_unknown_name_error
from msjax.core.paths import parse_local_path
from msjax.models import serialization
from msjax.models.model import Model
from msjax.study.results import StudyScores
from msjax.study.workdir import Workdir
from msjax.training import history

if TYPE_CHECKING:  # The command line does not need these, and they are slow to import.
    import pandas as pd
    from matplotlib.figure import Figure

_TEXT_COLUMNS = ("model", "analysis", "bands", "condition", "metric", "class")
_FLOAT_COLUMNS = ("level", "value", "low", "high")
# Maps an analysis name to the name of its main figure, where they differ.
_FIGURE_ALIASES = {"clean": "scores"}


def load_study(workdir: str | os.PathLike[str]) -> StudyResults:
    """Opens the study in `workdir`. It needs no imagery, and writes nothing.

    Raises:
        UserError: If `workdir` does not contain a study.
    """
    root = parse_local_path("`workdir`", workdir)
    Workdir(root).read_manifest()
    return StudyResults(root)


class StudyResults:
    """A study's results. Each is read on first use, so load the study again after extending it.

    Attributes:
        workdir: The study's directory.
        report_path: Its report.html, which the report stage writes.
    """

    def __init__(self, workdir: Path) -> None:
        """Stores `workdir` as an absolute path, so that it stays valid after `os.chdir`."""
        self.workdir = workdir.absolute()
        self.report_path = self.workdir / "report.html"
        self._workdir = Workdir(self.workdir)

    def __repr__(self) -> str:
        """Returns the workdir and the model names."""
        return f"StudyResults({str(self.workdir)!r}, models={self.models})"

    @functools.cached_property
    def results(self) -> pd.DataFrame:
        """The rows of results.csv: one for each model, seed and metric, with its interval."""
        return self._read_table("results.csv")

    @functools.cached_property
    def summary(self) -> pd.DataFrame:
        """The rows of summary.csv: the means over seeds, with their intervals."""
        return self._read_table("summary.csv")

    @functools.cached_property
    def models(self) -> tuple[str, ...]:
        """The names of the stored models."""
        return tuple(dict.fromkeys(run.model for run in self._workdir.list_runs("models")))

    @functools.cached_property
    def recommended_model(self) -> str | None:
        """The model with the highest mean validation score; test scores are not used.

        Imported models have no validation score. In a study without trained models, this is the
        imported model if there is exactly one, and None if there are several.
        """
        # Once a study is evaluated, the models of its band selection have no clean counts.
        runs = self._workdir.list_runs("models")
        evaluated = [run.model for run in runs if self._workdir.read_counts(run, "clean")]
        models = tuple(dict.fromkeys(evaluated)) or self.models
        validation_scores = {
            model: fmean(seed_scores)
            for model in models
            if (seed_scores := self._read_validation_scores(model))
        }
        if validation_scores:
            return max(validation_scores, key=validation_scores.__getitem__)
        return models[0] if len(models) == 1 else None

    @property
    def figure_names(self) -> tuple[str, ...]:
        """The names that `plot` accepts for this study."""
        return tuple(self._figure_factories)

    def load_model(self, name: str | None = None, seed: int = 0) -> Model:
        """Loads one seed of the model `name`; by default, of `recommended_model`.

        Raises:
            UserError: If the study has no such model or seed.
        """
        name = self.recommended_model if name is None else name
        if name is None:
            raise UserError(
                f"The study recommends no model. Set `name` to one of {self.models}.", key="name"
            )
        runs = {run.seed: run for run in self._workdir.list_runs("models") if run.model == name}
        if not runs:
            raise make_unknown_name_error("`name`", "model", name, self.models)
        if seed not in runs:
            raise UserError(
                f"`seed` must be one of {list(runs)} for {name}; got {seed!r}.", key="seed"
            )
        return serialization.load(self._workdir.get_model_directory(runs[seed]))

    def plot(self, name: str) -> Figure:
        """Draws a figure of the report, without pyplot.

        Args:
            name: An analysis, such as `clean` or `perceptual`, or any of `figure_names`.

        Raises:
            UserError: If the study has no results for that figure.
        """
        from msjax.report.plotting import apply_report_style

        draw_figure = self._figure_factories.get(_FIGURE_ALIASES.get(name, name))
        if not draw_figure:
            raise make_unknown_name_error("`name`", "figure", name, self.figure_names)
        with apply_report_style():
            return draw_figure()

    @functools.cached_property
    def _scores(self) -> StudyScores:
        return StudyScores.from_workdir(self._workdir)

    @functools.cached_property
    def _figure_factories(self) -> dict[str, Callable[[], Figure]]:
        from msjax.report.sections import registry

        sections = registry.create_sections(self._scores)
        factories = registry.collect_figures(sections, self._scores, self._workdir)
        # A study without band groups has only the single-band figure of the perceptual analysis.
        if "perceptual" not in factories and "band_map" in factories:
            factories["perceptual"] = factories["band_map"]
        return factories

    def _read_validation_scores(self, model: str) -> list[float]:
        """Returns the validation score of the stored weights of each trained seed of `model`."""
        runs = (run for run in self._workdir.list_runs("models") if run.model == model)
        histories = (
            history.read_history(directory)
            for directory in map(self._workdir.get_model_directory, runs)
            if (directory / history.FILE_NAME).exists()
        )
        return [rows[history.find_selected_epoch(rows), history.VAL_SCORE] for rows in histories]

    def _read_table(self, file_name: str) -> pd.DataFrame:
        import pandas as pd

        path = self.workdir / file_name
        if not path.exists():
            raise UserError(f"{path} does not exist. Run the evaluate stage first.", path=path)
        table = pd.read_csv(
            path,
            dtype=dict.fromkeys(_TEXT_COLUMNS, "str") | dict.fromkeys(_FLOAT_COLUMNS, "float64"),
            keep_default_na=False,  # A class may be named NA.
            na_values={column: [""] for column in _FLOAT_COLUMNS},
        )
        return table.assign(
            **{column: table[column].map(file_io.unescape_cell) for column in _TEXT_COLUMNS}
        )
