"""Compares corruptions with their definitions, SciPy and scikit-image."""

import jax
import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
import skimage

import msjax
from msjax.core.bands import BandName
from msjax.core.sensors import SENTINEL2_BANDS
from msjax.corruptions import blur, noise
from tests import synthetic

KEY = jax.random.key(0)
GRAY_IMAGES = np.full((16, 64, 64, 4), 0.5, np.float32)
BANDS = [band for band in SENTINEL2_BANDS if band.name in ("B02", "B04", "B08", "B11")]


def corrupt_images(images, name, severity, **options):
    return np.asarray(msjax.corrupt(KEY, images, name, severity=severity, **options))


def test_noise_has_expected_std_and_impulse_rate_and_independent_bands():
    assert corrupt_images(GRAY_IMAGES, "gaussian_noise", 2).std() == pytest.approx(0.12, rel=0.02)
    impulses = corrupt_images(GRAY_IMAGES, "impulse_noise", 4)
    for extreme in (0, 1):
        assert (impulses == extreme).mean() == pytest.approx(0.17 / 2, rel=0.05)
    pixels = corrupt_images(GRAY_IMAGES, "gaussian_noise", 1).reshape(-1, 4)
    np.testing.assert_allclose(np.corrcoef(pixels.T), np.eye(4), atol=0.02)


@pytest.mark.parametrize("mean", [0, 0.3, 7.9, 8, 17, 60, 900])
def test_poisson_quantile_inverts_scipy_cdf(mean):
    probabilities = np.linspace(0, 1, 100_000, endpoint=False, dtype=np.float32)
    means = np.full_like(probabilities, mean)
    samples = np.asarray(jax.jit(noise.compute_poisson_quantile)(probabilities, means))
    counts = np.arange(samples.max() + 1)
    actual = np.searchsorted(np.sort(samples), counts, "right") / len(samples)
    np.testing.assert_allclose(actual, scipy.stats.poisson.cdf(counts, mean), atol=1e-4)


@pytest.mark.parametrize(("side", "sigma"), [(230, 4), (112, 2), (20, 1)])
def test_gaussian_blur_matches_scipy_and_scales_with_chip_size(side, sigma):
    image = synthetic.sample_uniform(side, 240, 2)
    expected = scipy.ndimage.gaussian_filter(image, (sigma, sigma, 0), mode="nearest")
    np.testing.assert_allclose(corrupt_images(image, "gaussian_blur", 4), expected, atol=1e-5)


def test_glass_blur_displacements_match_sequential_loop():
    expected, generator = np.arange(200 * 200).reshape(200, 200), np.random.default_rng(0)
    interior = range(197, 3, -1)
    for row in interior:
        offsets = generator.integers(-3, 3, (len(interior), 2))
        for column, (row_offset, column_offset) in zip(interior, offsets, strict=True):
            expected[row, column] = expected[row + row_offset, column + column_offset]
    sample_indices = jax.jit(blur.sample_glass_source_indices, static_argnums=(1, 3))
    actual = np.asarray(sample_indices(KEY, (200, 200), 3, 1.0)).reshape(200, 200)

    def compute_statistics(source_indices):
        displacements = np.array(np.divmod(source_indices, 200)) - np.indices((200, 200))
        unique_count = len(np.unique(source_indices))
        return [*displacements.mean((1, 2)), *displacements.std((1, 2)), unique_count / 1e4]

    # The two use different random samples.
    np.testing.assert_allclose(compute_statistics(actual), compute_statistics(expected), atol=0.08)


def test_rgb_is_identified_by_name_and_other_bands_are_independent():
    image = synthetic.sample_uniform(8, 8, 4)
    nir, rgb = np.s_[..., 0], np.s_[..., :0:-1]
    names = [BandName.from_band(SENTINEL2_BANDS[index]) for index in (7, 1, 2, 3)]  # NIR, B, G, R.
    hsv = skimage.color.rgb2hsv(image[rgb])

    actual = corrupt_images(image, "brightness", 3, descriptions=names)
    expected_rgb = skimage.color.hsv2rgb((hsv + np.array([0, 0, 0.3])).clip(0, 1))
    np.testing.assert_allclose(actual[rgb], expected_rgb, atol=1e-5)
    np.testing.assert_allclose(actual[nir], np.minimum(image[nir] + 0.3, 1), atol=1e-6)

    actual = corrupt_images(image, "saturate", 3, descriptions=names)
    expected_rgb = skimage.color.hsv2rgb((hsv * [1, 2, 1]).clip(0, 1))
    np.testing.assert_allclose(actual[rgb], expected_rgb, atol=1e-5)
    np.testing.assert_array_equal(actual[nir], image[nir])


@pytest.mark.parametrize("name", ["motion_blur", "snow", "fog", "elastic_transform"])
def test_geometry_and_weather_are_shared_between_bands(name):
    images = synthetic.sample_uniform(3, 31, 97, 1).repeat(4, -1)
    actual = corrupt_images(images, name, 3, valid=np.ones((3, 31, 97), bool), ids=np.arange(3))
    np.testing.assert_allclose(actual, actual[..., :1].repeat(4, -1), atol=1e-5)


def test_haze_follows_angstrom_law():
    # Haze blends the gray value 0.5 toward 0.8. At severity 3, its optical depth is 0.7 at 550 nm.
    transmittance = (0.8 - corrupt_images(GRAY_IMAGES, "haze", 3, descriptions=BANDS)) / 0.3
    geometric_mean_depth = np.exp(np.log(-np.log(transmittance)).mean((0, 1, 2)))
    expected = 0.7 * (np.array([band.wavelength for band in BANDS]) / 550) ** -1.3
    np.testing.assert_allclose(geometric_mean_depth, expected, rtol=1e-3)


def test_snow_cover_has_expected_coverage_and_spectrum():
    actual = corrupt_images(GRAY_IMAGES, "snow_cover", 4, descriptions=BANDS)
    red = actual[..., 1]
    assert (red > 0.7).mean() == pytest.approx(0.5, abs=0.03)
    assert actual[red > 0.9].mean(0) == pytest.approx([0.93, 0.9, 0.63, 0.05], abs=0.02)


def test_cloud_has_expected_coverage_and_darker_shadows_in_nir():
    actual = corrupt_images(GRAY_IMAGES, "cloud", 3, descriptions=BANDS)
    blue, nir = actual[..., 0], actual[..., 2]
    assert (blue > 0.65).mean() == pytest.approx(0.22, abs=0.04)
    assert nir.min() < 0.15
    assert blue.min() > 0.25


def test_striping_is_constant_within_columns():
    actual = corrupt_images(GRAY_IMAGES, "striping", 3)
    assert np.ptp(actual, axis=1).max() == 0
    assert actual.std() == pytest.approx(0.14 * np.hypot(0.5, 0.25), rel=0.05)


def test_dropped_lines_zeroes_entire_rows():
    actual = corrupt_images(GRAY_IMAGES, "dropped_lines", 4)
    assert np.ptp(actual, axis=2).max() == 0
    assert (actual == 0).mean() == pytest.approx(0.2, abs=0.02)


def test_misregistration_shifts_by_expected_distance():
    ramps = np.indices((32, 32), np.float32)[..., None] / 32
    shifts = [corrupt_images(ramp, "misregistration", 4)[16, 16, 0] * 32 - 16 for ramp in ramps]
    assert np.hypot(*shifts) == pytest.approx(3, abs=1e-4)
