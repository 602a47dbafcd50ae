"""A dataset of chips or tiles that is decoded once, split and scaled.

Shapes use N for examples, K for classes and C for channels. A label code is the raw value of a
labeled pixel, before it is mapped to a class index. A block is a contiguous region of a scene that
is assigned to one split.
"""

import dataclasses
import hashlib
import logging
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from msjax.core.bands import Band
from msjax.core.errors import UserError, make_unknown_name_error
from msjax.core.types import IGNORED, Batch, DatasetInfo, Task
from msjax.data.array_store import ArrayStore
from msjax.data.config import DataConfig
from msjax.data.dataset_index import DatasetIndex
from msjax.data.decoding import ExampleSummary, compute_evaluation_mask, decode_examples
from msjax.data.example_spec import SPLITS, ExampleSpec
from msjax.data.exclusions import Exclusion
from msjax.data.label_counts import LabelCounts, count_example_labels
from msjax.data.labels.class_map import ClassMap
from msjax.data.normalization import Scaling, fit_scaling
from msjax.data.splits.partition import Partition, partition_examples
from msjax.data.splits.stratification import TEST, TRAIN
from msjax.tasks.factory import create_task

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class DecodedDataset:
    """All examples of a study. Its arrays and stores have one entry for each example.

    Attributes:
        examples: The specification of each example. An example's index is its id.
        values: float32 [H, W, C] in the units of the rasters, with NaN for nodata.
        label_codes: int32 label codes [H, W]; empty for classification.
        class_map: The map from label codes to classes; None for classification.
        label_counts: The number of labels [N, K] of each class in each example.
        scene_ids: Ids [N] that are equal within one scene or block, and for overlapping examples.
        splits: The split [N] of each example, as an index into `SPLITS`.
        classes: The class names.
        excluded_classes: The indices of the classes that mean IoU excludes.
        bands: The band of each channel.
        scaling: The scaling, fitted on the training split.
        notes: Warnings about the data, for the report.
        fingerprint: A hash that changes with any pixel, label, band or split.
        exclusions: The number of pixels and examples that were excluded, for each reason.
    """

    examples: tuple[ExampleSpec, ...]
    values: ArrayStore
    label_codes: ArrayStore
    class_map: ClassMap | None
    label_counts: np.ndarray
    scene_ids: np.ndarray
    splits: np.ndarray
    classes: tuple[str, ...]
    excluded_classes: tuple[int, ...]
    bands: tuple[Band, ...]
    scaling: Scaling
    notes: tuple[str, ...]
    fingerprint: str
    exclusions: tuple[Exclusion, ...]

    @property
    def image_shape(self) -> tuple[int, int]:
        """The height and width of every example."""
        return self.values.shape[0], self.values.shape[1]

    @property
    def task(self) -> Task:
        """The task that the labels define."""
        return create_task(
            is_segmentation=self.class_map is not None, excluded_classes=self.excluded_classes
        )

    def get_split(self, split: str, bands: Sequence[Band]) -> DatasetSplit:
        """Returns the labeled examples of `split`, with `bands` as their channels."""
        channels = [self.bands.index(band) for band in bands]
        ids = np.flatnonzero((self.splits == SPLITS.index(split)) & self.label_counts.any(1))
        return DatasetSplit(self, ids, channels, self.scaling.select_channels(channels))

    def count_labels(self, split: str) -> np.ndarray:
        """Returns the number of labels [K] of each class in `split`."""
        return self.label_counts[self.splits == SPLITS.index(split)].sum(0)

    def read_labels(self, index: int) -> np.ndarray:
        """Reads an example's int32 class index; for segmentation, one for each pixel [H, W].

        In the validation and test splits, pixels outside `ExampleSpec.evaluation_window` are
        `IGNORED`, so that a pixel in several overlapping tiles is scored once.
        """
        if self.class_map is None:
            return self.label_counts[index].argmax().astype(np.int32)
        labels = self.class_map.get_class_indices(self.label_codes[index])
        if self.splits[index] != TRAIN:
            labels[~compute_evaluation_mask(self.examples[index], self.image_shape)] = IGNORED
        return labels


@dataclasses.dataclass(frozen=True)
class DatasetSplit:
    """A subset of the examples and bands of a `DecodedDataset`. It implements `Dataset`.

    Attributes:
        dataset: The full dataset.
        ids: The indices of the examples in `dataset`.
        channels: The indices of the bands in `dataset`.
        scaling: The scaling of those bands.
    """

    dataset: DecodedDataset
    ids: np.ndarray
    channels: Sequence[int]
    scaling: Scaling

    @property
    def info(self) -> DatasetInfo:
        """The size, shape and task of the split."""
        return DatasetInfo(
            example_count=len(self.ids),
            image_shape=self.dataset.image_shape,
            channel_count=len(self.channels),
            task=self.dataset.task,
        )

    @property
    def scenes(self) -> np.ndarray:
        """The scene id [N] of each example. Examples of one scene are not independent."""
        return self.dataset.scene_ids[self.ids]

    def take(self, indices: np.ndarray) -> Batch[np.ndarray]:
        """Reads and scales the examples at `indices` of this split."""
        ids = self.ids[indices].astype(np.int32)
        values = np.stack([self.dataset.values.read(index, self.channels) for index in ids])
        images, valid_mask = self.scaling.apply(values)
        labels = np.stack([self.dataset.read_labels(index) for index in ids])
        return Batch(images, valid_mask, labels, ids)


def load_dataset(
    dataset_index: DatasetIndex,
    config: DataConfig,
    scratch_directory: Path,
    stored_splits_path: Path | None = None,
) -> DecodedDataset:
    """Decodes the examples, assigns their splits, and fits the scaling.

    Args:
        dataset_index: The examples to decode.
        config: The `data` section of the config.
        scratch_directory: The directory for the temporary files of decoded arrays.
        stored_splits_path: The splits.csv to reuse when resuming a study that was created with
            `data.reader_version=1`.

    Raises:
        UserError: If the data is unlabeled, inconsistent or too small to split.
    """
    _check_has_labels(dataset_index, config)
    decoded = decode_examples(dataset_index, scratch_directory)
    labels = count_example_labels(dataset_index, decoded.summaries, config)
    partition = partition_examples(decoded, labels, config, stored_splits_path)

    exclusions = list(decoded.exclusions)
    if border_count := len(decoded.summaries) - len(partition.indices):
        exclusions.append(Exclusion("On the border of a held-out block", border_count, "examples"))
        _log.info("Dropped %d examples that overlap a validation or test block.", border_count)
        labels = labels._replace(counts=labels.counts[partition.indices])
        decoded.values.select_entries(partition.indices)
        if dataset_index.task.is_segmentation:
            decoded.label_codes.select_entries(partition.indices)
    summaries = [decoded.summaries[index] for index in partition.indices]

    notes = list(partition.notes)
    if empty_count := len(dataset_index.examples) - len(decoded.summaries):
        notes.insert(0, f"{empty_count} examples contain only nodata and are excluded.")
    if labels.class_map:
        _log.info("Labels: %s. Classes: %s.", labels.class_map.rule, ", ".join(labels.classes))
    for note in notes:
        _log.warning("%s", note)

    excluded_classes = _find_excluded_classes(config.unscored, labels, partition)
    scaling = fit_scaling(
        decoded.values,
        np.flatnonzero(partition.splits == TRAIN),
        is_8_bit=all(example.raster.metadata.is_8_bit for example in partition.examples),
    )
    return DecodedDataset(
        examples=tuple(partition.examples),
        values=decoded.values,
        label_codes=decoded.label_codes,
        class_map=labels.class_map,
        label_counts=labels.counts,
        scene_ids=partition.scene_ids,
        splits=partition.splits,
        classes=labels.classes,
        excluded_classes=excluded_classes,
        bands=dataset_index.bands,
        scaling=scaling,
        notes=tuple(notes),
        fingerprint=_compute_fingerprint(
            summaries, labels, partition, excluded_classes, dataset_index.bands, scaling
        ),
        exclusions=tuple(exclusions),
    )


def find_class_index(
    name: str, classes: Sequence[str], class_map: ClassMap | None, key: str
) -> int:
    """Returns the index of the class whose name, or else whose label code, is `name`.

    Raises:
        UserError: For the config key `key`, if no class matches.
    """
    codes = class_map.output_codes if class_map else ()
    index_by_name = {str(code): index for index, code in enumerate(codes)}
    index_by_name |= {_normalize_name(text): index for index, text in enumerate(classes)}
    if _normalize_name(name) not in index_by_name:
        raise make_unknown_name_error(key, "class", name, classes)
    return index_by_name[_normalize_name(name)]


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.casefold())


def _check_has_labels(dataset_index: DatasetIndex, config: DataConfig) -> None:
    if not dataset_index.task.is_segmentation and dataset_index.examples[0].label is None:
        raise UserError(
            f"data.path={config.path} has no labels. Set data.labels, or use a directory with "
            "images/ and masks/, or with one subdirectory of chips for each class.",
            key="data.path",
            path=config.path,
        )


def _find_excluded_classes(
    names: Sequence[str], labels: LabelCounts, partition: Partition
) -> tuple[int, ...]:
    """Returns the indices of the classes that mean IoU excludes.

    These are the classes in `names` and, unless the user assigned the splits, the classes that the
    test split lacks.
    """
    classes, class_map = labels.classes, labels.class_map
    if names and not class_map:
        raise UserError(
            f"data.unscored={','.join(names)} applies only to the mean IoU of segmentation, but "
            "the task is classification. Remove it.",
            key="data.unscored",
        )
    indices = {find_class_index(name, classes, class_map, "data.unscored") for name in names}
    if class_map and partition.examples[0].split is None:
        test_counts = labels.counts[partition.splits == TEST].sum(0)
        indices.update(np.flatnonzero(test_counts == 0).tolist())
    if len(indices) == len(classes):
        raise UserError(
            f"data.unscored={','.join(names)} excludes every class of the test split from the "
            "score. List fewer classes.",
            key="data.unscored",
        )
    return tuple(sorted(indices))


def _compute_fingerprint(
    summaries: Sequence[ExampleSummary],
    labels: LabelCounts,
    partition: Partition,
    excluded_classes: Sequence[int],
    bands: Sequence[Band],
    scaling: Scaling,
) -> str:
    """Hashes the dataset. Studies store the result, so the serialization must never change."""
    digest = hashlib.sha256()
    for summary in summaries:
        digest.update(summary.pixel_digest + summary.label_digest)
    table = np.column_stack([labels.counts, partition.scene_ids, partition.splits])
    digest.update(table.astype("<i8").tobytes())
    band_fields = [(band.name, band.wavelength, band.alias) for band in bands]
    description = (labels.classes, list(excluded_classes), band_fields, scaling.is_8_bit)
    digest.update(repr(description).encode())
    return digest.hexdigest()
