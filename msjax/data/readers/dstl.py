"""Reads the Kaggle dataset DSTL Satellite Imagery Feature Detection.

A scene has up to three band files: RGB, multispectral (`_M`) and short-wave infrared (`_A`). Any
subset of them can be read.
"""

import collections
import logging
import operator
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from msjax.core.bands import RGB
from msjax.core.errors import UserError
from msjax.core.sensors import SENSORS
from msjax.data import csv_tables
from msjax.data.config import DataConfig
from msjax.data.example_spec import ExampleSpec
from msjax.data.labels.label_source import LabelMetadata
from msjax.data.labels.vector_files import read_features
from msjax.data.labels.vector_labels import VectorLabels
from msjax.data.raster import resampling
from msjax.data.raster.band_stack import BandStack, BandSubset
from msjax.data.raster.metadata import RasterMetadata
from msjax.data.raster.raster_file import RasterFile
from msjax.data.readers.file_discovery import filter_rasters, find_files

_log = logging.getLogger(__name__)

DOWNLOAD_HINT = (
    "Download three_band, sixteen_band, grid_sizes.csv, and train_wkt_v4.csv or train_geojson_v3 "
    "from the Kaggle competition dstl-satellite-imagery-feature-detection, and extract them."
)
# The classes in the order of their codes, each with the names of its GeoJSON files.
_LAYERS_BY_CLASS = {
    "background": (),
    "buildings": ("L3_RESIDENTIAL_BUILDING", "L3_NON_RESIDENTIAL_BUILDING", "L2_LARGE_BUILDING"),
    "structures": ("L5_MISC_SMALL_STRUCTURE",),
    "road": ("L3_GOOD_ROADS",),
    "track": ("L4_POOR_DIRT_CART_TRACK", "L6_FOOTPATH_TRAIL"),
    "trees": ("L2_WOODLAND", "L3_HEDGEROWS", "L5_GROUP_TREES", "L5_STANDALONE_TREES"),
    "crops": ("L2_CONTOUR_PLOUGHING_CROPLAND", "L6_ROW_CROP"),
    "waterway": ("L3_WATERWAY",),
    "standing water": ("L2_STANDING_WATER",),
    "large vehicle": ("L4_LARGE_VEHICLE",),
    "small vehicle": ("L5_SMALL_VEHICLE", "L6_MOTORBIKE"),
}
_CROPS_CODE = list(_LAYERS_BY_CLASS).index("crops")
_WORLDVIEW_BANDS = [band.name for band in SENSORS["worldview3"][-1]]
# The bands of a file, by the suffix that follows the scene id in its stem.
_BANDS_BY_SUFFIX = {"": list(RGB), "_M": _WORLDVIEW_BANDS[:8], "_A": _WORLDVIEW_BANDS[8:]}
# Pairs of scenes that appear to show the same location, and must be in the same split.
_GROUP_BY_SCENE = {"6110_1_2": "6140_1_2", "6110_3_1": "6140_3_1"}
_STEM_PATTERN = re.compile(r"(?P<scene>\d{4}_\d_\d)(?P<suffix>|_M|_A)")


class _Annotations(NamedTuple):
    """The polygons of one scene, in the competition's normalized coordinates.

    Attributes:
        path: The source file or directory.
        features: The class code and geometry of each feature.
    """

    path: Path
    features: list[tuple[int, shapely.Geometry]]


def list_sources(root: Path, config: DataConfig) -> list[ExampleSpec]:
    """Returns each labeled scene on its finest grid, with RGB from `three_band` if it is present.

    Raises:
        UserError: If there is imagery, but the labels or the grid sizes are missing or invalid.
    """
    files = find_files(root) if root.is_dir() else []
    paths_by_scene = _group_by_scene(files)
    if not paths_by_scene:
        return []
    path_by_name = {path.name.casefold(): path for path in files}
    if wkt_path := path_by_name.get("train_wkt_v4.csv"):
        annotations = _read_wkt_annotations(wkt_path)
    else:
        annotations = _read_geojson_annotations(files, config.reader_version)
    scenes = sorted(paths_by_scene.keys() & annotations.keys())
    grid_sizes_path = path_by_name.get("grid_sizes.csv")
    if not scenes or grid_sizes_path is None:
        missing = "grid_sizes.csv" if scenes else "labels for any of its scenes"
        raise UserError(
            f"data.path: {root} contains no {missing}. {DOWNLOAD_HINT}", key="data.path", path=root
        )
    extents = _read_extents(grid_sizes_path)

    suffixes = _select_suffixes([set(paths_by_scene[scene]) for scene in scenes])
    band_names = [name for suffix in suffixes for name in _BANDS_BY_SUFFIX[suffix]]
    channels = [band_names.index(name) for name in _WORLDVIEW_BANDS if name in band_names]
    examples = []
    for scene in scenes:
        paths = paths_by_scene[scene]
        if not paths.keys() >= set(suffixes):
            continue
        if scene not in extents:
            raise UserError(
                f"{grid_sizes_path} has no Xmax and Ymin for {scene}. Restore the file.",
                path=grid_sizes_path,
            )
        band_files = [RasterFile(paths[suffix], config.read_options) for suffix in suffixes]
        stack = BandStack(band_files, band_names)
        labels = _create_labels(annotations[scene], extents[scene], stack.metadata, config)
        examples.append(
            ExampleSpec(
                name=scene,
                raster=BandSubset(stack, list(channels)),
                label_source=labels,
                group=_GROUP_BY_SCENE.get(scene, scene),
            )
        )
    return examples


def _group_by_scene(files: Sequence[Path]) -> Mapping[str, Mapping[str, Path]]:
    """Returns the band files of each scene, by their key in `_BANDS_BY_SUFFIX`."""
    paths_by_scene: dict[str, dict[str, Path]] = collections.defaultdict(dict)
    for path in filter_rasters(files):
        if match := _STEM_PATTERN.fullmatch(path.stem.upper()):
            paths_by_scene[match["scene"]][match["suffix"]] = path
    return paths_by_scene


def _select_suffixes(scene_suffixes: Sequence[set[str]]) -> list[str]:
    """Returns the band file suffixes that maximize the band count times the scene count."""

    def count_scenes(suffixes: set[str]) -> int:
        return sum(available >= suffixes for available in scene_suffixes)

    def score_suffixes(suffixes: set[str]) -> tuple[int, list[str]]:
        band_count = len({name for suffix in suffixes for name in _BANDS_BY_SUFFIX[suffix]})
        return band_count * count_scenes(suffixes), sorted(suffixes)

    best_suffixes = max([*scene_suffixes, set.intersection(*scene_suffixes)], key=score_suffixes)
    if any(available != best_suffixes for available in scene_suffixes):
        _log.warning(
            "The scenes have different band files. Using the files that %d of %d have in common.",
            count_scenes(best_suffixes),
            len(scene_suffixes),
        )
    return [suffix for suffix in _BANDS_BY_SUFFIX if suffix in best_suffixes]


def _create_labels(
    annotations: _Annotations,
    extent: tuple[float, float],
    image_metadata: RasterMetadata,
    config: DataConfig,
) -> VectorLabels:
    """Returns the polygons in rasterization order, scaled by the competition's formula."""
    height, width = image_metadata.shape
    size = np.array([width, height])

    def scale_points(points: np.ndarray) -> np.ndarray:
        pixel_points = points / extent * size**2 / (size + 1)
        return resampling.transform_points(pixel_points, image_metadata.transform)

    features = [(code, shape) for code, shape in annotations.features if not shape.is_empty]
    features.sort(key=operator.itemgetter(0))
    shapes = shapely.transform(np.array([shape for _, shape in features], object), scale_points)
    parts, feature_indices = shapely.get_parts(shapes, return_index=True)
    codes = np.array([code for code, _ in features], np.int32)[feature_indices]
    if config.label_priority == "smallest" and config.reader_version > 1:
        order = _sort_fields_first(parts, codes)
        parts, codes = parts[order], codes[order]
    metadata = LabelMetadata(
        unlabeled_code=None, class_names=dict(enumerate(_LAYERS_BY_CLASS)), colors={}
    )
    return VectorLabels(annotations.path, parts, codes, metadata, background_code=0)


def _sort_fields_first(parts: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Returns the rasterization order: crop fields, then all other polygons by decreasing area.

    Later polygons overwrite earlier ones. A network of tracks is larger than a field that it
    crosses, so sorting by area alone would let the field overwrite it. A field that is entirely
    inside a larger polygon is ordered by its area.
    """
    field_mask = codes == _CROPS_CODE
    fields, other_parts = parts[field_mask], parts[~field_mask]
    field_indices, other_indices = shapely.STRtree(other_parts).query(fields, "within")
    is_smaller = shapely.area(fields[field_indices]) < shapely.area(other_parts[other_indices])
    field_mask[np.flatnonzero(field_mask)[field_indices[is_smaller]]] = False
    return np.lexsort((-shapely.area(parts), ~field_mask))


def _read_extents(path: Path) -> dict[str, tuple[float, float]]:
    """Returns the Xmax and Ymin of each scene in grid_sizes.csv."""
    extents = {}
    for _, row in csv_tables.read_rows(path, ["xmax", "ymin"]):
        x_max, y_min = csv_tables.parse_number(row["xmax"]), csv_tables.parse_number(row["ymin"])
        # The column of scene ids has no name.
        scene = next(filter(_STEM_PATTERN.fullmatch, row.values()), None)
        if scene and x_max and y_min:
            extents[scene] = (x_max, y_min)
    return extents


def _read_wkt_annotations(path: Path) -> dict[str, _Annotations]:
    valid_codes = {str(code) for code in range(1, len(_LAYERS_BY_CLASS))}
    annotations: dict[str, _Annotations] = {}
    for line_number, row in csv_tables.read_rows(path, ["imageid", "classtype", "multipolygonwkt"]):
        shape = shapely.from_wkt(row["multipolygonwkt"], on_invalid="ignore")
        if shape is None or row["classtype"] not in valid_codes:
            raise UserError(
                f"{path}, line {line_number}: expected a class from 1 to 10 and valid WKT. "
                "Spreadsheets truncate long cells, so restore the original file.",
                path=path,
            )
        scene_annotations = annotations.setdefault(row["imageid"], _Annotations(path, []))
        scene_annotations.features.append((int(row["classtype"]), shape))
    return annotations


def _read_geojson_annotations(
    files: Sequence[Path], reader_version: int
) -> dict[str, _Annotations]:
    code_by_layer = {
        layer: code for code, layers in enumerate(_LAYERS_BY_CLASS.values()) for layer in layers
    }
    annotations: dict[str, _Annotations] = {}
    for path in files:
        directory = path.parent
        if path.suffix.lower() != ".geojson" or not _STEM_PATTERN.fullmatch(directory.name):
            continue
        scene_annotations = annotations.setdefault(directory.name, _Annotations(directory, []))
        layer = path.stem.upper().split("_", 2)[-1]  # As in 007_AGR_L6_ROW_CROP.
        if code := code_by_layer.get(layer):
            shapes = read_features(path, reader_version).shapes
            scene_annotations.features.extend((code, shape) for shape in shapes)
    return annotations
