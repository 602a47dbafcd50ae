"""URLs are rejected while parsing. Sockets and commands are mocked, so no URL is ever opened."""

import socket
from pathlib import Path

import pytest

import msjax
from msjax import config
from msjax.cli import commands
from msjax.core import paths
from msjax.main import main
from msjax.study.config import PATH_KEYS
from tests.assertions import raises_user_error

URLS = (
    "gs://bucket/x",
    "gs:/bucket/x",
    "./gs://bucket/x",
    "S3://bucket/x",
    "s3:bucket/x",
    "https://example.invalid/x.tif",
    "zip+https://example.invalid/x.zip!x.tif",
    "abfss://container/x",
    "/vsis3/bucket/x",
    "/vsigs_streaming/bucket/x",
    "/vsizip//vsicurl/https://example.invalid/x.zip",
)
PREDICT = ("predict", "--model=model", "--input=scene.tif", "--output=map.tif")
IMPORT = ("import", "--weights=w.pth", "--output=m", "--architecture=a", "--mean=0", "--std=1")


def raise_test_failure(*args, **kwargs):
    pytest.fail(f"Unexpected call with {args}.")


@pytest.fixture(autouse=True)
def _isolate_test(monkeypatch, tmp_path):
    for name in ("socket", "create_connection", "getaddrinfo"):
        monkeypatch.setattr(socket, name, raise_test_failure)
    for name in ("_run_predict", "_run_import"):
        monkeypatch.setattr(commands, name, raise_test_failure)
    monkeypatch.setattr("msjax.api.stages.WorkdirLock", raise_test_failure)
    monkeypatch.setattr("msjax.data.readers.registry.has_pixel_labels", raise_test_failure)
    monkeypatch.chdir(tmp_path)
    yield
    assert {path.name for path in tmp_path.iterdir()} <= {"config.py"}


@pytest.mark.parametrize(
    ("arguments", "flag"),
    [
        (("--config=folder",), "--workdir"),
        (("report",), "--workdir"),
        (("prepare",), "--config"),
        *((("--config=folder",), f"--config.{key}") for key in PATH_KEYS),
        *((PREDICT, f"--{name}") for name in ("model", "input", "output", "confidence", "pan")),
        *((IMPORT, flag) for flag in ("--weights", "--output")),
    ],
)
def test_url_flag_is_rejected_while_parsing(arguments, flag, monkeypatch, capsys):
    for name in ("run_command", "initialize_distributed_runtime"):
        monkeypatch.setattr(commands, name, raise_test_failure)
    for url in URLS:
        assert main([*arguments, f"{flag}={url}"]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert flag.removeprefix("--config.") in line
        assert url.rpartition("+")[2] in line


@pytest.mark.parametrize("key", PATH_KEYS)
def test_url_in_config_file_is_rejected_before_workdir_is_created(key, capsys):
    section, _, name = key.rpartition(".")
    settings = {section: {name: URLS[0]}} if section else {name: ("local", URLS[0])}
    Path("config.py").write_text(f"def get_config(): return {settings!r}")
    assert main(["--config=config.py", "--workdir=runs/study"]) == 2
    assert f"{key}: {URLS[0]}" in capsys.readouterr().err


def test_url_is_rejected_after_pathlib_collapses_its_double_slash():
    with raises_user_error(key="data.path"):
        config.build_config({"data": {"path": Path(URLS[0])}}, {})


@pytest.mark.parametrize("key", ["config", "workdir", "data.path"])
def test_url_argument_of_run_study_is_rejected(key):
    arguments = {"overrides": {key: URLS[0]}} if key in PATH_KEYS else {key: URLS[0]}
    with raises_user_error(key=key):
        msjax.run_study(**{"config": "folder", "workdir": "run"} | arguments)


def test_url_argument_of_load_study_is_rejected():
    with raises_user_error(key="workdir"):
        msjax.load_study(URLS[0])


@pytest.mark.parametrize(
    "path",
    ["runs/12:30/x", "run:1/x", "C:/data", "net.py:build", "/vsim/x", "/data/vsis3/x", "s3/x", ""],
)
def test_local_path_is_accepted(path):
    assert paths.parse_local_path("--input", path) == Path(path)
