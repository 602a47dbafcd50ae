"""Normalizes class names, so that different spellings of one name compare equal."""

import unicodedata
from collections.abc import Callable


def normalize_name(name: str) -> str:
    """Returns `name` in Unicode NFC, with single spaces between its words."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def fold_name(name: str) -> str:
    """Returns a key that is equal for names that differ only in case, spacing or Unicode form."""
    return normalize_name(normalize_name(name).casefold())


def get_fold_function(reader_version: int) -> Callable[[str], str]:
    """Returns the key function for comparing class names. The legacy version 1 only folds case."""
    return str.casefold if reader_version == 1 else fold_name
