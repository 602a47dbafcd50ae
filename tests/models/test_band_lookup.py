"""A model finds its bands among the channels of an input file."""

import dataclasses

import numpy as np
import pytest

import msjax
from msjax.core.sensors import SENSORS
from tests import synthetic
from tests.assertions import raises_user_error
from tests.sentinel2 import create_scene

# Blue, green, red and NIR. The diagonal distinguishes the last band from a constant alpha mask.
IMAGE = np.full((4, 4, 4), [10, 20, 30, 40], np.uint8) + np.eye(4, dtype=np.uint8)[..., None]
EXPECTED_PIXEL = [30, 20, 10, 40]  # In the model's order: red, green, blue, NIR.


def create_metadata(**fields):
    return dataclasses.replace(synthetic.create_model_metadata(), **fields)


def read_pixel(path, metadata=None, **arguments):
    """Returns one pixel of the model's input, in 8-bit levels."""
    image, _ = msjax.Model(metadata or create_metadata(), None).read(path, **arguments)
    return np.rint(255 * image[0, 1]).tolist()


@pytest.mark.parametrize(
    "descriptions",
    [
        tuple("BGRN"),
        ("Band 1: Blue", "Band 2: Green", "Band 3: Red", "Band 4: NIR"),
        ("Blue (480 nm)", "green", "RED", "Near infrared"),
    ],
)
def test_bands_are_identified_by_their_descriptions(tmp_path, descriptions):
    path = synthetic.write_raster(tmp_path / "a.tif", IMAGE, descriptions=descriptions)
    assert read_pixel(path) == EXPECTED_PIXEL


def test_band_numbers_need_a_sensor_or_matching_training_descriptions(tmp_path):
    path = synthetic.write_raster(tmp_path / "a.tif", IMAGE, descriptions=("B2", "B3", "B4", "B8"))
    with raises_user_error("`sensor`", key="bands", path=path):
        read_pixel(path)
    assert read_pixel(path, sensor="sentinel2") == EXPECTED_PIXEL
    metadata = create_metadata(file_descriptions=("B4", "B3", "B2", "B8"))
    assert read_pixel(path, metadata) == EXPECTED_PIXEL


def test_alpha_mask_is_rejected_as_nir(tmp_path):
    rgba = IMAGE | np.uint8([0, 0, 0, 255])
    path = synthetic.write_raster(tmp_path / "a.tif", rgba, photometric="RGB", alpha="YES")
    with raises_user_error("alpha", key="bands", path=path):
        read_pixel(path)


def test_all_zero_nir_band_is_not_an_alpha_mask_for_an_rgb_model(tmp_path):
    rgb_metadata = synthetic.create_model_metadata(((0, 1, 2),), bands=synthetic.BANDS[:3])
    metadata = dataclasses.replace(rgb_metadata, file_bands=create_metadata().bands)
    water = np.full((8, 8, 4), (20, 40, 60, 0), np.uint8)
    path = synthetic.write_raster(tmp_path / "water.tif", water)
    _, valid_mask = msjax.Model(metadata, None).read(path)
    assert valid_mask.all()


def test_same_name_at_another_wavelength_is_a_different_band(tmp_path):
    bands = SENSORS["sentinel2"][0][3:7]
    path = synthetic.write_raster(tmp_path / "a.tif", np.ones((4, 4, 7), np.uint8))
    with raises_user_error("'B05'", key="bands"):
        read_pixel(path, create_metadata(bands=bands, file_bands=bands), sensor="landsat8")


def test_alphabetical_band_files_are_not_paired_with_unnamed_bands_by_position(tmp_path):
    values, mask = create_scene()
    values, profile = values.astype(np.uint16), synthetic.make_utm_profile()
    names, band_directory = ("blue", "green", "red", "nir"), tmp_path / "files"
    for channel, name in enumerate(names):
        synthetic.write_raster(band_directory / f"{name}.tif", values[..., channel], **profile)
    stack_path = synthetic.write_raster(tmp_path / "stack.tif", values, **profile)
    labels_path = synthetic.write_raster(tmp_path / "labels.tif", mask, **profile)
    named_model, unnamed_model = (
        synthetic.create_untrained_model(path, data__sensor="none", data__labels=labels_path)
        for path in (band_directory, stack_path)
    )
    for model, path in ((named_model, stack_path), (unnamed_model, band_directory)):
        with raises_user_error(key="bands"):
            model.read(path)

    actual, _ = named_model.read(stack_path, bands=names)
    np.testing.assert_array_equal(actual, named_model.read(band_directory)[0])
    actual, _ = unnamed_model.read(band_directory, bands=("band1", "band2", "band4", "band3"))
    np.testing.assert_array_equal(actual, unnamed_model.read(stack_path)[0])


def test_metadata_with_nan_nodata_compares_equal():
    assert create_metadata(nodata=float("nan")) == create_metadata(nodata=float("nan"))
