"""Runs the stages of a study, for notebooks and for the command line.

A study trains several models on one dataset, evaluates them and writes a report. Its workdir
(working directory) stores the config, the models and the per-class prediction counts from which
every score is computed.
"""

import dataclasses
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from ml_collections import ConfigDict

from msjax import config as config_files
from msjax.api.model_staging import stage_models
from msjax.api.results import StudyResults
from msjax.core.config_fields import split_commas
from msjax.core.errors import UserError, make_unknown_name_error
from msjax.core.paths import parse_local_path
from msjax.models.model import Model
from msjax.runtime import distributed
from msjax.study import runner
from msjax.study.config import StudyConfig, flatten_config
from msjax.study.locking import WorkdirLock
from msjax.study.results import StudyScores
from msjax.study.workdir import Workdir

STAGES = ("train", "evaluate", "report")

type PathLike = str | os.PathLike[str]
type ConfigSource = PathLike | ConfigDict | Mapping[str, object] | StudyConfig


def run_study(
    config: ConfigSource | None = None,
    workdir: PathLike | None = None,
    *,
    overrides: Mapping[str, object] | None = None,
    models: Mapping[str, Model] | None = None,
    stages: Collection[str] = STAGES,
    job: tuple[int, int] | None = None,
) -> StudyResults:
    """Runs or resumes a study, as the command line does. Only missing results are computed.

    It changes no process-wide setting. The caller configures logging, the compilation cache,
    `keep_freed_memory` and deterministic GPU kernels; docs/api.md shows how.

    Args:
        config: The name of a bundled config such as `folder`, the path of a config file, or the
            config itself. Default: the config that is stored in `workdir`.
        workdir: The study's directory. Default: `runs/<config name>`.
        overrides: Values by config key, such as `{"data.path": "chips", "seeds": 2}`. Each is a
            Python value, or a string as on the command line.
        models: Trained models to add to the study, by name, as the config key `imported` does.
        stages: Any of `train`, `evaluate` and `report`.
        job: `(index, count)`, to run one shard of `count` independent jobs that share `workdir`.

    Returns:
        The study's results, which are read on first use.

    Raises:
        UserError: If an argument, the config or the data is invalid, or if the config conflicts
            with the results in `workdir`.
    """
    stages, overrides = _validate_stages(stages), _flatten_overrides(overrides)
    directory = _resolve_workdir(config, workdir)
    train, evaluate, report = (stage in stages for stage in STAGES)
    _validate_job(job)
    if not (train or evaluate) and (overrides or models):
        key = "overrides" if overrides else "models"
        raise UserError(f"`{key}` has no effect on the report stage alone. Remove it.", key=key)
    # The config is validated first, since the lock creates the directory.
    study_config = _build_config(config, directory, overrides) if train or evaluate else None
    with WorkdirLock(directory, job) as lock:
        if study_config:
            study_config = _inherit_reader_version(study_config, directory, overrides)
            with stage_models(models or {}, directory) as paths:
                imported = tuple(dict.fromkeys((*study_config.imported, *paths)))
                study_config = dataclasses.replace(study_config, imported=imported)
                runner.run_stages(study_config, directory, lock, train=train, evaluate=evaluate)
        if evaluate or report:
            distributed.run_on_primary_process(
                lambda: _write_outputs(directory, is_shared=lock.is_shared, report=report)
            )
    return StudyResults(directory.root)


def inspect_dataset(
    config: ConfigSource | None, workdir: PathLike | None, overrides: Mapping[str, object]
) -> str:
    """Checks a study's dataset, saves its figures in the workdir, and returns its description."""
    from msjax.report.inspection import write_inspection  # Imports matplotlib.

    directory = _resolve_workdir(config, workdir)
    study_config = _build_config(config, directory, overrides)
    with WorkdirLock(directory, None):
        study_config = _inherit_reader_version(study_config, directory, overrides)
        summary, contact_sheet = runner.inspect_dataset(study_config, directory)
        return write_inspection(summary, contact_sheet, directory.root / "inspection")


def prepare_dataset(
    config: ConfigSource | None, workdir: PathLike | None, overrides: Mapping[str, object]
) -> Path:
    """Writes a study's examples as files in the workdir, and returns their directory."""
    directory = _resolve_workdir(config, workdir)
    study_config = _build_config(config, directory, overrides)
    with WorkdirLock(directory, None):
        study_config = _inherit_reader_version(study_config, directory, overrides)
        return runner.prepare_dataset(study_config, directory)


def _validate_stages(stages: Collection[str]) -> set[str]:
    names = split_commas(stages)
    if not isinstance(names, Collection) or not names:
        raise UserError(
            f"`stages` must contain some of {', '.join(STAGES)}; got {stages!r}.", key="stages"
        )
    for name in names:
        if name not in STAGES:
            raise make_unknown_name_error("`stages`", "stage", name, STAGES)
    return set(names)


def _validate_job(job: object) -> None:
    match job:
        case None:
            return
        case (int(index), int(count)) if 0 <= index < count:
            return
    raise UserError(
        f"`job` must be (index, count) with 0 <= index < count; got {job!r}.", key="job"
    )


def _flatten_overrides(overrides: Mapping[str, object] | None) -> dict[str, object]:
    """Returns `overrides` by dotted key. A dict of groups stays whole: it replaces all groups."""
    if not isinstance(overrides, Mapping | None):
        raise UserError(
            f"`overrides` must map config keys to values; got {overrides!r}.", key="overrides"
        )
    values: dict[str, object] = {}
    for key, value in (overrides or {}).items():
        values |= {key: value} if key == "groups" else flatten_config({key: value})
    return values


def _resolve_workdir(config: ConfigSource | None, workdir: PathLike | None) -> Workdir:
    if workdir is not None:
        return Workdir(parse_local_path("`workdir`", workdir))
    if config is None:
        raise UserError(
            "`config` is required, as in `config=quickstart`, unless `workdir` contains a study.",
            key="config",
        )
    if not isinstance(config, str | os.PathLike):
        raise UserError("`workdir` is required unless `config` is a name or a path.", key="workdir")
    return Workdir(Path("runs", parse_local_path("`config`", config).stem))


def _build_config(
    source: ConfigSource | None, workdir: Workdir, overrides: Mapping[str, object]
) -> StudyConfig:
    if source is None:
        source = workdir.read_config_dict()
    elif isinstance(source, str | os.PathLike):
        source = config_files.read_file(source)
    elif isinstance(source, StudyConfig):
        source = source.to_dict()
    elif not isinstance(source, ConfigDict | Mapping):
        raise UserError(
            f"`config` must be a name, a path, a ConfigDict or a dict; got {source!r}.",
            key="config",
        )
    return config_files.build_config(source, overrides)


def _inherit_reader_version(
    config: StudyConfig, workdir: Workdir, overrides: Mapping[str, object]
) -> StudyConfig:
    """Returns `config` with the stored study's `data.reader_version`, unless it is overridden.

    That key is the version of the rules for reading units, nodata, labels and splits.
    """
    if "data.reader_version" in overrides:
        return config
    return runner.inherit_reader_version(config, workdir)


def _write_outputs(workdir: Workdir, *, is_shared: bool, report: bool) -> None:
    """Writes results.csv and summary.csv from the stored counts, and report.html if `report`."""
    runs = workdir.list_runs("counts")
    if is_shared and not any(workdir.read_counts(run, "clean") for run in runs):
        # This job trained only band-selection models, which have no clean counts. The tables
        # require clean counts, so a job that produces them writes the outputs.
        return
    scores = StudyScores.from_workdir(workdir)
    scores.write_tables(workdir.root)
    if report:
        from msjax.report.html_page import write_report  # Imports matplotlib.

        write_report(scores, workdir)
