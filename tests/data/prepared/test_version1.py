"""Prepared data of format version 1, which has no manifest, is reused or safely updated."""

import shutil
import tarfile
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
    read_values,
    write_scene,
)

ARCHIVE_PATH = Path(__file__).parents[2] / "compatibility" / "version1.tar.xz"
# The options that the archived tiles were exported with.
STORED_OPTIONS = {"sensor": "naip", "tile": None, "prepare": {"white": 4000}}


@pytest.fixture(autouse=True)
def _extract_version_1_tiles(tmp_path):
    """Extracts the prepared tiles without their study, and their source to data/tiles."""
    with tarfile.open(ARCHIVE_PATH) as archive:
        prefixes = ("./data/tiles/", "./prepared/prepared/")
        members = [member for member in archive if member.name.startswith(prefixes)]
        archive.extractall(tmp_path, members=members, filter="data")
    (tmp_path / "prepared").rename(tmp_path / "run")


def test_tiles_remain_valid_under_reader_version_1():
    stored_files = read_prepared_files()
    export_tiles("data/tiles", **STORED_OPTIONS, reader_version=1)
    assert stored_files.items() <= read_prepared_files().items()

    path = PREPARED_DIRECTORY / "images/0_0_0.tif"
    expected = read_values(path)
    assert np.isnan(expected[:, 0]).all()
    path.unlink()
    export_tiles("data/tiles", **STORED_OPTIONS, reader_version=1)
    np.testing.assert_array_equal(read_values(path), expected)

    # Version 1 masked all bands where one was nodata. The current version masks only that band.
    export_tiles("data/tiles", **STORED_OPTIONS)
    assert np.isnan(read_values(path)[0, 0]).tolist() == [False, False, False, True]


def test_tiles_are_replaced_only_from_same_input():
    stored_files = read_prepared_files()
    for path in shutil.copytree("data/tiles", Path("flipped")).glob("images/*"):
        with rasterio.open(path, "r+") as dataset:
            dataset.write(dataset.read()[:, ::-1])
    with raises_user_error(key="workdir", path=PREPARED_DIRECTORY):
        export_tiles("flipped", sensor="naip", prepare={"white": 4000})
    with raises_user_error(key="workdir", path=PREPARED_DIRECTORY):
        export_tiles(write_scene("scene.tif"))
    assert read_prepared_files() == stored_files

    export_tiles("data/tiles", sensor="naip", tile=8, prepare={"clip": "2,98"})
    shapes = {synthetic.read_raster(path).shape for path in PREPARED_DIRECTORY.glob("images/*")}
    assert shapes == {(8, 8, 4)}
