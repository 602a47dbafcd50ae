"""A study reports haze only where a model's input has a band with a wavelength.

A target is the named set of bands that is corrupted. The last argument of `select_for_study` is
`data.reader_version`, the version of the rules for reading data. Version 1 treated bands without a
wavelength as NIR, so such a study skips every target that contains one.
"""

import pytest

from msjax.analysis.conditions import Condition
from msjax.core.bands import Band
from msjax.study.analyses.corruption_conditions import select_for_model, select_for_study
from tests import synthetic
from tests.assertions import raises_user_error

RED, RADAR = Band("red"), Band("VV")
TARGETS = {"optical": (RED,), "radar": (RADAR,), "all": (RED, RADAR)}
HAZE = [Condition(group, "haze", 1) for group in TARGETS]
FOG = [Condition(group, "fog", 1) for group in TARGETS]


def test_haze_is_omitted_for_groups_and_models_without_a_wavelength():
    assert select_for_study(HAZE + FOG, TARGETS, 2) == [HAZE[0], HAZE[2], *FOG]
    assert select_for_study(HAZE + FOG, TARGETS, 1) == [HAZE[0], *FOG]
    assert select_for_model(HAZE + FOG, TARGETS, [RADAR]) == tuple(FOG)
    assert select_for_model(HAZE, TARGETS, [RADAR, RED]) == (HAZE[0], HAZE[2])


def test_sweep_with_no_applicable_condition_is_rejected_unless_version_1():
    with raises_user_error("haze", "VV", "data.wavelengths", key="corruptions.names"):
        select_for_study([HAZE[1]], TARGETS, 2)
    assert select_for_study([HAZE[1]], TARGETS, 1) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, set()),
        (
            {"data__bands": "nir,VV,VH,elevation", "groups__sar": "VV,VH", "models": "sar,early"},
            {("early", "nir"), ("early", "all")},
        ),
    ],
)
def test_study_without_wavelengths_completes_and_writes_a_report(
    chips, tmp_path, settings, expected
):
    settings = settings | {
        "data__sensor": None,
        "train__epochs": 1,
        "analyses": "corruptions",
        "corruptions__names": "haze,contrast",
    }
    for _ in range(2):
        assert synthetic.run_command(chips, tmp_path, **settings) == 0
    rows = synthetic.read_csv_rows(tmp_path / "results.csv", condition="haze")
    assert {(row["model"], row["bands"]) for row in rows} == expected
    assert synthetic.read_csv_rows(tmp_path / "results.csv", condition="contrast")
    assert (tmp_path / "report.html").exists()
