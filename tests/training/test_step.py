import dataclasses

import jax
import numpy as np
import pytest

from msjax.training.config import TrainConfig
from msjax.training.schedule import ScheduleLength
from msjax.training.state import create_train_state
from msjax.training.step import train_step
from tests import synthetic

SGD_CONFIG = TrainConfig(
    optimizer="sgd", weight_decay=0, class_weights=(1, 2, 5), precision="float32"
)
IMAGES = synthetic.sample_uniform(8, 16, 16, 4)
LABELS = np.array([0, 1, 2, -1, 2, -1, 0, -1])


def flatten_parameters(variables):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(variables["params"])])


def get_dtypes(tree):
    return jax.tree.map(lambda array: array.dtype, tree)


def compute_loss_and_update(model, labels=LABELS, *, warmup_step_count=1, **settings):
    """Runs the first step of SGD. Without a longer warmup, the update equals the gradient."""
    config = dataclasses.replace(SGD_CONFIG, **settings)
    state, loss = train_step(
        create_train_state(model.variables, SGD_CONFIG),
        IMAGES,
        labels,
        1.0,
        schedule_length=ScheduleLength(step_count=10, warmup_step_count=warmup_step_count),
        network=model.metadata.build_network(dtype=config.get_compute_dtype(), remat=config.remat),
        config=config,
    )
    assert get_dtypes(state.variables) == get_dtypes(model.variables)
    return float(loss), flatten_parameters(model.variables) - flatten_parameters(state.variables)


def test_ignored_labels_give_zero_loss_and_gradient():
    loss, gradient = compute_loss_and_update(synthetic.create_random_model(), np.full(8, -1))
    assert loss == 0
    assert not gradient.any()


def test_schedule_scales_the_update():
    model = synthetic.create_random_model()
    _, gradient = compute_loss_and_update(model)
    _, update = compute_loss_and_update(model, warmup_step_count=4)
    assert synthetic.compute_relative_error(update, gradient / 4) < 1e-5


def test_accumulation_and_remat_preserve_gradient_without_batch_norm():
    model = synthetic.create_random_model(backbone="vgg19", width=2)
    expected_loss, expected_gradient = compute_loss_and_update(model)
    actual_loss, actual_gradient = compute_loss_and_update(model, accumulate=2, remat=True)
    np.testing.assert_allclose(actual_loss, expected_loss, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(actual_gradient, expected_gradient, rtol=1e-6, atol=1e-6)


def test_remat_preserves_gradient_with_batch_norm():
    model = synthetic.create_random_model()
    _, expected = compute_loss_and_update(model)
    _, actual = compute_loss_and_update(model, remat=True)
    assert synthetic.compute_relative_error(actual, expected) < 1e-3


@pytest.mark.parametrize("head", ["fcn8", pytest.param("deeplabv3", marks=pytest.mark.slow)])
def test_accelerator_defaults_to_bfloat16_with_float32_state(head, monkeypatch):
    model, labels = synthetic.create_random_model(head=head), (3 * IMAGES[..., 0]).astype(int)
    with monkeypatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        accelerator_dtype = TrainConfig().get_compute_dtype()
    expected_loss, expected_gradient = compute_loss_and_update(model, labels, precision="auto")
    actual_loss, actual_gradient = compute_loss_and_update(
        model, labels, precision=accelerator_dtype
    )
    assert actual_loss == pytest.approx(expected_loss, rel=0.01)
    # The upper bound fails if both steps compute in the same dtype.
    assert 0.9 < np.corrcoef(actual_gradient, expected_gradient)[0, 1] < 1 - 1e-7
