"""Helpers for version1.tar.xz, which contains studies stored in format version 1."""

from pathlib import Path

from msjax.main import main
from tests import synthetic

ARCHIVE_PATH = Path(__file__).with_name("version1.tar.xz")
# These rows (the gradient-masking checks and the smallest sufficient band subset) are derived from
# confidence intervals, whose method has changed since version 1, so they are not compared.
EXCLUDED_ANALYSES, EXCLUDED_CONDITIONS = {"masking"}, {"smallest"}


def read_scores(workdir):
    key_columns = ("model", "seed", "analysis", "bands", "condition", "level", "metric", "class")
    return {
        tuple(row[column] for column in key_columns): float(row["value"] or "nan")
        for row in synthetic.read_csv_rows(Path(workdir, "results.csv"))
        if row["analysis"] not in EXCLUDED_ANALYSES and row["condition"] not in EXCLUDED_CONDITIONS
    }


def run_study(commands, name, command, *flags):
    return main([command, *commands["studies"][name], f"--workdir={name}", *flags])
