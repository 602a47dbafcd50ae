"""Builds a validated, frozen `StudyConfig` from a config file and overrides."""

import ast
import copy
import os
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
from ml_collections import ConfigDict, config_dict

from msjax.core.config_fields import split_commas
from msjax.core.errors import UserError, make_unknown_name_error
from msjax.core.paths import parse_local_path
from msjax.data.readers import registry
from msjax.models.registry import list_pretrained_names
from msjax.study.config import PATH_KEYS, SEGMENTATION_DEFAULTS, StudyConfig, flatten_config

# A wheel has the bundled configs inside the package, and a checkout has them beside it.
_PACKAGE_DIRECTORY = Path(__file__).parent
_CONFIG_DIRECTORIES = (_PACKAGE_DIRECTORY / "configs", _PACKAGE_DIRECTORY.parent / "configs")


def defaults() -> ConfigDict:
    """Returns the default config, for a config file to modify.

    Keys whose default differs for segmentation are None until `build_config` detects the task.
    """
    tree = StudyConfig().to_dict()
    for key in SEGMENTATION_DEFAULTS:
        section, _, name = key.rpartition(".")
        tree.get(section, tree)[name] = config_dict.placeholder(object)
    return ConfigDict(tree, type_safe=False)


def read_file(name: str | os.PathLike[str]) -> ConfigDict | dict[str, Any]:
    """Returns `get_config()` of a Python file, or of the bundled config of that name.

    Raises:
        UserError: If there is no such file, or it fails or does not return a config.
    """
    directory = next(filter(Path.is_dir, _CONFIG_DIRECTORIES))
    bundled_paths = {path.stem: path for path in sorted(directory.glob("*.py"))}
    name = os.fspath(name)
    path = bundled_paths.get(name) or parse_local_path("`config`", name)
    if not path.is_file():
        raise make_unknown_name_error("`config`", "config or file", name, bundled_paths)
    try:
        tree = runpy.run_path(str(path)).get("get_config", lambda: None)()
    except Exception as error:  # The file is the user's program, and may raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [frame.lineno for frame in frames if frame.filename == str(path)]
        location = f"{path}, line {line_numbers[-1]}" if line_numbers else path
        raise UserError(f"{location}: {type(error).__name__}: {error}", path=path) from error
    if not isinstance(tree, ConfigDict | dict):
        raise UserError(
            f"{path} must define a get_config() that returns a ConfigDict or a dict.", path=path
        )
    return tree


def build_config(
    source: ConfigDict | Mapping[str, Any], overrides: Mapping[str, object]
) -> StudyConfig:
    """Applies `overrides` and the task's defaults to a copy of `source`, and validates the result.

    Args:
        source: Some or all config values, nested by section or by dotted key.
        overrides: Python values or command-line strings, by dotted key.

    Raises:
        UserError: If a key is unknown or a value is invalid.
    """
    if not isinstance(source, ConfigDict):
        dotted_values = {key: value for key, value in source.items() if "." in key}
        overrides = dotted_values | dict(overrides)
        source = ConfigDict({key: value for key, value in source.items() if "." not in key})
    tree = copy.deepcopy(source)
    with tree.unlocked(), tree.ignore_type():
        for key, value in overrides.items():
            _assign_value(tree, key, parse_override(key, value))
        values = flatten_config(tree.to_dict())
        for key, value in resolve_paths(values).items():
            _assign_value(tree, key, value)
        data_config = _validate_tree({"data": tree.to_dict().get("data", {})}).data
        is_segmentation = registry.has_pixel_labels(data_config)
        task_defaults = SEGMENTATION_DEFAULTS if is_segmentation else _get_flat_defaults()
        for key in SEGMENTATION_DEFAULTS:
            if values.get(key) is not None:
                continue
            if key == "train.crop" and key in overrides and task_defaults[key]:
                raise UserError(
                    f"{key} cannot be none for segmentation. To train on full tiles, set it to "
                    "the tile size.",
                    key=key,
                )
            _assign_value(tree, key, task_defaults[key])
    return _validate_tree(tree.to_dict())


def parse_override(key: str, value: object) -> object:
    """Converts a Python value or a command-line string to the type of the config key `key`.

    Raises:
        UserError: If `key` is unknown or `value` is invalid.
    """
    default_values = _get_flat_defaults()
    if key == "groups":
        return _parse_groups(value)
    section, _, name = key.rpartition(".")
    if key not in default_values and section != "groups":
        raise make_unknown_name_error(key, "key", key, default_values)
    # data.label_field keeps the string "none", which means that all shapes are one class.
    is_optional = default_values.get(key, ()) is None and key != "data.label_field"
    if is_optional and isinstance(value, str) and value.casefold() in ("", "none"):
        return None
    if key == "model.pretrained" and value is None:
        value = "none"
    if key == "imported" and isinstance(value, os.PathLike):
        value = (value,)  # A path may contain a comma.
    value = _to_builtin_types(value)
    tree = {section: {name: value}} if section else {name: value}
    return flatten_config(_validate_tree(tree).to_dict())[key]


def resolve_paths(values: Mapping[str, Any]) -> dict[str, str | tuple[str, ...]]:
    """Returns the absolute paths of the path keys among the flattened `values`.

    Raises:
        UserError: If one is a URL.
    """
    resolved: dict[str, str | tuple[str, ...]] = {}
    for key in PATH_KEYS:
        value = values.get(key)
        if key == "imported" and value:
            paths = [value] if isinstance(value, Path) else split_commas(value)
            resolved[key] = tuple(_resolve_path(key, str(path)) for path in paths)
        elif isinstance(value, str | Path):
            resolved[key] = _resolve_path(key, str(value))
    return resolved


def _get_flat_defaults() -> dict[str, Any]:
    return flatten_config(StudyConfig().to_dict())


def _resolve_path(key: str, path: str) -> str:
    if key == "model.pretrained" and path.casefold() in (*list_pretrained_names(), "none"):
        return path.casefold()
    return str(parse_local_path(key, path).absolute()) if path else ""


def _to_builtin_types(value: object) -> object:
    """Converts paths to strings, NumPy values to Python's, and lists and ranges to tuples."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.ndarray | np.generic):
        return _to_builtin_types(value.tolist())
    if isinstance(value, list | tuple | range):
        return tuple(map(_to_builtin_types, value))
    return value


def _parse_groups(value: Any) -> dict[str, Any]:
    try:
        return dict(ast.literal_eval(value) if isinstance(value, str) else value)
    except (ValueError, SyntaxError, TypeError) as error:
        raise UserError(
            f"groups must be a dict of band names by group; got {value!r}. To set one group, "
            "use its key, as in groups.swir=B11,B12.",
            key="groups",
        ) from error


def _assign_value(tree: ConfigDict, key: str, value: object) -> None:
    """Sets a value in place, so that fields derived from it with `get_ref` are updated too."""
    section, _, name = key.rpartition(".")
    if section and section not in tree:
        tree[section] = dict(StudyConfig().groups) if section == "groups" else {}
    (tree[section] if section else tree)[name] = value


def _validate_tree(tree: Mapping[str, Any]) -> StudyConfig:
    try:
        return pydantic.TypeAdapter(StudyConfig).validate_python(tree)
    except pydantic.ValidationError as error:
        details = error.errors()[0]
        key = ".".join(part for part in details["loc"][:2] if isinstance(part, str))
        if details["type"] == "unexpected_keyword_argument":
            raise make_unknown_name_error(key, "key", key, _get_flat_defaults()) from error
        raise UserError(f"{key}: {details['msg']}; got {details['input']!r}.", key=key) from error
