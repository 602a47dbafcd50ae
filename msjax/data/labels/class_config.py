"""Parses the values of `data.classes` and `data.ignore`.

A code is the integer that a label file stores for a pixel or feature.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from msjax.core.errors import UserError
from msjax.data.labels.class_names import get_fold_function, normalize_name
from msjax.data.labels.label_codes import CODE_PATTERN, parse_color


def parse_ignored_codes(entries: Iterable[int | str]) -> set[int]:
    """Returns the codes of `data.ignore` entries such as `255`, `1..254` and `#ff0000`."""
    codes: set[int] = set()
    for entry in map(str, entries):
        if entry.startswith("#"):
            codes.add(parse_color(entry))
        else:
            first, _, last = entry.partition("..")
            min_code, max_code = sorted((int(first), int(last or first)))
            codes.update(range(min_code, max_code + 1))
    return codes


def parse_declared_classes(
    entries: Sequence[str], source_names: Mapping[int, str], *, reader_version: int
) -> dict[int, str]:
    """Returns the name that `data.classes` gives to each code, or '' for a code without a name.

    Args:
        entries: Values such as `2=ground`, `#ff0000=roof`, `2` or `ground`. A bare name is looked
            up in `source_names`. If the files name no class, its code is its index in `entries`.
        source_names: The name that the label files give to each code.
        reader_version: The value of `data.reader_version`; 1 selects the legacy behavior.

    Raises:
        UserError: If an entry has no code, or two entries have the same code.
    """
    fold = get_fold_function(reader_version)
    code_by_name = {fold(name): code for code, name in source_names.items()}
    declared_names: dict[int, str] = {}
    if reader_version > 1:
        entries = list(map(normalize_name, entries))
    for position, entry in enumerate(entries):
        identifier, separator, name = (text.strip() for text in entry.partition("="))
        if CODE_PATTERN.fullmatch(identifier):
            code = int(identifier)
        elif re.fullmatch(r"#[\da-fA-F]{6}", identifier):
            code = parse_color(identifier)
        elif fold(identifier) in code_by_name:
            code = code_by_name[fold(identifier)]
            name = name or source_names[code]
        elif source_names or separator:
            raise UserError(
                f"data.classes contains {identifier!r}, which is not a class of the labels. Use "
                "the form CODE=NAME.",
                key="data.classes",
            )
        else:
            code, name = position, identifier
        if code in declared_names:
            raise UserError(
                f"data.classes contains the code {code} twice. Remove one entry.",
                key="data.classes",
            )
        declared_names[code] = name
    return declared_names
