"""Formats a study's config as flags. Paths are reduced to file names, since users share reports."""

import shlex
from pathlib import PurePath

from msjax.study.config import PATH_KEYS, SEGMENTATION_DEFAULTS, StudyConfig, flatten_config
from msjax.study.manifest import StudyManifest


def _format_value(key: str, value: object) -> str:
    texts = [
        str(entry).removesuffix(".0") if isinstance(entry, float) else str(entry)
        for entry in (value if isinstance(value, tuple) else (value,))
    ]
    return ",".join(PurePath(text).name if key in PATH_KEYS else text for text in texts)


def format_settings(manifest: StudyManifest) -> dict[str, str]:
    """Returns the text of every config value that is set."""
    values = flatten_config(manifest.settings.to_dict() | {"groups": manifest.groups})
    return {
        key: _format_value(key, value)
        for key, value in values.items()
        if value not in (None, "", ())
    }


def format_command(manifest: StudyManifest) -> str:
    """Returns a POSIX shell command that reproduces the config in the data's parent directory."""
    values, defaults = manifest.settings.to_dict(), StudyConfig().to_dict()
    groups = values.pop("groups")
    flags = {"groups": repr(groups)} if groups != defaults["groups"] else {}
    defaults = flatten_config(defaults)
    if manifest.data.task.is_segmentation:
        defaults |= SEGMENTATION_DEFAULTS
    for key, value in flatten_config(values).items():
        if value != defaults.get(key):
            flags[key] = _format_value(key, value)
    arguments = (shlex.quote(f"--config.{key}={text}") for key, text in flags.items())
    return " \\\n    ".join(["msjax --config=folder --workdir=runs/again", *arguments])
