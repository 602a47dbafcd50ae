"""Shuffling, resumption and augmentation in the training input pipeline."""

import itertools

import numpy as np

from msjax.data.arrays import ArrayDataset
from msjax.data.pipeline.host import open_training_batches
from tests import synthetic


def read_batches(dataset, batch_count, *, first_step=0, crop=None):
    with open_training_batches(
        dataset, batch_size=5, seed=0, first_step=first_step, augment=True, crop=crop
    ) as batches:
        return list(itertools.islice(batches, batch_count))


def test_each_epoch_is_a_new_permutation():
    dataset = ArrayDataset(synthetic.sample_uniform(10, 2, 2, 1), np.arange(10))
    labels = np.concatenate([batch.labels for batch in read_batches(dataset, 4)])
    first_epoch, second_epoch = labels.reshape(2, 10).tolist()
    assert sorted(first_epoch) == sorted(second_epoch) == list(range(10))
    assert first_epoch != second_epoch


def test_first_step_skips_batches():
    dataset = ArrayDataset(synthetic.sample_uniform(10, 2, 2, 1), np.arange(10))
    np.testing.assert_equal(read_batches(dataset, 2, first_step=3), read_batches(dataset, 5)[3:])


def test_masks_and_images_share_all_eight_orientations():
    mask = np.arange(4).reshape(1, 2, 2)
    batches = read_batches(ArrayDataset(mask[..., None].astype(np.float32), mask), 20)
    assert all((batch.images[..., 0] == batch.labels).all() for batch in batches)
    assert len({labels.tobytes() for batch in batches for labels in batch.labels}) == 8


def test_crops_vary_and_contain_a_labeled_pixel():
    mask = np.full((1, 20, 20), -1)
    mask[0, 15, 3] = 1
    batches = read_batches(ArrayDataset(mask[..., None].astype(np.float32), mask), 4, crop=4)
    assert all((batch.images[..., 0] == batch.labels).all() for batch in batches)
    labels = np.concatenate([batch.labels for batch in batches]).reshape(20, 16)
    assert (labels.max(1) == 1).all()
    assert len(set(labels.argmax(1))) > 5
