import jax
import numpy as np
import pytest

import msjax


@pytest.mark.parametrize("change", ["rebind array", "mutate array", "rebind scalar", "slice"])
def test_closure_is_evaluated_with_its_current_values(change):
    images, labels = np.eye(3, dtype=np.float32)[:, None, None], np.arange(3)
    weights, sign, start = np.float32([[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0]]), 1.0, 0
    if change == "rebind array":
        weights = jax.device_put(weights)

    def predict_logits(images):
        return (sign * images[:, 0, 0] @ weights)[:, start : start + 3]

    assert msjax.evaluate(predict_logits, (images, labels)).accuracy == 1
    if change == "rebind array":
        weights = -weights
    elif change == "mutate array":
        weights *= -1
    elif change == "rebind scalar":
        sign = -1.0
    else:
        start = 1
    assert msjax.evaluate(predict_logits, (images, labels)).accuracy == 0
