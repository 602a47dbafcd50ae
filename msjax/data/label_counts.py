"""Determines the classes of decoded examples, and counts each example's labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from msjax.data.config import DataConfig
from msjax.data.dataset_index import DatasetIndex
from msjax.data.decoding import ExampleSummary
from msjax.data.labels.class_map import ClassMap
from msjax.data.tile_labels import infer_class_map


class LabelCounts(NamedTuple):
    """The classes of a dataset, and their frequency in each example.

    Attributes:
        classes: The class names.
        class_map: The map from raw label values (codes) to classes; None for classification.
        counts: The number of labeled pixels [N, K] of each class in each example; one-hot for
            classification.
    """

    classes: tuple[str, ...]
    class_map: ClassMap | None
    counts: np.ndarray


def count_example_labels(
    dataset_index: DatasetIndex, summaries: Sequence[ExampleSummary], config: DataConfig
) -> LabelCounts:
    """Returns the classes, and the label counts of the examples in `summaries`."""
    examples = [summary.example for summary in summaries]
    if not dataset_index.task.is_segmentation:
        # `summaries` omits all-nodata chips. `dataset_index` has them, so no class is lost.
        classes = tuple(sorted({str(example.label) for example in dataset_index.examples}))
        labels = np.array([example.label for example in examples], object)
        one_hot = labels[:, None] == np.array(classes, object)
        return LabelCounts(classes, None, one_hot.astype(np.int8))

    class_map = infer_class_map(examples, [summary.distinct_codes for summary in summaries], config)
    # Ignored codes have the class index -1, which selects an extra last column that is discarded.
    counts = np.zeros((len(examples), len(class_map.names) + 1), np.int64)
    for example_counts, summary in zip(counts, summaries, strict=True):
        example_counts[class_map.get_class_indices(summary.distinct_codes)] = summary.pixel_counts
    return LabelCounts(class_map.names, class_map, counts[:, :-1])
