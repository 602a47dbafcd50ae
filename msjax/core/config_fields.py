"""Field types and a decorator for config sections, which validate their values."""

import ast
import contextlib
import re
from collections.abc import Callable
from typing import Annotated, Any, dataclass_transform

import pydantic

_BRACKETS = ("()", "[]")
_PLUS_SEPARATOR = re.compile(r"(?<![\d.][eE])\+|\+(?!\d)")  # Skips the + in 1e+3.


def split_commas(value: Any) -> Any:
    """Parses `a,b`, `[a, b]` or `('a', 'b')` as a tuple. Only quoted entries may contain commas.

    A number becomes a one-element tuple, and any other non-string value is returned unchanged.
    """
    if isinstance(value, int | float):
        return (value,)
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text[:1] + text[-1:] in _BRACKETS:
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            entries = ast.literal_eval(text)
            if isinstance(entries, list | tuple) and all(
                isinstance(entry, str) for entry in entries
            ):
                return tuple(filter(None, map(str.strip, entries)))
        text = text[1:-1]
    return tuple(filter(None, (part.strip(" '\"") for part in text.split(","))))


def split_commas_and_pluses(value: Any) -> Any:
    """Like `split_commas`, but also splits at `+`, the separator of band names in results.csv."""
    return split_commas(_PLUS_SEPARATOR.sub(",", value) if isinstance(value, str) else value)


COMMA_SEPARATED = pydantic.BeforeValidator(split_commas_and_pluses)
Names = Annotated[tuple[str, ...], COMMA_SEPARATED]
# Class names and paths, which may contain a plus sign and are split at commas only.
Texts = Annotated[tuple[str, ...], pydantic.BeforeValidator(split_commas)]


@dataclass_transform(frozen_default=True)
def config_section[Class](cls: type[Class]) -> type[Class]:
    """Returns `cls` as a frozen dataclass that parses strings and rejects invalid values."""
    config = pydantic.ConfigDict(extra="forbid")
    decorate: Callable[[type[Class]], Any] = pydantic.dataclasses.dataclass(
        frozen=True, config=config
    )
    return decorate(cls)
