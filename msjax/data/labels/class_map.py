"""Maps the codes of segmentation labels to class indices, names and colors.

A code is the integer that a label file stores for a pixel or feature. A label source is one raster
or vector file. Reader version 1 (`data.reader_version=1`) is the legacy behavior, kept for stored
studies and models.
"""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from msjax.core.errors import UserError
from msjax.core.types import IGNORED
from msjax.data.config import DataConfig
from msjax.data.labels import ambiguity
from msjax.data.labels.class_config import parse_declared_classes, parse_ignored_codes
from msjax.data.labels.class_names import fold_name, normalize_name
from msjax.data.labels.ignore_rules import FILL_CODES, LabelSummary, apply_ignore_rules
from msjax.data.labels.label_codes import (
    COLOR_CODE_OFFSET,
    OUTSIDE_EXTENT_CODE,
    format_code,
    format_color,
)
from msjax.data.labels.label_source import CodesBySource
from msjax.data.labels.raster_labels import RasterLabels
from msjax.data.labels.vector_labels import VectorLabels

MAX_CLASS_COUNT = 1000
_MAX_COLOR_COUNT = 100  # More colors indicate a photograph or anti-aliased edges.
_MAX_LISTED_CODES = 8  # In an error message.


@dataclasses.dataclass(frozen=True)
class ClassMap:
    """The classes of a segmentation dataset.

    Attributes:
        names: The name of each class.
        label_codes: The code of each class in `LabelSource.read_codes`, in ascending order.
        colors: The `#rrggbb` of each class, or empty if the labels have no colors.
        rule: A description of the rule that selected the classes.
        ignore_reasons: For each code that is not a class, the reason why it is ignored.
    """

    names: tuple[str, ...]
    label_codes: tuple[int, ...]
    colors: tuple[str, ...]
    rule: str
    ignore_reasons: Mapping[int, str] = dataclasses.field(default_factory=dict, hash=False)

    @property
    def output_codes(self) -> tuple[int, ...]:
        """Each class's value in a predicted map: its label code, or its index for RGB labels."""
        if max(self.label_codes) >= COLOR_CODE_OFFSET:
            return tuple(range(len(self.names)))
        return self.label_codes

    def get_class_indices(self, codes: np.ndarray) -> np.ndarray:
        """Returns the int32 class index of each label code, or `IGNORED` if it is not a class."""
        label_codes = np.array(self.label_codes)
        indices = np.searchsorted(label_codes[:-1], codes)
        return np.where(label_codes[indices] == codes, indices, IGNORED).astype(np.int32)


def build_class_map(codes_by_source: CodesBySource, config: DataConfig) -> ClassMap:
    """Returns the classes that `data.classes` declares, or else the codes that are not ignored.

    Args:
        codes_by_source: The codes that occur on the imagery, for each label source.
        config: Provides `classes`, `ignore` and `reader_version`.

    Raises:
        UserError: If the codes are ambiguous, contradict `data.classes`, or give fewer than two
            classes or too many.
    """
    is_version_1 = config.reader_version == 1
    user_ignored_codes = parse_ignored_codes(config.ignore or ())
    summary = _summarize_labels(codes_by_source, user_ignored_codes, is_version_1=is_version_1)
    source_names = dict(summary.class_names)
    # Where the sources name their classes, `data.classes` can select `background` by name too.
    unlabeled_names = dict.fromkeys(summary.unlabeled_codes, "background") if source_names else {}
    declared_names = parse_declared_classes(
        config.classes, unlabeled_names | source_names, reader_version=config.reader_version
    )
    reasons, background_codes, rule = apply_ignore_rules(summary, config, declared_names.keys())
    background_names = dict.fromkeys(background_codes, "background")
    source_names |= background_names
    if declared_names:
        declared_names = background_names | declared_names
        _check_undeclared_codes(codes_by_source, declared_names.keys() | reasons.keys())
        rule = "data.classes names the classes"

    class_codes = sorted(
        (declared_names.keys() - user_ignored_codes) or (summary.codes - reasons.keys())
    )
    if not (declared_names or is_version_1):
        default_ignored_codes = summary.codes & (reasons.keys() - user_ignored_codes)
        _check_ambiguity(
            codes_by_source, set(class_codes), default_ignored_codes, is_color=summary.is_color
        )
    _check_class_count(codes_by_source, summary, len(class_codes), rule)

    format_name = format_color if summary.is_color else str
    names = tuple(
        declared_names.get(code) or source_names.get(code) or format_name(code)
        for code in class_codes
    )
    _check_unique_names(names)
    return ClassMap(
        names=names,
        label_codes=tuple(class_codes),
        colors=_get_class_colors(codes_by_source, class_codes, is_color=summary.is_color),
        rule=rule,
        ignore_reasons={code: reasons[code] for code in sorted(reasons.keys() - set(class_codes))},
    )


def _summarize_labels(
    codes_by_source: CodesBySource, user_ignored_codes: set[int], *, is_version_1: bool
) -> LabelSummary:
    codes = {code for source_codes in codes_by_source.values() for code in source_codes}
    codes.discard(OUTSIDE_EXTENT_CODE)
    unlabeled_codes = codes & {source.metadata.unlabeled_code for source in codes_by_source}
    candidate_codes = codes if is_version_1 else codes - user_ignored_codes
    return LabelSummary(
        codes=codes,
        unlabeled_codes=set(map(int, unlabeled_codes)),
        class_names=_collect_class_names(codes_by_source, is_version_1=is_version_1),
        is_color=any(code >= COLOR_CODE_OFFSET for code in candidate_codes),
        is_vector=any(isinstance(source, VectorLabels) for source in codes_by_source),
    )


def _collect_class_names(codes_by_source: CodesBySource, *, is_version_1: bool) -> dict[int, str]:
    """Returns the name that the label sources give to each code."""
    names: dict[int, str] = {}
    for source in codes_by_source:
        for code, name in source.metadata.class_names.items():
            if is_version_1:
                if code >= 0 or isinstance(source, VectorLabels):
                    names[code] = name
            elif fold_name(names.setdefault(code, normalize_name(name))) != fold_name(name):
                raise UserError(
                    f"The tag CLASS_{code} is {name!r} in {source.path}, but {names[code]!r} in "
                    "another mask. Use the same codes in all masks.",
                    path=source.path,
                )
    return names


def _check_undeclared_codes(codes_by_source: CodesBySource, allowed_codes: set[int]) -> None:
    """Rejects a source with a code that is neither in `data.classes` nor ignored."""
    for source, codes in codes_by_source.items():
        if undeclared_codes := sorted(set(codes) - allowed_codes - {OUTSIDE_EXTENT_CODE}):
            listing, *other_labels = (
                source.metadata.class_names.get(code) or format_code(code)
                for code in undeclared_codes
            )
            if other_labels:
                listing += f" (and {len(other_labels)} more, up to {other_labels[-1]})"
            raise UserError(
                f"{source.path} contains the label {listing}, which is not in data.classes. "
                "Correct the file, or add the label to data.classes or data.ignore.",
                key="data.classes",
                path=source.path,
            )


def _check_ambiguity(
    codes_by_source: CodesBySource,
    class_codes: set[int],
    default_ignored_codes: set[int],
    *,
    is_color: bool,
) -> None:
    """Rejects masks in which a code has two plausible meanings and the config selects neither."""
    masks = {
        source: codes
        for source, codes in codes_by_source.items()
        if isinstance(source, RasterLabels)
    }
    if not masks:
        return
    white_code = next((code for code in (255, 65535) if code in default_ignored_codes), None)
    if white_code and (other_codes := class_codes - {0}):
        ambiguity.check_binary_masks(masks, white_code, other_codes)
    if 0 < len(class_codes) <= _get_max_class_count(is_color=is_color):
        ambiguity.check_blended_edges(masks, class_codes, is_color=is_color)
    if -1 in default_ignored_codes and all(mask.metadata.unlabeled_code != -1 for mask in masks):
        ambiguity.check_negative_codes(masks, class_codes)
    for code in default_ignored_codes - {255, *FILL_CODES}:
        ambiguity.check_declared_nodata(masks, code)


def _get_max_class_count(*, is_color: bool) -> int:
    return _MAX_COLOR_COUNT if is_color else MAX_CLASS_COUNT


def _check_class_count(
    codes_by_source: CodesBySource, summary: LabelSummary, class_count: int, rule: str
) -> None:
    path = max(codes_by_source, key=lambda source: len(codes_by_source[source])).path
    max_class_count = _get_max_class_count(is_color=summary.is_color)
    if class_count > max_class_count:
        raise UserError(
            f"{path}: the labels contain {class_count} distinct values, and the limit is "
            f"{max_class_count} classes. Provide class codes without interpolated edges.",
            path=path,
        )
    if class_count < 2:
        codes = summary.codes
        if summary.is_vector:
            codes = codes - {next(iter(codes_by_source)).metadata.unlabeled_code}
        listing = ", ".join(map(format_code, sorted(codes)[:_MAX_LISTED_CODES])) or "none"
        raise UserError(
            f"{path}: the labels have fewer than two classes on the imagery (codes: {listing}; "
            f"{rule}). Check that they overlap it, and check data.ignore and data.label_field. If "
            "an ignored code or the background is a class, list it in data.classes, as in "
            "0=background,1=roof. Transparent pixels are unlabeled, so a background class needs "
            "an opaque color.",
            key="data.classes",
            path=path,
        )


def _check_unique_names(names: Sequence[str]) -> None:
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise UserError(
            f"Two codes have the class name {duplicates[0]!r}. Give them distinct names in "
            "data.classes.",
            key="data.classes",
        )


def _get_class_colors(
    codes_by_source: CodesBySource, class_codes: Collection[int], *, is_color: bool
) -> tuple[str, ...]:
    """Returns the `#rrggbb` of each class, or an empty tuple if any class has no color."""
    if is_color:
        return tuple(map(format_color, class_codes))
    palette = _merge_palettes(codes_by_source)
    if not palette.keys() >= set(class_codes):
        return ()
    return tuple(palette[code] for code in class_codes)


def _merge_palettes(codes_by_source: CodesBySource) -> dict[int, str]:
    """Returns the palette color of each code that occurs, on which all sources must agree."""
    palette: dict[int, str] = {}
    for source, codes in codes_by_source.items():
        colors = source.metadata.colors
        for code in colors.keys() & set(codes):
            if palette.setdefault(code, colors[code]) != colors[code]:
                raise UserError(
                    f"The palette of {source.path} has {colors[code]} for the code {code}, but "
                    f"that of another mask has {palette[code]}. Save all masks with one palette, "
                    "or as RGB.",
                    path=source.path,
                )
    return palette
