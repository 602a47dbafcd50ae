"""An export destroys neither its input, the tiles of another input, nor a user's files."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio

from tests import synthetic
from tests.assertions import raises_user_error
from tests.prepared_data import (
    PREPARED_DIRECTORY,
    export_tiles,
    read_prepared_files,
    run_prepare,
    write_scene,
)

TABLE_PATH = PREPARED_DIRECTORY / "splits.csv"


def list_tile_names():
    return sorted(path.name for path in PREPARED_DIRECTORY.glob("images/*.tif"))


def read_table_ids():
    return [row["id"] for row in synthetic.read_csv_rows(TABLE_PATH)]


@pytest.mark.parametrize("is_first_input_deleted", [False, True])
@pytest.mark.parametrize("second_path", ["a/second.tif", "b/first.tif"])
def test_different_input_is_rejected(second_path, is_first_input_deleted):
    first_path = write_scene("a/first.tif")
    write_scene(second_path, seed=1, **synthetic.make_utm_profile())
    os.utime(second_path, ns=(0, first_path.stat().st_mtime_ns))  # Only the pixels differ.
    export_tiles(first_path)
    expected_files = read_prepared_files()
    if is_first_input_deleted:
        first_path.unlink()
    with raises_user_error("a/first.tif", key="workdir", path=PREPARED_DIRECTORY):
        export_tiles(second_path)
    assert read_prepared_files() == expected_files
    shutil.rmtree(PREPARED_DIRECTORY)
    export_tiles(second_path)


@pytest.mark.parametrize("command", ["prepare", "inspect", "study"])
def test_commands_reject_different_input(command, capsys):
    assert run_prepare(write_scene("first.tif")) == 0
    expected_files = read_prepared_files()
    root = synthetic.write_tiles(Path("tiles").absolute(), count=4)
    assert synthetic.run_command(root, "run", command, prepare__white=4000) == 2
    assert "--workdir" in capsys.readouterr().err
    assert read_prepared_files() == expected_files


def test_subset_of_input_is_rejected():
    write_scene("data/a.tif")
    write_scene("data/b.tif", seed=1)
    export_tiles("data")
    with raises_user_error("data.path=data/a.tif", key="workdir", path=PREPARED_DIRECTORY):
        export_tiles("data/a.tif")
    assert len(list_tile_names()) == 8


def test_input_inside_output_directory_is_rejected():
    export_tiles(synthetic.write_tiles(Path("tiles"), count=5))
    expected_files = read_prepared_files()
    with raises_user_error("input files", key="workdir", path=PREPARED_DIRECTORY):
        export_tiles(PREPARED_DIRECTORY, prepare={"white": 4000})
    assert read_prepared_files() == expected_files


def test_directory_of_another_program_is_rejected():
    PREPARED_DIRECTORY.mkdir(parents=True)
    (PREPARED_DIRECTORY / "notes.txt").write_text("notes")
    with raises_user_error(key="workdir", path=PREPARED_DIRECTORY):
        export_tiles(write_scene("scene.tif"))
    assert list(read_prepared_files()) == [PREPARED_DIRECTORY / "notes.txt"]


def test_export_follows_added_moved_and_deleted_input_files():
    write_scene("data/a.tif")
    export_tiles("data")
    write_scene("data/b.tif", seed=1)
    export_tiles("data")
    assert len(list_tile_names()) == 8
    shutil.copytree("data", "moved", copy_function=shutil.copyfile)
    shutil.rmtree("data")
    export_tiles("moved", tile=32)
    assert list_tile_names() == ["a_0_0.tif", "b_0_0.tif"]
    Path("moved/a.tif").unlink()
    export_tiles("moved", tile=32)
    assert list_tile_names() == read_table_ids() == ["b_0_0.tif"]


def overwrite_first_band(path):
    with rasterio.open(path, "r+") as dataset:
        dataset.write(np.ones((16, 16), np.uint16), 1)


@pytest.mark.parametrize("modify_tile", [write_scene, overwrite_first_band])
def test_user_raster_at_tile_path_is_preserved(modify_tile):
    export_tiles(scene_path := write_scene("scene.tif"))
    modify_tile(tile_path := PREPARED_DIRECTORY / "images/scene_16_16.tif")
    expected_files = read_prepared_files()
    with raises_user_error(path=tile_path):  # It would be replaced.
        export_tiles(scene_path, prepare={"white": 4000})
    with raises_user_error(path=tile_path):  # It would be deleted.
        export_tiles(scene_path, tile=32)
    assert read_prepared_files() == expected_files


def test_update_deletes_sidecars_and_preserves_user_files():
    export_tiles(scene_path := write_scene("scene.tif"))
    image_directory = PREPARED_DIRECTORY / "images"
    shutil.copy(image_directory / "scene_0_0.tif", image_directory / "copy.tif")
    (image_directory / "notes.partial.tif").write_text("notes")
    for name in ("scene_0_0.tif.aux.xml", "scene_16_16.tif.aux.xml"):
        (image_directory / name).write_text("<PAMDataset/>")
    export_tiles(scene_path, tile=32)
    expected_names = {"copy.tif", "notes.partial.tif", "scene_0_0.tif"}
    assert {path.name for path in image_directory.iterdir()} == expected_names


def test_edited_table_is_never_overwritten():
    export_tiles(scene_path := write_scene("scene.tif"))
    table = "id,split\n" + "".join(f"{name},train\n" for name in list_tile_names())
    TABLE_PATH.write_text(table)
    export_tiles(scene_path)
    export_tiles(scene_path, prepare={"white": 4000})
    expected_files = read_prepared_files()
    with raises_user_error(path=TABLE_PATH):
        export_tiles(scene_path, tile=32)
    assert read_prepared_files() == expected_files
    assert TABLE_PATH.read_text() == table


def test_interrupted_update_resumes(monkeypatch):
    assert run_prepare(scene_path := write_scene("scene.tif")) == 0
    with monkeypatch.context() as patch:
        # Simulates an I/O error after the tiles are written, and before splits.csv is.
        patch.setattr("msjax.core.file_io.write_csv", lambda *_: Path("missing/file").touch())
        assert run_prepare(scene_path, "data.tile=8") == 1
    assert run_prepare(scene_path, "data.tile=32") == 0
    assert list_tile_names() == read_table_ids() == ["scene_0_0.tif"]


def test_newer_format_version_is_rejected():
    export_tiles(scene_path := write_scene("scene.tif"))
    path = PREPARED_DIRECTORY / ".manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with raises_user_error("version 99", path=path):
        export_tiles(scene_path)
