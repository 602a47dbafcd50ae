"""A study's config.json, and the check that a new config is compatible with stored results.

The manifest is the content of config.json. A stored study accepts a new config only if that would
reproduce its models and results, so that results of different settings are never mixed.
"""

import dataclasses
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from msjax.core import file_io
from msjax.core.errors import UserError
from msjax.study.analyses import registry
from msjax.study.config import StudyConfig, flatten_config
from msjax.study.dataset_summary import DatasetSummary
from msjax.study.model_variant import ModelVariant
from msjax.study.plan import FUSED_MODELS

PRETRAINED_WEIGHTS_KEY = "model.pretrained"

# These change the speed or the memory of training, but not the trained weights.
_RESOURCE_KEYS = ("train.checkpoint_seconds", "train.remat")
# These affect only the models that learn their bands.
_SELECTOR_KEYS = ("train.ilfs_rate", "train.annealed_rate", "train.hardening")
_NEW_WORKDIR_HINT = "Results of different settings are never mixed: use another `workdir`."


@dataclasses.dataclass(frozen=True)
class StudyManifest:
    """A study's config, dataset summary and provenance. The field names are JSON keys.

    Attributes:
        settings: The config of the latest command.
        data: The summary of the dataset.
        groups: The band names of each group.
        weights: The digest of each imported model, and of `model.pretrained` once it was read.
        versions: The versions of msjax and its numerical libraries in the latest command.
        hardware: The distinct hardware, JAX version and msjax version of every command.
        precision: The training dtype of the stored models. New models of the study also use it.
    """

    settings: StudyConfig
    data: DatasetSummary
    groups: dict[str, tuple[str, ...]]
    weights: dict[str, str]
    versions: dict[str, str]
    hardware: tuple[str, ...] = ()
    precision: str = "float32"

    @property
    def imported_models(self) -> set[str]:
        """The names of the models that any command imported."""
        return set(self.weights) - {PRETRAINED_WEIGHTS_KEY}

    @staticmethod
    def from_file(path: Path) -> StudyManifest:
        """Reads a config.json, and migrates an older format in memory."""
        return file_io.read_record(path, STUDY_FORMAT)

    def write_file(self, path: Path) -> None:
        """Writes the manifest as JSON, atomically."""
        settings: Any = dataclasses.asdict(self.settings)
        if not settings["extensions"]:  # Versions of msjax without extensions reject the key.
            del settings["extensions"]
        file_io.write_record(path, STUDY_FORMAT, dataclasses.replace(self, settings=settings))


def _migrate_version_1(content: dict[str, Any]) -> dict[str, Any]:
    # Such a study keeps the first version of the rules for reading units, nodata and labels.
    content["settings"]["data"]["reader_version"] = 1
    return content


STUDY_FORMAT = file_io.RecordFormat("study", StudyManifest, [_migrate_version_1])


def merge_manifests(
    stored: StudyManifest, requested: StudyManifest, models: Collection[str]
) -> StudyManifest:
    """Returns `requested` with the provenance of the stored `models` and their results."""
    has_trained_models = bool(set(models) - stored.imported_models)
    # This preserves the sections of analyses that are no longer registered.
    extensions = stored.settings.extensions | requested.settings.extensions
    return dataclasses.replace(
        requested,
        settings=dataclasses.replace(requested.settings, extensions=extensions),
        weights=stored.weights | requested.weights,
        hardware=tuple(dict.fromkeys(stored.hardware + requested.hardware)),
        precision=stored.precision if has_trained_models else requested.precision,
    )


def check_compatible(
    stored: StudyManifest,
    requested: StudyManifest,
    models: Collection[str],
    analysis_names: Collection[str],
) -> None:
    """Checks that `requested` would reproduce every stored model and result.

    Args:
        stored: The manifest that the stored results were computed with.
        requested: The manifest of the current command.
        models: The models that are stored or partly trained.
        analysis_names: The analyses that have stored results.

    Raises:
        UserError: With the first key that differs and affects a stored model or result.
    """
    if not models:
        return
    old_values = flatten_config(stored.settings.to_dict())
    new_values = flatten_config(requested.settings.to_dict())
    is_same_data = stored.data.fingerprint == requested.data.fingerprint
    analyses = [
        analysis for name, analysis in registry.get_analyses().items() if name in analysis_names
    ]

    fixed_keys = _list_training_keys(old_values, models, stored.imported_models)
    if not is_same_data:  # Any changed data key is more informative than the fingerprint.
        fixed_keys |= _filter_keys(old_values, "data", "prepare") - {"data.path"}
    for analysis in analyses:
        field_names = analysis.list_fixed_fields(stored.settings.get_section(analysis))
        fixed_keys.update(f"{analysis.name}.{name}" for name in field_names)
    for key, new_value in new_values.items():
        if key in fixed_keys and str(old_values[key]) != str(new_value):  # As text, NaN equals NaN.
            raise _make_mismatch_error(key, old_values[key], new_value)

    if not is_same_data:
        raise UserError(
            f"data.path: the examples in {requested.settings.data.path} differ from those that "
            f"this study ran on. {_NEW_WORKDIR_HINT}",
            key="data.path",
        )
    _check_same_weights(stored, requested)
    depends_on_all_groups = not set(FUSED_MODELS).isdisjoint(models) or any(
        analysis.uses_all_groups(requested.settings.get_section(analysis)) for analysis in analyses
    )
    _check_groups(stored, requested, allow_new_groups=not depends_on_all_groups)


def _filter_keys(keys: Iterable[str], *section_names: str) -> set[str]:
    return {key for key in keys if key.partition(".")[0] in section_names}


def _list_training_keys(
    keys: Iterable[str], models: Collection[str], imported_models: Collection[str]
) -> set[str]:
    """Returns the `keys` that affect the weights of the `models` that the study trained."""
    if set(models) <= set(imported_models):
        return set()
    training_keys = _filter_keys(keys, "model", "train").difference(_RESOURCE_KEYS)
    if any(variant and variant.is_selector for variant in map(ModelVariant.parse, models)):
        return training_keys
    return training_keys.difference(_SELECTOR_KEYS)


def _check_same_weights(stored: StudyManifest, requested: StudyManifest) -> None:
    for name, digest in stored.weights.items():
        if requested.weights[name] != digest:
            key = name if name == PRETRAINED_WEIGHTS_KEY else "imported"
            subject = "the weights" if key == name else f"the weights of {name}"
            raise UserError(
                f"{key}: {subject} differ from those that this study began with. "
                f"{_NEW_WORKDIR_HINT}",
                key=key,
            )


def _check_groups(
    stored: StudyManifest, requested: StudyManifest, *, allow_new_groups: bool
) -> None:
    """Rejects changed groups, and new groups that would change the meaning of stored results."""
    # A new group with the name of a band would be assigned that band's stored scores.
    conflicting_names = [
        name for name in requested.groups if not allow_new_groups or name in requested.data.bands
    ]
    for name in (*stored.groups, *conflicting_names):
        old_bands, new_bands = stored.groups.get(name), requested.groups.get(name)
        if old_bands != new_bands:
            raise _make_mismatch_error(f"groups.{name}", old_bands, new_bands)


def _make_mismatch_error(key: str, old_value: object, new_value: object) -> UserError:
    return UserError(
        f"{key} is {_format_value(new_value)}, but this study ran with "
        f"{_format_value(old_value)}. {_NEW_WORKDIR_HINT}",
        key=key,
    )


def _format_value(value: object) -> str:
    text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return "no value" if value is None or not text else text
