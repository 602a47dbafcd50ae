"""A study survives signals, corrupt files, a full disk, divergence and concurrent jobs.

A run is one model with one training seed. A job array (`--job=INDEX/COUNT`) divides the runs among
concurrent commands.
"""

import errno
import os
import resource
import shutil
import signal
import time
from typing import NamedTuple
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import msjax
from msjax.main import main
from msjax.study.locking import WorkdirLock
from msjax.study.plan import Run
from msjax.study.training import RunTrainer
from msjax.study.workdir import Workdir
from msjax.training import loop
from tests import processes, synthetic
from tests.conftest import build_once

EPOCH_COUNT, STEPS_PER_EPOCH = 4, 4
STEP_COUNT = EPOCH_COUNT * STEPS_PER_EPOCH
SETTINGS = {"models": "early", "train__epochs": EPOCH_COUNT, "train__checkpoint_seconds": 1000}
MODEL_PATH = "models/early-seed0"
SIGINT_STATUS = 128 + signal.SIGINT


class TrainOutcome(NamedTuple):
    status: int
    step_count: int


@pytest.fixture(scope="module")
def reference_workdir(chips, shared_directory):
    """The workdir of an uninterrupted run with `SETTINGS`."""

    def train_reference(workdir):
        assert synthetic.run_command(chips, workdir, "train", **SETTINGS) == 0

    return build_once(shared_directory / "uninterrupted", train_reference)


@pytest.fixture
def train(chips, tmp_path, monkeypatch):
    """Returns a function that runs the train stage and calls `callback` after one given epoch."""

    def run_training(epoch_count=None, callback=None, **settings):
        validate_model, train_step = loop.validate_model, loop.train_step
        call_counts = {"validate_model": 0, "train_step": 0}

        def validate_and_call_back(*arguments):
            result = validate_model(*arguments)
            call_counts["validate_model"] += 1
            if call_counts["validate_model"] == epoch_count:
                callback()
            return result

        def count_step(*arguments, **keywords):
            call_counts["train_step"] += 1
            return train_step(*arguments, **keywords)

        with monkeypatch.context() as patch:
            patch.setattr(loop, "validate_model", validate_and_call_back)
            patch.setattr(loop, "train_step", count_step)
            status = synthetic.run_command(chips, tmp_path, "train", **SETTINGS | settings)
        return TrainOutcome(status, call_counts["train_step"])

    return run_training


def assert_same_model(workdir, reference_workdir):
    for name in (f"{MODEL_PATH}/weights.safetensors", f"{MODEL_PATH}/history.csv"):
        assert (workdir / name).read_bytes() == (reference_workdir / name).read_bytes()


def send_interrupt():
    signal.raise_signal(signal.SIGINT)


def read_tensorboard_scalars(directory, tag):
    content = b"".join(path.read_bytes() for path in sorted(directory.iterdir()))
    scalars = []
    while content:  # A record is its length, a checksum, an event and another checksum.
        # The length has 8 bytes, and each checksum has 4.
        end = 12 + int.from_bytes(content[:8], "little")
        values, content = Event.FromString(content[12:end]).summary.value, content[end + 4 :]
        scalars += [value.simple_value for value in values if value.tag == tag]
    return scalars


@pytest.mark.parametrize(
    ("signal_number", "epoch", "saved_step"),
    [(signal.SIGINT, 1, STEPS_PER_EPOCH + 1), (signal.SIGTERM, EPOCH_COUNT, STEP_COUNT)],
)
def test_signal_saves_a_checkpoint_that_resumes_to_the_uninterrupted_model(
    train, reference_workdir, tmp_path, signal_number, epoch, saved_step
):
    outcome = train(epoch, lambda: signal.raise_signal(signal_number))
    assert outcome == (128 + signal_number, saved_step)
    assert train() == (0, STEP_COUNT - saved_step)
    assert_same_model(tmp_path, reference_workdir)

    losses = read_tensorboard_scalars(tmp_path / "curves/early-seed0", "train_loss")
    rows = synthetic.read_csv_rows(reference_workdir / MODEL_PATH / "history.csv")
    np.testing.assert_allclose(losses, [float(row["train_loss"]) for row in rows], rtol=1e-6)


def test_corrupt_checkpoint_falls_back_to_the_previous_one(train, reference_workdir, tmp_path):
    first, second = train(1, send_interrupt), train(1, send_interrupt)
    assert first.status == second.status == SIGINT_STATUS
    directory = tmp_path / f"checkpoints/early-seed0/steps/{first.step_count + second.step_count}"
    paths = [path for path in directory.rglob("*") if path.is_file()]
    # Flip one bit in every 999th byte of the largest file.
    np.memmap(max(paths, key=lambda path: path.stat().st_size), np.uint8, "r+")[999::999] ^= 1
    assert train() == (0, STEP_COUNT - first.step_count)
    assert_same_model(tmp_path, reference_workdir)


def test_full_disk_preserves_the_last_checkpoint(train, reference_workdir, tmp_path):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    first = train(1, send_interrupt)
    assert first.status == SIGINT_STATUS

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, original_limits[1]))

    def limit_file_size_and_interrupt():
        limit_file_size()
        send_interrupt()

    # With the first callback, writing a checkpoint fails. With the second, writing the model fails.
    for callback in (limit_file_size_and_interrupt, limit_file_size):
        try:
            assert train(1, callback).status == 1
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
        assert not list(tmp_path.glob("models/*"))
    assert train() == (0, STEP_COUNT - first.step_count)
    assert_same_model(tmp_path, reference_workdir)


def test_nan_loss_aborts_and_saves_best_epoch(train, chips, tmp_path, capsys, monkeypatch):
    train_step = loop.train_step

    def run_diverging_step(state, images, labels, learning_rate, *arguments, **keywords):
        if int(state.step) >= 80:
            learning_rate = learning_rate + 1e30
        return train_step(state, images, labels, learning_rate, *arguments, **keywords)

    monkeypatch.setattr(loop, "train_step", run_diverging_step)
    assert train(train__epochs=25).status == 2
    message = capsys.readouterr().err.splitlines()[-1]
    assert "train.learning_rate" in message
    assert str(tmp_path / "diverged/early-seed0") in message
    assert not list(tmp_path.glob("checkpoints/*"))
    best_model = msjax.load(tmp_path / "diverged/early-seed0")
    paths = sorted(chips.glob("*/*.tif"))
    images = np.stack([best_model.read(path)[0] for path in paths])
    labels = np.array([best_model.classes.index(path.parent.name) for path in paths])
    assert msjax.evaluate(best_model, (images, labels)).accuracy > 0.9


def test_full_disk_preserves_the_checkpoints_of_a_diverged_run(tmp_path, monkeypatch):
    workdir, run = Workdir(tmp_path), Run("early", 0)
    checkpoint_path = workdir.get_checkpoint_directory(run) / "checkpoint"
    checkpoint_path.parent.mkdir(parents=True)
    checkpoint_path.touch()
    trainer = RunTrainer(
        dataset=None,
        config=None,
        pretrained_weights=None,
        validation_batch_size=None,
        workdir=workdir,
    )
    monkeypatch.setattr(
        "msjax.models.serialization.save_model", lambda _, path: (path / "model.json").touch()
    )
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", mock.Mock(side_effect=OSError(errno.ENOSPC, "disk full")))
        with pytest.raises(OSError, match="disk full"):
            trainer._quarantine_diverged_run(run, mock.sentinel.best_model)
    assert checkpoint_path.exists()

    trainer._quarantine_diverged_run(run, mock.sentinel.best_model)
    assert not checkpoint_path.parent.exists()
    assert (workdir.get_diverged_directory(run) / "checkpoints/checkpoint").exists()


def trigger_out_of_memory(*_, **__):
    return jnp.zeros((2**25, 2**25)).block_until_ready()


def test_out_of_memory_in_training_names_the_batch_size(train, capsys, monkeypatch):
    monkeypatch.setattr(loop, "train_step", trigger_out_of_memory)
    assert train().status == 2
    assert "train.batch_size" in capsys.readouterr().err.splitlines()[-1]


def test_out_of_memory_in_an_analysis_names_the_batch_size(chips, study_copy, capsys, monkeypatch):
    monkeypatch.setattr("msjax.analysis.corruption_sweep.corrupt", trigger_out_of_memory)
    settings = {"models": "early", "corruptions__names": "fog"}
    assert synthetic.run_command(chips, study_copy, "evaluate", **settings) == 2
    assert "analysis_batch_size" in capsys.readouterr().err.splitlines()[-1]


def test_jobs_share_a_workdir_but_never_a_run(chips, reference_workdir, tmp_path, capsys):
    def run_job(*flags, **settings):
        settings = SETTINGS | {"seeds": 2} | settings
        return main([*synthetic.build_arguments(chips, tmp_path, "train", **settings), *flags])

    with WorkdirLock(Workdir(tmp_path), (1, 2)) as other_job:
        other_job.lock_runs([Run("early", 1)])
        for flags in ((), ("--job=1/2",), ("--job=0/1",)):
            assert run_job(*flags) == 2
            assert "early-seed1" in capsys.readouterr().err
        assert run_job("--job=0/2") == 0
        other_job.register_manifest(Workdir(tmp_path).read_manifest())
        # Even with no stored model, the settings must match those that the other job registered.
        shutil.move(tmp_path / MODEL_PATH, tmp_path / "moved")
        assert run_job("--job=0/2", train__epochs=1) == 2
        assert "train.epochs" in capsys.readouterr().err.splitlines()[-1]
        shutil.move(tmp_path / "moved", tmp_path / MODEL_PATH)
    assert [path.name for path in tmp_path.glob("models/*")] == ["early-seed0"]
    assert_same_model(tmp_path, reference_workdir)


def test_last_job_runs_the_transfer_attack_that_another_job_skipped(chips, study, study_copy):
    workdir, run = Workdir(study_copy), Run("early", 0)
    counts = workdir.read_counts(run, "attacks")
    stored = {condition: counts[condition] for condition in counts if condition.name != "transfer"}
    assert len(stored) < len(counts)
    workdir.write_counts(run, "attacks", stored)
    arguments = synthetic.build_arguments(chips, study_copy, "evaluate", models="early", seeds=2)
    assert main([*arguments, "--job=1/2"]) == 0
    assert (study_copy / "results.csv").read_bytes() == (study / "results.csv").read_bytes()


@pytest.mark.slow
def test_job_array_equals_single_command(chips, study, tmp_path):
    arguments = synthetic.build_arguments(chips, tmp_path, models="rgb,early,late", seeds=2)
    for job in [processes.start_msjax([*arguments, f"--job={index}/3"]) for index in range(3)]:
        processes.wait_for_exit(job)
    assert (tmp_path / "results.csv").read_bytes() == (study / "results.csv").read_bytes()


@pytest.mark.slow
def test_repeatedly_killed_study_equals_uninterrupted_study(chips, tmp_path):
    kill_count, settings = 22, {"models": "late,annealed1", "seeds": 2, "train__epochs": 4}

    def start_study(name):
        arguments = synthetic.build_arguments(
            chips, tmp_path / name, train__checkpoint_seconds=0, **settings
        )
        return processes.start_msjax(arguments)

    line_count = len(processes.wait_for_exit(start_study("uninterrupted")).splitlines())
    generator, statuses = np.random.default_rng(0), []
    for index in range(kill_count):
        process = start_study("killed")
        if index < 2:  # These two kills guarantee that a training run is resumed.
            processes.wait_for_log_line(process, ("epoch 1 of", "resuming at step")[index])
        else:  # Counting log lines spreads the kills over the work at any machine speed.
            for _ in range(generator.integers(1, 2 * line_count // kill_count + 1)):
                process.stderr.readline()
            time.sleep(generator.uniform(0, 0.4))
        process.kill()
        process.communicate()
        statuses.append(process.returncode)
    assert statuses == [-signal.SIGKILL] * kill_count
    processes.wait_for_exit(start_study("killed"))
    assert not list((tmp_path / "killed").rglob("*.partial*"))
    expected = (tmp_path / "uninterrupted/results.csv").read_bytes()
    assert (tmp_path / "killed/results.csv").read_bytes() == expected
