"""Trains the runs of a study, and stores their models.

A run is one model with one training seed. A `ModelVariant` reduces all bands to k channels, either
with a baseline method or with a band selector, an input layer that learns which bands to read. A
selector trains in two phases. In the soft phase, each channel is a weighted sum of bands. The
weights are then discretized to k distinct bands, and the hard phase fine-tunes the network on
those.
"""

import dataclasses
import functools
import shutil
from pathlib import Path

import jax
import numpy as np

from msjax.core import file_io
from msjax.data.dataset import DecodedDataset
from msjax.models import band_reduction, serialization
from msjax.models.initialization import initialize_model
from msjax.models.metadata import ModelMetadata
from msjax.models.model import Model
from msjax.models.pretrained import adaptation
from msjax.models.pretrained.torch_state_dict import StateDict
from msjax.runtime import distributed
from msjax.study.layout import SOFT_MODEL_DIRECTORY
from msjax.study.plan import Run, get_source_run
from msjax.study.workdir import Workdir
from msjax.training import band_selection, history, loop
from msjax.training.config import TrainConfig

# Multiplies the learning rate in the hard phase. It is high enough for the network to adapt to the
# discretized bands, and low enough to preserve the features of the soft phase.
_HARD_PHASE_LEARNING_RATE_FACTOR = 0.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunTrainer:
    """Trains models on one dataset with one training config.

    Attributes:
        dataset: The study's dataset.
        config: The resolved training config.
        pretrained_weights: The initial weights, or None for random initialization.
        validation_batch_size: The maximum batch size of validation, or None for the default.
        workdir: The output directory for the checkpoints, the TensorBoard scalars and the models.
    """

    dataset: DecodedDataset
    config: TrainConfig
    pretrained_weights: StateDict | None
    validation_batch_size: int | None
    workdir: Workdir

    def train_run(self, run: Run, metadata: ModelMetadata) -> None:
        """Trains or resumes `run`, and saves its model.

        Args:
            run: The model and seed.
            metadata: The model's metadata. For a `ModelVariant`, it has the bands before reduction.

        Raises:
            DivergedError: If the loss becomes non-finite.
        """
        distributed.run_on_primary_process(functools.partial(self.workdir.delete_counts, run))
        metadata = self._reduce_bands(run, metadata)
        if run.variant and run.variant.is_selector:
            model, history_rows = self._train_selector(run, metadata)
        else:
            model = self._initialize_model(run, metadata)
            model, history_rows = self._train_phase(run, model, epochs=self.config.epochs)
        distributed.run_on_primary_process(
            functools.partial(self._save_run, run, model, history_rows)
        )

    def _reduce_bands(self, run: Run, metadata: ModelMetadata) -> ModelMetadata:
        """Returns the metadata of the run's `ModelVariant`, or `metadata` if it has none."""
        if run.variant is None:
            return metadata
        channel_count, band_count = run.variant.channel_count, len(metadata.bands)
        match run.variant.method:
            case "even":  # Evenly spaced bands.
                positions = band_reduction.compute_uniform_positions(channel_count, band_count)
                channels = np.floor(positions + 0.5).astype(int).tolist()
            case "random":
                generator = np.random.default_rng([run.seed, channel_count])
                channels = sorted(generator.permutation(band_count)[:channel_count].tolist())
            case "refit":  # The bands that the `ilfs` selector learned with the same k and seed.
                source_directory = self.workdir.get_model_directory(get_source_run(run))
                source_bands = serialization.read_metadata(source_directory).bands
                channels = [metadata.bands.index(band) for band in source_bands]
            case method:  # A selector or PCA, which is an input layer of the network.
                layer = band_reduction.BandReductionConfig(method, channel_count)  # type: ignore[arg-type]
                return dataclasses.replace(metadata, mixing=layer)
        return band_selection.build_band_subset_metadata(metadata, channels)

    def _initialize_model(self, run: Run, metadata: ModelMetadata) -> Model:
        variables = adaptation.adapt_pretrained_weights(metadata, self.pretrained_weights)
        train_split = self.dataset.get_split("train", metadata.bands)
        variables |= band_selection.compute_initial_variables(metadata, train_split, run.seed)
        return initialize_model(jax.random.key(run.seed), metadata, variables)

    def _train_selector(self, run: Run, metadata: ModelMetadata) -> tuple[Model, np.ndarray]:
        """Runs the soft phase, unless its model is already saved, and then the hard phase."""
        # `train.hardening` is the fraction of the epochs for the hard phase.
        hard_epochs = max(round(self.config.hardening * self.config.epochs), 1)
        soft_directory = self.workdir.get_checkpoint_directory(run) / SOFT_MODEL_DIRECTORY
        if not distributed.run_on_primary_process(soft_directory.exists):
            model = self._initialize_model(run, metadata)
            # Epoch 0 has no losses, only the initial band positions.
            initial_positions = band_reduction.get_band_positions(
                model.variables, len(metadata.bands)
            )
            initial_row = [*np.full(len(history.COLUMNS), np.nan), *initial_positions]
            soft_epochs = max(self.config.epochs - hard_epochs, 1)
            model, history_rows = self._train_phase(run, model, epochs=soft_epochs, phase="soft")
            history_rows = np.vstack([initial_row, history_rows])
            distributed.run_on_primary_process(
                functools.partial(_save_soft_model, model, history_rows, soft_directory)
            )
        return self._train_phase(
            run,
            band_selection.discretize_selector(serialization.load(soft_directory)),
            epochs=hard_epochs,
            phase="hard",
            learning_rate_factor=_HARD_PHASE_LEARNING_RATE_FACTOR,
        )

    def _train_phase(
        self,
        run: Run,
        model: Model,
        *,
        epochs: int,
        phase: str = "",
        learning_rate_factor: float = 1,
    ) -> tuple[Model, np.ndarray]:
        """Returns the trained model, and one history row for each epoch."""
        training_run = loop.TrainingRun(
            train_dataset=self.dataset.get_split("train", model.metadata.bands),
            validation_dataset=self.dataset.get_split("val", model.metadata.bands),
            config=dataclasses.replace(self.config, epochs=epochs),
            seed=run.seed,
            name=f"{run} {phase}".strip(),
            checkpoint_directory=self.workdir.get_checkpoint_directory(run) / f"{phase}steps",
            tensorboard_directory=self.workdir.get_tensorboard_directory(run) / phase,
            learning_rate_factor=learning_rate_factor,
            validation_batch_size=self.validation_batch_size,
        )
        try:
            return loop.train_model(model, training_run)
        except loop.DivergedError as error:
            distributed.run_on_primary_process(
                functools.partial(self._quarantine_diverged_run, run, error.best_model)
            )
            message = str(error)
            if error.best_model is not None:
                message += (
                    f" Its best epoch is saved in {self.workdir.get_diverged_directory(run)}."
                )
            raise loop.DivergedError(message, key=error.key) from error

    def _save_run(self, run: Run, model: Model, history_rows: np.ndarray) -> None:
        soft_directory = self.workdir.get_checkpoint_directory(run) / SOFT_MODEL_DIRECTORY
        with file_io.write_atomically(self.workdir.get_model_directory(run)) as temporary_path:
            serialization.save_model(model, temporary_path)
            history.write_history(temporary_path, history_rows, first_epoch=1)
            if soft_directory.exists():
                # Unlike copytree, this raises an OSError that keeps the errno of a full disk.
                (temporary_path / SOFT_MODEL_DIRECTORY).mkdir()
                for path in soft_directory.iterdir():
                    shutil.copyfile(path, temporary_path / SOFT_MODEL_DIRECTORY / path.name)
        self.workdir.delete_checkpoints(run)

    def _quarantine_diverged_run(self, run: Run, best_model: Model | None) -> None:
        """Saves `best_model` in diverged/, and moves the run's checkpoints there.

        A study rejects changes to `train.*` while checkpoints/ contains a run, so moving them lets
        the user retry with a lower learning rate.
        """
        diverged_directory = self.workdir.get_diverged_directory(run)
        checkpoint_directory = self.workdir.get_checkpoint_directory(run)
        with file_io.write_atomically(diverged_directory) as temporary_path:
            temporary_path.mkdir()
            if best_model is not None:
                serialization.save_model(best_model, temporary_path)
            shutil.rmtree(diverged_directory, ignore_errors=True)
        # A failed write deletes `temporary_path`, so the checkpoints are moved only after it.
        if checkpoint_directory.exists():
            checkpoint_directory.rename(diverged_directory / "checkpoints")


def _save_soft_model(model: Model, history_rows: np.ndarray, directory: Path) -> None:
    with file_io.write_atomically(directory) as temporary_path:
        serialization.save_model(model, temporary_path)
        history.write_history(temporary_path, history_rows, first_epoch=0)
