"""Pairs images with their labels, panchromatic (pan) images or other bands, by file name."""

import collections
import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from msjax.core.errors import UserError
from msjax.data.readers import file_names

_log = logging.getLogger(__name__)

LABEL_WORDS = {"masks", "mask", "labels", "label", "gt", "truth", "annotations"}
IMAGE_WORDS = {"images", "image", "imgs", "img"}
# Words that say what kind of file it is, and not which location it shows.
_ROLE_WORDS = LABEL_WORDS | IMAGE_WORDS | {"ms", "msi", "mul", "pan"}


class _MatchKeys(NamedTuple):
    """The keys by which a file is matched, in order of precedence."""

    stem: str
    words: tuple[str, ...]
    directory_and_words: tuple[str, tuple[str, ...]]


def get_name_words(path: Path) -> list[str]:
    """Returns the lowercase words in the name of a file or directory."""
    return file_names.split_words(path.name.casefold())


def pair_files(paths: Sequence[Path], candidates: Sequence[Path], description: str) -> list[Path]:
    """Returns the matching candidate of each path, and logs the unmatched candidates.

    Two files match if they have the same stem. Otherwise, the stems are compared after removing
    `_ROLE_WORDS` and the words in the directories' names. If several candidates match, the one
    whose parent directory has the same name is chosen.

    Args:
        paths: The files that each need a match.
        candidates: The files to choose from. Each matches at most one path.
        description: What the candidates are, for the error message, such as `pan image`.

    Raises:
        UserError: If a path has no unique match.
    """
    ignored_words = _ROLE_WORDS.union(
        *(get_name_words(files[0].parent) for files in (paths, candidates) if files)
    )
    candidates_by_key = collections.defaultdict(list)
    for candidate in candidates:
        for precedence, key in enumerate(_compute_match_keys(candidate, ignored_words)):
            candidates_by_key[precedence, key].append(candidate)

    path_by_match: dict[Path, Path] = {}
    for path in paths:
        keys = _compute_match_keys(path, ignored_words)
        groups = (candidates_by_key[precedence, key] for precedence, key in enumerate(keys))
        match = next((group[0] for group in groups if len(group) == 1), None)
        if match is None or match in path_by_match:
            raise UserError(
                f"{path} has no unique {description} with a matching name. Add the missing file, "
                "or remove this one.",
                path=path,
            )
        path_by_match[match] = path
    if unmatched := [path for path in candidates if path not in path_by_match]:
        _log.warning(
            "Skipping %d files that match no image, such as %s.", len(unmatched), unmatched[0]
        )
    return list(path_by_match)


def _compute_match_keys(path: Path, ignored_words: Collection[str]) -> _MatchKeys:
    stem = file_names.normalize_path(Path(path.stem)).casefold()
    words = tuple(
        word for word in file_names.split_words(path.stem.casefold()) if word not in ignored_words
    )
    return _MatchKeys(stem, words, (path.parent.name.casefold(), words))
