"""Maps each command to a library call. Imports are local, so that `--help` is instant."""

import dataclasses
from argparse import Namespace

from msjax.core.errors import UserError


def run_command(options: Namespace) -> None:
    """Runs `options.command`. `study`, `train`, `evaluate` and `report` all call `run_study`."""
    commands = {
        "predict": _run_predict,
        "import": _run_import,
        "inspect": _run_inspect,
        "prepare": _run_prepare,
    }
    commands.get(options.command, _run_study)(options)


def initialize_distributed_runtime(options: Namespace) -> None:
    """Starts JAX's distributed runtime, if `--distributed` or `--coordinator` is set.

    Raises:
        UserError: If `--coordinator`, `--processes` and `--process` are incomplete or inconsistent.
    """
    address, process_count, process_index = (
        getattr(options, name, None) for name in ("coordinator", "processes", "process")
    )
    are_flags_set = [value is not None for value in (address, process_count, process_index)]
    are_flags_valid = all(are_flags_set) and 0 <= options.process < options.processes
    if any(are_flags_set) and not are_flags_valid:
        raise UserError(
            "--coordinator, --processes=N and a --process from 0 to N - 1 are required together.",
            key="coordinator",
        )
    if address or getattr(options, "distributed", False):
        from msjax.runtime import distributed

        distributed.initialize_distributed(address, process_count, process_index)


def _run_study(options: Namespace) -> None:
    from msjax.api.stages import STAGES, run_study
    from msjax.runtime.distributed import is_primary_process

    stages = STAGES if options.command == "study" else (options.command,)
    job = getattr(options, "job", None)
    study = run_study(
        options.config, options.workdir, overrides=options.overrides, stages=stages, job=job
    )
    if "report" in stages and is_primary_process() and study.report_path.exists():
        print(study.report_path)


def _run_inspect(options: Namespace) -> None:
    from msjax.api.stages import inspect_dataset

    print(inspect_dataset(options.config, options.workdir, options.overrides))


def _run_prepare(options: Namespace) -> None:
    from msjax.api.stages import prepare_dataset

    print(prepare_dataset(options.config, options.workdir, options.overrides))


def _run_predict(options: Namespace) -> None:
    from msjax.models.serialization import load
    from msjax.prediction.api import PredictionRequest, run_prediction

    names = [field.name for field in dataclasses.fields(PredictionRequest)]
    request = PredictionRequest(**{name: getattr(options, name) for name in names})
    run_prediction(load(options.model), request)


def _run_import(options: Namespace) -> None:
    from msjax.core.file_io import write_atomically
    from msjax.models.pretrained.torch_import import from_torch
    from msjax.models.serialization import save_model

    output_directory = options.output_path
    if output_directory.exists():
        raise UserError(
            f"--output={output_directory} already exists. Choose a new directory.",
            key="output_path",
            path=output_directory,
        )
    names = ("architecture", "mean", "std", "scale", "bands", "sensor", "classes", "size")
    model = from_torch(options.weights, **{name: getattr(options, name) for name in names})
    with write_atomically(output_directory) as temporary_directory:
        save_model(model, temporary_directory)
    print(output_directory)
