"""A third-party analysis can be registered, runs in a study, and writes to results.csv.

`DimmingAnalysis` is the example. A condition is one gain, counts are the arrays that it stores, and
`msjax.Additive` marks a setting that may change after results are stored.
"""

import dataclasses
import json
import shutil
from typing import Annotated

import numpy as np
import pytest

import msjax
from msjax.analysis import statistics
from msjax.study.analyses import registry
from msjax.study.analyses.base import EmptyConfig
from msjax.study.config import StudyConfig
from msjax.study.scores import score_overall
from tests import synthetic
from tests.assertions import raises_user_error


@msjax.config_section
class DimmingConfig:
    gains: Annotated[tuple[float, ...], msjax.Additive()] = (1.0,)
    offset: float = 0.0


class DimmingAnalysis(msjax.Analysis[DimmingConfig]):
    """Scores each model on images that are multiplied by a gain."""

    name = "dimming"
    config_type = DimmingConfig
    is_default = False

    def list_conditions(self, config, study):
        return [msjax.Condition("all", "gain", gain) for gain in config.gains]

    def compute_counts(self, context, conditions):
        batch = context.test_split.take(np.arange(context.test_split.info.example_count))
        for run, model in zip(context.runs, context.models, strict=True):
            for condition in conditions:
                images = condition.level * batch.images + context.config.offset
                result = msjax.evaluate(
                    model, (images, batch.labels), scenes=context.test_split.scenes
                )
                yield {run: {condition: {"class_counts": result.tallies}}}

    def compute_scores(self, stored, study):
        for condition, arrays in stored.counts.items():
            key = msjax.MetricKey(stored.run.model, self.name, condition, "")
            yield from score_overall(key, arrays["class_counts"], study.data)
            # The CSV files write this value in scientific notation. It must survive a round trip.
            yield key._replace(metric="near_zero"), statistics.create_point_statistic(-1e-9)


@pytest.fixture
def analysis():
    """Registers `DimmingAnalysis` for the duration of a test."""
    analysis = DimmingAnalysis()
    msjax.register_analysis(analysis)
    yield analysis
    if analysis.name in registry.get_analyses():
        msjax.unregister_analysis(analysis.name)


@pytest.fixture
def workdir(analysis, study_copy):
    """A study of one model and seed, with only the `clean` and `dimming` results."""
    for path in list(study_copy.glob("counts/*-seed*")):
        if path.name != "early-seed0":
            shutil.rmtree(path)
    for path in list(study_copy.glob("counts/early-seed0/*")):
        if path.stem != "clean":
            path.unlink()
    overrides = {"analyses": "dimming", "models": "early", "seeds": 1, "dimming.gains": [1, 0]}
    evaluate_study(study_copy, overrides)
    return study_copy


def evaluate_study(workdir, overrides=None):
    msjax.run_study(workdir=workdir, overrides=overrides, stages=["evaluate"])


def read_accuracies(workdir):
    rows = synthetic.read_csv_rows(workdir / "results.csv", analysis="dimming", metric="accuracy")
    assert all(float(row["low"]) <= float(row["value"]) <= float(row["high"]) <= 1 for row in rows)
    return {row["level"]: float(row["value"]) for row in rows}


def test_registered_analysis_writes_rows_and_allows_only_additive_changes(workdir):
    clean = synthetic.read_summary_value(workdir, analysis="clean", metric="accuracy")
    assert read_accuracies(workdir) == {"1": clean, "0": pytest.approx(1 / 3)}

    evaluate_study(workdir, {"dimming.gains": [0.5]})
    assert list(read_accuracies(workdir)) == ["1", "0", "0.5"]
    with raises_user_error(0.25, key="dimming.offset"):
        evaluate_study(workdir, {"dimming.offset": "0.25"})


def test_files_are_unchanged_while_the_analysis_is_unregistered(workdir, analysis):
    names = ("results.csv", "summary.csv", "config.json", "counts/early-seed0/dimming.npz")
    expected = {name: (workdir / name).read_bytes() for name in names}
    msjax.unregister_analysis(analysis.name)
    evaluate_study(workdir)
    assert {name: (workdir / name).read_bytes() for name in names} == expected
    assert "dimming" in set(msjax.load_study(workdir).results["analysis"])


def test_unregistered_analysis_cannot_be_enabled_again_once_disabled(workdir, analysis):
    msjax.unregister_analysis(analysis.name)
    evaluate_study(workdir, {"analyses": "clean"})
    with raises_user_error("dimming", key="analyses"):
        evaluate_study(workdir, {"analyses": "dimming"})


def test_stored_settings_still_apply_after_the_analysis_is_registered_again(workdir, analysis):
    msjax.unregister_analysis(analysis.name)
    evaluate_study(workdir, {"analyses": "clean"})
    msjax.register_analysis(analysis)
    with raises_user_error(key="dimming.offset"):
        evaluate_study(workdir, {"dimming.offset": 1})


def test_rows_of_unregistered_analysis_are_removed_with_its_counts(workdir, analysis):
    msjax.unregister_analysis(analysis.name)
    (workdir / "counts/early-seed0/dimming.npz").unlink()
    evaluate_study(workdir)
    assert not read_accuracies(workdir)


@pytest.mark.usefixtures("analysis")
def test_config_section_of_registered_analysis_has_defaults_and_is_validated(tmp_path):
    assert StudyConfig().to_dict()["dimming"] == {"gains": (1.0,), "offset": 0.0}
    assert "dimming" not in StudyConfig().analyses
    for key, value in (("offset", "high"), ("gain", 1)):
        with raises_user_error(key=f"dimming.{key}"):
            msjax.run_study({"dimming": {key: value}}, tmp_path)


def test_config_json_omits_extensions_key_without_third_party_analyses(study):
    assert "extensions" not in json.loads((study / "config.json").read_bytes())["settings"]


def test_default_analysis_without_settings_adds_no_section():
    class DefaultAnalysis(DimmingAnalysis):
        config_type = EmptyConfig
        is_default = True

    expected = ("clean", "perceptual", "shapley", "corruptions", "attacks")
    assert StudyConfig().analyses == expected
    msjax.register_analysis(DefaultAnalysis())
    try:
        assert StudyConfig().analyses == (*expected, "dimming")
        assert "dimming" not in StudyConfig().to_dict()
    finally:
        msjax.unregister_analysis("dimming")


@pytest.mark.parametrize(
    ("attribute", "value", "error_type"),
    [
        ("name", "attacks", ValueError),
        ("name", "masking", ValueError),
        ("name", "train", ValueError),
        ("name", "../dimming", ValueError),
        ("extra_result_names", ("clean",), ValueError),
        ("is_default", None, TypeError),
        ("config_type", dict, TypeError),
    ],
)
def test_invalid_analysis_is_not_registered(attribute, value, error_type):
    analysis, expected = DimmingAnalysis(), dict(registry.get_analyses())
    setattr(analysis, attribute, value)
    with pytest.raises(error_type):
        msjax.register_analysis(analysis)
    assert registry.get_analyses() == expected


def test_built_in_analysis_cannot_be_unregistered():
    with pytest.raises(ValueError, match="clean"):
        msjax.unregister_analysis("clean")


def test_every_config_key_is_reserved_or_an_analysis():
    field_names = {field.name for field in dataclasses.fields(StudyConfig)}
    assert field_names - set(registry.get_analyses()) == set(registry.RESERVED_NAMES)
