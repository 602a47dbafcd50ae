"""CSV dialects, headers and large fields."""

import csv

import pytest

from msjax.data import csv_tables
from tests.assertions import raises_user_error


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_rows_are_read_below_the_header(tmp_path, delimiter):
    path = tmp_path / "table.csv"
    text = "Title\nID,Split,,\na, train,first,second\n,,,\nid,split,,\nb\n"
    path.write_text(text.replace(",", delimiter), encoding="utf-8-sig")
    assert list(csv_tables.read_rows(path, ["id"])) == [
        (3, {"id": "a", "split": "train", "": "first"}),
        (6, {"id": "b", "split": "", "": ""}),
    ]


@pytest.mark.parametrize(
    ("text", "column"), [("name,split\na,train\n", "id"), ("id,group,Group\na,1,2\n", "'group'")]
)
def test_missing_or_duplicate_column_is_rejected(tmp_path, text, column):
    path = tmp_path / "table.csv"
    path.write_text(text)
    with raises_user_error(column, path=path):
        list(csv_tables.read_rows(path, ["id"]))


def test_large_field_is_read_without_changing_the_process_wide_limit(tmp_path):
    limit = csv.field_size_limit()
    path = tmp_path / "table.csv"
    path.write_text(f"id,wkt\na,{'x' * (limit + 1)}\nb,y\n")
    rows = csv_tables.read_rows(path, ["id"])
    _, row = next(rows)
    assert len(row["wkt"]) == limit + 1
    assert csv.field_size_limit() == limit
    assert len(list(rows)) == 1
    assert csv.field_size_limit() == limit
