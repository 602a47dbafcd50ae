"""Classification: one class for each image."""

import dataclasses
from collections.abc import Sequence

from msjax.core.types import Metric
from msjax.tasks import metrics
from msjax.tasks.base import SingleLabelTask


@dataclasses.dataclass(frozen=True)
class Classification(SingleLabelTask):
    """The `Task` with labels [N], scored by accuracy."""

    name = "classification"
    is_segmentation = False
    metric = Metric("accuracy", "accuracy", metrics.compute_accuracy)
    class_metric = Metric("class_accuracy", "accuracy", metrics.compute_class_accuracy)

    @property
    def excluded_classes(self) -> tuple[int, ...]:
        """Empty, since accuracy counts every class."""
        return ()

    def get_label_shape(self, image_shape: Sequence[int]) -> tuple[int, ...]:
        """Returns the shape of a scalar."""
        return ()
