"""The training history: an array with one row per epoch, stored as CSV and TensorBoard scalars."""

import contextlib
import time
from pathlib import Path

import numpy as np

from msjax.core import file_io

COLUMNS = ("learning_rate", "train_loss", "val_loss", "val_score")
LEARNING_RATE, TRAIN_LOSS, VAL_LOSS, VAL_SCORE = range(len(COLUMNS))
# A model with a band selector (an input layer that learns which bands to read) has one more column
# for each selected channel: its current position on the band axis.
POSITIONS = slice(len(COLUMNS), None)
FILE_NAME = "history.csv"


def find_best_epoch(history: np.ndarray) -> int:
    """Returns the row index with the highest validation score. The lowest loss breaks ties."""
    return int(np.lexsort((history[:, VAL_LOSS], -history[:, VAL_SCORE]))[0])


def find_selected_epoch(history: np.ndarray) -> int:
    """Returns the row index of the stored model: the last for a band selector, or else the best."""
    has_selector = history[:, POSITIONS].size > 0
    return len(history) - 1 if has_selector else find_best_epoch(history)


def write_history(model_directory: Path, history: np.ndarray, *, first_epoch: int = 1) -> None:
    """Writes `history` to history.csv, with epochs numbered from `first_epoch`."""
    rows = ((epoch, *row) for epoch, row in enumerate(history.tolist(), first_epoch))
    file_io.write_csv(model_directory / FILE_NAME, ("epoch", *_get_column_names(history)), rows)


def read_history(model_directory: Path) -> np.ndarray:
    """Reads the array that `write_history` stored, without the epoch column."""
    return np.genfromtxt(model_directory / FILE_NAME, delimiter=",", skip_header=1, ndmin=2)[:, 1:]


def write_tensorboard_log(log_directory: Path, history: np.ndarray, *, first_row: int) -> None:
    """Appends `history[first_row:]` to a TensorBoard log, or replaces the log if `first_row` is 0.

    Each call adds one complete event file, and TensorBoard reads the files in order of their names.
    """
    # `SummaryWriter` is unsuitable: it registers an `atexit` hook, creates a multiprocessing queue,
    # and writes in a thread whose errors, such as a full disk, never reach the caller.
    from tensorboardX import RecordWriter
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.summary import scalar

    if first_row == 0:
        for path in log_directory.glob("events.*"):
            path.unlink()
    # TensorBoard would read a temporary file whose name contains "tfevents".
    staging_path = log_directory / "new"
    with (
        file_io.write_atomically(staging_path) as temporary_path,
        contextlib.closing(RecordWriter(str(temporary_path))) as writer,
    ):
        for epoch, row in enumerate(history[first_row:], first_row + 1):
            for name, value in zip(_get_column_names(history), row, strict=True):
                event = Event(wall_time=time.time(), step=epoch, summary=scalar(name, value))
                writer.write(event.SerializeToString())
    staging_path.replace(log_directory / f"events.out.tfevents.{time.time_ns()}")


def _get_column_names(history: np.ndarray) -> list[str]:
    position_count = history.shape[1] - len(COLUMNS)
    return [*COLUMNS, *(f"position_{index + 1}" for index in range(position_count))]
