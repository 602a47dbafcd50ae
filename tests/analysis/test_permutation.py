"""Permutations of band groups between examples, and the intervals of the resulting scores.

A block is a subset of the examples that are permuted among themselves. An example's source is the
example that supplies its permuted bands.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import msjax
from msjax.analysis import feature_cache, permutation
from msjax.runtime.inference import compute_logits
from tests import simulation, synthetic

GROUPS = {"rgb": (0, 1, 2), "nir": (3,), "red": (0,)}


def test_blocks_pair_examples_as_often_as_a_global_permutation():
    frequencies = np.zeros((10, 10))
    for seed in range(600):
        blocks = permutation.sample_permutation_blocks(jax.random.key(seed), 10, 10, 4)
        for examples, sources in blocks:
            assert len(examples) <= 4
            pairs = np.broadcast_to(examples, sources.shape), examples[sources]
            np.add.at(frequencies, pairs, 1 / 6000)
    np.testing.assert_allclose(frequencies.sum(1), 1)
    np.testing.assert_allclose(frequencies, 0.1, atol=0.035)  # 4.5 standard errors.
    assert frequencies.diagonal().mean() == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize(
    ("head", "block_size", "on_devices"),
    [("deeplabv3", 99, False), ("deeplabv3", 4, False), ("deeplabv3", 4, True), ("fcn8", 4, False)],
)
def test_cached_features_match_permuted_images(monkeypatch, head, block_size, on_devices):
    monkeypatch.setattr(permutation, "_MAX_BLOCK_PIXELS", block_size * 24 * 24)
    monkeypatch.setattr(feature_cache, "_should_store_on_devices", lambda byte_count: on_devices)
    monkeypatch.setattr(feature_cache, "_MAX_IN_MEMORY_BYTES", 0)
    model, key = synthetic.create_random_model(((0, 1, 2), (3,)), head=head), jax.random.key(0)
    # A gain for each image and band makes the random model predict different classes.
    gains = 30 * synthetic.sample_uniform(7, 1, 1, 4, seed=1)
    images = gains * synthetic.sample_uniform(7, 24, 24, 4)
    # Batches of 4, to reuse the compiled programs of the analyses.
    batches = images[np.arange(8).reshape(2, 4) % 7]
    logits = np.concatenate([compute_logits(model.factorize(4), batch) for batch in batches])
    labels = logits[:7].argmax(-1)
    scores = msjax.perceptual_score(
        key, model, (images, labels), groups=GROUPS, permutations=2, batch_size=4
    )

    permutations = np.zeros((2, 7), int)
    for examples, sources in permutation.sample_permutation_blocks(key, 7, 2, block_size):
        permutations[:, examples] = examples[sources]
    for name, group in GROUPS.items():
        mask = np.isin(np.arange(4), group)
        expected = [
            msjax.evaluate(model, (np.where(mask, source, images), labels), batch_size=4).miou
            for source in images[permutations]
        ]
        assert scores[name].shuffled == pytest.approx(np.mean(expected), abs=2e-3)
    assert scores["rgb"].drop > 0.02


def predict_rare_class(threshold, images):
    is_rare = images[:, 0, 0, 0] > threshold
    return jnp.stack([~is_rare, is_rare], 1).astype(float)


@pytest.mark.parametrize(
    ("scene_count", "trial_count"),
    [(200, 30), *(pytest.param(count, 300, marks=pytest.mark.slow) for count in (5, 200))],
)
def test_interval_coverage_of_accuracy_drop_and_shapley_value(scene_count, trial_count):
    """Channel 0 encodes a rare label, so the source examples add as much variance as the labels."""
    generator, scenes = np.random.default_rng(0), np.arange(200) % scene_count
    groups, drops, values = {"label": (0,), "noise": (1,)}, [], []
    for trial in range(trial_count):
        labels = generator.random(200) < generator.beta(6, 34, scene_count)[scenes]
        images = generator.random((200, 1, 1, 2), np.float32) / 2
        images[labels, ..., 0] += 0.5
        thresholds = generator.uniform(0.5, 0.6, (2, 1)).astype(np.float32)
        models = [jax.tree_util.Partial(predict_rare_class, threshold) for threshold in thresholds]
        arguments = jax.random.key(trial), models, (images, labels)
        drops.append(msjax.perceptual_score(*arguments, groups=groups, scenes=scenes)["label"].drop)
        values.append(msjax.shapley_values(*arguments, groups=groups, scenes=scenes)["label"].value)
    # The expected drop is 2 * p * (1 - p) * recall, where the rare class has the frequency p = 0.15
    # and the mean threshold is 0.55.
    true_value = 2 * 0.15 * 0.85 * scipy.stats.uniform(0.5, 0.5).sf(0.55)
    for estimates in (drops, values):
        coverage, width = simulation.measure_coverage(estimates, true_value)
        print(scene_count, f"{coverage:.3f} {width:.2f}")
        assert coverage >= 0.9
        assert all(-1 <= estimate.low < estimate.high <= 1 for estimate in estimates)
