import hashlib
import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest

import msjax
from msjax import config
from tests import processes, synthetic
from tests.assertions import raises_user_error


def hash_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in paths}


def test_run_study_matches_the_command_line_results(chips, study, tmp_path):
    overrides = synthetic.SMALL_STUDY_OVERRIDES | {
        "data.path": chips,
        "models": ["late"],
        "analyses": ("clean", "corruptions"),
        "corruptions.severities": np.array([1, 5]),
    }
    actual = msjax.run_study("folder", tmp_path, overrides=overrides, stages=("train", "evaluate"))
    query = "model == 'late' and seed == 0 and analysis in ('clean', 'corruptions')"
    expected = msjax.load_study(study).results.query(query).reset_index(drop=True)
    assert set(expected.analysis) == {"clean", "corruptions"}
    assert actual.results.query(query).equals(expected)
    assert not actual.report_path.exists()


def test_in_memory_model_is_evaluated_and_new_weights_are_rejected(chips, study, tmp_path):
    source = msjax.load_study(study)
    overrides = synthetic.SMALL_STUDY_OVERRIDES | {"data.path": chips, "analyses": "clean"}
    options = {"workdir": tmp_path, "stages": "evaluate"}
    models = {"external": source.load_model("late", seed=1)}
    actual = msjax.run_study("folder", overrides=overrides, models=models, **options)
    (expected,) = source.results.query(
        "model == 'late' and seed == 1 and analysis == 'clean' and metric == 'accuracy'"
    ).value
    assert actual.summary.query("metric == 'accuracy'").value.tolist() == [expected]
    assert actual.recommended_model == "external"
    assert msjax.run_study(**options).results.equals(actual.results)
    assert msjax.run_study(models=models, **options).results.equals(actual.results)

    models = {"external": source.load_model("late", seed=0)}
    with raises_user_error("external"):
        msjax.run_study("folder", overrides=overrides, models=models, **options)
    assert msjax.load_study(tmp_path).results.equals(actual.results)


def test_model_with_a_reserved_name_is_rejected_and_leaves_no_files(chips, study, tmp_path):
    overrides = {"data": {"path": chips, "sensor": "naip"}, "model.pretrained": None}
    models = {"late": msjax.load_study(study).load_model("late")}
    with raises_user_error("'late'", key="models"):
        msjax.run_study("folder", tmp_path / "run", overrides=overrides, models=models)
    assert not list(tmp_path.iterdir())


_STATE_SCRIPT = """
import json, logging, os, signal, sys
from concurrent.futures import ThreadPoolExecutor
import jax, matplotlib, msjax

def get_state():
    loggers = (logging.root, logging.getLogger("msjax"))
    return (
        os.environ.get("XLA_FLAGS"),
        [(logger.level, logger.propagate, list(logger.handlers)) for logger in loggers],
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        jax.config.values["jax_compilation_cache_dir"],
        matplotlib.rcParams["font.size"],
        "matplotlib.pyplot" in sys.modules,
    )

before = get_state()
# Python rejects signal handlers outside the main thread.
study = ThreadPoolExecutor().submit(
    msjax.run_study, "folder", sys.argv[1], overrides=json.loads(sys.argv[2])
).result()
study.plot("clean")
assert get_state() == before, (get_state(), before)
"""


def test_run_study_changes_no_process_state(chips, tmp_path):
    overrides = synthetic.SMALL_STUDY_OVERRIDES | {
        "data.path": str(chips),
        "models": "nir",
        "analyses": "clean",
        "train.epochs": 2,
        "train.checkpoint_seconds": 0,
    }
    command = [sys.executable, "-c", _STATE_SCRIPT, tmp_path, json.dumps(overrides)]
    process = processes.start_process(*command, stdout=subprocess.PIPE)
    output, log = process.communicate()
    assert process.returncode == 0, log
    assert not output
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("arguments", "key"),
    [
        ({"config": "quikstart"}, "config"),
        ({"config": 3}, "config"),
        ({"config": None, "workdir": None}, "config"),
        ({"config": config.defaults(), "workdir": None}, "workdir"),
        ({"config": None}, "workdir"),
        ({"overrides": {"train.epoch": 3}}, "train.epoch"),
        ({"overrides": {"train.epochs": 2.5}}, "train.epochs"),
        ({"overrides": {"groups": 3}}, "groups"),
        ({"overrides": {"seeds": 2}, "stages": ["report"]}, "overrides"),
        ({"stages": ["analyse"]}, "stages"),
        ({"stages": []}, "stages"),
        ({"stages": None}, "stages"),
        ({"job": (2, 2)}, "job"),
        ({"job": "0/2"}, "job"),
        ({"overrides": ["seeds=2"]}, "overrides"),
        ({"overrides": {"train": {"epochs": 0}}}, "train.epochs"),
        ({"config": {"train.epochs": 0}}, "train.epochs"),
        ({"workdir": 3}, "workdir"),
        ({"models": ["rgb"]}, "models"),
        ({"models": {"../rgb": None}}, "models"),
        ({"models": {"softmax": jax.nn.softmax}}, "models"),
    ],
)
def test_invalid_argument_error_names_the_python_argument(arguments, key, tmp_path):
    with raises_user_error(key=key) as caught:
        msjax.run_study(**{"config": "folder", "workdir": tmp_path / "run"} | arguments)
    assert " --" not in f" {caught.value}"
    assert not list(tmp_path.iterdir())


def test_tables_match_the_csv_files_and_loading_writes_nothing(study):
    expected_hashes = hash_files(study)
    results = msjax.load_study(study)
    for table, file_name in ((results.results, "results.csv"), (results.summary, "summary.csv")):
        rows = synthetic.read_csv_rows(study / file_name)
        assert list(table.columns) == list(rows[0])
        np.testing.assert_array_equal(table.value, [float(row["value"] or "nan") for row in rows])
        assert set(table["class"]) == {"", *synthetic.CLASSES}
    assert results.load_model("late", seed=1).bands == synthetic.BANDS
    results.plot("clean")
    assert hash_files(study) == expected_hashes


def test_recommended_model_depends_only_on_validation_scores(study, tmp_path):
    assert msjax.load_study(study).recommended_model in ("early", "late")
    # The classes differ only in NIR, so the rgb model's test score is at chance level.
    workdir = shutil.copytree(study, tmp_path / "study")
    for path in workdir.glob("models/*/history.csv"):
        score = 0.9 if path.parent.name.startswith("rgb") else 0.8
        header = path.read_text().splitlines()[0]
        path.write_text(f"{header}\n1,0.1,1,1,{score}\n2,0.1,1,1,0.1\n")
    results = msjax.load_study(workdir)
    assert results.recommended_model == "rgb"
    shutil.rmtree(workdir / "counts")  # As after the train stage.
    assert msjax.load_study(workdir).load_model().bands == ("red", "green", "blue")


def test_plot_shows_the_scores_of_the_table(study):
    results = msjax.load_study(study)
    figure = results.plot("perceptual")
    (axes,) = figure.axes
    means = results.summary.query("analysis == 'perceptual' and metric == 'model_normalized'")
    expected = {f"{row.model}: {row.bands}": row.value for row in means.itertuples()}
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert "late: nir" in labels
    for label, marker in zip(labels, axes.get_lines()[::2], strict=False):
        assert marker.get_xdata()[0] == pytest.approx(expected[label])
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert set(results.figure_names) == {path.stem for path in study.glob("figures/*.png")}


def test_missing_study_model_seed_or_figure_raises_user_error(study, tmp_path):
    results = msjax.load_study(study)
    with raises_user_error(key="workdir"):
        msjax.load_study(tmp_path)
    with raises_user_error("late", key="name"):
        results.load_model("lat")
    with raises_user_error(key="seed"):
        results.load_model("late", seed=2)
    with raises_user_error("perceptual", key="name"):
        results.plot("selection")
