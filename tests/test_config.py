import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest

from msjax import config
from msjax.study.config import StudyConfig, flatten_config, inherit_list_splitting
from tests.assertions import raises_user_error

ROOT = Path(__file__).parents[1]


def build_with_overrides(**overrides):
    return config.build_config(config.read_file("folder"), overrides)


@pytest.mark.parametrize(
    "text", ["early,late", " early, late,", "('early','late')", "[early, late]"]
)
def test_list_syntax_variants_are_parsed(text):
    assert build_with_overrides(models=text).models == ("early", "late")


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("data.classes", "water,grass+shrub,urban", ("water", "grass+shrub", "urban")),
        ("data.classes", "('water', 'beaches, dunes')", ("water", "beaches, dunes")),
        ("data.classes", "(other),water", ("(other)", "water")),
        ("data.unscored", "grass+shrub", ("grass+shrub",)),
        ("attacks.hide", "grass+shrub", ("grass+shrub",)),
        ("imported", "/models/rgb+nir", ("/models/rgb+nir",)),
        ("data.bands", "B02+B03,blue+8", ("B02", "B03", "blue", "8")),
        ("data.offset", "-1e+3,1.E+2+5", (-1000, 100, 5)),
        ("attacks.band_weights", "B08=1e+1+B04=2", ("B08=1e+1", "B04=2")),
        ("data.ignore", "-1,1..254,#ff00ff", (-1, "1..254", "#ff00ff")),
    ],
)
def test_plus_sign_separates_only_entries_that_cannot_contain_it(key, text, expected):
    assert flatten_config(dataclasses.asdict(build_with_overrides(**{key: text})))[key] == expected


@pytest.mark.parametrize("key", ["data.classes", "data.unscored", "attacks.hide", "imported"])
def test_version_1_study_keeps_lists_split_at_plus_signs(key):
    """Studies with `data.reader_version=1` stored `a+b` as two entries, and must still resume."""
    requested = build_with_overrides(**{key: "a+b,c", "data.reader_version": "1"})
    stored = build_with_overrides(**{key: "a,b,c", "data.reader_version": "1"})
    assert inherit_list_splitting(requested, stored) == stored
    assert inherit_list_splitting(requested, requested) == requested
    assert inherit_list_splitting(requested, build_with_overrides(**{key: "a,b,c"})) == requested


def test_a_group_is_added_to_the_defaults():
    assert build_with_overrides(**{"groups.swir": "B11,B12"}).groups == {
        "rgb": (),
        "nir": (),
        "swir": ("B11", "B12"),
    }
    assert build_with_overrides(groups="{'a': ('red',)}").groups == {"a": ("red",)}


def test_override_updates_fields_derived_with_get_ref(tmp_path):
    (tmp_path / "custom.py").write_text(
        "from msjax.config import defaults\n"
        "def get_config():\n"
        "    config = defaults()\n"
        "    config.train.patience = config.train.get_ref('epochs') // 4\n"
        "    return config\n"
    )
    source = config.read_file(tmp_path / "custom.py")
    assert config.build_config(source, {"train.epochs": "100"}).train.patience == 25
    assert config.build_config(source, {}).train.patience == 5  # The source is unchanged.


def test_python_values_equal_their_command_line_strings():
    pairs = {
        "data.path": (Path("a b"), "a b"),
        "data.test_fraction": (np.float64(0.25), "0.25"),
        "data.block": (None, "none"),
        "models": (["early", "late"], "early,late"),
        "groups.swir": (("B11", "B12"), "B11,B12"),
        "selection.counts": (range(1, 4), "1,2,3"),
        "attacks.budgets": (4, "4"),
        "train.augment": (False, "false"),
        "imported": (Path("model"), "model"),
    }
    actual = build_with_overrides(**{key: value for key, (value, _) in pairs.items()})
    assert actual == build_with_overrides(**{key: text for key, (_, text) in pairs.items()})
    assert actual.selection.counts == (1, 2, 3)


def test_config_file_error_names_the_key_or_line(tmp_path):
    path = tmp_path / "custom.py"
    path.write_text("def get_config():\n    return {'train': {'epoch': 3}}\n")
    with raises_user_error("'train.epochs'", key="train.epoch"):
        config.build_config(config.read_file(str(path)), {})
    path.write_text("def get_config():\n    return missing\n")
    with raises_user_error("line 2", "NameError", path=path):
        config.read_file(str(path))


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("configs/*.py")))
def test_bundled_config_round_trips(name):
    settings = config.build_config(config.read_file(name), {})
    assert config.build_config(dataclasses.asdict(settings), {}) == settings


def test_config_docs_list_exactly_the_config_keys():
    text = (ROOT / "docs" / "config.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"^\| `([\w.]+)` \|", text, re.MULTILINE))
    keys = {
        re.sub(r"^groups\..*", "groups.NAME", key)
        for key in flatten_config(StudyConfig().to_dict())
    }
    assert listed == keys


def test_train_crop_none_is_rejected_for_segmentation():
    with raises_user_error(key="train.crop"):
        build_with_overrides(**{"data.labels": "labels.tif", "train.crop": "none"})
