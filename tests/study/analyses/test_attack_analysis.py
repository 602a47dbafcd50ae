"""The worst case, the gradient-masking checks and the budgets of the `attacks` analysis.

The fixture `study` is a finished study of synthetic chips, and `study_copy` a writable copy. `late`
is its late-fusion model. The `level` of an attack is its budget, which with
`attacks.units=native` is in the imagery's units, before scaling to [0, 1].
"""

import numpy as np

from msjax.analysis import attack_sweep
from msjax.analysis.conditions import UNBOUNDED_CONDITION, Condition
from msjax.report.sections.attacks import AttackSection
from msjax.study.plan import Run
from msjax.study.results import StudyScores
from msjax.study.workdir import Workdir
from tests import synthetic


def test_worst_case_is_the_lowest_score(study):
    rows = synthetic.read_csv_rows(
        study / "results.csv", model="late", seed="0", level="128", metric="accuracy"
    )
    scores = {row["condition"]: float(row["value"]) for row in rows}
    assert scores.keys() == {"worst", "fgsm", "pgd", "noise", "transfer"}
    assert scores["worst"] == min(scores.values()) < scores["noise"]


def test_failed_gradient_masking_check_appears_in_scores_and_report(study_copy):
    rows = synthetic.read_csv_rows(study_copy / "results.csv", metric="failed")
    assert {float(row["value"]) for row in rows} == {0}

    workdir, run = Workdir(study_copy), Run("late", 1)
    counts = workdir.read_counts(run, "attacks")
    # Simulate gradient masking: the unbounded attack has the same result as a budget of 0.
    counts[UNBOUNDED_CONDITION] = counts[Condition("all", "pgd", 0)]
    workdir.write_counts(run, "attacks", counts)
    scores = StudyScores.from_workdir(workdir)
    failed_runs = {
        Run(key.model, seed)
        for key, seed_scores in scores.scores.items()
        for seed, score in seed_scores.items()
        if key.metric == "failed" and score.value
    }
    assert failed_runs == {run}
    assert {Run(check.model, check.seed) for check in AttackSection(scores).failed_checks} == {run}


def test_native_budgets_are_weighted_by_band(chips, study_copy, monkeypatch):
    run_attack, max_changes = attack_sweep.run_attack, []

    def record_attack(key, model, inputs, options, **keywords):
        result = run_attack(key, model, inputs, options, **keywords)
        max_changes.append(np.abs(result.images - inputs.images).max((0, 1, 2)))
        return result

    monkeypatch.setattr(attack_sweep, "run_attack", record_attack)
    for path in study_copy.glob("counts/*/attacks.npz"):
        path.unlink()
    settings = {
        "models": "late",
        "attacks__units": "native",
        "attacks__band_weights": "Red=0,nir=2",
        "attacks__budgets": 300,
        "attacks__checks": False,
    }
    assert synthetic.run_command(chips, study_copy, "evaluate", **settings) == 0
    native_changes = np.max(max_changes, 0) * Workdir(study_copy).read_manifest().data.scaling.high
    np.testing.assert_allclose(native_changes, [0, 300, 300, 600], rtol=1e-5)
