"""Tests the check that an input is in a model's training units, on non-optical bands.

The limits of reflectance must not apply to radar, or to auxiliary bands such as elevation or NDVI.
"""

import numpy as np
import pytest

from tests import synthetic
from tests.assertions import raises_user_error
from tests.input_contract import assert_accepted
from tests.sentinel2 import SPECTRA

OPTICAL_BANDS = "blue,green,red,nir"
DECIBELS = np.array([(-24, -30), (-8, -14), (13, 2)])  # Radar backscatter (VV, VH) of 3 classes.
LINEAR_POWER = 10 ** (DECIBELS / 10)


def write_chip(path, spectrum, seed=0):
    noise = np.random.default_rng(seed).normal(1, 0.05, (8, 8, len(spectrum)))
    return synthetic.write_raster(path, (noise * spectrum).astype(np.float32))


def create_classifier(root, class_spectra, bands):
    for label, spectrum in enumerate(class_spectra):
        for index in range(6):
            write_chip(root / f"{label}/{index}.tif", spectrum, seed=10 * label + index)
    settings = {"data__bands": bands} if bands else {}
    return synthetic.create_untrained_model(root, data__sensor="none", **settings)


def append_fifth_band(class_values):
    """Returns the reflectance of the three classes, with a fifth band of `class_values`."""
    return np.column_stack([SPECTRA / 10_000, class_values])


def write_forest_chip(path, fifth_band_value):
    return write_chip(path, np.append(SPECTRA[1] / 10_000, fifth_band_value))


@pytest.mark.parametrize(
    ("bands", "class_values", "unseen_value"),
    [
        (f"{OPTICAL_BANDS},dem", (1, 300, 900), 4000),
        (f"{OPTICAL_BANDS},dem", (-30, 5, 20), -400),
        (f"{OPTICAL_BANDS},ndvi", (-0.4, 0.8, 0.15), -0.9),
        (f"{OPTICAL_BANDS},ndwi", (0.4, -0.7, -0.25), 0.9),
        (f"{OPTICAL_BANDS},celsius", (-20, -15, 5), 35),
        (None, (-0.4, 0.8, 0.15), -0.8),
        (None, (20, 300, 900), 4000),
    ],
)
def test_natural_variation_of_an_auxiliary_band_is_accepted(
    tmp_path, bands, class_values, unseen_value
):
    model = create_classifier(tmp_path / "chips", append_fifth_band(class_values), bands)
    assert_accepted(model, write_forest_chip(tmp_path / "new.tif", unseen_value))


def test_ndvi_scaled_by_10000_is_rejected(tmp_path):
    class_spectra = append_fifth_band((-0.4, 0.8, 0.15))
    model = create_classifier(tmp_path / "chips", class_spectra, f"{OPTICAL_BANDS},ndvi")
    with raises_user_error("ndvi", key="data_scale", path="new.tif"):
        model.read(write_forest_chip(tmp_path / "new.tif", 8000))


@pytest.mark.parametrize(
    ("training_spectra", "other_spectra"),
    [(DECIBELS, LINEAR_POWER), (LINEAR_POWER, DECIBELS)],
    ids=["decibels", "linear_power"],
)
def test_radar_is_accepted_only_in_the_training_units(tmp_path, training_spectra, other_spectra):
    model = create_classifier(tmp_path / "chips", training_spectra, "VV,VH")
    for spectrum in training_spectra:
        assert_accepted(model, write_chip(tmp_path / "same.tif", spectrum))
    with raises_user_error("band V", key="data_scale", path="other.tif"):
        model.read(write_chip(tmp_path / "other.tif", other_spectra[1]))
