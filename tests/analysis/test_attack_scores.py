"""Scores under attack, for a linear model whose robust accuracy has a closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import msjax
from msjax.analysis import gradient_masking
from msjax.analysis.attack_budgets import compute_budgets
from msjax.analysis.attack_sweep import AttackEvaluator, AttackIterations
from msjax.analysis.conditions import UNBOUNDED_CONDITION, Condition
from msjax.data.arrays import ArrayDataset
from msjax.runtime.tracing import factorize_predictor
from tests import synthetic
from tests.assertions import raises_user_error

KEY, EPSILONS = jax.random.key(0), (0.002, 0.01, 0.03)
WEIGHTS = synthetic.sample_uniform(4, 4, 2, 3, seed=5) - 0.5
IMAGES = 0.2 + 0.6 * synthetic.sample_uniform(101, 4, 4, 2)


def predict_linear(images):
    return jnp.einsum("nhwc,hwck->nk", images - 0.5, WEIGHTS)


LOGITS = np.einsum("nhwc,hwck->nk", IMAGES - 0.5, WEIGHTS)
LABELS = LOGITS.argmax(-1)
DATA = IMAGES, LABELS


def compute_exact_robust_accuracy(epsilon):
    """The margin against each other class falls by epsilon times an L1 norm of the weights."""
    l1_norms = np.abs(WEIGHTS[..., None] - WEIGHTS[..., None, :]).sum((0, 1, 2))[LABELS]
    return ((LOGITS.max(-1, keepdims=True) - LOGITS - epsilon * l1_norms).min(-1) >= 0).mean()


@pytest.mark.parametrize("batch_size", [7, None])
def test_worst_case_equals_exact_robust_accuracy(batch_size):
    result = msjax.attack_scores(
        KEY,
        predict_linear,
        DATA,
        epsilons=EPSILONS,
        surrogate=predict_linear,
        batch_size=batch_size,
    )
    expected = list(map(compute_exact_robust_accuracy, EPSILONS))
    np.testing.assert_allclose(result.scores["worst"], expected, atol=0.011)
    assert 0.1 < result.scores["worst"][-1] < 0.7
    assert {check.name for check in result.checks} == set(gradient_masking.FAILURE_DESCRIPTIONS)
    assert not result.failed


def test_sweep_equals_attack_followed_by_evaluate():
    arguments = predict_linear, IMAGES, LABELS
    # The sweep's L2 budget is a root mean square, so the norm over 16 pixels is 4 times as large.
    attacked_images = {
        "fgsm": msjax.fgsm(*arguments, epsilon=0.05, bands=(1,)),
        "iterative_ll": msjax.fgsm(
            *arguments, epsilon=0.05, bands=(1,), iterative=True, least_likely=True
        ),
        "pgd_l2": msjax.pgd(KEY, *arguments, epsilon=0.05 * 4, bands=(1,), norm="l2"),
    }
    result = msjax.attack_scores(
        KEY,
        predict_linear,
        DATA,
        epsilons=[0.05],
        attacks=list(attacked_images),
        bands=(1,),
        checks=False,
    )
    assert not result.checks
    for name, images in attacked_images.items():
        assert result.scores[name] == (msjax.evaluate(predict_linear, (images, LABELS)).accuracy,)


def test_quantized_input_fails_gradient_masking_checks_and_transfer_lowers_worst_case():
    def predict_quantized(images):
        return predict_linear(jnp.round(255 * images) / 255)

    result = msjax.attack_scores(
        KEY, predict_quantized, DATA, epsilons=EPSILONS, surrogate=predict_linear
    )
    assert {"unbounded", "transfer"} <= set(result.failed)
    assert result.scores["worst"][-1] < compute_exact_robust_accuracy(EPSILONS[-1]) + 0.05


def test_negated_gradient_fails_gradient_masking_checks_without_surrogate():
    def predict_with_negated_gradient(images):
        return predict_linear(2 * jax.lax.stop_gradient(images) - images)

    assert msjax.attack_scores(KEY, predict_with_negated_gradient, DATA, epsilons=EPSILONS).failed


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("attacks", ["pdg"]),
        ("epsilons", 0.1),
        ("epsilons", []),
        ("epsilons", [-0.1]),
        ("band_weights", [1, 1, 1]),
        ("bands", [2]),
        ("steps", 0),
        ("strong_steps", 0),
        ("restarts", 1.5),
    ],
)
def test_invalid_argument_is_rejected(key, value):
    with raises_user_error(key=key):
        msjax.attack_scores(KEY, predict_linear, DATA, **{"epsilons": EPSILONS, key: value})


def test_budget_is_level_times_band_weight_over_full_scale():
    # `full_scale` is the level that corresponds to the model's whole input range.
    condition = Condition(bands="visible", name="pgd", level=10)
    budgets = compute_budgets(
        [condition, UNBOUNDED_CONDITION],
        {"visible": (0, 1)},
        np.array([1.0, 2.0, 3.0]),
        full_scale=np.array([100, 400, 100]),
    )
    np.testing.assert_allclose(budgets[condition], [0.1, 0.05, 0])
    np.testing.assert_array_equal(budgets[UNBOUNDED_CONDITION], [1, 1, 1])


def test_class_mean_spectra_equal_means_before_and_after_fgsm():
    model = factorize_predictor(predict_linear, IMAGES)
    evaluator = AttackEvaluator(KEY, model, ArrayDataset(*DATA), AttackIterations(), batch_size=7)
    (actual,) = evaluator.compute_class_mean_spectra(np.full((1, 2), 0.03))
    attacked = np.asarray(msjax.fgsm(predict_linear, IMAGES, LABELS, epsilon=0.03))
    expected = [
        [images[label == LABELS].mean((0, 1, 2)) for label in range(3)]
        for images in (IMAGES, attacked)
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_class_removal_sweep_matches_public_hide_class_attack():
    def predict_segmentation(images):
        return 50 * images

    labels = IMAGES[:5].argmax(-1)
    dataset = ArrayDataset(IMAGES[:5], labels)
    model = factorize_predictor(predict_segmentation, IMAGES)
    evaluator = AttackEvaluator(KEY, model, dataset, AttackIterations(), batch_size=4)
    (class_counts,), (pixel_counts,) = evaluator.count_class_removal(1, np.full((1, 2), 0.1))
    attacked = np.asarray(msjax.hide_class(predict_segmentation, IMAGES[:5], 1, epsilon=0.1))
    expected = msjax.hiding_shares(IMAGES[:5], attacked, 1)
    np.testing.assert_allclose(np.divide(*pixel_counts.sum(0)), expected, rtol=1e-6)
    assert 0 < expected.hidden < 1
    expected_counts = msjax.evaluate(predict_segmentation, (attacked, labels)).tallies
    np.testing.assert_array_equal(class_counts.sum(0), expected_counts.sum(0))
