"""Assertions that several test modules share."""

import contextlib
from pathlib import Path

import pytest

from msjax import UserError


@contextlib.contextmanager
def raises_user_error(*values, key=None, path=None):
    """Expects a `UserError` with this `key` and `path`, whose message contains all `values`.

    A `path` without a directory is compared with the file name.
    """
    assert values or key or path, "Specify what distinguishes the expected error."
    with pytest.raises(UserError) as caught:
        yield caught
    error = caught.value
    if key is not None:
        assert error.key == key, error
        assert key in str(error)
    if path is not None:
        assert error.path is not None, error
        assert Path(path) in (error.path, Path(error.path.name)), error
        assert error.path.name in str(error)
    for value in values:
        assert str(value) in str(error)
