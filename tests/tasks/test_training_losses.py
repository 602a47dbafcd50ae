import jax
import numpy as np
import pytest

from msjax.tasks.segmentation import Segmentation
from msjax.training.config import TrainConfig

LOGITS = np.log([[[[0.8, 0.1, 0.1], [0.3, 0.6, 0.1]], [[0.5, 0.4, 0.1], [0.2, 0.2, 0.6]]]])
LABELS = np.array([[[0, 1], [1, -1]]])
# The losses of these logits with class weights (1, 3, 5).
CROSS_ENTROPY = -(np.log(0.8) + 3 * np.log(0.6) + 3 * np.log(0.4)) / 7
DICE = ((1 - 2 * 0.8 / (1.6 + 1)) + 3 * (1 - 2 * 1.0 / (1.1 + 2))) / 4

compute_loss = jax.jit(Segmentation().compute_loss, static_argnums=2)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("cross_entropy",), CROSS_ENTROPY),
        (("dice",), DICE),
        (("cross_entropy", "dice"), CROSS_ENTROPY + DICE),
    ],
)
def test_weighted_losses_match_closed_form(names, expected):
    config = TrainConfig(loss=names, class_weights=(1, 3, 5), label_smoothing=0)
    assert compute_loss(LOGITS, LABELS, config) == pytest.approx(expected, rel=1e-5)


def test_ignored_pixels_have_zero_loss_and_gradient():
    config = TrainConfig(loss=("cross_entropy", "dice"), label_smoothing=0.1)
    _, gradient = jax.value_and_grad(compute_loss)(LOGITS, LABELS, config)
    np.testing.assert_array_equal(np.any(gradient, -1), LABELS >= 0)
    loss, gradient = jax.value_and_grad(compute_loss)(LOGITS, np.full_like(LABELS, -1), config)
    assert loss == 0
    assert not gradient.any()
