"""The description of a dataset that a study stores in config.json."""

import dataclasses
import logging

import numpy as np

from msjax.core.types import Task
from msjax.data.dataset import DecodedDataset
from msjax.data.example_spec import SPLITS
from msjax.data.exclusions import Exclusion, log_exclusions
from msjax.data.inspection.checks import DatasetChecks
from msjax.data.label_exclusions import list_label_exclusions
from msjax.data.normalization import Scaling
from msjax.tasks.factory import create_task

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class DatasetSummary:
    """The dataset properties that scoring and the report use, so that neither reads the data.

    The field names are JSON keys.

    Attributes:
        fingerprint: A hash of every pixel, label, band name and split assignment.
        bands: The name of each band.
        scaling: The normalization of each band.
        shape: The height and width of an example.
        classes: The name of each class.
        segments: Whether the task is segmentation.
        colours: The color of each class, if the labels have colors.
        unscored: The indices of the classes that mean IoU excludes.
        examples: The number of examples in each split.
        class_counts: The number of labels of each class in each split.
        test_scenes: The number of independent scenes or spatial blocks in the test split.
        checks: The findings of the inspect stage.
        notes: Notes and warnings about the data, for the report.
        wavelengths: The center of each band in nanometers; empty unless all are known.
        exclusions: The amount of data that was excluded from the study, by reason.
    """

    fingerprint: str
    bands: tuple[str, ...]
    scaling: Scaling
    shape: tuple[int, int]
    classes: tuple[str, ...]
    segments: bool
    colours: tuple[str, ...]
    unscored: tuple[int, ...]
    examples: dict[str, int]
    class_counts: dict[str, tuple[int, ...]]
    test_scenes: int
    checks: DatasetChecks
    notes: tuple[str, ...]
    wavelengths: tuple[float, ...] = ()
    exclusions: tuple[Exclusion, ...] = ()

    @property
    def task(self) -> Task:
        """The task that the labels define."""
        return create_task(is_segmentation=self.segments, excluded_classes=self.unscored)

    @property
    def band_positions(self) -> dict[str, float]:
        """Each band's wavelength, ascending; without wavelengths, its 1-based band number."""
        positions = self.wavelengths or range(1, len(self.bands) + 1)
        return dict(sorted(zip(self.bands, positions, strict=True), key=lambda pair: pair[1]))


def summarize_dataset(dataset: DecodedDataset, checks: DatasetChecks) -> DatasetSummary:
    """Returns the summary of `dataset`, and logs its warnings and exclusions."""
    for warning in checks.warnings:
        _log.warning("%s", warning)
    exclusions = (*dataset.exclusions, *list_label_exclusions(dataset))
    log_exclusions(exclusions)
    wavelengths = tuple(band.wavelength for band in dataset.bands if band.wavelength is not None)
    return DatasetSummary(
        fingerprint=dataset.fingerprint,
        bands=tuple(band.name for band in dataset.bands),
        scaling=dataset.scaling,
        shape=dataset.image_shape,
        classes=dataset.classes,
        segments=dataset.task.is_segmentation,
        colours=dataset.class_map.colors if dataset.class_map else (),
        unscored=dataset.excluded_classes,
        examples={split: len(dataset.get_split(split, ()).ids) for split in SPLITS},
        class_counts={split: tuple(dataset.count_labels(split).tolist()) for split in SPLITS},
        test_scenes=len(np.unique(dataset.get_split("test", ()).scenes)),
        checks=checks,
        notes=dataset.notes + checks.warnings,
        wavelengths=wavelengths if len(wavelengths) == len(dataset.bands) else (),
        exclusions=exclusions,
    )
