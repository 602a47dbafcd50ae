"""Stores in-memory models in a workdir, so that its study can import them and resume later."""

import contextlib
import hashlib
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from flax import traverse_util

from msjax.core import file_io
from msjax.core.errors import UserError
from msjax.models import serialization
from msjax.models.model import Model
from msjax.models.pretrained.adaptation import compute_weights_digest
from msjax.runtime import distributed
from msjax.study.workdir import Workdir


@contextlib.contextmanager
def stage_models(models: Mapping[str, Model], workdir: Workdir) -> Iterator[list[str]]:
    """Saves each model as `imported/<digest>/<name>` in `workdir`, and yields the absolute paths.

    `<digest>` is a hash of the weights and metadata, so a save never overwrites a different model.
    If the block raises `UserError`, new directories that the study has not recorded are removed.

    Raises:
        UserError: If `models` does not map valid, unused names to msjax models.
    """
    _validate_models(models)
    root = workdir.root.absolute() / "imported"
    directories = {name: root / _compute_digest(model) / name for name, model in models.items()}
    new_directories = {name: path for name, path in directories.items() if not path.exists()}

    def save_models() -> None:
        for name, path in new_directories.items():
            with file_io.write_atomically(path) as temporary_directory:
                serialization.save_model(models[name], temporary_directory)

    if models:
        distributed.run_on_primary_process(save_models)
    try:
        yield list(map(str, directories.values()))
    except UserError as error:
        if new_directories and distributed.is_primary_process():
            _remove_unrecorded_directories(new_directories.values(), workdir)
        if error.key == "imported" and error.path in directories.values():
            raise UserError(f"`models`: {error}", key="models") from error
        raise


def _compute_digest(model: Model) -> str:
    weights_digest = compute_weights_digest(traverse_util.flatten_dict(model.variables, sep="/"))
    return hashlib.sha256(f"{weights_digest}{model.metadata!r}".encode()).hexdigest()[:16]


def _remove_unrecorded_directories(directories: Iterable[Path], workdir: Workdir) -> None:
    recorded = workdir.read_manifest().settings.imported if workdir.has_manifest else ()
    for directory in directories:
        if str(directory) not in recorded:
            shutil.rmtree(directory)
            with contextlib.suppress(OSError):  # The parents may contain other models.
                directory.parent.rmdir()
                directory.parent.parent.rmdir()


def _validate_models(models: object) -> None:
    if not isinstance(models, Mapping):
        raise UserError(
            f"`models` must map names to trained models; got {models!r}. To choose the models "
            "that the study trains, set the config key models in `overrides`.",
            key="models",
        )
    for name, model in models.items():
        if not (isinstance(name, str) and re.fullmatch(r"\w+", name)):
            raise UserError(
                f"A name in `models` may contain only letters, digits and _; got {name!r}.",
                key="models",
            )
        if not isinstance(model, Model):
            raise UserError(
                f"`models`[{name!r}] must be a model from msjax.load or msjax.from_torch; got "
                f"{type(model).__name__}. For a plain JAX function, call an analysis such as "
                "msjax.evaluate directly.",
                key="models",
            )
