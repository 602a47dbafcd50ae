import os
import shutil

import jax
import numpy as np
import pytest

from msjax.main import main
from tests import synthetic


@pytest.fixture
def run_invalid_study(capsys, caplog, tmp_path):
    """A function that runs a study that must fail before compiling or writing anything.

    It returns the single error line. In its overrides, `data__sensor` is the key `data.sensor`.
    """

    def run_study(path, **overrides):
        with jax.log_compiles():
            assert synthetic.run_command(path, tmp_path / "run", **overrides) == 2
        assert not [record for record in caplog.records if record.name.startswith("jax")]
        assert not (tmp_path / "run").exists()
        (line,) = capsys.readouterr().err.splitlines()
        assert "`" not in line
        return line

    return run_study


@pytest.mark.parametrize(
    ("overrides", "expected_values"),
    [
        ({"data__sensor": "eurosat"}, ["data.sensor", " 4 ", "13"]),
        ({"data__sensor": "", "data__bands": "a,b,c"}, ["data.bands", " 4 ", " 3"]),
        ({"data__sensor": "naipp"}, ["data.sensor", "'naip'"]),
        ({"groups__swir": "B11"}, ["groups.swir", "'B11'"]),
        ({"groups__late": "red"}, ["groups.late"]),
        ({"train__epoch": 3}, ["'train.epoch'", "'train.epochs'"]),
        ({"train__epochs": "many"}, ["train.epochs", "'many'"]),
        ({"train__learning_rate": "nan"}, ["train.learning_rate"]),
        ({"seeds": 0}, ["seeds"]),
        ({"models": "early,lat"}, ["models", "'late'"]),
        ({"models": "rgb", "data__sensor": ""}, ["rgb", "red+green+blue"]),
        ({"analyses": "atacks"}, ["analyses", "'attacks'"]),
        ({"model__backbone": "resnet19"}, ["model.backbone", "resnet18"]),
        ({"model__pretrained": "missing.safetensors"}, ["missing.safetensors"]),
        ({"data__test_fraction": 0.95}, ["data.test_fraction"]),
        (
            {"data__scale": 1e-4, "attacks__units": "native", "attacks__budgets": "50,100"},
            ["attacks.budgets"],
        ),
    ],
)
def test_error_names_the_invalid_config_value(chips, run_invalid_study, overrides, expected_values):
    line = run_invalid_study(chips, **overrides)
    assert all(value in line for value in expected_values), line


def test_error_names_the_missing_data_directory(tmp_path, run_invalid_study):
    line = run_invalid_study(tmp_path / "absent")
    assert "data.path" in line
    assert str(tmp_path / "absent") in line


@pytest.mark.parametrize("end_offset", [0, 100, -100])
def test_error_names_the_truncated_chip(chips, tmp_path, run_invalid_study, end_offset):
    # "<script>" is a class directory of the fixture, named to test HTML escaping elsewhere.
    path = shutil.copytree(chips, tmp_path / "chips") / "<script>" / "chip1_07.tif"
    path.write_bytes(path.read_bytes()[:end_offset])
    assert str(path) in run_invalid_study(tmp_path / "chips")


def test_error_names_the_chip_with_a_different_band_count(chips, tmp_path, run_invalid_study):
    root = shutil.copytree(chips, tmp_path / "chips")
    synthetic.write_raster(root / "<script>" / "rgb_only.tif", np.ones((8, 8, 3), np.uint16))
    line = run_invalid_study(root)
    assert all(value in line for value in ("rgb_only.tif", " 3 ", " 4")), line


def test_error_names_the_class_too_small_to_split(chips, tmp_path, run_invalid_study):
    def write_flipped(path, values):  # Flipping avoids duplicates of the existing chips.
        synthetic.write_raster(path, values[::-1])

    root = shutil.copytree(chips, tmp_path / "chips")
    synthetic.write_chips(root, count=2, classes=["rare"], save=write_flipped)
    assert "'rare'" in run_invalid_study(root)


def test_failed_download_names_the_repository(chips, run_invalid_study, monkeypatch):
    def raise_connection_error(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_connection_error)
    line = run_invalid_study(chips, model__pretrained="imagenet", model__width=64)
    assert "model.pretrained" in line
    assert "timm/resnet18" in line


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "--config=quickstart"),
        (["trian"], "'train'"),
        (["--config=quikstart"], "'quickstart'"),
        (["--config=folder"], "data.path"),
        (["--config=folder", "--config.seeds"], "--config.seeds"),
        (["report", "--workdir=empty"], "--workdir=empty"),
        (["report", "--workdir=empty", "--config.seeds=2"], "--config.seeds"),
        (["predict", "--model=m"], "--input"),
        (["predict", "--data-scale=x"], "--data-scale"),
        (["--config=folder", "--processes=2"], "--coordinator"),
    ],
)
def test_error_names_the_invalid_argument(arguments, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 2
    assert expected in capsys.readouterr().err


@pytest.mark.parametrize(
    ("xla_flags", "expected"),
    [
        ("", "--xla_gpu_deterministic_ops=true"),
        ("--xla_dump_to=x", "--xla_dump_to=x --xla_gpu_deterministic_ops=true"),
        ("--xla_gpu_deterministic_ops=false", "--xla_gpu_deterministic_ops=false"),
        ("flags.txt", "flags.txt"),
    ],
)
def test_deterministic_gpu_ops_are_enabled_unless_overridden(xla_flags, expected, monkeypatch):
    jax.devices()  # XLA reads its flags once, so initialize it before changing XLA_FLAGS.
    monkeypatch.setenv("XLA_FLAGS", xla_flags)
    assert main(["study"]) == 2
    assert os.environ["XLA_FLAGS"] == expected


def test_inspect_preserves_a_directory_that_it_did_not_create(chips, tmp_path):
    path = tmp_path / "inspection" / "contact_sheet.png"
    path.parent.mkdir()
    path.write_bytes(b"user data")
    assert synthetic.run_command(chips, tmp_path, "inspect") == 2
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == b"user data"
