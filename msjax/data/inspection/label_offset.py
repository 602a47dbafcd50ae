"""Estimates the misregistration between segmentation labels and imagery."""

import math

import numpy as np
import scipy.fft

from msjax.data.dataset import DecodedDataset
from msjax.data.inspection.linear_baseline import LinearBaseline
from msjax.data.subsampling import sample_evenly

_MAX_OFFSET = 16  # The search radius, in pixels.
_MAX_SAMPLED_VALUES = 2**22  # Pixels times classes.
_MIN_RECALL_GAIN = 0.03  # A shift must improve the mean recall by more than this.
# With fewer labeled pixels, a nonzero offset can fit best by chance.
_MIN_LABEL_COUNT = 10_000


def estimate_label_offset(
    dataset: DecodedDataset, baseline: LinearBaseline
) -> tuple[int, int] | None:
    """Finds the shift of the training labels that maximizes the mean recall of `baseline`.

    Returns:
        The shift in rows and columns; (0, 0) unless it improves the recall by `_MIN_RECALL_GAIN`;
        or None if there are too few labeled pixels.
    """
    (height, width), class_count = dataset.image_shape, len(dataset.classes)
    radius = min(_MAX_OFFSET, min(height, width) // 4)
    train = dataset.get_split("train", dataset.bands)
    max_example_count = _MAX_SAMPLED_VALUES // (class_count * math.prod(dataset.image_shape))
    match_counts = np.zeros((class_count, 2 * radius + 1, 2 * radius + 1))
    support = np.zeros(class_count)
    for index in sample_evenly(np.arange(len(train.ids)), max_example_count):
        batch = train.take(np.array([index]))
        predictions = baseline.predict_labels(batch)[0]
        labels = batch.labels[0, radius : height - radius, radius : width - radius]
        for label in np.unique(labels[labels >= 0]):
            match_counts[label] += _correlate_masks(predictions == label, labels == label, radius)
            support[label] += np.count_nonzero(labels == label)
    if support.sum() < _MIN_LABEL_COUNT:
        return None
    recall = (match_counts[support > 0] / support[support > 0, None, None]).mean(0)
    if recall.max() - recall[radius, radius] <= _MIN_RECALL_GAIN:
        return 0, 0
    row, column = np.unravel_index(recall.argmax(), recall.shape)
    return int(row) - radius, int(column) - radius


def _correlate_masks(mask: np.ndarray, template: np.ndarray, radius: int) -> np.ndarray:
    """Cross-correlates `mask` with the smaller `template`, for 2 * `radius` + 1 shifts per axis."""
    mask_spectrum = scipy.fft.rfft2(mask.astype(np.float32))
    template_spectrum = scipy.fft.rfft2(template.astype(np.float32), mask.shape)
    correlation = scipy.fft.irfft2(mask_spectrum * template_spectrum.conj(), mask.shape)
    return correlation[: 2 * radius + 1, : 2 * radius + 1]
