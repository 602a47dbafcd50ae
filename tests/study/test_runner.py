"""A study computes only what is missing, and leaves other files unchanged.

The fixture `study` is a finished study of the synthetic `chips`, and `study_copy` a writable copy.
`early` and `late` are the early-fusion and late-fusion models.
"""

import shutil

import filelock
import pytest

import msjax
from msjax.main import main
from tests import synthetic
from tests.assertions import raises_user_error

STUDY_SETTINGS = {"models": "rgb,early,late", "seeds": 2}


def get_modification_times(workdir):
    paths = [*workdir.glob("models/*/*"), *workdir.glob("counts/*/*")]
    return {path: path.stat().st_mtime_ns for path in paths}


def test_results_table_has_one_row_for_each_key(study):
    rows = synthetic.read_csv_rows(study / "results.csv")
    key_columns = ["model", "seed", "analysis", "bands", "condition", "level", "metric"]
    assert list(rows[0]) == [*key_columns, "value", "low", "high", "class"]
    keys = {tuple(row[column] for column in (*key_columns, "class")) for row in rows}
    assert len(keys) == len(rows)
    assert {row["seed"] for row in rows} == {"0", "1"}


def test_rows_are_ordered_by_model_and_analysis_with_summaries_last(study):
    models = ("rgb", "early", "late")
    analyses = ("clean", "perceptual", "shapley", "corruptions", "attacks", "masking")
    rows = synthetic.read_csv_rows(study / "summary.csv")
    assert list(dict.fromkeys((row["model"], row["analysis"]) for row in rows)) == [
        *((model, analysis) for model in models for analysis in analyses),
        *((model, "corruption_summary") for model in models),
    ]


def test_second_run_computes_nothing(study_copy):
    expected_times = get_modification_times(study_copy)
    expected_table = (study_copy / "results.csv").read_bytes()
    assert main(["evaluate", f"--workdir={study_copy}"]) == 0
    assert get_modification_times(study_copy) == expected_times
    assert (study_copy / "results.csv").read_bytes() == expected_table


def test_incremental_study_equals_single_command(chips, study, study_copy):
    for directory in list(study_copy.glob("*/late-seed*")):
        shutil.rmtree(directory)
    assert synthetic.run_command(chips, study_copy, "train", models="late") == 0
    settings = {"models": "late", "analyses": "corruptions"}
    assert synthetic.run_command(chips, study_copy, "evaluate", **settings) == 0
    earlier_times = get_modification_times(study_copy)
    assert synthetic.run_command(chips, study_copy, "train", **STUDY_SETTINGS) == 0
    assert synthetic.run_command(chips, study_copy, "evaluate", **STUDY_SETTINGS) == 0
    assert earlier_times.items() < get_modification_times(study_copy).items()
    assert (study_copy / "results.csv").read_bytes() == (study / "results.csv").read_bytes()


def test_moved_dataset_is_accepted_and_modified_dataset_is_rejected(chips, study_copy, tmp_path):
    data_path = shutil.copytree(chips, tmp_path / "moved")
    arguments = {"workdir": study_copy, "overrides": {"data.path": data_path}, "stages": ["train"]}
    msjax.run_study(**arguments)
    (data_path / "<script>" / "chip1_00.tif").unlink()  # `<script>` is a class name.
    with raises_user_error(data_path, key="data.path"):
        msjax.run_study(**arguments)


def test_existing_files_are_not_overwritten(chips, tmp_path, capsys):
    (tmp_path / "results.csv").write_text("unrelated")
    assert synthetic.run_command(chips, tmp_path) == 2
    assert "results.csv" in capsys.readouterr().err
    assert (tmp_path / "results.csv").read_text() == "unrelated"


def test_locked_workdir_is_rejected(study_copy):
    with filelock.FileLock(study_copy / ".lock"), raises_user_error(key="workdir", path=study_copy):
        msjax.run_study(workdir=study_copy)


@pytest.mark.slow
def test_quickstart_beats_majority_class(tmp_path):
    assert main(["--config=quickstart", f"--workdir={tmp_path}"]) == 0
    filters = {"model": "early", "analysis": "clean", "metric": "accuracy"}
    assert synthetic.read_summary_value(tmp_path, **filters) > 0.5
