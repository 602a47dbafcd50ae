"""Finds the attribute columns of vector files that contain class names and class codes.

A class code is the integer that represents a class in rasterized labels and predicted maps.
"""

import logging
import re
from collections.abc import Sequence

import numpy as np

from msjax.core.errors import UserError, make_unknown_name_error
from msjax.data.labels.class_names import fold_name
from msjax.data.labels.label_codes import CODE_PATTERN
from msjax.data.labels.vector_files import FeatureTable

_log = logging.getLogger(__name__)

_DEFAULT_CLASS_COLUMNS = (
    "class",
    "classname",
    "class_name",
    "label",
    "category",
    "classvalue",
    "class_id",
)
_CODE_COLUMN_PATTERN = re.compile(r"code|class|label|categor|value|^val$|^dn$", re.IGNORECASE)

# A table, and the class name of each of its features.
type _ClassifiedTable = tuple[FeatureTable, Sequence[str]]


def read_class_column(table: FeatureTable, label_field: str | None) -> list[str]:
    """Returns the class of each feature as text, which is empty for a feature without a class.

    Args:
        table: The features.
        label_field: The value of `data.label_field`. With `none`, or for a table without columns,
            every feature has the class `object`.

    Raises:
        UserError: If the table has no column `label_field`. If `label_field` is unset, it needs one
            of `_DEFAULT_CLASS_COLUMNS`.
    """
    is_single_class = label_field.casefold() == "none" if label_field else not table.columns
    if is_single_class or not len(table.shapes):
        return ["object"] * len(table.shapes)
    columns = {fold_name(name): column for name, column in table.columns.items()}
    for name in [fold_name(label_field)] if label_field else _DEFAULT_CLASS_COLUMNS:
        if name in columns:
            return [_format_cell(value) for value in columns[name].tolist()]
    if label_field:
        raise make_unknown_name_error(
            "data.label_field",
            f"column of {table.path.name}",
            label_field,
            table.columns,
            path=table.path,
        )
    raise UserError(
        f"data.label_field is not set. Set it to the column of {table.path} that contains the "
        f"classes ({', '.join(table.columns)}), or to 'none' if all features have the same class.",
        key="data.label_field",
        path=table.path,
    )


def _format_cell(value: object) -> str:
    """Returns a cell as text: empty for null or NaN, and an integer without a decimal point."""
    if value is None or value != value:
        return ""
    text = str(value)
    if re.fullmatch(r"\s*-?\d{1,15}(\.0)?\s*", text):
        return str(int(float(text)))
    return text.strip()


def find_class_codes(
    tables: Sequence[FeatureTable], feature_classes: Sequence[Sequence[str]]
) -> dict[str, int]:
    """Returns the code of each class in a column that matches the classes one to one, if any.

    If each class has only one feature, a row id column also matches one to one. To exclude those, a
    column is a candidate only if its name matches `_CODE_COLUMN_PATTERN`, or if it contains
    integers and some class has several features in one file.

    Args:
        tables: The features of each file.
        feature_classes: For each file, the class of each feature, which is empty if it has none.

    Raises:
        UserError: If equally plausible columns give different codes.
    """
    classified_tables = [
        (table, classes)
        for table, classes in zip(tables, feature_classes, strict=True)
        if any(classes)
    ]
    matches = _find_code_columns(classified_tables)
    if not matches:
        return {}
    column_name, codes = next(iter(matches.items()))
    if any(other_codes != codes for other_codes in matches.values()):
        first_table, _ = classified_tables[0]
        suggestion = ",".join(f"{code}={name}" for name, code in codes.items())
        raise UserError(
            f"The columns {', '.join(matches)} of {first_table.path} each match the class names "
            f"one to one, with different codes. Set the codes, as in data.classes={suggestion}.",
            key="data.classes",
            path=first_table.path,
        )
    _log.info("Using the class codes in the column %r.", column_name)
    return codes


def _find_code_columns(classified_tables: Sequence[_ClassifiedTable]) -> dict[str, dict[str, int]]:
    """Returns the class codes by candidate column, preferring columns with names such as `code`."""
    classes_by_file = [list(filter(None, classes)) for _, classes in classified_tables]
    class_count = len(set().union(*classes_by_file))
    has_repeated_class = class_count > 1 and any(
        len(set(classes)) < len(classes) for classes in classes_by_file
    )
    first_table, _ = classified_tables[0]
    named_matches: dict[str, dict[str, int]] = {}
    other_matches: dict[str, dict[str, int]] = {}
    for name, column in first_table.columns.items():
        if _CODE_COLUMN_PATTERN.search(name):
            matches = named_matches
        elif has_repeated_class and _is_integer_column(column):
            matches = other_matches
        else:
            continue
        codes = _read_code_column(name, classified_tables)
        if codes and len(set(codes.values())) == class_count:
            matches[name] = codes
    return named_matches or other_matches


def _is_integer_column(column: np.ndarray) -> bool:
    # An integer column with a null is read as floats.
    return column.dtype.kind in "iu" or (column.dtype.kind == "f" and bool(np.isnan(column).any()))


def _read_code_column(
    column_name: str, classified_tables: Sequence[_ClassifiedTable]
) -> dict[str, int] | None:
    """Returns each class's code in a column, or None if it is non-integer or inconsistent."""
    codes: dict[str, int] = {}
    for table, classes in classified_tables:
        if column_name not in table.columns:
            return None
        for class_name, value in zip(classes, table.columns[column_name].tolist(), strict=True):
            text = _format_cell(value)
            if not (class_name and text):
                continue
            if not CODE_PATTERN.fullmatch(text):
                return None
            if codes.setdefault(class_name, int(text)) != int(text):
                return None
    return codes
