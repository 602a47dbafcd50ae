import jax
import numpy as np
import pytest

from msjax.tasks.classification import Classification
from msjax.tasks.segmentation import Segmentation
from msjax.training.config import TrainConfig, check_batch_size, resolve_train_config
from tests.assertions import raises_user_error

LABEL_COUNTS = np.array([90, 10])


def resolve_config(task, **settings):
    return resolve_train_config(TrainConfig(**settings), LABEL_COUNTS, (8, 12), task=task)


def test_balanced_weights_equalize_total_weight_of_classes():
    config = resolve_config(Segmentation(), class_weights="balanced")
    assert LABEL_COUNTS * config.class_weights == pytest.approx([50, 50])


@pytest.mark.parametrize("class_weights", [(1, 2, 3), (0, 0)])
def test_invalid_class_weights_are_rejected(class_weights):
    with raises_user_error(key="train.class_weights"):
        resolve_config(Segmentation(), class_weights=class_weights)


def test_crop_requires_segmentation_and_larger_images():
    assert resolve_config(Segmentation(), crop=7).crop == 7
    assert resolve_config(Segmentation(), crop=8).crop is None
    with raises_user_error(key="train.crop"):
        resolve_config(Classification(), crop=4)


def test_batch_size_must_be_multiple_of_devices_and_microbatches(monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 4)
    check_batch_size(TrainConfig(batch_size=24, accumulate=3))
    with raises_user_error(32, 12, "train.accumulate", key="train.batch_size"):
        check_batch_size(TrainConfig(batch_size=32, accumulate=3))
