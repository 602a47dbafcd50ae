"""Rasterizes vector labels from GeoJSON, GeoPackage, shapefiles and other GDAL formats.

Each class has an integer code, which is the value of its pixels after rasterization. Reader version
1 (`data.reader_version=1`) is the legacy behavior, kept for stored studies and models.
"""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import shapely
from affine import Affine
from rasterio import features

from msjax.core.errors import UserError
from msjax.data.config import READER_VERSION, DataConfig
from msjax.data.labels import geometry
from msjax.data.labels.class_columns import find_class_codes, read_class_column
from msjax.data.labels.class_names import get_fold_function, normalize_name
from msjax.data.labels.label_codes import CODE_PATTERN
from msjax.data.labels.label_source import LabelMetadata
from msjax.data.labels.vector_files import FeatureTable, read_features
from msjax.data.raster import io, resampling
from msjax.data.raster.metadata import RasterMetadata
from msjax.data.raster.window import Window

VECTOR_SUFFIXES = (".geojson", ".json", ".gpkg", ".shp", ".fgb", ".kml", ".zip")


@dataclasses.dataclass(eq=False)
class FeatureInventory:
    """Shared state of vector files that were read together, for counting excluded features.

    Attributes:
        is_for_objects: Whether each feature becomes one classification chip (`data.objects`).
        skipped_counts: The number of features that each rule dropped while the files were read.
        image_metadata: The images that each file is aligned with, including images that yield no
            example.
    """

    is_for_objects: bool
    skipped_counts: collections.Counter[str] = dataclasses.field(
        default_factory=collections.Counter
    )
    image_metadata: dict[VectorLabels, list[RasterMetadata]] = dataclasses.field(
        default_factory=dict
    )


@dataclasses.dataclass(frozen=True, eq=False)
class VectorLabels:
    """Geometries as a `LabelSource`. A polygon labels the pixels whose centers it contains.

    Attributes:
        path: The source file or directory.
        shapes: The Shapely geometry [N] of each feature.
        codes: The class code [N] of each feature.
        metadata: The class names, and the code of unlabeled pixels.
        crs: The CRS of `shapes`, or None if they are in the coordinates of the image.
        background_code: The code outside all shapes, if that is a class and not unlabeled.
        priority: Which of several overlapping shapes labels a pixel: the `last` in `shapes`, or the
            `smallest` part. With `smallest`, duplicate shapes with different classes are an error.
        inventory: The shared state in which `check_alignment` records each image.
        reader_version: The value of `data.reader_version`; 1 selects the legacy behavior.
    """

    path: Path
    shapes: np.ndarray
    codes: np.ndarray
    metadata: LabelMetadata
    crs: str | None = None
    background_code: int | None = None
    priority: Literal["last", "smallest"] = "last"
    inventory: FeatureInventory | None = None
    reader_version: int = READER_VERSION

    def check_alignment(self, image_metadata: RasterMetadata) -> str:
        """Returns how the labels are aligned with an image, and records the image in `inventory`.

        Raises:
            UserError: If the image lacks a geotransform, or features on it conflict.
        """
        # GeoJSON implies longitude and latitude even when it contains pixel coordinates.
        has_explicit_crs = self.crs and self.path.suffix.lower() not in (".json", ".geojson")
        if not image_metadata.is_georeferenced and (has_explicit_crs or image_metadata.crs):
            raise UserError(
                f"{image_metadata.path} has no geotransform, so {self.path} cannot be aligned with "
                "it. Warp the image to a map grid first.",
                path=image_metadata.path,
            )
        if self.priority == "smallest":
            self._check_conflicts(image_metadata)
        if self.inventory:
            self.inventory.image_metadata.setdefault(self, []).append(image_metadata)
        return "rasterised from polygons, by pixel centres"

    def find_features(
        self, image_metadata: RasterMetadata, window: Window
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the shapes that may intersect `window`, in pixel units, and their indices."""
        tree = self._get_spatial_index(image_metadata.crs)
        footprint = _transform_shapes(geometry.to_polygon(window), image_metadata.transform)
        indices = np.sort(tree.query(footprint))
        return _transform_shapes(tree.geometries[indices], ~image_metadata.transform), indices

    def find_shapes_and_codes(
        self, image_metadata: RasterMetadata, window: Window
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the shapes that may intersect `window`, in pixel coordinates, and their codes."""
        shapes, indices = self.find_features(image_metadata, window)
        return shapes, self.codes[indices]

    def read_codes(self, image_metadata: RasterMetadata, window: Window) -> np.ndarray:
        """Returns the rasterized int32 codes [H, W] of a window on the grid of an image."""
        top, left, height, width = window
        parts, part_codes = self._find_parts(image_metadata, window)
        if self.priority == "smallest":
            order = geometry.sort_largest_first(parts)
            parts, part_codes = parts[order], part_codes[order]
        fill_code = (
            self.metadata.unlabeled_code if self.background_code is None else self.background_code
        )
        codes = np.full((height, width), fill_code, np.int32)
        if len(parts):
            shifted_parts = shapely.transform(parts, lambda points: points - (left, top))
            with io.suppress_georeferencing_warning():
                features.rasterize(zip(shifted_parts, part_codes.tolist(), strict=True), out=codes)
        return codes

    def get_projectable_mask(self, image_metadata: RasterMetadata) -> np.ndarray:
        """Returns a mask [N] of the shapes that the CRS of an image can represent."""
        return ~shapely.is_missing(self._get_spatial_index(image_metadata.crs).geometries)

    def _find_parts(
        self, image_metadata: RasterMetadata, window: Window
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the single-part geometries that may intersect `window`, and their codes."""
        # One multipart feature may contain an entire class, of which few parts are in the window.
        shapes, codes = self.find_shapes_and_codes(image_metadata, window)
        parts, feature_indices = geometry.split_parts(shapes)
        indices = np.sort(shapely.STRtree(parts).query(geometry.to_polygon(window)))
        return parts[indices], codes[feature_indices[indices]]

    def _check_conflicts(self, image_metadata: RasterMetadata) -> None:
        parts, codes = self._find_parts(image_metadata, image_metadata.full_window)
        if pair := geometry.find_conflict(parts, codes):
            part = parts[pair[0]]
            first_name, second_name = (self.metadata.class_names[codes[index]] for index in pair)
            subject = "the points in one pixel have" if part.geom_type == "Point" else "a shape has"
            column, row = shapely.get_coordinates(part.centroid)[0].astype(int)
            raise UserError(
                f"{self.path}: {subject} conflicting classes, {first_name!r} and {second_name!r}, "
                f"at row {row}, column {column} of {image_metadata.path}. Delete the incorrect "
                "feature, or set data.label_priority=code to keep the higher code.",
                key="data.label_priority",
                path=self.path,
            )

    @functools.cached_property
    def _spatial_index_by_crs(self) -> dict[str | None, shapely.STRtree]:
        return {}

    def _get_spatial_index(self, crs: str | None) -> shapely.STRtree:
        if crs not in self._spatial_index_by_crs:
            self._spatial_index_by_crs[crs] = shapely.STRtree(self._project_shapes(crs))
        return self._spatial_index_by_crs[crs]

    def _project_shapes(self, crs: str | None) -> np.ndarray:
        """Returns the shapes in `crs`, with None for each that it cannot represent."""
        if not (crs and self.crs and len(self.shapes)):
            return self.shapes
        shapes = geometry.project_shapes(self.shapes, self.crs, crs)
        if self.reader_version > 1:
            shapes[geometry.find_discontinuous_shapes(shapes)] = None
        if shapely.is_missing(shapes).all():
            raise UserError(
                f"The coordinates in {self.path} are invalid in its CRS, {self.crs:.40}, or no "
                "feature can be projected to the CRS of the imagery. Save it with the correct CRS.",
                path=self.path,
            )
        return shapes


def _transform_shapes[Shapes: (np.ndarray, shapely.Geometry)](
    shapes: Shapes, transform: Affine
) -> Shapes:
    return shapely.transform(shapes, lambda points: resampling.transform_points(points, transform))


def read_vector_labels(
    paths: Sequence[Path], config: DataConfig, class_codes: Mapping[str, int] | None = None
) -> list[VectorLabels]:
    """Reads vector files, and assigns each class the same code in all of them.

    Args:
        paths: The vector files.
        config: `label_field` is the class column, in which numbers are codes. A name gets its code
            from an entry of `classes` such as `2=forest`, or else from a code column, or else from
            its alphabetical position, counting from 1.
        class_codes: If given, the code of each class. Features of other classes are dropped.

    Raises:
        UserError: If a file is unreadable, or its class column or codes cannot be determined.
    """
    fold = get_fold_function(config.reader_version)
    tables = [read_features(path, config.reader_version) for path in paths]
    feature_classes = _read_feature_classes(tables, config)
    matches = (re.fullmatch(r"(-?\d{1,9})\s*=\s*(.+)", entry) for entry in config.classes)
    declared_codes = {fold(match[2]): int(match[1]) for match in matches if match}
    if class_codes is None:
        class_names = _assign_codes(tables, feature_classes, declared_codes, config)
    else:
        class_names = {code: name for name, code in class_codes.items()}
    unlabeled_code = declared_codes.get("background", 0)
    if unlabeled_code in class_names:
        unlabeled_code = max([*class_names, *declared_codes.values()]) + 1
    metadata = LabelMetadata(unlabeled_code, class_names, colors={})
    inventory = FeatureInventory(is_for_objects=config.objects)
    return [
        _create_labels(table, classes, metadata, inventory, config)
        for table, classes in zip(tables, feature_classes, strict=True)
    ]


def _read_feature_classes(tables: Sequence[FeatureTable], config: DataConfig) -> list[list[str]]:
    """Returns the class of each feature of each table, or '' if it has none."""
    feature_classes = [read_class_column(table, config.label_field) for table in tables]
    if config.reader_version == 1:
        return feature_classes
    # Features in a file without columns default to the class `object`. If other files have a class
    # column, they get no class instead.
    has_class_column = not config.label_field and any(
        table.columns and len(table.shapes) for table in tables
    )
    return [
        ["" if has_class_column and not table.columns else normalize_name(name) for name in classes]
        for table, classes in zip(tables, feature_classes, strict=True)
    ]


def _assign_codes(
    tables: Sequence[FeatureTable],
    feature_classes: Sequence[Sequence[str]],
    declared_codes: Mapping[str, int],
    config: DataConfig,
) -> dict[int, str]:
    """Returns the class name of each code. `declared_codes` has case-folded names as its keys."""
    distinct_names = sorted(set().union(*feature_classes) - {""})
    if all(map(CODE_PATTERN.fullmatch, distinct_names)):
        return {int(name): name for name in distinct_names}
    fold = get_fold_function(config.reader_version)
    name_by_folded_name = {fold(name): name for name in reversed(distinct_names)}
    codes = declared_codes
    if config.reader_version > 1 and name_by_folded_name.keys().isdisjoint(declared_codes):
        folded_classes = [list(map(fold, classes)) for classes in feature_classes]
        column_codes = find_class_codes(tables, folded_classes)
        if declared_codes.get("background") not in column_codes.values():
            codes = column_codes or declared_codes
    unused_codes = (code for code in itertools.count(1) if code not in codes.values())
    return {
        codes[name] if name in codes else next(unused_codes): name_by_folded_name[name]
        for name in sorted(name_by_folded_name)
    }


def _create_labels(
    table: FeatureTable,
    feature_classes: Sequence[str],
    metadata: LabelMetadata,
    inventory: FeatureInventory,
    config: DataConfig,
) -> VectorLabels:
    """Returns the features with a code in rasterization order; counts the rest in `inventory`."""
    fold = get_fold_function(config.reader_version)
    code_by_name = {fold(name): code for code, name in metadata.class_names.items()}
    feature_codes = [code_by_name.get(fold(name)) for name in feature_classes]
    inventory.skipped_counts.update(
        "Feature of a class that the data set omits" if name else "Feature without a class"
        for name, code in zip(feature_classes, feature_codes, strict=True)
        if code is None
    )
    shapes = table.shapes[np.array([code is not None for code in feature_codes], bool)]
    codes = np.array([code for code in feature_codes if code is not None], np.int32)
    is_version_1 = config.reader_version == 1
    is_ordered_by_code = config.label_priority == "code" and not is_version_1
    order = np.argsort(codes if is_ordered_by_code else -shapely.area(shapes), kind="stable")
    return VectorLabels(
        path=table.path,
        shapes=shapes[order],
        codes=codes[order],
        metadata=metadata,
        crs=table.crs,
        priority="last" if is_ordered_by_code or is_version_1 else "smallest",
        inventory=inventory,
        reader_version=config.reader_version,
    )
