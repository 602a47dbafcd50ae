"""Each analysis recovers the fact that only the NIR band determines the class.

The fixture `study` is a finished study of such chips. `early` and `late` are the early-fusion and
late-fusion models. `drop` is the score drop when bands are permuted between examples.
`model_normalized` and `share_lost` are the drops under permutation and corruption, relative to the
clean score. `level` is an attack's budget or a corruption's severity.
"""

import functools

import pytest

from tests import synthetic


@pytest.fixture
def read_value(study):
    return functools.partial(synthetic.read_summary_value, study)


def test_clean_and_perceptual_scores_depend_on_nir(read_value):
    assert read_value(model="rgb", analysis="clean", metric="accuracy") < 0.6
    assert read_value(model="rgb", bands="nir", metric="drop") == 0
    for model in ("early", "late"):
        assert read_value(model=model, analysis="clean", metric="accuracy") > 0.9
        assert read_value(model=model, bands="nir", metric="model_normalized") > 0.5
        assert read_value(model=model, bands="rgb", metric="model_normalized") < 0.15


def test_perturbations_lower_only_the_scores_of_models_that_read_their_bands(read_value):
    read_late = functools.partial(read_value, model="late", metric="accuracy")
    read_rgb = functools.partial(read_value, model="rgb", metric="accuracy")
    clean = read_late(analysis="clean")
    assert read_late(condition="pgd", level="0") == clean
    assert read_late(condition="pgd", level="128") < 0.3
    noise = {"analysis": "corruptions", "condition": "gaussian_noise", "level": "5"}
    assert read_late(bands="nir", **noise) < clean
    assert read_rgb(bands="nir", **noise) == read_rgb(analysis="clean")


def test_single_band_drops_and_shapley_values_rank_nir_first(read_value):
    read_early = functools.partial(read_value, model="early")
    assert read_early(bands="nir", metric="drop") > 0.4
    assert read_early(bands="green", metric="drop") < 0.1
    rgb, nir = (
        read_early(analysis="shapley", bands=group, metric="value") for group in ("rgb", "nir")
    )
    assert rgb + nir == pytest.approx(read_early(metric="gain"))
    assert nir > 0.4 > 0.1 > rgb


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"bands": "all", "condition": "mean", "metric": "corruption_error"}, 1),
        ({"bands": "nir", "condition": "mean", "metric": "share_lost"}, 0),
        ({"bands": "nir", "metric": "drop"}, 0),
    ],
)
def test_scores_that_are_fixed_by_construction_have_exact_intervals(study, filters, expected):
    (row,) = synthetic.read_csv_rows(study / "summary.csv", model="rgb", **filters)
    assert [float(row[column]) for column in ("value", "low", "high")] == [expected] * 3
