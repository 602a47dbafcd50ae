import dataclasses
import logging
import signal
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import numpy as np
import pytest

import msjax
from msjax.data.arrays import ArrayDataset
from msjax.runtime import signals
from msjax.runtime.cpu import convolution
from msjax.training import checkpoints, history, loop
from msjax.training.config import TrainConfig
from tests import synthetic
from tests.assertions import raises_user_error

# An epoch has 5 steps.
CONFIG = TrainConfig(epochs=4, batch_size=16, optimizer="adam", learning_rate=0.01)
DATASET = ArrayDataset(synthetic.sample_uniform(80, 8, 8, 4), np.arange(80) % 3)


def train_model(directory, *, learning_rate_factor=1.0, **settings):
    run = loop.TrainingRun(
        train_dataset=DATASET,
        validation_dataset=DATASET,
        config=dataclasses.replace(CONFIG, **settings),
        seed=0,
        name="test",
        checkpoint_directory=directory,
        learning_rate_factor=learning_rate_factor,
    )
    return loop.train_model(synthetic.create_random_model(), run)


def assert_trees_equal(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def list_saved_steps(directory):
    return sorted(int(path.name) for path in directory.glob("[0-9]*"))


@pytest.fixture
def interrupt_first_validation(monkeypatch):
    def validate_model(*_):
        signal.raise_signal(signal.SIGINT)
        return 1.0, 0.5

    monkeypatch.setattr(loop, "validate_model", validate_model)


def test_resumed_run_equals_uninterrupted_run(tmp_path, monkeypatch):
    expected_model, expected_history = train_model(tmp_path / "uninterrupted")
    save_checkpoint, requested_steps = checkpoints.save_checkpoint, []

    def save_and_interrupt_at_step_7(directory, step, tree):
        requested_steps.append(step)
        if step == 7:
            save_checkpoint(directory, step, tree)
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "save_checkpoint", save_and_interrupt_at_step_7)
    with pytest.raises(KeyboardInterrupt):
        train_model(tmp_path / "resumed", checkpoint_seconds=0)
    actual_model, actual_history = train_model(tmp_path / "resumed", checkpoint_seconds=0)
    assert requested_steps == list(range(1, 20))
    assert_trees_equal(actual_model.variables, expected_model.variables)
    np.testing.assert_array_equal(actual_history, expected_history)


def test_best_epoch_is_returned_and_history_records_learning_rates(tmp_path, monkeypatch):
    scores, variables_by_epoch = (0.2, 0.9, 0.5, 0.8), []

    def validate_model(model, *_):
        variables_by_epoch.append(jax.tree.map(np.array, model.variables))
        return 1.0, scores[len(variables_by_epoch) - 1]

    monkeypatch.setattr(loop, "validate_model", validate_model)
    model, rows = train_model(tmp_path, learning_rate_factor=0.5)
    assert_trees_equal(model.variables, variables_by_epoch[1])
    # The last steps of the epochs are 4, 9, 14 and 19, and warmup takes 3 of the 20 steps.
    expected_rates = 0.005 * (1 + np.cos(np.pi * np.array([1, 6, 11, 16]) / 17)) / 2
    np.testing.assert_allclose(rows[:, history.LEARNING_RATE], expected_rates, rtol=1e-4)


def test_non_finite_loss_raises_diverged_error(tmp_path):
    with raises_user_error(key="train.learning_rate") as caught:
        train_model(tmp_path, learning_rate_factor=1e32)
    assert isinstance(caught.value, loop.DivergedError)
    assert caught.value.best_model is None


@pytest.mark.usefixtures("interrupt_first_validation")
def test_handled_signal_saves_checkpoint_after_next_step(tmp_path):
    with pytest.raises(signals.SignalInterrupt), signals.handle_stop_signals():
        train_model(tmp_path)
    assert list_saved_steps(tmp_path) == [6]


@pytest.mark.usefixtures("interrupt_first_validation")
def test_training_installs_no_signal_handler(tmp_path):
    handler = mock.Mock(side_effect=KeyboardInterrupt)
    previous_handler = signal.signal(signal.SIGINT, handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            train_model(tmp_path)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    handler.assert_called_once()
    assert not list_saved_steps(tmp_path)


def test_thread_saves_and_restores_checkpoints_without_adding_log_handler(tmp_path, monkeypatch):
    with ThreadPoolExecutor(1) as executor, monkeypatch.context() as patch:
        patch.setattr(logging.root, "handlers", [])
        for _ in range(2):
            executor.submit(train_model, tmp_path, epochs=1, checkpoint_seconds=0).result()
        assert not logging.root.handlers
    assert list_saved_steps(tmp_path) == [3, 4]


def test_accelerator_convolutions_train_and_evaluate_like_cpu_convolutions(tmp_path, monkeypatch):
    def train_and_evaluate():
        model, rows = train_model(tmp_path, epochs=1)
        confusion = msjax.evaluate(model, DATASET).confusion
        return rows, np.asarray(model(DATASET.images)), confusion

    expected_rows, expected_logits, expected_confusion = train_and_evaluate()
    is_cpu_backend = mock.Mock(return_value=False)
    monkeypatch.setattr(convolution, "is_cpu_backend", is_cpu_backend)
    monkeypatch.setattr(convolution, "convolve_hwnc", None)
    # The precision has no effect on a CPU, but it is part of the key of JAX's trace cache. So these
    # programs are traced again, and other tests do not reuse them.
    with jax.default_matmul_precision("float32"):
        actual_rows, actual_logits, actual_confusion = train_and_evaluate()
    assert is_cpu_backend.called
    assert not np.array_equal(actual_logits, expected_logits)  # The two paths round differently.
    np.testing.assert_allclose(actual_rows, expected_rows, rtol=1e-3)
    assert synthetic.compute_relative_error(actual_logits, expected_logits) < 1e-3
    np.testing.assert_array_equal(actual_confusion, expected_confusion)
