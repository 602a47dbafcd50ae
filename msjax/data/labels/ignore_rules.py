"""Decides which label codes are ignored, and which become a background class.

A code is the integer that a label file stores for a pixel or feature. An ignored code is excluded
from training and metrics. A label source is one raster or vector file. Reader version 1
(`data.reader_version=1`) is the legacy behavior, kept for stored studies and models.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from msjax.data.config import DataConfig
from msjax.data.labels.class_config import parse_ignored_codes
from msjax.data.labels.label_codes import NAN_NODATA_CODE, format_code

# Codes that conventionally mean "no label": the ignore indices of ML libraries (-1, -100), common
# nodata values, and the limits of integer types. `_get_fill_codes` handles 255 separately.
FILL_CODES = (-1, -99, -100, -128, -999, -9999, -32767, -32768, 32767, 65535)
# Common encodings of a binary mask. Both codes are classes, although one is normally ignored.
_BINARY_CODE_PAIRS = ((0, 255), (0, 65535), (-1, 1))


class LabelSummary(NamedTuple):
    """The codes of all label sources of a dataset.

    Attributes:
        codes: The codes that occur at valid pixels of the images.
        unlabeled_codes: The `codes` that are a raster's declared nodata value, or that mark the
            pixels outside all vector features.
        class_names: The name that the sources give to a code, whether or not it occurs.
        is_color: Whether the codes are RGB colors.
        is_vector: Whether the sources are vector files.
    """

    codes: set[int]
    unlabeled_codes: set[int]
    class_names: Mapping[int, str]
    is_color: bool
    is_vector: bool


class IgnoreDecision(NamedTuple):
    """The result of the ignore rules.

    Attributes:
        ignore_reasons: The reason why each ignored code is ignored.
        background_codes: The unlabeled codes that become a class.
        rule: A description of the rule that was applied.
    """

    ignore_reasons: dict[int, str]
    background_codes: set[int]
    rule: str


def apply_ignore_rules(
    summary: LabelSummary, config: DataConfig, declared_codes: Collection[int]
) -> IgnoreDecision:
    """Returns the ignored codes and the background codes. docs/labels.md describes the rules.

    Args:
        summary: The codes of the labels.
        config: Provides `ignore` and `reader_version`.
        declared_codes: The codes that `data.classes` lists.
    """
    candidate_codes = summary.codes | summary.class_names.keys()
    user_ignored_codes = candidate_codes & parse_ignored_codes(config.ignore or ())
    fill_codes = _get_fill_codes(summary, config)
    reasons = {code: f"Ignore code {code}" for code in candidate_codes & fill_codes}
    reasons |= _describe_unlabeled_codes(summary, config)

    if pair := _find_binary_pair(summary.codes - user_ignored_codes, set(reasons), config):
        reasons = {code: reason for code, reason in reasons.items() if code not in pair}
        rule = f"the codes are exactly {pair[0]} and {pair[1]}, so both are classes"
    elif config.ignore is None:
        listed_codes = [*(fill_codes & {255}), *sorted((summary.codes & fill_codes) - {255})]
        listing = ", ".join([*map(str, listed_codes), "declared nodata"])
        rule = f"{listing} and pixels outside all polygons are ignored"
    else:
        rule = "data.ignore names the ignored codes"
    reasons |= {code: f"Label {format_code(code)}, by data.ignore" for code in user_ignored_codes}

    background_codes = summary.unlabeled_codes - user_ignored_codes
    class_codes = summary.codes - reasons.keys()
    if summary.is_vector and config.reader_version > 1 and not declared_codes:
        # Count the classes outside the images too. In a file with several classes, the area
        # outside the features is unlabeled, rather than background.
        class_codes |= summary.class_names.keys() - reasons.keys()
    if background_codes & reasons.keys() and len(class_codes) == 1 and len(declared_codes) < 2:
        return IgnoreDecision(
            {code: reason for code, reason in reasons.items() if code not in background_codes},
            background_codes,
            "only one class has labels, so the rest is background",
        )
    return IgnoreDecision(reasons, set(), rule)


def _get_fill_codes(summary: LabelSummary, config: DataConfig) -> set[int]:
    """Returns the codes that are ignored by convention: `FILL_CODES`, and by default 255.

    A code that the label files name is a class instead. For `FILL_CODES`, a name that only repeats
    the code's digits does not count, because a numeric class column gives every code such a name.
    """
    names = summary.class_names
    fill_codes = set()
    if config.reader_version > 1:
        fill_codes = {code for code in FILL_CODES if names.get(code, str(code)) == str(code)}
    if config.ignore is None and not summary.is_color and 255 not in names:
        fill_codes.add(255)
    return fill_codes


def _describe_unlabeled_codes(summary: LabelSummary, config: DataConfig) -> dict[int, str]:
    """Returns the reason to ignore each unlabeled code that `data.ignore` does not override."""
    reasons = {}
    for code in summary.unlabeled_codes:
        if summary.is_vector:
            reasons[code] = "Outside all label features"
        elif code == NAN_NODATA_CODE:
            reasons[code] = "Declared nodata of the labels"
        elif config.ignore is None:
            reasons[code] = f"Declared nodata of the labels ({code})"
    return reasons


def _find_binary_pair(
    codes: set[int], ignored_codes: set[int], config: DataConfig
) -> tuple[int, int] | None:
    """Returns the binary code pair within `codes`, if all other codes are in `ignored_codes`."""
    is_version_1 = config.reader_version == 1
    if is_version_1 and config.ignore is not None:
        return None
    for pair in _BINARY_CODE_PAIRS[:1] if is_version_1 else _BINARY_CODE_PAIRS:
        if set(pair) <= codes and codes - set(pair) <= ignored_codes:
            return pair
    return None
