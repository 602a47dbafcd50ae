"""Semantic segmentation: one class for each pixel."""

import dataclasses
import functools
from collections.abc import Sequence

from msjax.core.types import Metric
from msjax.tasks import metrics
from msjax.tasks.base import SingleLabelTask


@dataclasses.dataclass(frozen=True)
class Segmentation(SingleLabelTask):
    """The `Task` with labels [N, H, W], scored by mean IoU.

    Attributes:
        excluded_classes: The indices of the classes that mean IoU leaves out.
    """

    excluded_classes: tuple[int, ...] = ()

    name = "segmentation"
    is_segmentation = True
    class_metric = Metric("class_iou", "IoU", metrics.compute_iou)

    @property
    def metric(self) -> Metric:
        """Mean IoU over the classes that are not excluded."""
        compute = functools.partial(metrics.compute_miou, excluded_classes=self.excluded_classes)
        return Metric("miou", "mean IoU", compute)

    def get_label_shape(self, image_shape: Sequence[int]) -> tuple[int, ...]:
        """Returns the height and width of the image."""
        return tuple(image_shape)
