"""The exception for invalid input, as opposed to a defect in msjax."""

import difflib
import os
from collections.abc import Iterable
from pathlib import Path

_MAX_LISTED_CHOICES = 40


class UserError(ValueError):
    """Invalid input. The message names the key or file, the value, the cause and the fix.

    Python argument names are written in backticks. The command line prints `name` as `--name`.

    Attributes:
        key: The config key or the argument that must change, if one does.
        path: The file or directory that caused the error, if one did.
    """

    def __init__(
        self, message: str, *, key: str | None = None, path: str | os.PathLike[str] | None = None
    ) -> None:
        """Stores `key` and `path`, which `message` must name."""
        super().__init__(message)
        self.key = key
        self.path = None if path is None else Path(path)


def make_unknown_name_error(
    key: str,
    kind: str,
    name: object,
    choices: Iterable[str],
    *,
    path: str | os.PathLike[str] | None = None,
) -> UserError:
    """Returns the error for a `name` that is not among `choices`, with the closest as a hint.

    Args:
        key: The config key, or the argument in backticks, that has the value `name`.
        kind: What the choices are, such as `band`.
        name: The invalid value.
        choices: The valid values.
        path: The file that the choices come from, if any.
    """
    choices = list(choices)
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[matches[0]]!r}?" if matches else ""
    listing = ", ".join(choices[:_MAX_LISTED_CHOICES])
    if len(choices) > _MAX_LISTED_CHOICES:
        listing += ", ..."
    return UserError(
        f"{key}: unknown {kind} {name!r}.{hint} Choose from: {listing}.",
        key=key.strip("`"),
        path=path,
    )
