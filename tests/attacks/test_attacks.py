"""The public attacks, mostly on a linear model whose optimal perturbation is known.

The budget `epsilon` is the maximum norm of a perturbation. The suffix `_ll` means that an attack
targets the least likely class.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

import msjax
from msjax.attacks import presets
from tests import synthetic
from tests.assertions import raises_user_error

KEY = jax.random.key(0)
WEIGHTS = synthetic.sample_uniform(3, 3, 4, 2, seed=5) - 0.5
IMAGES = synthetic.sample_uniform(6, 3, 3, 4)
LABELS = np.einsum("nhwc,hwck->nk", IMAGES, WEIGHTS).argmax(-1)
# The gradient of the other class's logit minus that of the label.
MARGIN_GRADIENTS = (WEIGHTS[..., 0] - WEIGHTS[..., 1]) * (2 * LABELS - 1)[:, None, None, None]

run_pgd = functools.partial(msjax.pgd, KEY)
LINF_ATTACKS = {
    "fgsm": msjax.fgsm,
    "fgsm_ll": functools.partial(msjax.fgsm, least_likely=True),
    "iterative": functools.partial(msjax.fgsm, iterative=True),
    "iterative_ll": functools.partial(msjax.fgsm, iterative=True, least_likely=True),
    "pgd": run_pgd,
    "apgd": functools.partial(run_pgd, adaptive=True),
    "margin": functools.partial(run_pgd, loss="margin", restarts=2),
}
ALL_ATTACKS = LINF_ATTACKS | {
    "l2": functools.partial(run_pgd, norm="l2"),
    "worst": functools.partial(msjax.worst_case, KEY),
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class LinearModel:
    weights: np.ndarray

    def __call__(self, images):
        return jnp.einsum("nhwc,hwck->nk", images, self.weights)


MODEL = LinearModel(WEIGHTS)


def apply_sign_step(gradients, epsilon):
    return np.clip(IMAGES + epsilon * np.sign(gradients), 0, 1)


@pytest.mark.parametrize("logit_scale", [1.0, 1e4])
@pytest.mark.parametrize("name", LINF_ATTACKS)
def test_attack_reaches_optimum_of_linear_model_at_any_confidence(name, logit_scale):
    epsilon = np.array([4, 0, 8, 2]) / 255
    actual = LINF_ATTACKS[name](LinearModel(logit_scale * WEIGHTS), IMAGES, LABELS, epsilon=epsilon)
    np.testing.assert_allclose(actual, apply_sign_step(MARGIN_GRADIENTS, epsilon), atol=1e-6)


def test_targeted_attack_reaches_optimum():
    actual = run_pgd(MODEL, IMAGES, LABELS, epsilon=0.1, targeted=True)
    np.testing.assert_allclose(actual, apply_sign_step(-MARGIN_GRADIENTS, 0.1), atol=1e-6)


def test_least_likely_fgsm_targets_the_lowest_logit():
    model = LinearModel(synthetic.sample_uniform(3, 3, 4, 5, seed=6) - 0.5)
    actual = msjax.fgsm(model, IMAGES, np.zeros(6, int), epsilon=0.1, least_likely=True)
    targets = np.eye(5)[model(IMAGES).argmin(-1)]
    gradients = np.einsum("nk,hwck->nhwc", targets - jax.nn.softmax(model(IMAGES)), model.weights)
    np.testing.assert_allclose(actual, apply_sign_step(gradients, 0.1), atol=1e-6)


def compute_l2_optimum(image, gradient, epsilon):
    def apply_step(scale):
        return np.clip(image + scale * gradient, 0, 1)

    return apply_step(
        scipy.optimize.brentq(lambda x: np.linalg.norm(apply_step(x) - image) - epsilon, 0, 99)
    )


@pytest.mark.parametrize("logit_scale", [1.0, 1e-25])
def test_l2_attack_reaches_optimum_within_ball_and_range(logit_scale):
    model = LinearModel(logit_scale * WEIGHTS)
    actual = run_pgd(
        model, IMAGES, LABELS, epsilon=0.8, norm="l2", steps=200, step_size=0.4, keep_worst=False
    )
    expected = [
        compute_l2_optimum(image, gradient, 0.8)
        for image, gradient in zip(IMAGES, MARGIN_GRADIENTS, strict=True)
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert np.isin(actual, [0, 1]).any()


def test_worst_case_succeeds_on_exactly_the_non_robust_examples():
    is_robust = MODEL(apply_sign_step(MARGIN_GRADIENTS, 0.05)).argmax(-1) == LABELS
    attacked = msjax.worst_case(KEY, MODEL, IMAGES, LABELS, epsilon=0.05)
    np.testing.assert_array_equal(MODEL(attacked).argmax(-1) == LABELS, is_robust)
    assert 0 < is_robust.sum() < 6


def test_iterative_schedule_matches_kurakin_et_al():
    epsilon = np.float32([2, 4, 8, 16, 32]).reshape(5, 1, 1, 1) / 255
    step_size, steps = presets.create_fgsm_config(iterative=True).compute_schedule(epsilon)
    assert steps.tolist() == [3, 5, 10, 20, 36]
    np.testing.assert_allclose(step_size, 1 / 255)


def predict_narrow_peak(images):
    """Predicts class 1 only if the mean of an image is within 0.02 of 0.53."""
    margin = 0.02 - jnp.abs(images.mean((1, 2, 3)) - 0.53)
    return jnp.stack([jnp.zeros_like(margin), margin], -1)


def test_pgd_returns_worst_iterate_and_adaptive_step_converges():
    image, label = np.full((1, 1, 1, 1), 0.5, np.float32), np.zeros(1, int)
    attack = functools.partial(
        run_pgd, predict_narrow_peak, image, label, epsilon=0.3, random_start=False
    )
    assert attack(steps=2, step_size=0.04).item() == pytest.approx(0.54)
    assert attack(steps=2, step_size=0.04, keep_worst=False).item() == pytest.approx(0.5)
    assert attack(steps=50, step_size=0.6).item() == 0.5
    assert attack(steps=50, adaptive=True).item() == pytest.approx(0.53, abs=0.005)


@pytest.mark.parametrize(("restarts", "tolerance"), [(1, 0.06), (10, 0.1)])
def test_restarts_are_independent(restarts, tolerance):
    images, labels = np.full((200, 1, 1, 1), 0.5, np.float32), np.zeros(200, int)
    attacked = run_pgd(predict_without_gradient, images, labels, epsilon=0.2, restarts=restarts)
    success_rate = predict_narrow_peak(attacked).argmax(-1).mean()
    # A random start is in the peak, of width 0.04, with probability 0.04 / (2 * epsilon) = 0.1.
    assert success_rate == pytest.approx(1 - 0.9**restarts, abs=tolerance)


def predict_without_gradient(images):
    return jax.lax.stop_gradient(predict_narrow_peak(images))


def test_focused_loss_ignores_misclassified_pixels():
    def predict_two_pixels(images):
        """A higher mean increases the first pixel's error; a lower one flips the second pixel."""
        offset = images.mean((1, 2), keepdims=True) - 0.5
        margins = jnp.concatenate([1 + 5 * offset, -0.1 - 2 * offset], 2)
        return jnp.concatenate([jnp.zeros_like(margins), margins], -1)

    images, labels = np.full((1, 1, 2, 1), 0.5, np.float32), np.zeros((1, 1, 2), int)
    attack = functools.partial(
        run_pgd, predict_two_pixels, images, labels, epsilon=0.1, random_start=False
    )
    assert predict_two_pixels(attack()).argmax(-1).sum() == 1
    assert predict_two_pixels(attack(loss="focused")).argmax(-1).sum() == 2


@given(
    name=st.sampled_from(list(ALL_ATTACKS)),
    epsilon=st.sampled_from([0.0, 0.01, 2.0]),
    bands=st.sets(st.integers(0, 3), min_size=1).map(tuple),
)
def test_attack_respects_budget_range_bands_and_nodata(name, epsilon, bands):
    images, valid = 1.4 * IMAGES - 0.2, synthetic.sample_uniform(6, 3, 3, seed=1) > 0.3
    options = {"epsilon": epsilon, "bands": bands, "valid": valid}
    attacked = np.asarray(ALL_ATTACKS[name](MODEL, images, np.arange(6) % 2, **options))
    is_attacked = valid[..., None] & np.isin(np.arange(4), bands)
    np.testing.assert_array_equal(attacked[~is_attacked], images[~is_attacked])
    perturbation = (attacked - images).reshape(6, -1)
    assert np.abs(perturbation).max() <= np.float32(epsilon)
    assert name != "l2" or np.linalg.norm(perturbation, axis=1).max() <= epsilon * (1 + 1e-5)
    assert perturbation.any() == (epsilon > 0) or name == "worst"
    assert (attacked >= np.minimum(images, 0)).all()
    assert (attacked <= np.maximum(images, 1)).all()


def test_budget_in_raster_units_applies_to_named_bands_with_different_ranges():
    ranges, model = np.array([20.0, 4800, 20, 4800]), synthetic.create_random_model()
    scaling = dataclasses.replace(model.metadata.scaling, high=tuple(ranges))
    model = model.replace(metadata=dataclasses.replace(model.metadata, scaling=scaling))
    images = synthetic.sample_uniform(32, 8, 8, 4)
    images[:, 0], images[:, 1] = 0, 1
    valid = synthetic.sample_uniform(32, 8, 8, seed=1) > 0.2
    options = {"epsilon": model.budget(10), "bands": ("Red", "green"), "valid": valid}
    attacked = np.asarray(run_pgd(model, images, np.arange(32) % 3, **options))
    max_raster_change = (np.abs(attacked - images) * ranges).max((0, 1, 2))
    np.testing.assert_allclose(max_raster_change, [10, 10, 0, 0], rtol=1e-6)
    np.testing.assert_array_equal(attacked[~valid], images[~valid])
    assert 0 <= attacked.min() <= attacked.max() <= 1


def test_attack_on_batch_norm_model_is_independent_of_the_batch():
    model = synthetic.create_random_model()
    images, labels = synthetic.sample_uniform(32, 8, 8, 4), np.arange(32) % 3
    initial_variables, options = jax.device_get(model.variables), {"epsilon": 0.03, "steps": 3}
    batched = run_pgd(model, images, labels, **options)
    single = run_pgd(model, images[4:5], labels[4:5], ids=np.array([4]), **options)
    np.testing.assert_allclose(single[0], batched[4], atol=1e-6)
    jax.tree.map(np.testing.assert_array_equal, model.variables, initial_variables)


@pytest.mark.parametrize("name", ["iterative_ll", "apgd"])
def test_budget_can_be_traced_under_jit_and_vmap(name):
    def attack_image(image, label, epsilon):
        return LINF_ATTACKS[name](MODEL, image, label, epsilon=epsilon)

    epsilons = np.float32([0, 0.01, 0.1])
    sweep_budgets = jax.vmap(jax.vmap(attack_image, (0, 0, None)), (None, None, 0))
    expected = [attack_image(IMAGES, LABELS, epsilon) for epsilon in epsilons]
    np.testing.assert_allclose(
        jax.jit(sweep_budgets)(IMAGES, LABELS, epsilons), expected, atol=1e-6
    )


@pytest.mark.parametrize(
    ("key", "argument", "expected_value"),
    [
        ("epsilon", -1, -1),
        ("epsilon", (0.1, 0.1), (0.1, 0.1)),
        ("step_size", np.inf, "inf"),
        ("steps", 0, 0),
        ("restarts", 1.5, 1.5),
        ("loss", "margins", "'margin'"),
        ("norm", "l1", "l2"),
        ("labels", np.full(6, 255), 255),
        ("valid", np.ones((6, 3), bool), [6, 3, 3]),
        ("ids", np.arange(5), 5),
    ],
)
def test_invalid_argument_is_rejected(key, argument, expected_value):
    with raises_user_error(expected_value, key=key):
        run_pgd(MODEL, IMAGES, **{"labels": LABELS, "epsilon": 0.1, key: argument})
