"""The band selectors: ILFS, which interpolates at fractional band indices, and the annealed one."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import msjax
from msjax.models import band_reduction
from tests.assertions import raises_user_error
from tests.synthetic import sample_uniform

IMAGES = sample_uniform(2, 3, 3, 13)
COTANGENT = sample_uniform(2, 3, 3, 3, seed=1)
# Three fractional band indices from 0 to 12, in steps of 0.25.
POSITIONS = st.lists(st.integers(0, 48).map(lambda quarters: quarters / 4), min_size=3, max_size=3)


@given(positions=POSITIONS)
def test_ilfs_interpolates_and_its_gradient_is_the_band_difference(positions):
    actual, pullback = jax.vjp(lambda z: msjax.select_bands(IMAGES, z), np.float32(positions))
    expected = np.apply_along_axis(lambda bands: np.interp(positions, range(13), bands), -1, IMAGES)
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    lower = np.minimum(positions, 11).astype(int)
    expected_gradient = (COTANGENT * (IMAGES[..., lower + 1] - IMAGES[..., lower])).sum((0, 1, 2))
    np.testing.assert_allclose(pullback(COTANGENT)[0], expected_gradient, atol=1e-5)


@pytest.mark.parametrize("band_count", [1, 4, 13])
def test_positions_are_clipped_under_jit_and_vmap(band_count):
    images, positions = IMAGES[..., :band_count], np.array([-3, 0, band_count - 1, 99])
    actual = jax.jit(jax.vmap(msjax.select_bands, (0, None)))(images, positions)
    np.testing.assert_array_equal(actual, images[..., [0, 0, -1, -1]])


def test_scalar_position_is_rejected():
    with raises_user_error(key="positions"):
        msjax.select_bands(IMAGES, 1.5)


@given(seed=st.integers(0, 99))
def test_annealed_weights_start_diffuse_and_end_on_distinct_bands(seed):
    scores = np.tile(np.random.default_rng(seed).permutation(8).astype(np.float32) / 4, (3, 1))
    compute_weights = jax.jit(band_reduction.compute_annealed_weights)
    assert compute_weights(scores, 0.0).max() < 0.3
    expected = np.eye(8)[np.argsort(-scores[0])[:3]]
    np.testing.assert_allclose(compute_weights(scores, 1.0), expected, atol=1e-3)


def test_colliding_positions_are_assigned_distinct_bands():
    # "places" stores the selector's band positions, divided by the last band index (5).
    variables = {"params": {"encoders_0": {"mixer": {"places": np.array([2.1, 1.9, 2.2]) / 5}}}}
    assert band_reduction.assign_distinct_bands(variables, 6).tolist() == [2, 1, 3]
