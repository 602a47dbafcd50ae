"""A model resamples its input to the pixel size of its training data."""

import numpy as np
import pytest

from tests import synthetic
from tests.assertions import raises_user_error
from tests.input_contract import assert_input_matches, create_model
from tests.sentinel2 import BANDS, create_scene, write_image


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    """A segmentation model whose training tiles have 10 m pixels."""
    return create_model(tmp_path_factory.mktemp("segmenter"))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """A classifier whose training chips have 32 x 32 pixels of 10 m."""
    root = tmp_path_factory.mktemp("classifier") / "chips"
    for index in range(16):
        values, _ = create_scene(32, index)
        write_image(root / f"{index % 2}/{index}.tif", values, column=100 * index)
    return synthetic.create_untrained_model(root)


def write_chip(directory, side, pixel_size):
    return write_image(directory / "chip.tif", create_scene(side)[0], size=pixel_size)


def test_segmenter_downsamples_a_finer_image(segmenter, tmp_path):
    values, _ = create_scene()
    fine_values = values.repeat(4, 0).repeat(4, 1)
    actual, _ = segmenter.read(write_image(tmp_path / "fine.tif", fine_values, size=2.5))
    assert_input_matches(segmenter, actual, values, atol=1e-5)

    unreferenced_path = synthetic.write_raster(
        tmp_path / "plain.tif", fine_values.astype(np.uint16), descriptions=BANDS
    )
    actual, _ = segmenter.read(unreferenced_path, data_pixel_size=2.5)
    assert_input_matches(segmenter, actual, values, atol=1e-5)


def test_segmenter_upsamples_a_coarser_image_up_to_a_limit(segmenter, tmp_path):
    values, _ = create_scene()
    image, _ = segmenter.read(write_image(tmp_path / "20m.tif", values, size=20))
    assert image.shape == (192, 192, 4)
    coarse_path = write_image(tmp_path / "40m.tif", values, size=40)
    with raises_user_error(key="data_pixel_size", path=coarse_path):
        segmenter.read(coarse_path)
    image, _ = segmenter.read(coarse_path, data_pixel_size=10)
    assert image.shape == (96, 96, 4)


@pytest.mark.parametrize(
    ("side", "pixel_size", "expected_side"),
    [(32, 10, 32), (128, 2.5, 32), (16, 20, 32), (48, 10, 48), (32, 5, 16)],
)
def test_classifier_resamples_chips_to_its_training_pixel_size(
    classifier, tmp_path, side, pixel_size, expected_side
):
    image, _ = classifier.read(write_chip(tmp_path, side, pixel_size))
    assert image.shape == (expected_side, expected_side, 4)


@pytest.mark.parametrize(
    ("side", "pixel_size", "key"), [(256, 10, "tile"), (16, 40, "data_pixel_size")]
)
def test_classifier_rejects_a_scene_and_a_coarse_chip(classifier, tmp_path, side, pixel_size, key):
    with raises_user_error(key=key, path="chip.tif"):
        classifier.read(write_chip(tmp_path, side, pixel_size))
