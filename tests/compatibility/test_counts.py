"""Counts of format version 1 are regrouped by scene, and corrupt counts are recomputed.

Counts are the arrays that an analysis stores in counts/; `tallies` is the array of class counts.
Version 1 stored them by example if there were few scenes. The workdirs, such as `segmenter`, come
from version1.tar.xz.
"""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

from msjax.analysis import statistics
from msjax.analysis.conditions import Condition
from msjax.main import main
from msjax.study import counts_format
from msjax.study.counts_migration import migrate_version_1
from msjax.study.plan import Run
from msjax.study.results import StudyScores
from msjax.study.workdir import Workdir
from tests import synthetic
from tests.assertions import raises_user_error
from tests.compatibility.archive import read_scores, run_study

pytestmark = pytest.mark.usefixtures("commands")
RUN = Run("early", 0)


def get_analyses_with_intervals(name):
    StudyScores.from_workdir(Workdir(Path(name))).write_tables(Path(name))
    return {
        row["analysis"] for row in synthetic.read_csv_rows(Path(name, "results.csv")) if row["low"]
    }


def test_study_with_two_test_scenes_keeps_scores_but_has_no_intervals():
    expected = read_scores("segmenter")
    assert get_analyses_with_intervals("segmenter") == set()
    assert read_scores("segmenter") == pytest.approx(expected, nan_ok=True)


def test_regrouped_counts_equal_recomputed_counts(commands):
    workdir = Workdir(Path("segmenter"))
    migrated = workdir.read_counts(RUN, "clean")[Condition()]
    Path("segmenter/counts/early-seed0/clean.npz").unlink()
    assert run_study(commands, "segmenter", "evaluate", "--config.analyses=clean") == 0
    expected = workdir.read_counts(RUN, "clean")[Condition()]
    assert len(expected["tallies"]) == 2
    np.testing.assert_allclose(migrated["tallies"], expected["tallies"], atol=2)
    np.testing.assert_allclose(migrated["image_sums"], expected["image_sums"], atol=0.01)


@pytest.mark.parametrize("name", ["prepared", "imported"])
def test_independent_examples_keep_intervals(name):
    assert get_analyses_with_intervals(name) == {"clean"}


def test_perceptual_and_shapley_intervals_are_absent_until_recomputed(commands):
    expected = read_scores("classifier")
    assert not {"perceptual", "shapley"} & {
        key.analysis
        for scores in [StudyScores.from_workdir(Workdir(Path("classifier")))]
        for key in scores.scores
        if key.metric in ("drop", "value") and scores.estimate_mean(key).has_interval
    }
    assert run_study(commands, "classifier", "evaluate", "--config.models=nir") == 0
    scores = StudyScores.from_workdir(Workdir(Path("classifier")))
    for key in scores.scores:
        if key.metric in ("drop", "value"):
            assert scores.estimate_mean(key).has_interval == (key.model == "nir")
    assert read_scores("classifier") == pytest.approx(expected, nan_ok=True)


@pytest.mark.slow
@pytest.mark.parametrize("is_recoverable", [True, False])
def test_new_conditions_extend_migrated_counts(commands, is_recoverable):
    before, workdir = read_scores("segmenter"), Workdir(Path("segmenter"))
    if not is_recoverable:
        Path("segmenter/splits.csv").unlink()
        workdir.write_counts(RUN, "attacks", workdir.read_counts(RUN, "attacks"))
    flags = ["--config.attacks.budgets=4,8", "--config.corruptions.severities=1,3,5"]
    assert run_study(commands, "segmenter", "evaluate", *flags) == 0
    after = read_scores("segmenter")
    keys = [key for key in before if key[2] != "corruption_summary"]  # Those means change.
    assert [after[key] for key in keys] == pytest.approx([before[key] for key in keys], nan_ok=True)
    assert ("early", "0", "attacks", "all", "worst", "8", "miou", "") in after


def test_counts_of_many_examples_of_few_scenes_have_no_interval():
    data = Workdir(Path("segmenter")).read_manifest().data
    data = dataclasses.replace(data, examples={"test": 1125}, test_scenes=5)
    Path("splits.csv").write_text("split,group\n" + "".join(f"test,{n % 5}\n" for n in range(1125)))
    class_counts = np.random.default_rng(0).integers(9, size=(statistics.MAX_CLUSTER_COUNT, 3, 3))
    counts = {Condition(): {"tallies": class_counts}}
    migrated = migrate_version_1(counts, "clean", data, Path("splits.csv"))
    np.testing.assert_array_equal(migrated[Condition()]["tallies"], [class_counts.sum(0)])


def test_newer_format_is_rejected_and_not_deleted():
    path = Path("prepared/counts/early-seed0/clean.npz")
    np.savez(path, format_version=counts_format.FORMAT_VERSION + 1)
    with raises_user_error(counts_format.FORMAT_VERSION + 1, path=path):
        Workdir(Path("prepared")).delete_corrupt_counts(RUN)
    assert path.exists()


def test_truncated_or_bit_flipped_file_raises_or_reads_unchanged():
    path = Path("imported/counts/network-seed0/clean.npz")
    content, expected = path.read_bytes(), counts_format.read_counts(path)
    for index in range(0, len(content), 9):
        flipped = content[:index] + bytes([content[index] ^ 0x55]) + content[index + 1 :]
        for corrupt in (content[:index], flipped):
            path.write_bytes(corrupt)
            try:
                actual = counts_format.read_counts(path)
            except counts_format.CorruptCountsError:
                continue
            np.testing.assert_equal(actual, expected)


def test_report_rejects_corrupt_counts_and_evaluate_recomputes_them(commands, capsys):
    expected = read_scores("prepared")
    for path in Path("prepared/counts").rglob("*.npz"):
        path.write_bytes(path.read_bytes()[:100])
    assert main(["report", "--workdir=prepared"]) == 2
    assert "clean.npz" in capsys.readouterr().err
    assert run_study(commands, "prepared", "evaluate") == 0
    assert read_scores("prepared") == pytest.approx(expected, nan_ok=True, abs=0.01)
    assert Workdir(Path("prepared")).read_thumbnails("contact_sheet")


def test_report_omits_missing_and_corrupt_thumbnails():
    Path("imported/counts/contact_sheet.npz").unlink()
    Path("imported/counts/gallery.npz").write_bytes(b"PK")
    assert main(["report", "--workdir=imported"]) == 0
    assert not Path("imported/figures/contact_sheet.png").exists()


def test_report_error_names_the_missing_clean_counts_file(capsys):
    Path("segmenter/counts/early-seed0/clean.npz").unlink()
    assert main(["report", "--workdir=segmenter"]) == 2
    assert "clean.npz" in capsys.readouterr().err
