"""Tests that the documentation's code runs, its commands parse, and its links resolve."""

import json
import re
import shlex
import shutil
from unittest import mock

import matplotlib
import numpy as np
import pytest

import msjax
from msjax import config
from msjax.cli.arguments import parse_arguments
from msjax.models.registry import BACKBONES
from tests import synthetic
from tests.processes import ROOT

PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md"))
}


def test_notebook_runs_and_identifies_nir_as_the_informative_band(study, monkeypatch):
    monkeypatch.setenv("MSJAX_STUDY", str(study))
    matplotlib.use("agg")
    namespace = {}
    for cell in json.loads((ROOT / "examples/tour.ipynb").read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)
    reliance, scores, shaded, robust = map(
        namespace.get, ("reliance", "scores", "shaded", "robust")
    )
    drop = reliance["nir"].drop
    assert drop > 0.4
    assert scores[0, 0] > 0.8 > 0.5 > scores[0, -1]
    assert shaded["nir"].accuracy < 0.8 < shaded["rgb"].accuracy
    assert namespace["shapley"]["nir"].value > 0.4

    table = msjax.table({"a": reliance, "b": robust})
    (row,) = (row for row in table if (row["name"], row["metric"]) == ("a / nir", "drop"))
    assert (row["value"], row["low"], row["high"]) == (drop, *drop.interval)
    assert re.search(rf"\nb +worst at 0.003922 +{robust.scores['worst'][0]:.4f}", repr(table))


def test_analysis_example_of_the_api_page_runs(study, chips, tmp_path, monkeypatch):
    shutil.copytree(study, tmp_path / "runs/mine")
    shutil.copy(next(chips.glob("*/*.tif")), tmp_path / "chip.tif")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec(re.findall(r"```python\n(.*?)```", PAGES[ROOT / "docs/api.md"], re.S)[0], namespace)
    assert namespace["result"].accuracy > 0.9
    perturbation = namespace["attacked"] - namespace["images"]
    assert np.abs(perturbation).max() == pytest.approx(4 / 255, rel=1e-4)


def test_extension_example_of_the_architecture_page_runs_in_a_study(chips, tmp_path, request):
    (source,) = re.findall(r"```python\n(.*?)```", PAGES[ROOT / "docs/architecture.md"], re.S)
    # The example registers the backbone "tiny" and the analysis "gain".
    overrides = synthetic.SMALL_STUDY_OVERRIDES | {
        "data.path": chips,
        "models": "nir",
        "model.backbone": "tiny",
        "analyses": "gain",
        "gain.gains": (0, 1),
    }
    with mock.patch.dict(BACKBONES):
        exec(source, {"__name__": __name__})
        request.addfinalizer(lambda: msjax.unregister_analysis("gain"))
        study = msjax.run_study(
            "folder", tmp_path, overrides=overrides, stages=("train", "evaluate")
        )
        assert study.load_model().metadata.architecture == "tiny"
    chance_score, clean_score = study.results.query("analysis == 'gain'").value
    assert chance_score == pytest.approx(1 / 3)
    assert clean_score > 0.9


def test_commands_parse():
    text = "\n".join(PAGES.values()).replace("\\\n", "")
    commands = re.findall(r"^ *(?:\.venv/bin/)?msjax ((?:[a-z]+ )?--.*)", text, re.M)
    assert len(commands) > 10
    for command in commands:
        options = parse_arguments(shlex.split(command, comments=True))
        for key, value in options.overrides.items():
            config.parse_override(key, value)
        if getattr(options, "config", None):
            assert config.read_file(options.config)


def test_links_resolve():
    links = [
        (page.parent / name if name else page, anchor)
        for page, text in PAGES.items()
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text)
    ]
    assert len(links) > 50
    for target, anchor in links:
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in anchors, target


def test_documented_names_are_public():
    names = set(
        re.findall(
            r"\bmsjax\.(?!main|config\b|analysis\.|models\.)(\w+)", "\n".join(PAGES.values())
        )
    )
    assert len(names) > 10
    assert names <= set(msjax.__all__)
    assert all(getattr(msjax, name) is not None for name in msjax.__all__)
