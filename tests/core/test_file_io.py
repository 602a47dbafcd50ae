import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from msjax.core import file_io


def test_failed_write_preserves_the_old_file(tmp_path):
    def generate_rows():
        yield ("new",)
        raise OSError("The disk is full.")

    file_io.write_csv(tmp_path / "table.csv", ("name",), [("old",)])
    with pytest.raises(OSError, match="full"):
        file_io.write_csv(tmp_path / "table.csv", ("name",), generate_rows())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["name\nold\n"]


@given(text=st.text("=+-@'1a,\" é", min_size=1))
def test_csv_formula_escaping_round_trips(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("csv") / "table.csv"
    file_io.write_csv(path, ("name",), [(text,)])
    _, (cell,) = csv.reader(path.read_text(encoding="utf-8").splitlines())
    assert cell[0] not in "=+@"
    assert file_io.unescape_cell(cell) == text


def test_remove_raster_sidecars_keeps_unrelated_files(tmp_path):
    sidecars = [
        *(f"map.tif{suffix}" for suffix in (".ovr", ".ovr.aux.xml", ".ovr.ovr", ".MSK")),
        *(f"map.tif{suffix}" for suffix in (".msk.ovr", ".msk.ovr.aux.xml", ".aux.xml", ".aux")),
        *("map.tif.vat.dbf", "map.aux", "map.tfw", "map.tifw"),
    ]
    unrelated = {"map.tif", "map.dbf", "map.qml", "map.tif.bak", "map2.tif.ovr", "map.csv"}
    for name in (*sidecars, *unrelated):
        (tmp_path / name).touch()
    file_io.remove_raster_sidecars(tmp_path / "map.tif")
    assert {path.name for path in tmp_path.iterdir()} == unrelated


def test_remove_raster_sidecars_keeps_those_of_another_raster_with_the_same_stem(tmp_path):
    names = {"map.tif", "map.png", "map.wld", "map.aux", "map.png.aux.xml"}
    for name in names:
        (tmp_path / name).touch()
    file_io.remove_raster_sidecars(tmp_path / "map.tif")
    assert {path.name for path in tmp_path.iterdir()} == names
