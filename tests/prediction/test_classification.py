"""A classifier writes a table with a row for each chip, and overwrites only an earlier table."""

import shutil

import numpy as np
import pytest

import msjax
from msjax.data.contract.sampling import MAX_SAMPLED_RASTERS
from msjax.main import main
from tests import synthetic
from tests.assertions import raises_user_error


@pytest.fixture(scope="module")
def model_directory(study):
    return study / "models" / "late-seed0"


@pytest.fixture(scope="module")
def model(model_directory):
    return msjax.load(model_directory)


@pytest.fixture
def table_path(tmp_path):
    return tmp_path / "labels.csv"


@pytest.fixture
def predict_rows(model, table_path):
    def run_prediction(input_path, **arguments):
        paths = msjax.predict_scene(model, input_path, output_path=table_path, **arguments)
        assert paths == [table_path]
        return synthetic.read_csv_rows(table_path)

    return run_prediction


@pytest.fixture
def values(chips):
    """The pixels of one chip. "<script>" is the name of a class in the synthetic dataset."""
    return synthetic.read_raster(chips / "<script>" / "chip1_00.tif")


def test_command_classifies_a_directory(model_directory, chips, table_path):
    flags = [f"--model={model_directory}", f"--input={chips}", f"--output={table_path}"]
    assert main(["predict", *flags]) == 0
    rows = synthetic.read_csv_rows(table_path)
    assert (len(rows), list(rows[0])) == (90, ["file", "class", "confidence"])
    assert np.mean([row["file"].split("/")[0] == row["class"] for row in rows]) > 0.9
    assert all(1 / 3 <= float(row["confidence"]) <= 1 for row in rows)


def test_bands_are_matched_by_name(predict_rows, values, tmp_path):
    expected = predict_rows(synthetic.write_raster(tmp_path / "plain/x.tif", values))
    reversed_values, reversed_bands = values[..., ::-1], synthetic.BANDS[::-1]
    described_path = synthetic.write_raster(
        tmp_path / "described/x.tif", reversed_values, descriptions=reversed_bands
    )
    unnamed_path = synthetic.write_raster(tmp_path / "unnamed/x.tif", reversed_values)
    assert predict_rows(described_path) == expected
    assert predict_rows(unnamed_path, bands=reversed_bands) == expected
    assert predict_rows(unnamed_path, bands="nir,blue,green,red") == expected
    assert predict_rows(unnamed_path) != expected


def test_other_units_and_missing_bands_are_rejected(predict_rows, values, table_path, tmp_path):
    with raises_user_error(key="data_scale", path="a.tif"):
        predict_rows(synthetic.write_raster(tmp_path / "a.tif", values / np.float32(10_000)))
    with raises_user_error("3 bands", path="b.tif"):
        predict_rows(synthetic.write_raster(tmp_path / "b.tif", values[..., :3]))
    assert not table_path.exists()


def test_file_in_other_units_is_rejected_even_if_initial_sampling_skips_it(
    predict_rows, values, table_path, tmp_path
):
    unsampled_index = MAX_SAMPLED_RASTERS - 1
    for index in range(MAX_SAMPLED_RASTERS + 1):
        divisor = 1e4 if index == unsampled_index else 1
        synthetic.write_raster(tmp_path / f"chips/{index:03}.tif", values / np.float32(divisor))
    with raises_user_error(key="data_scale", path=f"{unsampled_index}.tif"):
        predict_rows(tmp_path / "chips")
    assert not table_path.exists()


def test_chip_without_data_has_no_class(predict_rows, values, tmp_path):
    (row,) = predict_rows(synthetic.write_raster(tmp_path / "a.tif", np.zeros_like(values)))
    assert (row["class"], row["confidence"]) == ("", "")


def test_study_results_are_not_overwritten(predict_rows, chips, study, table_path):
    shutil.copy(study / "results.csv", table_path)
    with raises_user_error(key="output_path", path=table_path):
        predict_rows(chips)
    assert table_path.read_bytes() == (study / "results.csv").read_bytes()


@pytest.mark.parametrize(
    "content",
    [
        b"\r\nplot,species\r\n1,oak\r\n",
        b"file,class,confidence\na.tif,oak,0.5,checked\n",
        b"file,class,confidence\na.tif,oak,high\n",
        b"\xff\xfep\x00",
    ],
)
def test_user_table_is_not_overwritten(predict_rows, chips, table_path, content):
    table_path.write_bytes(content)
    with raises_user_error(key="output_path", path=table_path):
        predict_rows(chips)
    assert table_path.read_bytes() == content


def test_chip_classifier_rejects_a_scene_and_a_raster_output(
    model, predict_rows, chips, values, tmp_path
):
    scene_path = synthetic.write_raster(tmp_path / "scene.tif", np.tile(values, (16, 16, 1)))
    with raises_user_error(key="tile", path=scene_path):
        predict_rows(scene_path)
    for input_path in (scene_path, chips):
        with raises_user_error(key="output_path", path="map.tif"):
            msjax.predict_scene(model, input_path, output_path=tmp_path / "map.tif")
    assert list(tmp_path.iterdir()) == [scene_path]


@pytest.mark.parametrize(
    ("key", "value"),
    [("pan_path", "pan.tif"), ("confidence_path", "confidence.tif"), ("tile", 8), ("overlap", 0)],
)
def test_map_arguments_are_rejected_for_a_table(predict_rows, chips, key, value):
    with raises_user_error(key=key):
        predict_rows(chips, **{key: value})
