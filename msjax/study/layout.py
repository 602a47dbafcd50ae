"""The paths in a study's directory. docs/formats.md describes the files.

A run is one model with one training seed. Counts are the arrays that an analysis stores, from which
its scores are computed.
"""

import dataclasses
import logging
import re
from pathlib import Path

import numpy as np

from msjax.study import counts_format
from msjax.study.counts_format import CorruptCountsError
from msjax.study.plan import Run
from msjax.study.scores import Arrays

_log = logging.getLogger(__name__)

# In the directory of a model that learns its bands, this subdirectory contains the soft model: the
# one before its band weights were rounded to distinct bands.
SOFT_MODEL_DIRECTORY = "soft"


@dataclasses.dataclass(frozen=True)
class WorkdirLayout:
    """The paths and thumbnails under `root`: the part of `Workdir` that analyses use."""

    root: Path

    @property
    def manifest_path(self) -> Path:
        """The path of config.json."""
        return self.root / "config.json"

    @property
    def splits_path(self) -> Path:
        """The path of the table of each example's split and scene id (column `group`)."""
        return self.root / "splits.csv"

    @property
    def prepared_directory(self) -> Path:
        """The directory of prepared examples."""
        return self.root / "prepared"

    def get_model_directory(self, run: Run) -> Path:
        """Returns the directory of a trained or imported model."""
        return self.root / "models" / str(run)

    def get_checkpoint_directory(self, run: Run) -> Path:
        """Returns the directory of the checkpoints of an unfinished run."""
        return self.root / "checkpoints" / str(run)

    def get_tensorboard_directory(self, run: Run) -> Path:
        """Returns the directory of a run's TensorBoard scalars."""
        return self.root / "curves" / str(run)

    def get_diverged_directory(self, run: Run) -> Path:
        """Returns the directory for the best weights of a run whose loss became non-finite."""
        return self.root / "diverged" / str(run)

    def get_counts_directory(self, run: Run) -> Path:
        """Returns the directory of a run's counts."""
        return self.root / "counts" / str(run)

    def get_counts_path(self, run: Run, analysis_name: str) -> Path:
        """Returns the file of the counts of one analysis and run."""
        return self.get_counts_directory(run) / f"{analysis_name}.npz"

    def get_thumbnails_path(self, name: str) -> Path:
        """Returns the file of a set of thumbnails that belongs to no single run."""
        return self.root / "counts" / f"{name}.npz"

    def list_runs(self, *subdirectories: str) -> list[Run]:
        """Returns the sorted runs that have an entry in any of `subdirectories`."""
        paths = (path for name in subdirectories for path in self.root.glob(f"{name}/*"))
        matches = (re.fullmatch(r"(\w+)-seed(\d+)", path.name) for path in paths)
        return sorted({Run(match[1], int(match[2])) for match in matches if match})

    def list_started_runs(self) -> list[Run]:
        """Returns the runs that have a model, checkpoints or counts."""
        return self.list_runs("models", "checkpoints", "counts")

    def list_stored_analyses(self, run: Run | None = None) -> set[str]:
        """Returns the names of the analyses, registered or not, with counts of `run` or any run."""
        return {path.stem for path in self.root.glob(f"counts/{run or '*'}/[!.]*.npz")}

    def write_thumbnails(self, name: str, arrays: Arrays) -> None:
        """Stores a set of thumbnails. `arrays` must contain the images under the key `pictures`."""
        counts_format.write_arrays(self.get_thumbnails_path(name), arrays)

    def read_thumbnails(self, name: str) -> dict[str, np.ndarray]:
        """Returns what `write_thumbnails` stored; empty if the file is missing or corrupt."""
        try:
            arrays = counts_format.read_arrays(self.get_thumbnails_path(name))
        except FileNotFoundError:
            return {}
        except CorruptCountsError as error:
            _log.warning("%s", error)
            return {}
        return arrays if "pictures" in arrays else {}
