"""A config resolves to models and runs without reading any example.

A run is one model with one training seed. A variant reduces all bands to k channels, and is named
by its method and k: `ilfs2` and `annealed2` learn two bands, and `refit2` is trained on the bands
of `ilfs2`. A shard is the set of runs of one job in a job array.
"""

import pytest

from msjax.core.bands import Band
from msjax.study.config import StudyConfig
from msjax.study.model_variant import ModelVariant
from msjax.study.planning import create_plan, validate_config
from tests.assertions import raises_user_error

BANDS = tuple(map(Band, ("red", "green", "blue", "nir")))


@pytest.mark.parametrize("name", ["ilfs", "ilfs0", "ilfs03", "ilfs10000", "early3", "xpca3"])
def test_malformed_variant_names_parse_to_none(name):
    assert ModelVariant.parse(name) is None


def test_refit_runs_follow_their_selector_in_every_shard():
    plan = create_plan(StudyConfig(models="refit2,rgb", seeds=2), BANDS)
    assert [list(map(str, plan.select_shard(index, 2).runs)) for index in range(2)] == [
        ["ilfs2-seed0", "refit2-seed0", "rgb-seed0"],
        ["ilfs2-seed1", "refit2-seed1", "rgb-seed1"],
    ]
    assert {run.model for run in plan.list_runs("clean")} == {"refit2", "rgb"}


def test_default_models_depend_on_bands_and_analyses():
    assert create_plan(StudyConfig(), BANDS).models == ("rgb", "nir", "early", "late")
    assert create_plan(StudyConfig(), (*BANDS, Band("VV"))).models[-1] == "all"
    selection = {"counts": "2,9", "controls": "rgb,pca"}
    plan = create_plan(StudyConfig(analyses="selection", selection=selection), BANDS)
    assert plan.models == ("all",)
    assert plan.analysis_models == {
        "selection": {"all": "all", "rgb": "rgb", "annealed2": "learned", "pca2": "pca"}
    }


@pytest.mark.parametrize(
    ("values", "key"),
    [
        ({"analyses": "shapely"}, "analyses"),
        ({"groups": {"PCA3": "red"}}, "groups.PCA3"),
        ({"models": "ilfs5"}, "models"),
        ({"models": "swir"}, "models"),
        ({"imported": "/models/Early"}, "imported"),
        ({"analyses": "clean", "attacks": {"budgets": 256}}, "attacks.budgets"),
        ({"analyses": "clean", "corruptions": {"bands": "B99"}}, "corruptions.bands"),
        ({"analyses": "selection", "selection": {"counts": 5}}, "selection.counts"),
    ],
)
def test_invalid_config_names_its_key(values, key):
    config = StudyConfig(**values)
    with raises_user_error(key=key):
        validate_config(config)
        create_plan(config, BANDS)
