"""Tests that `check_images` and the public functions reject images far outside [0, 1]."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import msjax
from msjax.core.validation import check_images
from tests import synthetic
from tests.assertions import raises_user_error

KEY = jax.random.key(0)
IMAGES = synthetic.sample_uniform(4, 32, 32, 3)


def get_first_pixel(images):
    return images[:, 0, 0]


def pad_with_zeros(images):
    return np.pad(images, ((0, 0), (0, 60), (0, 0), (0, 0)))


@pytest.mark.parametrize(
    "images",
    [
        255 * IMAGES,
        np.rint(25 * IMAGES),  # A dark 8-bit image.
        pad_with_zeros(10_000 * IMAGES),
        np.where(IMAGES > 0.9, np.nan, 10_000 * IMAGES),
        np.float32([1, 1, 10_000]) * IMAGES,
        -25 * IMAGES,  # Backscatter in decibels.
    ],
)
@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_unscaled_images_are_rejected(images, convert):
    images, labels = convert(images), np.zeros(4, int)
    metadata = synthetic.create_model_metadata(((0, 1, 2),), bands=synthetic.BANDS[:3])
    for call in (
        lambda: msjax.Model(metadata, None)(images),
        lambda: msjax.corrupt(KEY, images, "contrast", severity=1),
        lambda: msjax.pgd(KEY, get_first_pixel, images, labels, epsilon=0.1),
        lambda: msjax.hide_class(get_first_pixel, images, 0, epsilon=0.1),
        jax.jit(lambda: msjax.evaluate(get_first_pixel, (images, labels))),
    ):
        with raises_user_error("[0, 1]", key="images"):
            call()


@pytest.mark.parametrize(
    "images",
    [
        6 * IMAGES - 3,  # Standardized.
        8 + 6 * IMAGES,  # Snow, with the scaling of dark training scenes.
        np.float32([1, 1, 100]) * IMAGES,  # Cirrus.
        np.where(IMAGES > 0.7, 60, IMAGES),  # Clouds.
        np.full((1, 4, 4, 3), np.nan),
        np.zeros((0, 4, 4, 3)),
    ],
)
def test_scaled_images_with_extreme_values_are_accepted(images):
    check_images(images)


def test_range_check_ignores_invalid_pixels_and_tracers():
    images = pad_with_zeros(IMAGES)
    valid = images.any(-1)
    images[~valid] = -9999
    check_images(images, valid)
    jax.eval_shape(check_images, images)
    with raises_user_error(-9999, key="images"):
        check_images(images)
