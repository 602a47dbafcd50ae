"""Trains one model, from its initial weights or from its latest checkpoint."""

import dataclasses
import functools
import logging
import math
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from tqdm import tqdm

from msjax.core.errors import UserError
from msjax.core.types import Batch, Dataset, PyTree
from msjax.data.pipeline.host import open_training_batches
from msjax.models.band_reduction import get_band_positions
from msjax.models.model import Model
from msjax.runtime import distributed, sharding, signals
from msjax.runtime.progress import create_progress_bar
from msjax.training import checkpoints, history, schedule
from msjax.training.config import TrainConfig
from msjax.training.history import LEARNING_RATE, POSITIONS, TRAIN_LOSS, VAL_LOSS, VAL_SCORE
from msjax.training.state import create_train_state
from msjax.training.step import train_step
from msjax.training.validation import validate_model

_log = logging.getLogger(__name__)

# Processes must agree on when to save, and each synchronization stalls their devices.
_SYNC_INTERVAL_STEPS = 8
_NEW_WORKDIR_HINT = "If the study contains other trained models, that requires a new `workdir`."


class DivergedError(UserError):
    """The loss has become NaN or infinite.

    Attributes:
        best_model: The model of the best epoch, or None if no epoch was completed.
    """

    best_model: Model | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingRun:
    """The inputs of one training run, other than the model.

    Attributes:
        train_dataset: The training split, with the model's bands as channels.
        validation_dataset: The validation split, with the same channels.
        config: The result of `resolve_train_config`.
        seed: Determines the order of examples, their augmentation and dropout.
        name: The name of the run in logs and errors.
        checkpoint_directory: Where checkpoints are saved and restored from.
        tensorboard_directory: Where to write a TensorBoard log, or None for no log.
        learning_rate_factor: Multiplies all learning rates of `config`.
        validation_batch_size: The maximum batch size of validation, or None for the default.
    """

    train_dataset: Dataset
    validation_dataset: Dataset
    config: TrainConfig
    seed: int
    name: str
    checkpoint_directory: Path
    tensorboard_directory: Path | None = None
    learning_rate_factor: float = 1.0
    validation_batch_size: int | None = None


def train_model(model: Model, run: TrainingRun) -> tuple[Model, np.ndarray]:
    """Trains `model`, and resumes from a checkpoint if `run.checkpoint_directory` has one.

    It installs no signal handlers. Inside `signals.handle_stop_signals`, SIGINT or SIGTERM saves a
    checkpoint first. Otherwise an interrupt loses the steps since the last periodic checkpoint.

    Returns:
        The model of the best validation epoch, and the history [epochs, columns]. For a model
        that is learning its bands, it returns the last epoch, where the selection has converged.

    Raises:
        DivergedError: If the training or validation loss is not finite.
        UserError: If a batch does not fit in memory.
    """
    fix = f"Set train.remat=true. Or reduce it or increase train.accumulate. {_NEW_WORKDIR_HINT}"
    with sharding.translate_out_of_memory("train.batch_size", fix, value=run.config.batch_size):
        trainer = _Trainer(model, run)
        trainer.run_steps()
    epoch = history.find_selected_epoch(trainer.history)
    metric_name, score = model.task.metric.display_name, trainer.history[epoch, VAL_SCORE]
    _log.info("%s: selected epoch %d, validation %s %.3f.", run.name, epoch + 1, metric_name, score)
    return Model(model.metadata, trainer.best_variables), trainer.history


class _Trainer:
    """The mutable state of a training run, restored from its latest checkpoint if there is one."""

    def __init__(self, model: Model, run: TrainingRun) -> None:
        config = run.config
        self.model, self.run = model, run
        self.network = model.metadata.build_network(
            dtype=config.get_compute_dtype(), remat=config.remat
        )
        self.step_config = config.get_step_config()
        self.steps_per_epoch = _count_steps_per_epoch(run.train_dataset, config)
        self.step_count = config.epochs * self.steps_per_epoch
        self.schedule_length = schedule.get_schedule_length(config, self.step_count)

        variables = sharding.replicate(model.variables)
        column_count = len(history.COLUMNS) + len(get_band_positions(variables, len(model.bands)))
        # This tuple is the stored format of a checkpoint.
        template = (
            sharding.replicate(create_train_state(variables, self.step_config)),
            variables,
            np.zeros((config.epochs, column_count)),
        )
        self.state, self.best_variables, self.history = checkpoints.restore_checkpoint(
            run.checkpoint_directory, template
        )
        self.first_step = int(self.state.step)
        self.last_save_time = time.monotonic()
        self.pending_losses: list[Array] = []

    def run_steps(self) -> None:
        """Runs the remaining steps, or stops after a checkpoint if a signal was deferred."""
        run, config = self.run, self.run.config
        if self.first_step:
            _log.info("%s: resuming at step %d of %d.", run.name, self.first_step, self.step_count)
        with (
            open_training_batches(
                run.train_dataset,
                batch_size=config.batch_size,
                seed=run.seed,
                first_step=self.first_step,
                augment=config.augment,
                crop=config.crop,
            ) as batches,
            create_progress_bar(run.name, self.step_count, "step", initial=self.first_step) as bar,
            signals.defer_stop_signals() as request,
        ):
            for step in range(self.first_step, self.step_count):
                self._update_state(step, sharding.shard_batch(next(batches)))
                signal_number, should_save = self._poll_save_request(step, request)
                ends_epoch = (step + 1) % self.steps_per_epoch == 0
                # Each loss is read one step late, so that the device always has work queued.
                self._record_losses(step, max_pending_count=0 if ends_epoch or should_save else 1)
                if ends_epoch:
                    self._finish_epoch(step)
                    self._log_epoch(step // self.steps_per_epoch, bar)
                if signal_number or (should_save and step + 1 < self.step_count):
                    self._save_checkpoint(step + 1)
                if signal_number:
                    raise signals.SignalInterrupt(signal_number)
                bar.update()
            signal_number, _ = _sync_stop_request(request, is_save_due=False)
            if signal_number:  # It arrived after the last poll, such as during the last validation.
                if self.first_step < self.step_count:
                    self._save_checkpoint(self.step_count)
                raise signals.SignalInterrupt(signal_number)

    def _update_state(self, step: int, batch: Batch[Array]) -> None:
        self.state, loss = train_step(
            self.state,
            batch.images,
            batch.labels,
            self._compute_base_learning_rate(step),
            self.run.seed,
            valid=batch.valid,
            schedule_length=self.schedule_length,
            network=self.network,
            config=self.step_config,
            task=self.model.task,
        )
        self.pending_losses.append(loss)

    def _compute_base_learning_rate(self, step: int) -> float:
        scores = self.history[: step // self.steps_per_epoch, VAL_SCORE].tolist()
        base_rate = schedule.compute_base_learning_rate(self.run.config, scores)
        return self.run.learning_rate_factor * base_rate

    def _compute_learning_rate(self, step: int) -> float:
        name = self.run.config.schedule
        factor = schedule.compute_schedule_factor(name, step, self.schedule_length)
        return self._compute_base_learning_rate(step) * float(factor)

    def _poll_save_request(self, step: int, request: signals.StopRequest) -> tuple[int, bool]:
        """Returns the result of `_sync_stop_request`, or (0, False) between synchronizations."""
        if jax.process_count() > 1 and (step + 1) % _SYNC_INTERVAL_STEPS:
            return 0, False
        is_save_due = time.monotonic() - self.last_save_time >= self.run.config.checkpoint_seconds
        return _sync_stop_request(request, is_save_due=is_save_due)

    def _record_losses(self, step: int, *, max_pending_count: int) -> None:
        while len(self.pending_losses) > max_pending_count:
            loss = float(self.pending_losses.pop(0))
            self._check_loss_finite(loss, step)
            self.history[step // self.steps_per_epoch, TRAIN_LOSS] += loss / self.steps_per_epoch

    def _finish_epoch(self, step: int) -> None:
        """Validates the model, completes the epoch's history row, and updates the best weights."""
        run, variables, epoch = self.run, self.state.variables, step // self.steps_per_epoch
        # No reference to this `Model` is kept, so its cached CPU convolution kernels are freed.
        loss, score = validate_model(
            Model(self.model.metadata, variables),
            run.validation_dataset,
            run.config,
            run.validation_batch_size,
        )
        self._check_loss_finite(loss, step)
        row = self.history[epoch]
        row[[LEARNING_RATE, VAL_LOSS, VAL_SCORE]] = self._compute_learning_rate(step), loss, score
        row[POSITIONS] = get_band_positions(variables, len(self.model.bands))
        if history.find_selected_epoch(self.history[: epoch + 1]) == epoch:
            self.best_variables = _copy_tree(variables)

    def _log_epoch(self, epoch: int, bar: tqdm) -> None:
        if self.run.tensorboard_directory:
            # A resumed run replaces the log, which may have epochs after the checkpoint.
            is_first_epoch = epoch == self.first_step // self.steps_per_epoch
            distributed.run_on_primary_process(
                functools.partial(
                    history.write_tensorboard_log,
                    self.run.tensorboard_directory,
                    self.history[: epoch + 1],
                    first_row=0 if is_first_epoch else epoch,
                )
            )
        loss, score = self.history[epoch, [TRAIN_LOSS, VAL_SCORE]]
        summary = f"loss {loss:.3f}, validation {self.model.task.metric.display_name} {score:.3f}"
        if bar.disable:
            _log.info(
                "%s: epoch %d of %d, %s", self.run.name, epoch + 1, len(self.history), summary
            )
        bar.set_postfix_str(summary, refresh=False)

    def _save_checkpoint(self, completed_step_count: int) -> None:
        tree = (self.state, self.best_variables, self.history)
        checkpoints.save_checkpoint(self.run.checkpoint_directory, completed_step_count, tree)
        self.last_save_time = time.monotonic()

    def _check_loss_finite(self, loss: float, step: int) -> None:
        if math.isfinite(loss):
            return
        # The first loss, which is read at step 0 or 1, depends only on the initial weights.
        pretrained_hint = ", and check model.pretrained" if step <= 1 else ""
        error = DivergedError(
            f"The loss of {self.run.name} became {loss} by step {step + 1}, at a learning rate of "
            f"{self._compute_learning_rate(step):.3g}. Reduce train.learning_rate"
            f"{pretrained_hint}. {_NEW_WORKDIR_HINT}",
            key="train.learning_rate",
        )
        if step >= self.steps_per_epoch:
            error.best_model = Model(self.model.metadata, self.best_variables)
        raise error


def _sync_stop_request(request: signals.StopRequest, *, is_save_due: bool) -> tuple[int, bool]:
    """Returns the signal that any process has received, or 0, and whether all must save now."""
    local_flags = np.array([request.signal_number, is_save_due])
    signal_number, is_any_save_due = sharding.all_gather_host_array(local_flags).max(0)
    return int(signal_number), bool(signal_number or is_any_save_due)


def _count_steps_per_epoch(dataset: Dataset, config: TrainConfig) -> int:
    """Returns the number of steps that process as many pixels as `dataset` has."""
    height, width = dataset.info.image_shape
    crops_per_example = height * width / config.crop**2 if config.crop else 1
    step_count = math.ceil(dataset.info.example_count * crops_per_example / config.batch_size)
    return max(step_count, config.min_epoch_steps)


@jax.jit
def _copy_tree(tree: PyTree) -> PyTree:
    return jax.tree.map(jnp.copy, tree)
