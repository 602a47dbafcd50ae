import json
import resource
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from msjax.training import checkpoints
from tests import synthetic
from tests.assertions import raises_user_error


def create_tree(step):
    return [jax.device_put(synthetic.sample_uniform(20_000, seed=step)), np.full(3, step / 3)]


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def assert_restores_step(directory, step):
    actual = checkpoints.restore_checkpoint(directory, create_tree(0))
    jax.tree.map(np.testing.assert_array_equal, actual, create_tree(step))


@pytest.fixture(scope="module")
def saved_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkpoints")
    for step in (9, 10):
        checkpoints.save_checkpoint(directory, step, create_tree(step))
    return directory


@pytest.fixture
def directory(saved_directory, tmp_path):
    """A checkpoint directory with steps 9 and 10."""
    return shutil.copytree(saved_directory, tmp_path / "steps")


def test_restore_without_checkpoint_returns_template_and_creates_nothing(tmp_path):
    template = create_tree(0)
    assert checkpoints.restore_checkpoint(tmp_path / "run" / "steps", template) is template
    assert not list_names(tmp_path)


def test_save_keeps_two_latest_checkpoints_and_removes_interrupted_saves(directory):
    shutil.copytree(directory / "10", directory / "12.orbax-checkpoint-tmp")
    (directory / "12.orbax-checkpoint-tmp" / "commit_success.txt").unlink()
    (directory / "9" / "_CHECKPOINT_METADATA").write_text("{")
    assert_restores_step(directory, 10)
    checkpoints.save_checkpoint(directory, 11, create_tree(11))
    assert list_names(directory) == ["10", "11", "format.json"]
    assert_restores_step(directory, 11)


@pytest.mark.parametrize("fault", ["truncated_files", "flipped_bits", "missing_file", "no_files"])
def test_corrupt_checkpoint_is_quarantined_and_previous_one_restored(directory, fault):
    paths = [path for path in (directory / "10").rglob("*") if path.is_file()]
    largest_path = max(paths, key=lambda path: path.stat().st_size)
    if fault == "flipped_bits":
        np.memmap(largest_path, np.uint8, "r+")[999::999] ^= 1  # One bit in every 999th byte.
    elif fault == "missing_file":
        largest_path.unlink()
    for path in paths:
        if fault == "truncated_files":
            path.write_bytes(b"")
        elif fault == "no_files":
            path.unlink()
    assert_restores_step(directory, 9)
    assert list_names(directory) == ["9", "format.json"]
    assert [path.name for path in directory.parent.glob("damaged-*/*")] == ["10"]


def test_failed_save_keeps_earlier_checkpoints(directory):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    tree = create_tree(11)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, hard_limit))
    try:
        with pytest.raises(OSError, match=directory.name):
            checkpoints.save_checkpoint(directory, 11, tree)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert list_names(directory) == ["10", "9", "format.json"]
    assert_restores_step(directory, 10)


def test_newer_format_version_is_rejected_and_unchanged(directory):
    path = directory / "format.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    (directory / "unknown_directory").mkdir()
    paths_before = set(directory.parent.rglob("*"))
    with raises_user_error(99, path):
        checkpoints.restore_checkpoint(directory, create_tree(0))
    assert set(directory.parent.rglob("*")) == paths_before
    path.unlink()
    assert_restores_step(directory, 10)


def test_directory_that_orbax_maps_to_a_bucket_is_rejected(monkeypatch):
    # Disable all I/O, so that the test cannot access a bucket even if the check fails.
    for module_name in ("ocp", "file_io", "distributed"):
        monkeypatch.setattr(checkpoints, module_name, None)
    with raises_user_error(key="workdir"):
        checkpoints.restore_checkpoint(Path("/gs/project/run"), [])
