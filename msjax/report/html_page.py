"""Writes report.html: one self-contained page without scripts."""

import math
from pathlib import Path

import jinja2

from msjax.analysis import statistics
from msjax.core import file_io
from msjax.report import config_flags, inspection, plotting, summary
from msjax.report.sections import registry
from msjax.study.results import StudyScores
from msjax.study.scores import MetricKey
from msjax.study.workdir import Workdir


def write_report(scores: StudyScores, workdir: Workdir) -> Path:
    """Writes the page, and each figure as PNG and PDF in `figures/`. Returns the page's path."""
    sections = registry.create_sections(scores)
    with plotting.apply_report_style():
        figure_urls = {
            name: plotting.save_figure(draw_figure(), workdir.root / "figures" / name)
            for name, draw_figure in registry.collect_figures(sections, scores, workdir).items()
        }
    manifest, clean_keys = scores.manifest, summary.get_clean_keys(scores)
    page = _load_template().render(
        scores=scores,
        data=manifest.data,
        config=manifest.settings,
        sections=sections,
        figure_urls=figure_urls,
        check_descriptions=inspection.describe_checks(manifest.data),
        top_score=max(map(scores.compute_mean, clean_keys.values())),
        single_seed_models=[
            model for model, key in clean_keys.items() if len(scores.scores[key]) == 1
        ],
        settings=config_flags.format_settings(manifest),
        command=config_flags.format_command(manifest),
        min_scene_count=statistics.MIN_SCENE_COUNT,
        replace_key=MetricKey._replace,
    )
    path = workdir.root / "report.html"
    with file_io.write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")
    return path


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("msjax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["nan"] = math.isnan
    return environment.get_template("page.html")
