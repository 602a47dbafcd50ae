"""A config change is rejected if and only if it would change a stored model or result.

The manifest is config.json: the study's config and a summary of its dataset. A fixed field is a
setting that must not change once results depend on it. `early` is a trained model, `network` an
imported one, `ilfs3` learns three bands, and `refit3` is trained on those bands.
"""

import dataclasses
import json

import pytest

from msjax.study.analyses import registry
from msjax.study.config import StudyConfig
from msjax.study.manifest import check_compatible
from msjax.study.workdir import Workdir
from tests import synthetic
from tests.assertions import raises_user_error


@pytest.fixture
def manifest(study):
    return Workdir(study).read_manifest()


def replace_value(manifest, key, value):
    section_name, field_name = key.split(".")
    section = dataclasses.replace(getattr(manifest.settings, section_name), **{field_name: value})
    settings = dataclasses.replace(manifest.settings, **{section_name: section})
    return dataclasses.replace(manifest, settings=settings)


def test_built_in_analyses_list_their_fixed_fields():
    actual = {
        name: analysis.list_fixed_fields(StudyConfig().get_section(analysis))
        for name, analysis in registry.get_analyses().items()
    }
    assert actual == {
        "clean": [],
        "perceptual": ["permutations", "band_permutations"],
        "shapley": ["over", "permutations", "orders"],
        "corruptions": ["warp_labels", "original_elastic"],
        "attacks": ["units", "band_weights", "steps", "strong_steps", "restarts"],
        "selection": ["selector"],
    }


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("attacks.steps", 4),
        ("attacks.units", "native"),
        ("shapley.over", "bands"),
        ("perceptual.permutations", 2),
        ("perceptual.band_permutations", 0),
    ],
)
def test_analysis_setting_is_fixed_once_it_has_results(manifest, key, value):
    requested = replace_value(manifest, key, value)
    check_compatible(manifest, requested, {"early"}, {"clean"})
    with raises_user_error(value, key=key):
        check_compatible(manifest, requested, {"early"}, {key.partition(".")[0]})


def test_single_bands_may_be_added_to_perceptual_results(manifest):
    stored = replace_value(manifest, "perceptual.band_permutations", 0)
    check_compatible(stored, manifest, {"early"}, {"perceptual"})


@pytest.mark.parametrize(
    ("key", "value", "affected_model", "unaffected_model"),
    [
        ("train.epochs", 3, "early", "network"),
        ("model.width", 8, "early", "network"),
        ("train.hardening", 0.5, "ilfs3", "refit3"),
    ],
)
def test_training_setting_is_fixed_by_the_models_it_affects(
    manifest, key, value, affected_model, unaffected_model
):
    stored = dataclasses.replace(manifest, weights={"network": "digest"})
    requested = replace_value(stored, key, value)
    check_compatible(stored, requested, {unaffected_model}, ())
    with raises_user_error(value, key=key):
        check_compatible(stored, requested, {affected_model}, ())


def test_new_group_is_rejected_only_if_stored_results_cover_all_groups(manifest):
    requested = dataclasses.replace(manifest, groups=manifest.groups | {"extra": ("red",)})
    check_compatible(manifest, requested, {"rgb"}, {"perceptual"})
    for model, analysis_name in (("late", "clean"), ("rgb", "shapley")):
        with raises_user_error(key="groups.extra"):
            check_compatible(manifest, requested, {model}, {analysis_name})


@pytest.mark.parametrize(
    ("key", "value"),
    [("train.epochs", 3), ("data.split_seed", 1), ("attacks.steps", 4), ("groups.nir", "red")],
)
def test_rejected_command_leaves_the_manifest_unchanged(chips, study_copy, capsys, key, value):
    expected = (study_copy / "config.json").read_bytes()
    assert synthetic.run_command(chips, study_copy, **{key: value}) == 2
    assert f"error: {key} " in capsys.readouterr().err
    assert (study_copy / "config.json").read_bytes() == expected


def test_newer_format_is_rejected(study, tmp_path):
    content = json.loads((study / "config.json").read_bytes())
    assert content["versions"].keys() >= {"msjax", "jax", "python"}
    (tmp_path / "config.json").write_text(json.dumps(content | {"format_version": 99}))
    with raises_user_error(99, path=tmp_path / "config.json"):
        Workdir(tmp_path).read_manifest()
