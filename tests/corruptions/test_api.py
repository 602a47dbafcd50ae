"""The arguments of `msjax.corrupt` and `msjax.corrupt_labels`, and invariants of their outputs."""

import jax
import numpy as np
import pytest

import msjax
from msjax.corruptions.registry import CORRUPTION_SETS, FAMILIES, SEVERITIES
from tests import synthetic
from tests.assertions import raises_user_error

KEY = jax.random.key(0)
# The corruptions whose distortion (mean absolute change) need not increase with the severity. Glass
# blur's pass count and the coverage of spatter and snow vary non-monotonically, frost and fog
# darken the image as they add to it, and saturate switches from lowering to raising the saturation.
NON_MONOTONIC = {"glass_blur", "spatter", "snow", "frost", "fog", "saturate"}
SHAPES = [
    (31, 97, 4),
    *(
        pytest.param(shape, marks=pytest.mark.slow)
        for shape in [(8, 8, 13), (8, 8, 1), (300, 1100, 4), (97, 31, 13)]
    ),
]
IDS = np.array([7, 2, 5])  # Each image's id seeds its random samples, whatever its batch index.


def generate_images(shape, seed=0):
    """Returns three images in [0, 1] with detail at all scales."""
    surface = (synthetic.sample_uniform(3, *shape, seed=seed) - 0.5).cumsum(1).cumsum(2)
    noise = synthetic.sample_uniform(3, *shape, seed=seed + 1)
    return (surface - surface.min()) / np.ptp(surface) * 0.8 + 0.1 * noise


def apply_corruption(name, images, valid, severity, *, key=KEY, ids=IDS, bands=None):
    options = {"severity": severity, "bands": bands, "valid": valid, "ids": ids}
    if name in FAMILIES["physical"]:
        options["descriptions"] = [
            msjax.Band(f"band{channel}", 450 + 100 * channel) for channel in range(images.shape[-1])
        ]
    return np.asarray(msjax.corrupt(key, images, name, **options))


def check_masks_bounds_and_batch_independence(name, shape, severity):
    generator, channel_count = np.random.default_rng(severity), shape[-1]
    images = 2 * generate_images(shape, seed=severity) - 0.4
    valid = generator.random(images.shape[:3]) > 0.1
    images[~valid] = np.nan
    bands = generator.permutation(channel_count)[:severity].tolist()
    actual = apply_corruption(name, images, valid, severity, bands=bands)
    is_selected = valid[..., None] & np.isin(np.arange(channel_count), bands)
    assert (actual.shape, actual.dtype) == (images.shape, np.float32)
    np.testing.assert_array_equal(actual[~is_selected], images[~is_selected])
    assert (actual >= np.minimum(images, 0))[valid].all()
    assert (actual <= np.maximum(images, 1))[valid].all()
    indices = [2, 0, 0]
    reordered = apply_corruption(
        name, images[indices], valid[indices], severity, ids=IDS[indices], bands=bands
    )
    np.testing.assert_allclose(reordered, actual[indices], atol=1e-5)


def check_determinism_and_monotonicity(name, shape):
    images, valid = generate_images(shape), np.ones((3, *shape[:2]), bool)
    # Smaller images need more random keys to estimate the mean distortion.
    key_count = {31: 2, 300: 1}.get(shape[0], 8)
    keys = [jax.random.key(seed) for seed in range(key_count)]
    outputs = np.array(
        [
            [apply_corruption(name, images, valid, severity, key=key) for key in keys]
            for severity in SEVERITIES
        ]
    )
    np.testing.assert_array_equal(apply_corruption(name, images, valid, 1), outputs[0, 0])
    distortion = np.abs(outputs - images).mean((1, 2, 3, 4, 5))
    assert distortion.max() > 0 or (name, shape[-1]) == ("saturate", 1)
    if name not in NON_MONOTONIC:
        assert distortion[-1] > distortion[0]
        # On 8-pixel images, adjacent severities can round to the same kernel size or offset.
        assert min(shape[:2]) == 8 or (np.diff(distortion) > 0).all()


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", msjax.CORRUPTIONS)
def test_corruption_invariants(name, shape):
    # These checks are one test so that they share a compiled program.
    for severity in (1, 5) if shape[0] > 100 else SEVERITIES:
        check_masks_bounds_and_batch_independence(name, shape, severity)
    check_determinism_and_monotonicity(name, shape)


@pytest.mark.parametrize("name", ["gaussian_noise", "motion_blur", "jpeg_compression"])
def test_single_image_with_traced_severity_matches_batch(name):
    images, valid = generate_images(SHAPES[0]), np.ones((3, *SHAPES[0][:2]), bool)

    def corrupt_last_image(severity):
        return msjax.corrupt(KEY, images[-1], name, severity=severity, ids=np.array(IDS[-1]))

    actual = jax.jit(jax.vmap(corrupt_last_image))(np.array([1, 5, 6]))
    expected = [apply_corruption(name, images, valid, severity)[-1] for severity in (1, 5)]
    np.testing.assert_allclose(actual[:2], expected, atol=1e-5)
    assert np.isnan(actual[2]).all()


def test_default_ids_are_batch_indices():
    images = generate_images((8, 8, 4))

    def add_noise(key, image, severity):
        return jax.random.uniform(key, image.shape)

    expected = msjax.corrupt(KEY, images[2], add_noise, severity=1, ids=np.array(2))
    np.testing.assert_array_equal(msjax.corrupt(KEY, images, add_noise, severity=1)[2], expected)


@pytest.mark.parametrize("original_elastic", [False, True])
def test_labels_follow_elastic_transform(original_elastic):
    _, mask = synthetic.generate_scene(224, 224, cell_size=8)
    options = {"name": "elastic_transform", "severity": 5, "original_elastic": original_elastic}
    expected = msjax.corrupt(KEY, np.float32(mask)[None, ..., None], **options)
    expected = np.asarray(expected)[..., 0] > 0.5
    assert (expected == mask).mean() < 0.8
    actual = np.asarray(msjax.corrupt_labels(KEY, mask[None], **options))
    assert (actual == expected).mean() > 0.99
    assert msjax.corrupt_labels(KEY, mask, "fog", severity=1) is mask


def test_public_names_and_their_order_are_stable():
    # A study derives random keys from these names.
    assert {family: " ".join(names) for family, names in FAMILIES.items()} == {
        "noise": "gaussian_noise shot_noise impulse_noise speckle_noise",
        "blur": "defocus_blur glass_blur motion_blur zoom_blur gaussian_blur",
        "weather": "snow frost fog brightness spatter",
        "digital": "contrast pixelate jpeg_compression saturate elastic_transform",
        "physical": "haze snow_cover cloud",
        "sensor": "striping dropped_lines dead_band saturated_band gain_drift offset_drift "
        "misregistration",
    }
    assert sum(FAMILIES.values(), ()) == msjax.CORRUPTIONS
    assert CORRUPTION_SETS["imagenet_c"] == msjax.CORRUPTIONS[:19]


@pytest.mark.parametrize(
    ("key", "value", "expected_value"),
    [
        ("name", "gausian_noise", "'gaussian_noise'"),
        ("severity", 0, 0),
        ("bands", (4,), (4,)),
        ("bands", ("swir",), "swir"),
        ("descriptions", ("red",), 4),
        ("valid", np.ones(3), (1, 8, 8)),
    ],
)
def test_invalid_argument_is_rejected(key, value, expected_value):
    arguments = {"name": "shot_noise", "severity": 1, key: value}
    with raises_user_error(expected_value, key=key):
        msjax.corrupt(KEY, synthetic.sample_uniform(1, 8, 8, 4), **arguments)


@pytest.mark.parametrize("bands", [("nir", "B04"), (0, "red"), (True, False, False, True)])
def test_bands_accepts_names_indices_and_masks(bands):
    images, descriptions = generate_images((8, 8, 4)), ("B08", "B02", "B03", "B04")
    actual = msjax.corrupt(
        KEY, images, "dead_band", severity=5, bands=bands, descriptions=descriptions
    )
    np.testing.assert_array_equal(actual, images * [0, 1, 1, 0])


def test_custom_function_is_masked_clipped_and_never_cached():
    images, gain = generate_images((8, 8, 4)), 1

    def add_offset(key, image, severity):
        return image + gain * severity

    actual = msjax.corrupt(KEY, images, add_offset, severity=2, bands=(1,))
    np.testing.assert_array_equal(actual, np.where([0, 1, 0, 0], 1, images))
    gain = -1
    actual = msjax.corrupt(KEY, images, add_offset, severity=2, bands=(1,))
    np.testing.assert_array_equal(actual, np.where([0, 1, 0, 0], 0, images))
    with raises_user_error((4, 8, 8), key="name"):
        msjax.corrupt(KEY, images, lambda key, image, severity: image.T, severity=2)


@pytest.mark.parametrize("name", FAMILIES["physical"])
def test_physical_corruption_skips_bands_without_optical_wavelength(name):
    images = generate_images((16, 16, 5))
    descriptions = ["VV", "red", msjax.Band("VH", 5.5e7), msjax.Band("B11", 1610), "elevation"]

    def corrupt_images(images, descriptions, bands=None):
        options = {"severity": 5, "descriptions": descriptions, "bands": bands}
        return np.asarray(msjax.corrupt(KEY, images, name, **options))

    actual = corrupt_images(images, descriptions)
    np.testing.assert_array_equal(actual[..., ::2], images[..., ::2])
    expected = corrupt_images(images[..., 1::2], [msjax.Band("a", 660), msjax.Band("b", 1610)])
    np.testing.assert_allclose(actual[..., 1::2], expected, atol=1e-6)
    assert np.abs(expected - images[..., 1::2]).mean() > 0.01
    for arguments in ((descriptions, ("VV", "VH")), (None, (3, 4)), (list("vwxyz"),)):
        with raises_user_error(name, key="descriptions"):
            corrupt_images(images, *arguments)


def test_first_three_channels_are_rgb_without_descriptions():
    images = generate_images((8, 8, 4))
    actual = np.asarray(msjax.corrupt(KEY, images, "haze", severity=3))
    expected = msjax.corrupt(KEY, images, "haze", severity=3, descriptions=synthetic.BANDS)
    np.testing.assert_allclose(actual[..., :3], np.asarray(expected)[..., :3], atol=1e-6)
    np.testing.assert_array_equal(actual[..., 3], images[..., 3])
