"""The attack that removes one class from a segmentation, and the measure of its success.

`hiding_shares` returns two fractions: `hidden`, of the removed class's pixels that changed class,
and `kept`, of the other pixels whose prediction is unchanged.
"""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

import msjax
from msjax.attacks import class_removal
from tests import synthetic
from tests.assertions import raises_user_error


@given(seed=st.integers(0, 99))
def test_target_of_a_removed_pixel_is_the_nearest_other_class(seed):
    classes = np.random.default_rng(seed).choice(4, (9, 13), p=[0.85, 0.05, 0.05, 0.05])
    classes[0, :3] = 1, 2, 3
    logits, valid = np.eye(4)[classes][None], np.ones((1, 9, 13), bool)
    targets, weights = map(np.asarray, class_removal.compute_targets(logits, valid, 0, 0.7))
    distances = np.stack(
        [scipy.ndimage.distance_transform_edt(classes != label) for label in (1, 2, 3)]
    )
    np.testing.assert_allclose(np.choose(targets[0] - 1, distances), distances.min(0))
    np.testing.assert_allclose([weights[0][classes == 0].sum(), weights.sum()], [0.7, 1], rtol=1e-5)


def test_class_is_removed_and_other_predictions_are_preserved():
    def predict_largest_channel(images):
        return 50 * (images + 0.1 * jnp.roll(images, 1, 1))

    mask = synthetic.generate_scene(32, 32, classes=3, cell_size=8)[1]
    masks = np.stack([mask, np.ones_like(mask)])  # The second contains only the removed class.
    images = 0.5 + 0.05 * np.eye(3, dtype=np.float32)[masks]
    clean_logits = predict_largest_channel(images)
    for epsilon, expected in ((0.01, 0), (0.06, 1)):
        attacked = msjax.hide_class(predict_largest_channel, images, 1, epsilon=epsilon)
        fractions = msjax.hiding_shares(clean_logits, predict_largest_channel(attacked), 1)
        assert (fractions.hidden, fractions.kept) == (expected, 1)


def test_fractions_are_relative_to_the_clean_prediction():
    before, after = np.eye(3)[[[[[1, 1, 1, 1, 0, 2]]], [[[1, 0, 2, 0, 0, 1]]]]]
    assert msjax.hiding_shares(before, after, 1) == (0.75, 0.5)


@pytest.mark.parametrize(
    ("predict", "removed_class", "key"),
    [(lambda images: images[:, 0, 0], 0, "predict"), (lambda images: images, 3, "hidden")],
)
def test_classifier_or_invalid_class_is_rejected(predict, removed_class, key):
    with raises_user_error(key=key):
        msjax.hide_class(predict, synthetic.sample_uniform(1, 2, 2, 3), removed_class, epsilon=0.1)
