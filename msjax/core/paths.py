"""Validates paths before any library receives them.

GDAL, Orbax and tensorboardX start a network client for a URL, while pathlib treats the same URL as
a relative directory. msjax reads and writes mounted file systems only.
"""

import os
import re
from pathlib import Path

from msjax.core.errors import UserError

_URL = re.compile(
    r"""
    [a-z][a-z0-9+.-]+:/  # pathlib collapses the second slash. One letter is a Windows drive.
    | (s3|gs|az|oss|https?|ftp):  # rasterio needs no slash after these.
    | /+vsi(s3|gs|az|adls|oss|swift|(web)?hdfs|curl)(_streaming)?([/?]|$)
    | /+vsi(zip|gzip|tar|7z|rar|mem|stdin|stdout|subfile|sparse|crypt|cached)([/?]|$)
    """,
    re.IGNORECASE | re.VERBOSE,
)


def is_url(path: str | os.PathLike[str]) -> bool:
    """Returns whether `path` is a URL or is in one of GDAL's virtual file systems."""
    text = os.fspath(path).strip()
    return any(_URL.match(spelling) for spelling in (text, Path(text).as_posix()))


def parse_local_path(key: str, path: str | os.PathLike[str]) -> Path:
    """Returns `path` with `~` expanded, which a shell does not do in `--flag=~/x`.

    Args:
        key: The name to use in errors: a flag, a config key, or an argument in backticks.
        path: The path to validate.

    Raises:
        UserError: If `path` is not a path, is a URL, or starts with an unknown user's home.
    """
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"{key} must be a path; got {path!r}.", key=key.strip("`"))
    if is_url(path):
        raise UserError(
            f"{key}: {os.fspath(path)} is a URL or a GDAL virtual path, but msjax reads and writes "
            "only local files. Mount the bucket or copy the files, and give the local path.",
            key=key.strip("`"),
        )
    try:
        return Path(path).expanduser()
    except RuntimeError as error:
        raise UserError(
            f"{key}: cannot expand the ~ in {os.fspath(path)}. Give an absolute path.",
            key=key.strip("`"),
        ) from error
