"""Shapley values of band groups, against the definition.

A coalition's value is the score when all groups outside it are permuted between examples. The gain
is the value of all groups minus that of none. `orders` is the number of sampled group orderings.
"""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import msjax
from msjax.analysis import shapley
from tests import synthetic
from tests.assertions import raises_user_error

KEY, IMAGES = jax.random.key(0), synthetic.sample_uniform(90, 1, 1, 8)


def predict_logits(images, xp=jnp):
    """Bands 0 and 4 interact, and band 7 has no effect."""
    x = images[:, 0, 0] - 0.5
    return xp.stack([x[:, :4].sum(1), 4 * x[:, 0] * x[:, 4], 2 * x[:, 5] - x[:, 6] / 2], 1)


LABELS = predict_logits(IMAGES, np).argmax(-1)


def compute_reference_values(groups):
    """Returns the Shapley values and the gain by enumeration, for accuracy and each recall."""
    permutations = [
        np.asarray(jax.random.permutation(jax.random.fold_in(KEY, index), len(IMAGES)))
        for index in range(2)
    ]

    def compute_coalition_value(coalition):
        mask = np.isin(np.arange(8), sum(groups, ())) & ~np.isin(np.arange(8), sum(coalition, ()))
        predictions = [
            predict_logits(np.where(mask, IMAGES[permutation], IMAGES), np).argmax(-1)
            for permutation in permutations
        ]
        is_correct = np.equal(predictions, LABELS)
        recalls = [is_correct[:, label == LABELS].mean() for label in range(3)]
        return np.array([is_correct.mean(), *recalls])

    group_count = len(groups)
    values = [
        sum(
            (compute_coalition_value((*coalition, group)) - compute_coalition_value(coalition))
            / (group_count * math.comb(group_count - 1, size))
            for size in range(group_count)
            for coalition in itertools.combinations(set(groups) - {group}, size)
        )
        for group in groups
    ]
    return np.array(values), compute_coalition_value(groups) - compute_coalition_value(())


def compute_values(groups, **options):
    named_groups = {str(group): group for group in groups}
    results = msjax.shapley_values(
        KEY, predict_logits, (IMAGES, LABELS), groups=named_groups, permutations=2, **options
    )
    return list(results.values())


@pytest.mark.parametrize("groups", [((0, 1, 2), (3, 4), (5,), (7,)), ((0, 1), (1, 4, 5))])
def test_exact_values_equal_reference_and_sum_to_gain(groups):
    results = compute_values(groups)
    expected, expected_gain = compute_reference_values(groups)
    actual = [[column.value for column in (result, *result.per_class)] for result in results]
    np.testing.assert_allclose(actual, expected, atol=1e-7)
    np.testing.assert_allclose([results[0].gain, np.sum(actual, 0)[0]], expected_gain[0], atol=1e-7)
    assert results[0].value.low < results[0].value < results[0].value.high
    assert results[0].sampling_error == 0


def test_sampled_values_are_within_sampling_error_and_sum_to_gain(monkeypatch):
    groups = tuple((band,) for band in range(8))
    sampled_results = compute_values(groups, orders=24)
    monkeypatch.setattr(shapley, "MAX_EXACT_GROUP_COUNT", 8)
    exact_results = compute_values(groups)
    for sampled, exact in zip(sampled_results[:7], exact_results[:7], strict=True):
        assert 0 < abs(sampled.value - exact.value) < 4 * sampled.sampling_error < 0.1
    assert sampled_results[7].value == pytest.approx(0, abs=1e-12)
    assert sum(result.value for result in sampled_results) == pytest.approx(exact_results[0].gain)


@pytest.mark.parametrize(
    ("groups", "orders", "key"), [([(0,)], 2, "orders"), ([(0,)], 5, "orders"), ([], 4, "groups")]
)
def test_invalid_argument_is_rejected(groups, orders, key):
    with raises_user_error(key=key):
        compute_values(groups, orders=orders)
