"""Creates a `Task` from explicit settings, or infers it from array shapes."""

from collections.abc import Sequence

import numpy as np
from jax.typing import ArrayLike

from msjax.core.types import Task
from msjax.tasks.classification import Classification
from msjax.tasks.segmentation import Segmentation


def create_task(*, is_segmentation: bool, excluded_classes: Sequence[int] = ()) -> Task:
    """Returns the task. `excluded_classes` applies only to segmentation."""
    return Segmentation(tuple(excluded_classes)) if is_segmentation else Classification()


def infer_task(images: ArrayLike, labels: ArrayLike) -> Task:
    """Returns segmentation if `labels` has one entry for each pixel of `images` [..., H, W, C]."""
    return create_task(is_segmentation=np.ndim(labels) == np.ndim(images) - 1)


def exclude_classes(task: Task, excluded_classes: Sequence[int]) -> Task:
    """Returns a copy of `task` with new `excluded_classes`. Classification ignores them."""
    return create_task(is_segmentation=task.is_segmentation, excluded_classes=excluded_classes)
