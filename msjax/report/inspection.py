"""`msjax inspect`: the checks of a dataset, as text and two figures."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from msjax.core.errors import UserError
from msjax.core.text_table import format_table
from msjax.data.exclusions import Exclusion
from msjax.data.readers.file_discovery import OUTPUT_MARKER_FILE
from msjax.report import dataset_plots, plotting
from msjax.study.dataset_summary import DatasetSummary

# Labels count as aligned with the imagery if their estimated shift is at most this many pixels.
_MAX_ALIGNED_OFFSET = 2


def write_inspection(
    data: DatasetSummary, contact_sheet: Mapping[str, np.ndarray], output_directory: Path
) -> str:
    """Saves the dataset's figures in `output_directory`, and returns its description.

    Raises:
        UserError: If `output_directory` exists and msjax did not create it.
    """
    if output_directory.exists() and not (output_directory / OUTPUT_MARKER_FILE).exists():
        raise UserError(
            f"msjax did not create {output_directory}. Use another `workdir`.",
            key="workdir",
            path=output_directory,
        )
    output_directory.mkdir(exist_ok=True)
    (output_directory / OUTPUT_MARKER_FILE).touch()
    with plotting.apply_report_style():
        for name, draw_figure in dataset_plots.list_figures(data, contact_sheet):
            plotting.save_figure(draw_figure(), output_directory / name)

    height, width = data.shape
    split_sizes = ", ".join(f"{count} {split}" for split, count in data.examples.items())
    paragraphs = [
        f"Examples of {height} x {width} pixels: {split_sizes}.",
        _format_bands(data),
        _format_classes(data),
        "\n".join([*describe_checks(data), *(f"Warning: {note}" for note in data.notes)]),
        _format_exclusions(data),
        f"The contact sheet and the band correlations are in {output_directory}.",
    ]
    return "\n\n".join(paragraphs)


def describe_checks(data: DatasetSummary) -> list[str]:
    """Returns a sentence for each check of the labels, the splits and the baselines."""
    checks = data.checks
    lines = [f"Label rule: {checks.label_rule}."] if checks.label_rule else []
    for alignment, count in checks.placements.items():
        lines.append(f"The labels of {count} image(s) are {alignment}.")
    if checks.label_offset and max(map(abs, checks.label_offset)) <= _MAX_ALIGNED_OFFSET:
        lines.append(
            f"Label alignment: no shift of more than {_MAX_ALIGNED_OFFSET} pixels fits the imagery "
            "clearly better."
        )
    elif data.task.is_segmentation and not checks.label_offset:
        lines.append("Label alignment: too few labels to measure. Check the contact sheet.")
    if checks.shared_footprints is None:
        lines.append("Footprints shared between splits: unknown, for lack of georeferencing.")
    else:
        counts = "; ".join(f"{pair}: {count}" for pair, count in checks.shared_footprints.items())
        lines.append(f"Footprints shared between splits: {counts}.")
    lines.append(
        "Baseline: a linear discriminant on each band's statistics has a test "
        f"{data.task.metric.display_name} of {checks.baseline:.1%}, and the majority-class "
        f"predictor has {checks.majority:.1%}."
    )
    return lines


def _format_bands(data: DatasetSummary) -> str:
    checks = data.checks
    off_diagonal = np.nan_to_num(checks.correlations) - np.eye(len(data.bands))
    rows = []
    for index, other_index in enumerate(np.abs(off_diagonal).argmax(1)):
        correlation = checks.correlations[index][other_index]
        is_defined = len(data.bands) > 1 and not math.isnan(correlation)
        rows.append(
            [
                data.bands[index],
                *(f"{value:.5g}" for value in checks.ranges[index]),
                f"{checks.nodata[index]:.1%}",
                f"{data.bands[other_index]} {correlation:+.2f}" if is_defined else "",
            ]
        )
    return format_table(["Band", "Min", "Median", "Max", "Nodata", "Strongest correlation"], rows)


def _format_classes(data: DatasetSummary) -> str:
    title = "Class, in pixels" if data.task.is_segmentation else "Class"
    rows = (
        [name, *(f"{counts[index]:,}" for counts in data.class_counts.values())]
        for index, name in enumerate(data.classes)
    )
    return format_table([title, *data.class_counts], rows)


def _format_exclusions(data: DatasetSummary) -> str:
    if not data.exclusions:
        return "Excluded by the nodata and label rules: nothing within the examples."
    rows = ([row.rule, f"{row.count:,}", row.unit] for row in data.exclusions)
    table = format_table(["Excluded by rule", "Count", "Unit"], rows)
    return f"{table}\n\n{Exclusion.COUNTING_NOTE}"
