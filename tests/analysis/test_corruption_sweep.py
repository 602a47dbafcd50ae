"""Corruption sweeps over conditions, each a band group, a corruption name and a severity."""

import zlib

import jax
import numpy as np

import msjax
from msjax.analysis.conditions import Condition
from msjax.analysis.corruption_sweep import sweep_corruptions
from msjax.data.arrays import ArrayDataset
from msjax.runtime.tracing import factorize_predictor
from msjax.tasks import metrics
from tests import synthetic

KEY = jax.random.key(0)


def test_sweep_equals_corrupt_followed_by_evaluate():
    model = synthetic.create_random_model(((0, 1, 2), (3,)))
    # A gain for each image and band makes the random model predict different classes.
    gains = 8 * synthetic.sample_uniform(41, 1, 1, 4, seed=1)
    images = gains * synthetic.sample_uniform(41, 8, 8, 4)
    labels = np.asarray(model(images)).argmax(-1)
    groups = {"rgb": (0, 1, 2), "red": (0,), "nir": (3,), "all": (0, 1, 2, 3)}
    conditions = [Condition(group, "impulse_noise", level) for group in groups for level in (3, 5)]
    dataset = ArrayDataset(images, labels)
    (counts,) = sweep_corruptions(
        KEY, [model.factorize(4)], dataset, conditions, groups, model.metadata.bands
    )
    for group, name, level in conditions:
        key = jax.random.fold_in(KEY, zlib.crc32(name.encode()))
        corrupted = msjax.corrupt(
            key, images, name, severity=level, bands=groups[group], descriptions=model.bands
        )
        expected = msjax.evaluate(model, (corrupted, labels)).tallies
        np.testing.assert_array_equal(counts[group, name, level], expected)
    assert len({class_counts.tobytes() for class_counts in counts.values()}) > 2


def test_masks_are_warped_only_with_warp_labels():
    masks = synthetic.generate_scene(224, 224, cell_size=8)[1][None].astype(np.int32)
    dataset = ArrayDataset(np.eye(2, dtype=np.float32)[masks], masks)
    condition = Condition("all", "elastic_transform", 5)
    model = factorize_predictor(lambda images: images, np.zeros((1, 1, 2)))
    bands = msjax.Band("a"), msjax.Band("b")

    def compute_accuracy(**options):
        (counts,) = sweep_corruptions(
            KEY, [model], dataset, [condition], {"all": (0, 1)}, bands, **options
        )
        return metrics.compute_accuracy(counts[condition].sum(0))

    assert compute_accuracy() > 0.99 > 0.8 > compute_accuracy(warp_labels=False)
