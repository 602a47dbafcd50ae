"""Counts the label pixels and vector features that are excluded from the dataset, by reason."""

import collections
import enum
from collections.abc import Sequence

import numpy as np
import shapely

from msjax.data.dataset import DecodedDataset
from msjax.data.decoding import compute_evaluation_mask
from msjax.data.exclusions import Exclusion
from msjax.data.labels import geometry
from msjax.data.labels.class_map import ClassMap
from msjax.data.labels.label_codes import OUTSIDE_EXTENT_CODE
from msjax.data.labels.vector_labels import FeatureInventory, VectorLabels
from msjax.data.raster import resampling
from msjax.data.raster.metadata import RasterMetadata

_MAX_LISTED_CLASSES = 5
# With `data.objects`, each feature gets a chip whose center is within this many pixels of its own.
_MAX_CHIP_CENTER_OFFSET = 0.5 + 1e-6


class _FeatureStatus(enum.IntEnum):
    """Why a feature is excluded, or that it is used.

    A feature's final status is the maximum over all images and examples.
    """

    UNPROJECTABLE = 0  # The image's CRS cannot represent it.
    OUTSIDE = 1  # It is outside the image.
    NO_PIXEL = 2  # It is inside the image, but covers no pixel center.
    NO_EXAMPLE = 3  # It covers only nodata, or no tile or chip contains it.
    OVERWRITTEN = 4  # Features of other classes label all its pixels.
    IGNORED = 5  # Its class code is ignored.
    USED = 6


_RULE_BY_STATUS = {
    _FeatureStatus.UNPROJECTABLE: "Feature that the image's CRS cannot project",
    _FeatureStatus.OUTSIDE: "Feature outside the image",
    _FeatureStatus.NO_PIXEL: "Feature that covers no pixel centre",
    _FeatureStatus.NO_EXAMPLE: "Feature on nodata, or in no example",
    _FeatureStatus.OVERWRITTEN: "Feature covered by features of other classes",
    _FeatureStatus.IGNORED: "Feature with an ignored code",
}


def list_label_exclusions(dataset: DecodedDataset) -> list[Exclusion]:
    """Returns a count for each rule that excluded any label.

    Pixels are counted once each, where an example has valid image data. Features are counted over
    entire files.
    """
    exclusions = _count_excluded_pixels(dataset, dataset.class_map) if dataset.class_map else []
    labels = dataset.examples[0].label_source
    if isinstance(labels, VectorLabels) and labels.inventory:
        exclusions += _count_excluded_features(dataset, labels.inventory)
    return [exclusion for exclusion in exclusions if exclusion.count]


def _read_valid_mask(dataset: DecodedDataset, example_index: int) -> np.ndarray:
    """Returns a mask [H, W] of the pixels at which at least one band is not nodata."""
    return ~np.isnan(dataset.values[example_index]).all(-1)


def _count_excluded_pixels(dataset: DecodedDataset, class_map: ClassMap) -> list[Exclusion]:
    counts = collections.Counter(dict.fromkeys(class_map.ignore_reasons.values(), 0))
    for index, example in enumerate(dataset.examples):
        # The mask assigns each pixel to only one of several overlapping tiles.
        evaluation_mask = compute_evaluation_mask(example, dataset.image_shape)
        if evaluation_mask.sum() == dataset.label_counts[index].sum():
            continue
        codes = dataset.label_codes[index]
        for code, count in zip(*np.unique_counts(codes[evaluation_mask]), strict=True):
            if code in class_map.ignore_reasons:
                counts[class_map.ignore_reasons[code]] += int(count)
        outside_mask = evaluation_mask & (codes == OUTSIDE_EXTENT_CODE)
        if outside_mask.any():
            outside_count = np.count_nonzero(outside_mask & _read_valid_mask(dataset, index))
            counts["Label masked, NaN or outside the label raster"] += int(outside_count)
    return [Exclusion(rule, count, "pixels") for rule, count in counts.items()]


def _count_excluded_features(
    dataset: DecodedDataset, inventory: FeatureInventory
) -> list[Exclusion]:
    example_indices = collections.defaultdict(list)
    for index, example in enumerate(dataset.examples):
        example_indices[example.label_source].append(index)
    statuses = np.concatenate(
        [
            _compute_file_statuses(dataset, example_indices[labels], labels, inventory)
            for labels in inventory.image_metadata
        ]
    )
    codes = np.concatenate([labels.codes for labels in inventory.image_metadata])
    if dataset.class_map:
        statuses[np.isin(codes, list(dataset.class_map.ignore_reasons))] = _FeatureStatus.IGNORED
    class_names = next(iter(inventory.image_metadata)).metadata.class_names
    unused_codes = np.setdiff1d(codes, codes[statuses == _FeatureStatus.USED])

    counts = dict(inventory.skipped_counts)
    for status, rule in _RULE_BY_STATUS.items():
        status_mask = statuses == status
        unused_classes = [
            class_names[code] for code in np.intersect1d(unused_codes, codes[status_mask])
        ]
        counts[_describe_rule(rule, unused_classes)] = int(np.count_nonzero(status_mask))
    return [Exclusion(rule, count, "features") for rule, count in counts.items()]


def _describe_rule(rule: str, unused_classes: Sequence[str]) -> str:
    """Returns `rule`, followed by the affected classes that have no remaining feature."""
    if not unused_classes:
        return rule
    listing = ", ".join(map(repr, unused_classes[:_MAX_LISTED_CLASSES]))
    if len(unused_classes) > _MAX_LISTED_CLASSES:
        listing += ", ..."
    return f"{rule} (none is left of {listing})"


def _compute_file_statuses(
    dataset: DecodedDataset,
    example_indices: Sequence[int],
    labels: VectorLabels,
    inventory: FeatureInventory,
) -> np.ndarray:
    """Returns the `_FeatureStatus` of each feature of the vector file `labels`."""
    statuses = np.full(len(labels.shapes), _FeatureStatus.UNPROJECTABLE)
    for example_index in example_indices:
        example = dataset.examples[example_index]
        shapes, indices = labels.find_features(example.raster.metadata, example.window)
        pending_mask = statuses[indices] < _FeatureStatus.USED
        shapes, indices = shapes[pending_mask], indices[pending_mask]
        if inventory.is_for_objects:
            top, left, height, width = example.window
            offsets = _compute_centers(shapes) - (left + width / 2, top + height / 2)
            centered_mask = (np.abs(offsets) <= _MAX_CHIP_CENTER_OFFSET).all(1)
            statuses[indices[centered_mask]] = _FeatureStatus.USED
        elif len(indices):
            example_statuses = _compute_example_statuses(
                dataset, example_index, shapes, labels.codes[indices]
            )
            statuses[indices] = np.maximum(statuses[indices], example_statuses)

    for image_metadata in inventory.image_metadata[labels]:
        projectable_mask = labels.get_projectable_mask(image_metadata)
        statuses[projectable_mask] = np.maximum(statuses[projectable_mask], _FeatureStatus.OUTSIDE)
        shapes, indices = labels.find_features(image_metadata, image_metadata.full_window)
        pending_mask = statuses[indices] < _FeatureStatus.NO_EXAMPLE
        for shape, index in zip(shapes[pending_mask], indices[pending_mask], strict=True):
            status = _classify_unused_feature(
                shape, image_metadata, is_for_objects=inventory.is_for_objects
            )
            statuses[index] = max(statuses[index], status)
    return statuses


def _compute_centers(shapes: np.ndarray) -> np.ndarray:
    """Returns the column and row [N, 2] of the center of each bounding box."""
    return shapely.bounds(shapes).reshape(-1, 2, 2).mean(1)


def _compute_example_statuses(
    dataset: DecodedDataset, example_index: int, shapes: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    """Returns the `_FeatureStatus` of each of `shapes` within one example.

    Here `OUTSIDE` means that a feature covers no valid pixel of the example.
    """
    example = dataset.examples[example_index]
    top, left, height, width = example.window
    valid_mask = resampling.resize_nearest(
        _read_valid_mask(dataset, example_index), (height, width)
    )
    if dataset.task.is_segmentation and (height, width) == dataset.image_shape:
        example_codes = dataset.label_codes[example_index]
    else:
        example_codes = example.read_label_codes()

    # A vectorized test of the central pixel is sufficient for most polygons.
    centers = np.clip(_compute_centers(shapes) - (left, top), 0, (width - 1, height - 1))
    columns, rows = centers.astype(int).T
    used_mask = shapely.intersects_xy(shapes, left + columns + 0.5, top + rows + 0.5)
    used_mask &= valid_mask[rows, columns] & (example_codes[rows, columns] == codes)
    statuses = np.where(used_mask, _FeatureStatus.USED, _FeatureStatus.OUTSIDE)
    for index in np.flatnonzero(~used_mask):
        pixels = geometry.find_pixels(shapes[index], example.window)
        pixel_codes = example_codes[pixels][valid_mask[pixels]]
        if pixel_codes.size:
            is_used = codes[index] in pixel_codes
            statuses[index] = _FeatureStatus.USED if is_used else _FeatureStatus.OVERWRITTEN
    return statuses


def _classify_unused_feature(
    shape: shapely.Geometry, image_metadata: RasterMetadata, *, is_for_objects: bool
) -> _FeatureStatus:
    """Returns the status of a feature that is in no example of an image."""
    image_polygon = geometry.to_polygon(image_metadata.full_window)
    if is_for_objects:
        is_inside = shapely.intersects_xy(image_polygon, *_compute_centers(shape)[0])
        return _FeatureStatus.NO_EXAMPLE if is_inside else _FeatureStatus.OUTSIDE
    if geometry.has_pixel(shape, image_metadata.full_window):
        return _FeatureStatus.NO_EXAMPLE
    is_inside = shape.intersects(image_polygon) and not shape.touches(image_polygon)
    return _FeatureStatus.NO_PIXEL if is_inside else _FeatureStatus.OUTSIDE
