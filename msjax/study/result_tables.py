"""The format of results.csv and summary.csv.

An analysis is unregistered if a study has its results, but this process has not called
`register_analysis` for it. Its rows cannot be recomputed, so they are copied from the old table.
"""

import csv
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from msjax.core import file_io
from msjax.core.errors import UserError
from msjax.study.plan import Run


class ResultRow(NamedTuple):
    """One row. `seed` is the seed in results.csv, and the number of seeds in summary.csv."""

    model: str
    seed: int
    analysis: str
    bands: str
    condition: str
    level: str
    metric: str
    value: float
    low: float
    high: float
    class_name: str


def write_table(path: Path, seed_column: str, rows: Iterable[ResultRow]) -> None:
    """Writes `rows` atomically, with `seed_column` as the name of the second column."""
    column_names = {"seed": seed_column, "class_name": "class"}
    file_io.write_csv(path, [column_names.get(name, name) for name in ResultRow._fields], rows)


def read_unregistered_rows(
    path: Path,
    registered_names: Collection[str],
    unregistered_analyses: Mapping[Run, Collection[str]],
) -> list[ResultRow]:
    """Returns the rows of an existing table that no registered analysis can recompute.

    Rows are omitted if their files in counts/ no longer exist, as after retraining their model.

    Args:
        path: The table, which need not exist.
        registered_names: The values of the `analysis` column that registered analyses write.
        unregistered_analyses: For each model and seed, the unregistered analyses in counts/.

    Raises:
        UserError: If the table has rows to preserve but cannot be parsed.
    """
    if not any(unregistered_analyses.values()) or not path.exists():
        return []
    try:
        with path.open(newline="", encoding="utf-8") as file:
            header, *records = csv.reader(file)
        rows = [_parse_row(cells) for cells in records]
    except (ValueError, csv.Error) as error:
        raise UserError(
            f"{path} cannot be parsed ({error}), so the rows of unregistered analyses would be "
            "lost. Register those analyses, or delete the file.",
            path=path,
        ) from error

    def is_stale(row: ResultRow) -> bool:
        """Returns whether the row's runs are stored, but have no unregistered analysis left."""
        # A row of summary.csv, which has the column `seeds`, covers every seed of its model.
        names_by_run = [
            names
            for run, names in unregistered_analyses.items()
            if run.model == row.model and ("seeds" in header or run.seed == row.seed)
        ]
        return bool(names_by_run) and not any(names_by_run)

    return [row for row in rows if row.analysis not in registered_names and not is_stale(row)]


def _parse_row(cells: Iterable[str]) -> ResultRow:
    model, seed, analysis, bands, condition, level, metric, *numbers, class_name = map(
        file_io.unescape_cell, cells
    )
    value, low, high = (float(text or "nan") for text in numbers)
    return ResultRow(
        model, int(seed), analysis, bands, condition, level, metric, value, low, high, class_name
    )
