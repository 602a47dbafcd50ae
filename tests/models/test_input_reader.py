"""A model converts input whose units are known, and rejects input whose units are ambiguous.

A file declares its units with a scale and an offset in its metadata. Sentinel-2 products have had
an offset of 1,000 since processing baseline 04.00, and "harmonized" files have it subtracted. A
version 1 model stores no input contract, the record of its training data's units.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msjax.models import serialization
from tests import synthetic
from tests.assertions import raises_user_error
from tests.input_contract import (
    add_sentinel2_offset,
    assert_accepted,
    assert_input_matches,
    create_model,
    encode_as_landsat,
    to_version1_model,
    write_encoded_tiles,
)
from tests.sentinel2 import BANDS, OFFSET_TAGS, SPECTRA, create_scene, write_image

SNOW_SPECTRUM = (9000, 8800, 8600, 7000)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A model for reflectance x 10,000, from training files that declare no units."""
    return create_model(tmp_path_factory.mktemp("plain"))


@pytest.fixture(scope="module")
def declared_offset_model(tmp_path_factory):
    """A model for the same tiles, from training files that declare Sentinel-2's offset."""
    root = tmp_path_factory.mktemp("tagged") / "tiles"
    write_encoded_tiles(root, add_sentinel2_offset, tags=OFFSET_TAGS)
    return synthetic.create_untrained_model(root)


@pytest.fixture(scope="module")
def undeclared_offset_model(tmp_path_factory):
    """A model whose training files have Sentinel-2's offset, but do not declare it."""
    return create_model(tmp_path_factory.mktemp("offset"), add_sentinel2_offset)


@pytest.fixture(params=["model", "declared_offset_model"])
def any_model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def values():
    """A scene in reflectance x 10,000."""
    return create_scene()[0]


def replace_rows(values, spectrum, fraction=1, noise=300):
    """Fills the top `fraction` of the rows with `spectrum` plus Gaussian noise."""
    row_count = round(fraction * len(values))
    shape = values[:row_count].shape
    values[:row_count] = np.random.default_rng(0).normal(spectrum, noise, shape).clip(1)
    return values


@pytest.mark.parametrize(
    ("encode", "file_options", "arguments"),
    [
        (lambda x: x, {}, {}),
        (lambda x: x, {"dtype": "float32"}, {}),
        (lambda x: x + 1000, {"tags": OFFSET_TAGS}, {}),
        (lambda x: x + 1000, {"tags": {"RADIO_ADD_OFFSET": "-1000"}}, {}),
        (lambda x: x + 1000, {"scale": 1e-4, "offset": -0.1}, {}),
        (lambda x: x, {"scale": 1e-4}, {}),
        (encode_as_landsat, {"scale": 2.75e-5, "offset": -0.2}, {}),
        (lambda x: x + 1000, {}, {"data_offset": -1000}),
        (lambda x: x + 1000, {}, {"data_scale": 1e-4, "data_offset": -0.1}),
        (lambda x: x + 1000, {"tags": OFFSET_TAGS}, {"data_scale": 1e-4}),
        (lambda x: x, {"scale": 7, "offset": 3}, {"data_scale": 1e-4}),
        (lambda x: x * [1, 2, 3, 4], {}, {"data_scale": 1e-4 / np.arange(1, 5)}),
        (lambda x: x / 1e4, {"dtype": "float32"}, {"data_scale": 1}),
    ],
)
def test_declared_encodings_give_the_same_input(
    any_model, values, tmp_path, encode, file_options, arguments
):
    path = write_image(tmp_path / "scene.tif", encode(values), **file_options)
    actual, _ = any_model.read(path, **arguments)
    assert_input_matches(any_model, actual, values)


@pytest.mark.parametrize(
    ("encode", "key"),
    [
        pytest.param(lambda x: x + 1000, "data_offset", id="offset"),
        pytest.param(lambda x: x - 1000, "data_offset", id="offset_subtracted_twice"),
        pytest.param(lambda x: x * 10, "data_scale", id="times_10"),
        pytest.param(lambda x: x * 4, "data_scale", id="14_bit"),
        pytest.param(lambda x: x / 10, "data_scale", id="divided_by_10"),
        pytest.param(lambda x: x / 100, "data_scale", id="percent"),
        pytest.param(encode_as_landsat, "data_scale", id="landsat"),
        pytest.param(lambda x: (x - x.mean((0, 1))) / x.std((0, 1)), "data_scale", id="z_scores"),
        pytest.param(lambda x: 10 * np.log10(x / 1e4), "data_scale", id="decibels"),
        pytest.param(lambda x: x * [1, 1, 1, 1e-4], "data_scale", id="one_band_in_reflectance"),
        pytest.param(lambda x: x * [1, 10, 1, 1], "data_scale", id="one_band_times_10"),
    ],
)
def test_undeclared_units_are_rejected_unless_overridden(any_model, values, tmp_path, encode, key):
    path = write_image(tmp_path / "scene.tif", encode(values), "float32")
    with raises_user_error("B0", "data_offset", key=key, path=path):
        any_model.read(path)
    assert_accepted(any_model, path, data_scale=1, data_offset=0)


@pytest.mark.parametrize(("dtype", "divisor"), [("uint8", 14), ("float32", 1e4)])
def test_8_bit_levels_and_unscaled_reflectance_are_rejected(
    model, values, tmp_path, dtype, divisor
):
    path = write_image(tmp_path / "scene.tif", values / divisor, dtype)
    with raises_user_error(key="data_scale", path=path):
        model.read(path)


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda x: x * 0.4, id="dark_season"),
        pytest.param(lambda x: x * 1.6, id="bright_season"),
        pytest.param(lambda x: replace_rows(x, SNOW_SPECTRUM), id="snow"),
        pytest.param(lambda x: replace_rows(x, SNOW_SPECTRUM, 0.6), id="partial_snow"),
        pytest.param(lambda x: replace_rows(x, 6000, noise=1000), id="overcast"),
        pytest.param(lambda x: replace_rows(x, 4000, 0.3), id="partial_cloud"),
        pytest.param(lambda x: replace_rows(x, (300, 200, 60, 10), noise=10), id="deep_water"),
        pytest.param(lambda x: replace_rows(x, (2200, 3100, 4200, 4900)), id="desert"),
        pytest.param(lambda x: replace_rows(x, SPECTRA[2], noise=60), id="one_class"),
        pytest.param(lambda x: replace_rows(x, 0, 0.9, noise=0) - 1, id="mostly_nodata"),
    ],
)
def test_unusual_scenes_in_the_training_units_are_not_converted(
    any_model, values, tmp_path, transform
):
    values = transform(values).round()
    actual, valid_mask = any_model.read(write_image(tmp_path / "scene.tif", values))
    assert_input_matches(any_model, actual[valid_mask], values[valid_mask])


@given(
    illumination=st.floats(0.5, 1.5),
    band_gains=st.lists(st.floats(0.85, 1.15), min_size=4, max_size=4),
    seed=st.integers(0, 99),
)
def test_illumination_and_calibration_drift_are_accepted(
    model, tmp_path_factory, illumination, band_gains, seed
):
    values = create_scene(32, seed)[0] * illumination * np.array(band_gains)
    assert_accepted(model, write_image(tmp_path_factory.mktemp("drift") / "a.tif", values + 1))


def test_undeclared_training_offset_is_preserved(undeclared_offset_model, values, tmp_path):
    for name, options in {"plain": {}, "tagged": {"tags": OFFSET_TAGS}}.items():
        path = write_image(tmp_path / f"{name}.tif", values + 1000, **options)
        assert_input_matches(
            undeclared_offset_model, undeclared_offset_model.read(path)[0], values + 1000
        )
    with raises_user_error("data_offset=1000", key="data_offset", path="harmonized.tif"):
        undeclared_offset_model.read(write_image(tmp_path / "harmonized.tif", values))


@pytest.mark.parametrize(
    ("arguments", "offset"), [({}, 1000), ({"data_offset": 1000}, 1000), ({"data_offset": 0}, 0)]
)
def test_undeclared_training_offset_is_added_to_a_product_without_offset(
    undeclared_offset_model, values, tmp_path, arguments, offset
):
    path = write_image(tmp_path / "earlier.tif", values, scale=1e-4)
    actual, _ = undeclared_offset_model.read(path, **arguments)
    assert_input_matches(undeclared_offset_model, actual, values + offset)


def test_training_overrides_apply_to_files_in_the_training_encoding(values, tmp_path):
    model = create_model(tmp_path, add_sentinel2_offset, data__scale=1e-4, data__offset=-0.1)
    assert max(model.metadata.scaling.high) == pytest.approx(0.32, abs=0.01)
    for name, options in {"plain": {}, "tagged": {"tags": OFFSET_TAGS}}.items():
        actual, _ = model.read(write_image(tmp_path / f"{name}.tif", values + 1000, **options))
        assert_input_matches(model, actual, values)
    with raises_user_error(path="harmonized.tif"):
        model.read(write_image(tmp_path / "harmonized.tif", values))


def test_training_overrides_do_not_apply_to_reflectance(values, tmp_path):
    model = create_model(tmp_path, encode_as_landsat, data__scale=2.75e-5, data__offset=-0.2)
    actual, _ = model.read(write_image(tmp_path / "scene.tif", values / 1e4, "float32"))
    assert_input_matches(model, actual, values)


def test_per_band_scales_are_in_file_order_and_may_omit_a_quality_channel(model, tmp_path):
    values, mask = create_scene()
    stored = np.dstack([values[..., ::-1] * [1, 2, 3, 4], mask]).astype(np.uint16)
    path = synthetic.write_raster(tmp_path / "a.tif", stored, descriptions=(*BANDS[::-1], "SCL"))
    actual, _ = model.read(path, data_scale=1 / np.arange(1, 5))
    assert_input_matches(model, actual, values)


@pytest.mark.parametrize("scale", [(1, 2), (0,), (float("nan"),)])
def test_invalid_scale_is_rejected(model, values, tmp_path, scale):
    with raises_user_error(key="data_scale"):
        model.read(write_image(tmp_path / "scene.tif", values), data_scale=scale)


def test_units_of_an_unused_band_are_ignored(values, tmp_path):
    model = create_model(tmp_path, band_names=BANDS[:3])
    assert_accepted(model, write_image(tmp_path / "scene.tif", values * [1, 1, 1, 1e-4], "float32"))


def test_version1_model_rejects_an_undeclared_offset(model, values, tmp_path):
    version1_model = to_version1_model(model)
    assert_accepted(version1_model, write_image(tmp_path / "plain.tif", values))
    with raises_user_error("data_offset=-1000", key="data_offset", path="offset.tif"):
        version1_model.read(write_image(tmp_path / "offset.tif", values + 1000))


@pytest.mark.parametrize(
    ("fixture", "training_offset"), [("model", 0), ("undeclared_offset_model", 1000)]
)
def test_version1_model_receives_a_declared_offset_only_if_trained_with_it(
    request, values, tmp_path, fixture, training_offset
):
    model = to_version1_model(request.getfixturevalue(fixture))
    actual, _ = model.read(write_image(tmp_path / "a.tif", values + 1000, tags=OFFSET_TAGS))
    assert_input_matches(model, actual, values + training_offset)


def test_version1_model_stacks_band_files_and_ignores_an_rgb_preview(model, values, tmp_path):
    profile = synthetic.make_utm_profile()
    for channel, name in enumerate(BANDS):
        band = values[..., channel].astype(np.uint16)
        synthetic.write_raster(tmp_path / f"{name}.tif", band, **profile)
    synthetic.write_raster(tmp_path / "visual.tif", np.ones((96, 96, 3), np.uint8), **profile)
    actual, _ = to_version1_model(model).read(tmp_path)
    assert_input_matches(model, actual, values)


def test_cloud_in_landsat_digital_numbers_is_accepted(values, tmp_path):
    model = create_model(tmp_path, lambda x: 7000 + x / 2)
    cloudy = replace_rows(7000 + values / 2, 30_000, 0.8, noise=4000)
    assert_accepted(model, write_image(tmp_path / "cloudy.tif", cloudy))


def test_model_trained_on_landsat_digital_numbers_rejects_other_declared_encodings(
    values, tmp_path
):
    model = create_model(tmp_path, encode_as_landsat)
    stored = encode_as_landsat(values)
    actual, _ = model.read(write_image(tmp_path / "a.tif", stored, scale=2.75e-5, offset=-0.2))
    assert_input_matches(model, actual, stored)
    with raises_user_error(key="data_scale", path="b.tif"):
        model.read(write_image(tmp_path / "b.tif", values, scale=1e-4))


def test_contract_round_trips_through_a_model_directory(declared_offset_model, tmp_path):
    serialization.save_model(declared_offset_model.replace(variables={}), tmp_path)
    assert serialization.read_metadata(tmp_path) == declared_offset_model.metadata
