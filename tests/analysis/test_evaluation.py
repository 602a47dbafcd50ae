"""`msjax.evaluate`. Label -1 is ignored, and `unscored` classes are excluded from mean IoU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import msjax
from tests import synthetic
from tests.assertions import raises_user_error


def get_first_pixel(images):
    return images[:, 0, 0]


def predict_identity(images):
    return images


@pytest.mark.parametrize("batch_size", [1, 64, None])
def test_each_example_is_counted_once(batch_size):
    images, labels = synthetic.sample_uniform(499, 2, 2, 3), np.arange(499) % 4 - 1
    expected = np.zeros((4, 3), int)
    np.add.at(expected, (labels + 1, get_first_pixel(images).argmax(-1)), 1)
    result = msjax.evaluate(get_first_pixel, (images, labels), batch_size=batch_size)
    np.testing.assert_array_equal(result.confusion, expected[1:])
    assert result.accuracy.low < expected[1:].trace() / expected[1:].sum() == result.accuracy


@pytest.mark.parametrize(
    ("unscored", "expected_miou", "expected_image_miou"),
    [((), 0.775, (1 + 0.375) / 2), ((0,), 0.8, 0.5)],
)
def test_miou_is_pooled_and_image_miou_is_averaged(unscored, expected_miou, expected_image_miou):
    labels = np.array([[[1, 1, 1, 1]], [[0, 0, 0, 1]], [[-1] * 4]])
    logits = np.eye(2, dtype=np.float32)[[[[1, 1, 1, 1]], [[0, 0, 0, 0]], [[0, 0, 1, 1]]]]
    result = msjax.evaluate(predict_identity, (logits, labels), unscored=unscored)
    assert [result.miou, result.image_miou] == pytest.approx([expected_miou, expected_image_miou])


def test_evaluate_works_under_jit_and_vmap():
    batches, labels = synthetic.sample_uniform(2, 20, 2, 2, 3), np.arange(20) % 3

    def compute_accuracy(images):
        return msjax.evaluate(get_first_pixel, (images, labels)).accuracy

    expected = [compute_accuracy(images) for images in batches]
    np.testing.assert_allclose(jax.jit(jax.vmap(compute_accuracy))(batches), expected)
    assert jax.jit(lambda: compute_accuracy(batches[0]))() == pytest.approx(expected[0])


@pytest.mark.parametrize(
    ("predict", "labels", "key", "value"),
    [
        (get_first_pixel, [0, 255], "labels", 255),
        (get_first_pixel, [0.0, 1.0], "labels", "float64"),
        (get_first_pixel, [0], "labels", [1]),
        (lambda images: get_first_pixel(images) * jnp.nan, [0, 1], "predict", "NaN"),
        (predict_identity, [0, 1], "predict", [2, 2, 2, 3]),
    ],
)
def test_invalid_labels_or_logits_are_rejected(predict, labels, key, value):
    with raises_user_error(value, key=key):
        msjax.evaluate(predict, (synthetic.sample_uniform(2, 2, 2, 3), np.array(labels)))
