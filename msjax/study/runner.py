"""The stages of a study: prepare, inspect, train and evaluate.

A run is one model with one training seed. A condition is one (bands, name, level) combination that
a model is scored under. Counts are the arrays that an analysis stores, from which its scores are
computed. The manifest is config.json: the study's config and a summary of its dataset. A job array
(`--job=INDEX/COUNT`) divides the runs among concurrent commands. A single command is one job with
all runs.
"""

import dataclasses
import functools
import importlib.metadata
import logging
import platform
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from flax import traverse_util

from msjax.core import file_io
from msjax.core.errors import UserError
from msjax.data.config import READER_VERSION
from msjax.data.dataset import DecodedDataset
from msjax.data.dataset_index import DatasetIndex, build_dataset_index
from msjax.data.example_spec import SPLITS
from msjax.data.inspection.checks import run_checks
from msjax.models import registry as model_registry
from msjax.models import serialization
from msjax.models.metadata import ModelMetadata
from msjax.models.model import Model
from msjax.models.pretrained import adaptation
from msjax.models.pretrained.download import load_pretrained_weights
from msjax.models.pretrained.torch_state_dict import StateDict
from msjax.runtime import distributed
from msjax.runtime.root_logger import preserve_root_logger
from msjax.study import analysis_runner, model_import, planning, preparation, thumbnails
from msjax.study.analyses.base import StudyContext
from msjax.study.analysis_runner import AnalysisRequest
from msjax.study.config import StudyConfig, inherit_list_splitting
from msjax.study.dataset_summary import DatasetSummary, summarize_dataset
from msjax.study.locking import WorkdirLock
from msjax.study.manifest import PRETRAINED_WEIGHTS_KEY, StudyManifest
from msjax.study.model_metadata import create_base_metadata, derive_metadata, measure_training_split
from msjax.study.plan import Plan, Run
from msjax.study.workdir import Workdir
from msjax.training.config import TrainConfig, check_batch_size, resolve_train_config

_log = logging.getLogger(__name__)

# The packages whose versions can change a study's numbers.
_RECORDED_PACKAGES = ("msjax", "jax", "jaxlib", "flax", "optax", "grain", "numpy", "rasterio")


@dataclasses.dataclass(frozen=True)
class _ValidatedInputs:
    """Everything that one job reads and validates before it changes the study.

    Attributes:
        config: The config, with any `data.size` that imported models require.
        index: The source files of the dataset.
        study: The decoded dataset and the plan of this job.
        requests: The enabled analyses and their conditions.
        untrained_runs: The runs of this job that have no model yet.
        train_config: `config.train`, resolved for the dataset.
        pretrained_weights: The initial weights, if a run is untrained and the config has any.
        model_metadata: The metadata of each model.
        imported_models: Each imported model, adapted to the dataset.
    """

    config: StudyConfig
    index: DatasetIndex
    study: StudyContext
    requests: list[AnalysisRequest]
    untrained_runs: list[Run]
    train_config: TrainConfig
    pretrained_weights: StateDict | None
    model_metadata: dict[str, ModelMetadata]
    imported_models: dict[str, Model]


def inherit_reader_version(config: StudyConfig, workdir: Workdir) -> StudyConfig:
    """Returns `config` with the stored study's `data.reader_version`, if that is older.

    It is the version of the rules for reading units, nodata, labels and splits.
    """
    if not workdir.has_manifest or not workdir.list_started_runs():
        return config
    stored_config = workdir.read_manifest().settings
    stored_version = stored_config.data.reader_version
    if stored_version < READER_VERSION:
        _log.warning(
            "This study keeps data.reader_version=%d. A new workdir uses the current rules for "
            "units, nodata, labels and splits.",
            stored_version,
        )
    config = inherit_list_splitting(config, stored_config)
    version = min(stored_version, config.data.reader_version)
    return dataclasses.replace(
        config, data=dataclasses.replace(config.data, reader_version=version)
    )


def prepare_dataset(config: StudyConfig, workdir: Workdir) -> Path:
    """Writes the examples as files, even without preprocessing, and returns their directory."""
    preparation.prepare_examples(build_dataset_index(config.data, config.prepare), config, workdir)
    return workdir.prepared_directory


def inspect_dataset(
    config: StudyConfig, workdir: Workdir
) -> tuple[DatasetSummary, dict[str, np.ndarray]]:
    """Checks the dataset, and returns its summary and the thumbnails of sample examples."""
    dataset, index = preparation.load_study_dataset(config, workdir)
    summary = summarize_dataset(dataset, run_checks(dataset, index.label_alignments))
    return summary, thumbnails.render_contact_sheet(dataset)


def run_stages(
    config: StudyConfig, workdir: Workdir, lock: WorkdirLock, *, train: bool, evaluate: bool
) -> None:
    """Trains the missing models and computes the missing counts of a study.

    Args:
        config: The requested config.
        workdir: The study's directory, which may be new.
        lock: The entered lock of `workdir`, which selects this job's runs.
        train: Whether to train missing models. If False, a missing model is an error.
        evaluate: Whether to run the analyses.

    Raises:
        UserError: If an input is invalid or conflicts with stored results. Inputs are validated
            before any training.
    """
    stored_analyses = workdir.read_manifest().settings.analyses if workdir.has_manifest else ()
    planning.validate_config(config, stored_analyses)
    with lock.preparation_lock:
        index = build_dataset_index(config.data, config.prepare)
    model_registry.check_compatible(config.model.backbone, config.model.head, index.task)
    config, index = _resize_for_imported_models(config, index)
    full_plan = planning.create_plan(config, index.bands)
    plan = full_plan.select_shard(*lock.job)
    distributed.run_on_primary_process(lambda: lock.lock_runs(plan.runs))

    inputs = _load_inputs(config, index, plan, workdir, lock, train=train)
    precision = distributed.run_on_primary_process(
        functools.partial(_register_study, inputs, workdir, lock)
    )
    _train_runs(inputs, precision, workdir)
    if evaluate:
        analysis_runner.run_analyses(inputs.requests, inputs.study, workdir)
        if lock.is_shared:
            _run_deferred_conditions(inputs, full_plan, workdir, lock)


def _resize_for_imported_models(
    config: StudyConfig, index: DatasetIndex
) -> tuple[StudyConfig, DatasetIndex]:
    size = model_import.choose_tile_size(config.imported, index, config.data)
    if not size:
        return config, index
    _log.info("Resizing tiles to data.size=%d, the scale of the imported models.", size)
    return (
        dataclasses.replace(config, data=dataclasses.replace(config.data, size=size)),
        dataclasses.replace(index, image_shape=(size, size)),
    )


def _load_inputs(
    config: StudyConfig,
    index: DatasetIndex,
    plan: Plan,
    workdir: Workdir,
    lock: WorkdirLock,
    *,
    train: bool,
) -> _ValidatedInputs:
    """Reads the weights and the dataset, running the cheap checks before the slow steps."""
    untrained_runs = _list_untrained_runs(plan, workdir)
    pretrained_weights = None
    if untrained_runs:
        if not train:
            directory = workdir.get_model_directory(untrained_runs[0])
            raise UserError(
                f"{directory} is not trained. Run the train stage first.", path=directory
            )
        check_batch_size(config.train)
        pretrained_weights = load_pretrained_weights(config.model)

    prepared_index = index
    if index.is_preprocessed:
        with lock.preparation_lock:
            prepared_index = preparation.prepare_examples(index, config, workdir)
    dataset = preparation.decode_dataset(prepared_index, config, workdir)
    train_config = resolve_train_config(
        config.train, dataset.count_labels("train"), dataset.image_shape, task=dataset.task
    )
    study = StudyContext(
        dataset, plan, workdir, config.analysis_batch_size, config.data.reader_version
    )
    requests = analysis_runner.list_requests(config, study)

    base_metadata = create_base_metadata(config, dataset, index)
    metadata = {name: derive_metadata(base_metadata, plan.fusions[name]) for name in plan.fusions}
    if untrained_runs:  # This raises if the weights do not fit the architecture.
        adaptation.adapt_pretrained_weights(metadata[untrained_runs[0].model], pretrained_weights)
    imported_models = {
        name: model_import.adapt_imported_model(
            directory, metadata[name], dataset, measure_training_split(dataset), config.data
        )
        for name, directory in plan.imported.items()
    }
    return _ValidatedInputs(
        config=config,
        index=index,
        study=study,
        requests=requests,
        untrained_runs=untrained_runs,
        train_config=train_config,
        pretrained_weights=pretrained_weights,
        model_metadata=metadata,
        imported_models=imported_models,
    )


def _list_untrained_runs(plan: Plan, workdir: Workdir) -> list[Run]:
    return [
        run
        for run in plan.runs
        if run.model not in plan.imported and not workdir.get_model_directory(run).exists()
    ]


def _register_study(inputs: _ValidatedInputs, workdir: Workdir, lock: WorkdirLock) -> str:
    """Writes the manifest, the splits and the imported models, and returns the training dtype."""
    manifest = lock.register_manifest(_create_manifest(inputs, workdir))
    _write_dataset_files(inputs.study.dataset, workdir)
    for run in set(inputs.study.plan.runs) - set(inputs.untrained_runs):
        # An earlier process may have been killed after it saved the model.
        workdir.delete_checkpoints(run)
        if not workdir.get_model_directory(run).exists():
            with file_io.write_atomically(workdir.get_model_directory(run)) as temporary_path:
                serialization.save_model(inputs.imported_models[run.model], temporary_path)
    return manifest.precision


def _create_manifest(inputs: _ValidatedInputs, workdir: Workdir) -> StudyManifest:
    dataset = inputs.study.dataset
    stored_summary = workdir.read_manifest().data if workdir.has_manifest else None
    if stored_summary and stored_summary.fingerprint == dataset.fingerprint:
        checks = stored_summary.checks
    else:
        checks = run_checks(dataset, inputs.index.label_alignments)

    weights = {
        name: traverse_util.flatten_dict(model.variables, sep="/")
        for name, model in inputs.imported_models.items()
    }
    if inputs.pretrained_weights:
        weights[PRETRAINED_WEIGHTS_KEY] = inputs.pretrained_weights
    versions = {name: importlib.metadata.version(name) for name in _RECORDED_PACKAGES}
    hardware = (
        f"{distributed.describe_hardware()}, JAX {versions['jax']}, msjax {versions['msjax']}"
    )
    return StudyManifest(
        settings=inputs.config,
        data=summarize_dataset(dataset, checks),
        groups=inputs.study.plan.targets.group_band_names,
        weights={name: adaptation.compute_weights_digest(weights[name]) for name in weights},
        versions=versions | {"python": platform.python_version()},
        hardware=(hardware,),
        precision=inputs.train_config.get_compute_dtype(),
    )


def _write_dataset_files(dataset: DecodedDataset, workdir: Workdir) -> None:
    workdir.write_thumbnails("contact_sheet", thumbnails.render_contact_sheet(dataset))
    assignments = zip(dataset.examples, dataset.splits, dataset.scene_ids.tolist(), strict=True)
    rows = ((example.name, SPLITS[split], scene_id) for example, split, scene_id in assignments)
    file_io.write_csv(workdir.splits_path, ("id", "split", "group"), dict.fromkeys(rows))
    _log.info(
        "%d training, %d validation and %d test examples of %d classes; %s.",
        *np.bincount(dataset.splits),
        len(dataset.classes),
        distributed.describe_hardware(),
    )


def _train_runs(inputs: _ValidatedInputs, precision: str, workdir: Workdir) -> None:
    if not inputs.untrained_runs:
        return
    with preserve_root_logger():  # Importing Orbax and Grain is slow, and both log.
        from msjax.study.training import RunTrainer

    trainer = RunTrainer(
        dataset=inputs.study.dataset,
        config=dataclasses.replace(inputs.train_config, precision=precision),  # type: ignore[arg-type]
        pretrained_weights=inputs.pretrained_weights,
        validation_batch_size=inputs.config.analysis_batch_size,
        workdir=workdir,
    )
    for run in inputs.untrained_runs:
        trainer.train_run(run, inputs.model_metadata[run.model])


def _run_deferred_conditions(
    inputs: _ValidatedInputs, full_plan: Plan, workdir: Workdir, lock: WorkdirLock
) -> None:
    """Computes the conditions that need another job's model, for runs that no job has locked.

    The last job to finish therefore computes all that remain.
    """
    active_runs: Sequence[str] = distributed.run_on_primary_process(lock.acquire_exclusive_lock)
    idle_runs = tuple(run for run in full_plan.runs if str(run) not in active_runs)
    study = dataclasses.replace(inputs.study, plan=dataclasses.replace(full_plan, runs=idle_runs))
    analysis_runner.retry_cross_run_conditions(inputs.requests, study, workdir)
