"""The perceptual score: the `drop` in accuracy when a band group is permuted between examples."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import msjax
from tests import synthetic
from tests.assertions import raises_user_error

KEY = jax.random.key(0)
GROUPS = {"rgb": (0, 1, 2), "nir": (3,), "blue_and_nir": (2, 3)}


def predict_from_nir(images):
    return -jnp.abs(images[:, 0, 0, 3:] - jnp.arange(4) / 4)


def create_data_with_label_in_nir(labels):
    images = synthetic.sample_uniform(len(labels), 2, 2, 4)
    images[..., 3] = labels[:, None, None] / 4
    return images, labels


def test_informative_band_is_detected_in_sorted_data_at_any_batch_size():
    data = create_data_with_label_in_nir(np.repeat([0, 1, 2, 3], [40, 20, 10, 10]))
    scores, large_batch_scores = (
        msjax.perceptual_score(KEY, predict_from_nir, data, groups=GROUPS, batch_size=batch_size)
        for batch_size in (1, 64)
    )
    assert scores == large_batch_scores
    assert (scores["rgb"].drop, *scores["rgb"].drop.interval) == (0, 0, 0)
    chance_accuracy = 0.5**2 + 0.25**2 + 2 * 0.125**2
    assert scores["nir"].drop == pytest.approx(1 - chance_accuracy, abs=0.04)
    assert scores["nir"].task_normalized == pytest.approx(scores["nir"].drop / 0.5)
    class_drops = [score.drop for score in scores["nir"].per_class]
    np.testing.assert_allclose(class_drops, [0.5, 0.75, 0.875, 0.875], atol=0.08)


def test_late_fusion_scores_equal_a_reference_loop():
    models = [synthetic.create_random_model(((0, 1, 2), (3,)), seed=seed) for seed in (0, 1)]
    # A gain for each image and band makes the random models predict different classes.
    gains = 8 * synthetic.sample_uniform(41, 1, 1, 4, seed=1)
    images = gains * synthetic.sample_uniform(41, 8, 8, 4)
    labels = np.asarray(models[0](images)).argmax(-1)
    scores = msjax.perceptual_score(KEY, models, (images, labels), groups=GROUPS, permutations=3)

    def compute_accuracies(images):
        return np.mean([np.asarray(model(images)).argmax(-1) == labels for model in models], 1)

    clean = compute_accuracies(images)
    permutations = [jax.random.permutation(jax.random.fold_in(KEY, step), 41) for step in range(3)]
    for name, group in GROUPS.items():
        mask = np.isin(np.arange(4), group)
        drops = clean - [
            compute_accuracies(np.where(mask, images[permutation], images))
            for permutation in permutations
        ]
        assert scores[name].drop == pytest.approx(drops.mean(), abs=1e-12)
        assert scores[name].model_normalized == pytest.approx((drops / clean).mean())
    assert scores["blue_and_nir"].drop > 0.02


def test_zero_drop_has_an_interval_if_the_band_affects_the_logits():
    def predict_logits(images):
        return images[:, 0, 0, :2] + 1e-6 * images[:, 0, 0, 2:]

    images = synthetic.sample_uniform(24, 2, 2, 3)
    data = images, images[:, 0, 0, :2].argmax(-1)
    drop = msjax.perceptual_score(KEY, predict_logits, data, groups={"a": (2,)})["a"].drop
    assert drop.low < drop == 0 < drop.high


def test_encoders_and_head_score_the_same_as_one_composed_function():
    fused = msjax.Fused(
        encoders=(lambda images: images.mean((1, 2)), lambda images: images.max((1, 2))),
        head=lambda features: features[0] * features[1],
        channels=((0, 1, 2), (3,)),
    )
    images = synthetic.sample_uniform(20, 2, 2, 4)
    data, groups = (images, fused(images).argmax(-1)), {"rgb": (0, 1, 2)}
    actual, expected = (
        msjax.perceptual_score(KEY, predict, data, groups=groups)["rgb"].drop
        for predict in (fused, lambda images: fused(images))
    )
    assert actual == expected > 0.3


def test_list_of_models_accepts_closures_that_require_a_fixed_batch_size():
    labels = np.arange(8) % 2
    images = np.eye(2, dtype=np.float32)[labels, None, None]
    models = [
        lambda images, weights=weights: images.reshape(4, 2) @ weights
        for weights in (np.eye(2), -np.eye(2))
    ]
    scores = msjax.perceptual_score(KEY, models, (images, labels), groups={"a": (0,)}, batch_size=4)
    assert scores["a"].clean == 0.5


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"groups": {"a": (4,)}}, "groups['a']"),
        ({"groups": {"a": 3}}, "groups['a']"),
        ({"groups": [(3,)]}, "groups"),
        ({"permutations": 0}, "permutations"),
        ({"majority": 4}, "majority"),
        ({"predict": []}, "predict"),
    ],
)
def test_invalid_argument_is_rejected(options, key):
    data = create_data_with_label_in_nir(np.arange(4))
    with raises_user_error(key=key):
        msjax.perceptual_score(
            KEY, **{"predict": predict_from_nir, "data": data, "groups": {}} | options
        )
