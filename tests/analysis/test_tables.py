"""`msjax.table`, which flattens analysis results into rows."""

import msjax
from msjax.analysis.gradient_masking import MaskingCheck
from tests.assertions import raises_user_error


def test_nested_results_become_rows_that_print_in_columns():
    score = msjax.Estimate(0.5, 0.25, 0.75)
    # The gradient-masking check that compares PGD with FGSM, with a violation of 0.
    check = MaskingCheck("steps", msjax.Estimate(0, -0.1, 0.1))
    rows = msjax.table({"late": [msjax.AttackScores(score, (0.25,), {"pgd": (score,)}, (check,))]})
    assert [list(row.values()) for row in rows] == [
        ["late / 0", "clean", 0.5, 0.25, 0.75],
        ["late / 0", "pgd at 0.25", 0.5, 0.25, 0.75],
        ["late / 0", "steps check passed", 0, -0.1, 0.1],
    ]
    header, first_line, *_ = repr(rows).splitlines()
    assert header.split() == ["name", "metric", "value", "low", "high"]
    assert header.index("value") == first_line.index("0.5000")


def test_value_that_is_not_an_analysis_result_is_rejected():
    with raises_user_error("float", key="result"):
        msjax.table({"accuracy": 0.5})
