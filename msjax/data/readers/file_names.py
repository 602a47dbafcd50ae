"""Normalizes, sorts and parses the names of files and directories."""

import itertools
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import PurePath

# The prefix of a Landsat or Sentinel-2 product id that identifies one acquisition.
_SCENE_ID_PATTERN = re.compile(r"L[COTEM]0\d_L\w{3}_\d{6}_\d{8}|S2[A-D]_MSIL\w\w_\d{8}T\d{6}")


def normalize_path(path: PurePath) -> str:
    """Returns `path` with forward slashes and in Unicode NFC, because macOS may use NFD."""
    name = os.fsencode(path.as_posix()).decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", name)


def split_words(name: str) -> list[str]:
    """Returns the maximal sequences of letters and digits in `name`."""
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFC", name))


def get_natural_sort_key(name: str) -> list[str]:
    """Returns a case-insensitive sort key that puts B2 before B10."""
    tokens = re.split(r"(\d+)", name.casefold())
    return [token.zfill(20) if token.isdigit() else token for token in tokens]


def strip_common_words(names: Sequence[str]) -> list[str]:
    """Returns each name without the leading and trailing words that all `names` have in common.

    At least one word of each name remains, and the words are joined by underscores.
    """
    word_lists = _strip_common_prefix([split_words(name) for name in names])
    reversed_lists = _strip_common_prefix([words[::-1] for words in word_lists])
    return ["_".join(reversed(words)) for words in reversed_lists]


def _strip_common_prefix(word_lists: Sequence[list[str]]) -> list[list[str]]:
    columns = zip(*word_lists, strict=False)
    common_columns = list(itertools.takewhile(lambda column: len(set(column)) == 1, columns))
    max_length = max(min(map(len, word_lists)) - 1, 0)
    prefix_length = min(len(common_columns), max_length)
    return [words[prefix_length:] for words in word_lists]


def parse_scene_id(name: str) -> str | None:
    """Returns the satellite scene that a file belongs to, if its name contains a product id."""
    match = _SCENE_ID_PATTERN.search(name)
    return match[0] if match else None
