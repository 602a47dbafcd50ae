"""A model applies its training preprocessing to raw input, and rejects incompatible input.

A "prepared" tile is an output of the `prepare` stage, which here converts to 8 bits with a white
level and a gamma.
"""

import numpy as np
import pytest

from tests import synthetic
from tests.assertions import raises_user_error
from tests.input_contract import assert_accepted, write_encoded_tiles
from tests.sentinel2 import OFFSET_TAGS, create_scene, write_image


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    return write_encoded_tiles(tmp_path_factory.mktemp("raw") / "tiles")


@pytest.fixture(scope="module")
def model(tiles):
    """A model whose training data is `tiles` after their conversion to 8 bits."""
    return synthetic.create_untrained_model(tiles, prepare__white=4000)


def prepare_tiles(root, workdir, *, white, gamma):
    """Runs the prepare stage, and returns the first prepared tile."""
    settings = {"data__sensor": "sentinel2", "prepare__white": white, "prepare__gamma": gamma}
    assert synthetic.run_command(root, workdir, "prepare", **settings) == 0
    return min(workdir.glob("prepared/images/*.tif"))


def test_units_are_checked_before_conversion_to_8_bits(model, tmp_path):
    values, _ = create_scene()
    actual, _ = model.read(write_image(tmp_path / "tagged.tif", values + 1000, tags=OFFSET_TAGS))
    np.testing.assert_allclose(actual, values / 4000, atol=0.51 / 255)
    with raises_user_error(key="data_offset", path="offset.tif"):
        model.read(write_image(tmp_path / "offset.tif", values + 1000))


def test_tile_prepared_with_the_training_settings_is_not_prepared_again(model, tiles, tmp_path):
    actual, _ = model.read(prepare_tiles(tiles, tmp_path / "run", white=4000, gamma=1))
    expected, _ = model.read(tiles / "images/0.tif")
    np.testing.assert_array_equal(actual, expected)


def test_tile_prepared_with_other_settings_is_rejected(model, tiles, tmp_path):
    path = prepare_tiles(tiles, tmp_path / "run", white=4000, gamma=2)
    with raises_user_error(key="prepare.gamma", path=path):
        model.read(path)


def test_model_trained_on_prepared_8_bit_tiles_rejects_a_raw_image(tmp_path):
    root = write_encoded_tiles(tmp_path / "tiles", lambda values: values / 16, dtype="uint8")
    prepared_path = prepare_tiles(root, tmp_path / "run", white=255, gamma=2.2)
    model = synthetic.create_untrained_model(tmp_path / "run/prepared")
    assert_accepted(model, prepared_path)
    raw_path = root / "images/0.tif"
    with raises_user_error("prepare.gamma=2.2", key="data_scale", path=raw_path):
        model.read(raw_path)
    assert_accepted(model, raw_path, data_scale=1)
