import base64
import dataclasses
import html
import os
import re
import shlex
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from msjax import config
from msjax.cli.arguments import parse_arguments
from msjax.report import config_flags
from msjax.report.sections.registry import create_sections
from msjax.study.results import StudyScores
from msjax.study.workdir import Workdir
from tests import synthetic


@pytest.fixture(scope="module")
def page(study):
    return (study / "report.html").read_text(encoding="utf-8")


def test_page_starts_with_summaries_that_identify_nir_as_the_informative_band(study, page):
    scores = StudyScores.from_workdir(Workdir(study))
    summaries = [section.summarize_results() for section in create_sections(scores)]
    texts = [html.unescape(text) for text in re.findall(r"<dd>(.*)", page)]
    assert texts == [summary.text for summary in summaries]
    assert page.index("<dd>") < page.index("<h2")
    clean, reliance, corruptions, attacks, selection = summaries
    accuracies = {
        model: synthetic.read_summary_value(study, model=model, analysis="clean", metric="accuracy")
        for model in scores.models
    }
    assert clean.subjects == (max(accuracies, key=accuracies.get),)
    assert f"{100 * max(accuracies.values()):.1f}% [" in clean.text
    assert [pair.is_significant for pair in clean.comparisons if pair.second != "rgb"] == [False]
    assert reliance.subjects == ("nir",)
    assert len(corruptions.comparisons) == 2
    assert "128 / 255" in attacks.text
    assert not selection.subjects
    assert 'id="incomplete-corruptions"' not in page


def test_means_skip_corruptions_that_only_some_models_have(chips, study, tmp_path, monkeypatch):
    monkeypatch.setattr("msjax.report.plotting.save_figure", lambda *_: "")  # Rendering is slow.
    workdir = shutil.copytree(study, tmp_path / "copy")
    overrides = {
        "corruptions__names": "dead_band",
        "corruptions__bands": "red,all",
        "analyses": "corruptions",
    }
    shutil.rmtree(workdir / "models/rgb-seed0")
    shutil.rmtree(workdir / "models/rgb-seed1")
    assert synthetic.run_command(chips, workdir, models="late", **overrides) == 0
    assert synthetic.read_csv_rows(workdir / "results.csv", condition="dead_band", bands="red")
    expected = synthetic.read_csv_rows(study / "summary.csv", condition="mean")
    assert synthetic.read_csv_rows(workdir / "summary.csv", condition="mean") == expected
    assert len(StudyScores.from_workdir(Workdir(workdir)).incomplete_corruptions) == 4
    page = (workdir / "report.html").read_text(encoding="utf-8")
    assert re.findall(r'class="note" id="([\w-]+)"', page) == ["incomplete-corruptions"]


def test_class_names_are_escaped_in_html_svg_and_csv(study, page):
    assert {row["class"] for row in synthetic.read_csv_rows(study / "results.csv")} >= {
        "'=1+1",
        "$x_1$",
    }
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert str(study.parent) not in page
    figures = [base64.b64decode(url) for url in re.findall(r"svg\+xml;base64,([^\"]+)", page)]
    texts = [set(ElementTree.fromstring(figure).itertext()) for figure in figures]
    assert sum(set(synthetic.CLASSES) <= strings for strings in texts) >= 5
    assert not any(b"<script" in figure for figure in figures)


@pytest.mark.parametrize(
    "name", ["quickstart", "quickstart_segmentation", "selection", "us3d", "poster"]
)
def test_command_in_report_reproduces_the_config(study, name, tmp_path, monkeypatch):
    overrides = {"data.path": "it's $HOME; a", "data.labels": "x y.tif", "groups.wet": "swir1,nir"}
    is_segmentation = name in ("quickstart_segmentation", "us3d", "poster")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("msjax.data.readers.registry.has_pixel_labels", lambda _: is_segmentation)
    expected = config.build_config(config.read_file(name), overrides)
    manifest = Workdir(study).read_manifest()
    data = dataclasses.replace(manifest.data, segments=is_segmentation)
    command = config_flags.format_command(
        dataclasses.replace(manifest, settings=expected, data=data)
    )
    options = parse_arguments(shlex.split(command.replace("\\\n", ""))[1:])
    assert config.build_config(config.read_file(options.config), options.overrides) == expected


def read_console_messages(path, profile_directory):
    """Returns Chromium's console log. The Content-Security-Policy logs any request as an error."""
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync", "dump-dom"]
    flags += ["disable-background-networking", "disable-component-update", "enable-logging=stderr"]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND", f"user-data-dir={profile_directory}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("no-sandbox")
    command = [shutil.which("chromium"), *(f"--{flag}" for flag in flags), path.as_uri()]
    result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert 'id="selection"' in result.stdout
    return [line for line in result.stderr.splitlines() if ":CONSOLE" in line]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_browser_loads_page_without_errors_or_requests(study, page, tmp_path):
    assert read_console_messages(study / "report.html", tmp_path / "one") == []
    # A page with an external image shows that the check detects requests.
    (tmp_path / "external.html").write_text(
        page.replace("<h1>", '<img src="other.png"><h1>'), encoding="utf-8"
    )
    assert "other.png" in "".join(
        read_console_messages(tmp_path / "external.html", tmp_path / "two")
    )
