"""The readers for image and mask pairs and for scenes, and their selection by the registry."""

import numpy as np
import pytest

from msjax.data.config import DataConfig
from msjax.data.readers import registry
from tests import synthetic
from tests.assertions import raises_user_error


def test_image_without_a_mask_is_rejected(tmp_path):
    root = synthetic.write_tiles(tmp_path / "tiles")
    (root / "masks" / "tile04.tif").unlink()
    with raises_user_error(root / "masks", path=root / "images" / "tile04.tif"):
        synthetic.open_dataset(root)


@pytest.mark.parametrize("template", ["{split}/{kind}", "{kind}/{split}"])
def test_split_directories_are_detected_among_other_directories(tmp_path, template):
    root = tmp_path / "tiles"
    for index, split in enumerate(["train"] * 6 + ["val", "test"]):
        values, mask = synthetic.generate_scene(32, 32, seed=index)
        for kind, array in {"images": values, "masks": mask}.items():
            directory = root / template.format(split=split, kind=kind)
            synthetic.write_raster(directory / f"t{index}.tif", array)
    (root / "docs").mkdir()
    if template.startswith("{split}"):
        dataset = synthetic.open_dataset(root)
    else:
        dataset = synthetic.open_dataset(root / "images", labels=str(root / "masks"))
    assert len(dataset.bands) == 4
    assert np.bincount(dataset.splits).tolist() == [6, 1, 1]


def test_single_band_scenes_are_not_stacked_if_data_bands_has_one_name(tmp_path):
    values, mask = synthetic.generate_scene(64, 128)
    for left in (0, 64):
        path = tmp_path / "radar" / f"pass{left}.tif"
        band = values[:, left : left + 64, 3]
        synthetic.write_raster(path, band, **synthetic.make_utm_profile(left))
    label_path = tmp_path / "labels.tif"
    synthetic.write_raster(label_path, mask, **synthetic.make_utm_profile())
    dataset = synthetic.open_dataset(
        tmp_path / "radar", labels=str(label_path), bands="VV", tile=16
    )
    assert dataset.values.shape == (16, 16, 1)
    assert len(dataset.examples) == 32


@pytest.mark.parametrize("key", ["data.path", "data.labels", "prepare.pan"])
def test_missing_path_is_rejected_with_its_key(tmp_path, key):
    missing_path = tmp_path / "missing"
    values = {"data.path": str(tmp_path), key: str(missing_path)}
    config = DataConfig(path=values["data.path"], labels=values.get("data.labels"))
    with raises_user_error(key=key, path=missing_path):
        registry.list_sources(config, values.get("prepare.pan"))
