"""The corruption errors of Hendrycks and Dietterich, against their formulas."""

import pytest

from msjax.analysis.conditions import Condition
from msjax.analysis.statistics import create_point_statistic
from msjax.study.analyses.corruption_summary import SweepScores, summarize_sweep


def create_sweep(clean_score, corrupted_bands, **scores_by_corruption):
    corrupted = {
        Condition(corrupted_bands, name, severity): create_point_statistic(score)
        for name, scores in scores_by_corruption.items()
        for severity, score in enumerate(scores, 1)
    }
    return SweepScores(create_point_statistic(clean_score), corrupted)


def test_errors_are_relative_to_the_reference_on_all_bands():
    reference = create_sweep(0.8, "all", fog=[0.6, 0.4], shot_noise=[0.5, 0.1])
    scores = create_sweep(0.9, "nir", fog=[0.8, 0.7], shot_noise=[0.4, 0.2])
    families = {"weather": ("fog", "snow"), "blur": ("zoom_blur",), "mean": None}
    actual = {
        (condition.name, condition.level, metric): score.value
        for condition, metric, score in summarize_sweep(scores, reference, families, "accuracy")
    }
    assert {name for name, _, _ in actual} == {"fog", "shot_noise", "weather", "mean"}
    assert actual["fog", None, "corruption_error"] == pytest.approx(0.5 / 1.0)
    assert actual["weather", None, "relative_corruption_error"] == pytest.approx(0.3 / 0.6)
    assert actual["mean", None, "corruption_error"] == pytest.approx((0.5 + 1) / 2)
    assert actual["mean", None, "relative_corruption_error"] == pytest.approx((0.5 + 1.2) / 2)
    assert actual["mean", 2, "accuracy"] == pytest.approx(0.45)
