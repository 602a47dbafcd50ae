"""Encodes the metadata columns in `data.balance` as strata for balancing the splits."""

import re
from collections.abc import Sequence

import numpy as np

from msjax.core.errors import UserError, make_unknown_name_error
from msjax.data import csv_tables
from msjax.data.example_spec import ExampleSpec

_BIN_COUNT = 3  # The number of quantile bins of a numeric column.
_MAX_STRATUM_COUNT = 1000
# Such as "1,200", whose comma is either a thousands separator or a decimal separator.
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def encode_metadata_column(examples: Sequence[ExampleSpec], column: str) -> np.ndarray:
    """Returns the one-hot encoding [examples, strata] of `column`, binning numbers by quantiles.

    Raises:
        UserError: If the column is missing, has too many values, or has ambiguous numbers.
    """
    columns = dict.fromkeys(name for example in examples for name in example.metadata)
    if column.casefold() not in columns:
        choices = columns or ["(none; add columns to the table in data.splits)"]
        raise make_unknown_name_error("data.balance", "column", column, choices)
    cells = [example.metadata.get(column.casefold(), "") for example in examples]
    strata, stratum_indices = np.unique(
        _discretize_numeric_cells(cells, column), return_inverse=True
    )
    if len(strata) > _MAX_STRATUM_COUNT:
        raise UserError(
            f"The column {column!r} in data.balance has {len(strata)} distinct values, but the "
            f"limit is {_MAX_STRATUM_COUNT}. Remove it from data.balance.",
            key="data.balance",
        )
    return stratum_indices[:, None] == np.arange(len(strata))


def _discretize_numeric_cells(cells: list[str], column: str) -> list[str]:
    """Replaces `cells` with quantile bins if most are numbers. Non-numeric cells form one bin."""
    numbers = np.array([csv_tables.parse_number(cell) for cell in cells], float)
    valid_numbers = numbers[~np.isnan(numbers)]
    nonempty_count = sum(map(bool, cells))
    if len(set(valid_numbers)) <= _BIN_COUNT or 2 * len(valid_numbers) <= nonempty_count:
        return cells
    comma_cells = [cell for cell in cells if "," in cell]
    is_format_mixed = 0 < len(comma_cells) < len(valid_numbers)
    if is_format_mixed and all(map(_AMBIGUOUS_NUMBER.fullmatch, comma_cells)):
        raise UserError(
            f"In the column {column!r} of data.balance, the comma in {comma_cells[0]!r} could be a "
            "thousands separator or a decimal separator. Write the numbers without commas.",
            key="data.balance",
        )
    bin_edges = np.quantile(valid_numbers, np.arange(1, _BIN_COUNT) / _BIN_COUNT)
    bins = np.searchsorted(bin_edges, numbers)
    return np.where(np.isnan(numbers), "", bins.astype(str)).tolist()
