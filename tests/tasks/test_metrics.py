import jax
import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

from msjax.tasks import metrics
from msjax.tasks.classification import Classification
from msjax.tasks.factory import infer_task
from msjax.tasks.losses import compute_cross_entropy
from msjax.tasks.segmentation import Segmentation


def count_classes(labels, predictions, class_count):
    confusion = metrics.count_confusion(np.array(predictions), np.array(labels), class_count)
    return metrics.to_class_counts(confusion)


def test_iou_of_absent_class_is_undefined():
    counts = count_classes([0, 1, 0, 0], [0, 1, 0, 1], 3)
    np.testing.assert_allclose(metrics.compute_iou(counts), [2 / 3, 1 / 2, np.nan])
    assert metrics.compute_miou(counts) == pytest.approx(7 / 12)


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 3)), min_size=1, max_size=50))
def test_iou_matches_set_arithmetic(pairs):
    labels, predictions = np.array(pairs).T
    padded = np.pad([predictions, labels], ((0, 0), (0, 50 - len(labels))), constant_values=-1)
    counts = np.asarray(metrics.count_outcomes(*padded, 4)).sum(0)
    np.testing.assert_array_equal(counts, count_classes(labels, predictions, 4))
    for label, actual in enumerate(metrics.compute_iou(counts)):
        labeled = set(np.flatnonzero(labels == label))
        predicted = set(np.flatnonzero((predictions == label) & (labels >= 0)))
        union = labeled | predicted
        np.testing.assert_equal(actual, len(labeled & predicted) / len(union) if union else np.nan)


def test_cross_entropy_matches_definition_and_skips_ignored_labels():
    logits, labels = np.random.default_rng(0).normal(size=(4, 3)), np.array([0, 2, -1, 1])
    log_probabilities = scipy.special.log_softmax(logits, -1)
    expected = -0.9 * log_probabilities[range(4), labels] - 0.1 * log_probabilities.mean(-1)
    expected[2] = 0
    np.testing.assert_allclose(compute_cross_entropy(logits, labels, smoothing=0.1), expected, 1e-6)


@pytest.mark.parametrize(
    ("task", "expected"),
    [(Classification(), 3 / 4), (Segmentation(), 7 / 12), (Segmentation((0,)), 1 / 2)],
)
def test_task_computes_its_metric_as_a_static_jit_argument(task, expected):
    labels, predictions = np.array([0, 1, 0, 0, -1]), np.array([0, 1, 0, 1, 2])
    shape = (5, *task.get_label_shape((1, 1)))
    logits = np.eye(3)[predictions].reshape(*shape, 3)

    def compute_score(task, logits, labels):
        return task.metric.compute(task.count_outcomes(logits, labels).sum(0))

    actual = jax.jit(compute_score, static_argnums=0)(task, logits, labels.reshape(shape))
    assert actual == pytest.approx(expected)
    assert infer_task(np.zeros((5, 1, 1, 4)), labels.reshape(shape)).name == task.name
