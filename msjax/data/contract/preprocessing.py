"""Compares the preprocessing of an input with that of the training data.

A prepared file is an output of `msjax prepare`, which records its `PrepareConfig` in a GDAL tag.
"""

import functools
from pathlib import Path

import numpy as np
import pydantic

from msjax.core.errors import UserError
from msjax.data.config import PrepareConfig


def has_8_bit_output(config: PrepareConfig | None) -> bool:
    """Returns whether preprocessing with `config` produces 8-bit levels."""
    return bool(config and (config.white or config.clip))


@functools.lru_cache(16)
def parse_prepare_config(text: str | None) -> PrepareConfig | None:
    """Returns the config in a prepared file's JSON tag, or None if it is missing or invalid."""
    if not text:
        return None
    try:
        return pydantic.TypeAdapter(PrepareConfig).validate_json(text)
    except pydantic.ValidationError:
        return None


def create_unprepared_error(path: Path, expected: PrepareConfig) -> UserError:
    """Returns the error for a raw image at `path`, if a model expects prepared 8-bit tiles."""
    values = {"white": expected.white, "gamma": expected.gamma, "clip": expected.clip}
    settings = " ".join(
        f"prepare.{name}={','.join(f'{number:g}' for number in np.ravel(value))}"
        for name, value in values.items()
        if value
    )
    return UserError(
        f"{path} is not prepared, but the model's training files were, with {settings}. Run the "
        "prepare stage on it with those settings, or set `data_scale=1` if its values have already "
        "been converted that way.",
        key="data_scale",
        path=path,
    )


def check_same_preprocessing(
    source: Path | str, actual: PrepareConfig, expected: PrepareConfig
) -> None:
    """Checks that two preprocessing configs produce the same values.

    Args:
        source: The prepared file, or the config key that names the prepared data.
        actual: The config that `source` was prepared with.
        expected: The config that the model's training data was prepared with.

    Raises:
        UserError: If they differ in a setting that affects the values.
    """
    for name in ("white", "gamma", "clip", "weights", "pan"):
        value, expected_value = getattr(actual, name), getattr(expected, name)
        # `pan` is a file name, which differs between scenes. Only its presence matters.
        is_equal = bool(value) == bool(expected_value) if name == "pan" else value == expected_value
        if not is_equal:
            key = f"prepare.{name}"
            raise UserError(
                f"{source} was prepared with {key}={value or 'unset'}, but the model was trained "
                f"with {key}={expected_value or 'unset'}. Prepare it with the model's settings.",
                key=key if isinstance(source, Path) else source,
                path=source if isinstance(source, Path) else None,
            )
