"""The section that compares models on unperturbed test data."""

import math

import numpy as np
from matplotlib.figure import Figure

from msjax.models.fusion import count_parameters
from msjax.report import comparisons, plotting, summary, thumbnails
from msjax.report.sections.base import FigureFactories
from msjax.study.results import StudyScores
from msjax.study.workdir import Workdir
from msjax.tasks import metrics
from msjax.training import history

_MAX_ANNOTATED_CLASSES = 16
_MAX_LABELED_CLASSES = 50
_MAX_LISTED_BANDS = 16


class CleanSection:
    """Each model's test score, confusion matrix and training curves."""

    anchor = "fusion"
    question = "Which way of fusing the bands?"
    template = "clean.html"

    def __init__(self, scores: StudyScores) -> None:
        """Compares all pairs of models."""
        self._scores = scores
        self.keys = summary.get_clean_keys(scores)
        self.comparisons = comparisons.compare_all_pairs(scores, self.keys)

    def summarize_results(self) -> summary.Summary:
        """Names the model with the highest test score, and its significant differences."""
        ranking = summary.summarize_ranking(self._scores, self.keys)
        (model,) = ranking.subjects
        score = summary.format_estimate(self._scores.estimate_mean(self.keys[model]))
        metric = self._scores.metric_name
        if ranking.comparisons:
            text = f"The {model} model has the highest test {metric}, {score}.{ranking.text}"
        else:
            text = f"The only model, {model}, has a test {metric} of {score}."
        return ranking._replace(text=text)

    def list_figures(self, workdir: Workdir) -> FigureFactories:
        """Yields the scores, confusion matrices, training curves and sample predictions."""
        yield "scores", self._plot_scores
        yield "confusion", self._plot_confusion_matrices
        if self._scores.histories:
            yield "training", self._plot_training_curves
        if self._scores.sample_predictions:
            yield "predictions", self._plot_predictions

    def describe_branches(self, model: str) -> str:
        """Returns the band names of each encoder of `model`; empty if its directory is missing."""
        metadata = self._scores.model_metadata.get(model)
        if not metadata:
            return ""
        if metadata.has_chosen_bands and len(self._scores.model_bands[model]) > len(metadata.bands):
            return f"{len(metadata.bands)} that differ between seeds"
        descriptions = []
        for channels in metadata.branches:
            names = [metadata.bands[channel].name for channel in channels[:_MAX_LISTED_BANDS]]
            if len(channels) > _MAX_LISTED_BANDS:
                names.append(f"… ({len(channels)})")
            descriptions.append(", ".join(names))
        return " | ".join(descriptions)

    def format_parameter_count(self, model: str) -> str:
        """Returns the parameter count of `model`; empty if its directory is missing."""
        metadata = self._scores.model_metadata.get(model)
        return f"{count_parameters(metadata.build_network()):,}" if metadata else ""

    def _plot_scores(self) -> Figure:
        x_label = f"Test {self._scores.metric_name}"
        figure = plotting.plot_intervals(
            self._scores, list(self.keys.values()), list(self.keys), x_label
        )
        figure.axes[0].xaxis.set_major_formatter(plotting.format_percent_tick)
        return figure

    def _plot_confusion_matrices(self) -> Figure:
        """Plots each model's row-normalized confusion matrix, summed over seeds."""
        classes, models = self._scores.manifest.data.classes, self._scores.models
        column_count = min(len(models), 2)
        row_count = math.ceil(len(models) / column_count)
        size = 1.6 + 0.22 * min(len(classes), 30)
        figure = plotting.ReportFigure((0.8 + size * column_count, 0.6 + size * row_count))
        panels = plotting.create_panels(figure, len(models), column_count)
        for index, (axes, model) in enumerate(zip(panels, models, strict=True)):
            counts = self._scores.confusion_matrices[model]
            fractions = metrics.divide_or_nan(counts, counts.sum(1, keepdims=True))
            axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
            if len(classes) <= _MAX_ANNOTATED_CLASSES:
                # Cells that round to 0% stay blank.
                percentages = np.where(fractions >= 0.005, 100 * fractions, np.nan)
                plotting.annotate_cells(axes, percentages, is_dark=fractions > 0.6)
            if len(classes) <= _MAX_LABELED_CLASSES:
                names = list(map(plotting.truncate_label, classes))
                ticks = range(len(names))
                axes.set_xticks(ticks, names, rotation=45, ha="right", rotation_mode="anchor")
                axes.set_yticks(ticks, names)
            axes.tick_params(
                labelleft=index % column_count == 0, labelbottom=index + column_count >= len(models)
            )
            axes.set_title(model)
        figure.supxlabel("Predicted class", size=9)
        figure.supylabel("True class", size=9)
        return figure

    def _plot_training_curves(self) -> Figure:
        """Plots the training loss and the validation score of each seed."""
        figure = plotting.ReportFigure((6.5, 2.9))
        loss_axes, score_axes = figure.subplots(1, 2)
        handles = []
        for model, seed_histories in self._scores.histories.items():
            style = plotting.get_plot_style(self._scores, model)._asdict()
            style |= {"linewidth": 1, "markersize": 3, "alpha": 0.8}
            for rows in seed_histories:
                epochs = np.arange(1, len(rows) + 1)
                style["markevery"] = math.ceil(len(rows) / 10)
                loss_axes.plot(epochs, rows[:, history.TRAIN_LOSS], **style)
                score_axes.plot(epochs, rows[:, history.VAL_SCORE], **style)
            handles.append(score_axes.get_lines()[-1])
        loss_axes.set(xlabel="Epoch", ylabel="Training loss")
        score_axes.set(xlabel="Epoch", ylabel=f"Validation {self._scores.metric_name}")
        score_axes.yaxis.set_major_formatter(plotting.format_percent_tick)
        for axes in (loss_axes, score_axes):
            axes.locator_params(axis="x", integer=True)
        plotting.add_top_legend(figure, handles, list(self._scores.histories))
        return figure

    def _plot_predictions(self) -> Figure:
        """Plots test tiles: the image, the labels, and each model's prediction."""
        samples, data = self._scores.sample_predictions, self._scores.manifest.data
        images, masks = (next(iter(samples.values()))[name] for name in ("pictures", "truths"))
        columns = [("Image", images), ("Labels", masks)]
        columns += [(model, arrays["predictions"]) for model, arrays in samples.items()]
        figure, panels = thumbnails.create_image_grid(
            len(images), len(columns), 1.45, margins=(0.2, 0.8)
        )
        for column, (title, arrays) in zip(panels.T, columns, strict=True):
            column[0].set_title(plotting.truncate_label(title))
            for axes, array in zip(column, arrays, strict=True):
                thumbnails.draw_image(axes, array, data)
        thumbnails.add_class_legend(figure, data, masks)
        return figure
