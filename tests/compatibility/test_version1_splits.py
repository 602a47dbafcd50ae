"""A version 1 study keeps its examples and split where the current rules would change them.

A version 1 study has `data.reader_version=1`: it keeps the first version of the rules for reading
units, nodata, labels and splits.
"""

import numpy as np
import pytest

from msjax.data.config import DataConfig, PrepareConfig
from msjax.data.dataset import load_dataset
from msjax.data.dataset_index import build_dataset_index
from msjax.data.splits.stratification import TEST
from tests import synthetic

# The output of version 1 (commit bfbe638) for `data_directory`. It assigned the two dates of one
# location to different splits.
STORED_SPLITS = """id,split,group
0_0.tif,test,0
0_1.tif,val,1
1_0.tif,train,2
1_1.tif,train,3
2_0.tif,train,4
2_1.tif,test,5
"""
STORED_FINGERPRINT = "cb0dc3e3a6ab2c4655f0f1813caeda6ab18a079e219039a76eb985d72590a5ae"


@pytest.fixture
def data_directory(tmp_path):
    """Images and masks of three locations, at two dates each."""
    for location, date in np.ndindex(3, 2):
        values, mask = synthetic.generate_scene(16, 16, seed=2 * location + date, cell_size=4)
        for subdirectory, array in (("images", values), ("masks", mask)):
            path = tmp_path / "data" / subdirectory / f"{location}_{date}.tif"
            synthetic.write_raster(path, array, **synthetic.make_utm_profile(99 * location))
    return tmp_path / "data"


def load_with_stored_splits(data_directory):
    stored_splits_path = data_directory.with_name("stored.csv")
    stored_splits_path.write_text(STORED_SPLITS)
    config = DataConfig(path=str(data_directory), reader_version=1)
    dataset_index = build_dataset_index(config, PrepareConfig())
    return load_dataset(dataset_index, config, data_directory, stored_splits_path)


def test_stored_split_is_reused_and_its_leakage_is_reported(data_directory):
    resumed = load_with_stored_splits(data_directory)
    assert resumed.fingerprint == STORED_FINGERPRINT
    assert resumed.notes[0].startswith("2 test")
    assert "footprint" in resumed.notes[0]
    current = synthetic.open_dataset(data_directory)
    assert (len(set(current.scene_ids)), current.notes) == (3, ())


def test_splits_csv_of_the_dataset_overrides_the_stored_split(data_directory):
    (data_directory / "splits.csv").write_text(STORED_SPLITS.replace("test", "val", 1))
    resumed = load_with_stored_splits(data_directory)
    assert resumed.splits.tolist().count(TEST) == STORED_SPLITS.count("test") - 1
