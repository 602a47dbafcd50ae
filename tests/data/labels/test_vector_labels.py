"""Vector labels: validation, class names and codes, and rasterization.

A code is the integer pixel value of a class. `reader_version=1` selects the legacy behavior.
"""

import unicodedata

import numpy as np
import pytest
import shapely

from msjax.core.types import IGNORED
from msjax.data.config import DataConfig
from msjax.data.labels.vector_labels import read_vector_labels
from msjax.data.raster.raster_file import RasterFile
from tests import synthetic
from tests.assertions import raises_user_error
from tests.data.vector_data import (
    SCENE_SIZE,
    SQUARE_CLASSES,
    SQUARES,
    project_to_degrees,
    write_geojson,
    write_scene,
)

RING = list(SQUARES[0].exterior.coords)
ALPHABETICAL_CODES = {"crop": 1, "water": 2}  # The default, if no column contains codes.
COLUMN_CODES = {"crop": 40, "water": 0}  # The codes in the tests' attribute columns.


@pytest.fixture
def scene_path(tmp_path):
    return write_scene(tmp_path / "scene.tif")


def create_point(row, column):
    return synthetic.make_rectangle(row, column, 0, 0).envelope.centroid


def rasterize_class_names(scene_path, label_path, **overrides):
    """Returns the class name [H, W] of each pixel, which is empty outside all features."""
    (labels,) = read_vector_labels([label_path], DataConfig(**overrides))
    image_metadata = RasterFile(scene_path).metadata
    labels.check_alignment(image_metadata)
    codes = labels.read_codes(image_metadata, image_metadata.full_window)
    return np.vectorize(lambda code: labels.metadata.class_names.get(code, ""), "O")(codes)


def read_class_codes(label_path, **overrides):
    (labels,) = read_vector_labels([label_path], DataConfig(**overrides))
    return {name: code for code, name in labels.metadata.class_names.items()}


@pytest.mark.parametrize(
    "shape",
    [
        None,
        {"type": "Polygon", "coordinates": []},
        {"type": "Polygon", "coordinates": RING},
        {"type": "Polygon", "coordinates": [RING, [[0, 0], [1], [1, 1], [0, 0]]]},
        {"type": "Polygn", "coordinates": [RING]},
        {"type": "Point", "coordinates": [float("nan"), 1]},
    ],
)
def test_unreadable_geometry_is_rejected(tmp_path, shape):
    path = write_geojson(tmp_path / "a.geojson", [*SQUARES, shape], label=[*SQUARE_CLASSES, "crop"])
    with raises_user_error(path=path):
        read_class_codes(path)
    assert read_class_codes(path, reader_version=1) == ALPHABETICAL_CODES


def test_truncated_shapefile_is_rejected(tmp_path):
    path = synthetic.write_shapes(tmp_path / "a.shp", SQUARES, label=SQUARE_CLASSES)
    path.write_bytes(path.read_bytes()[:-200])
    with raises_user_error(path=path):
        read_class_codes(path)


def test_geojson_entry_that_gdal_skips_is_rejected(tmp_path):
    path = write_geojson(tmp_path / "a.geojson", SQUARES, label=SQUARE_CLASSES)
    path.write_text(path.read_text().replace('"Feature"', '"FEATURE"', 1))
    with raises_user_error(" 5 ", " 6 ", path=path):
        read_class_codes(path)


@pytest.mark.parametrize("bounds", [(104, -1, 106, 1), (-170, -5, -160, 5), (0, 95, 1, 96)])
def test_distant_polygon_labels_no_pixel(tmp_path, scene_path, bounds):
    reference_path = write_geojson(tmp_path / "a.json", SQUARES, label=SQUARE_CLASSES)
    shapes = [*project_to_degrees(SQUARES), shapely.box(*bounds)]
    path = write_geojson(tmp_path / "b.json", shapes, "OGC:CRS84", label=[*SQUARE_CLASSES, "crop"])
    np.testing.assert_array_equal(
        rasterize_class_names(scene_path, path), rasterize_class_names(scene_path, reference_path)
    )


def test_file_with_an_incorrect_crs_is_rejected(tmp_path, scene_path):
    path = write_geojson(tmp_path / "a.geojson", SQUARES, "OGC:CRS84", label=SQUARE_CLASSES)
    with raises_user_error("WGS 84", path=path):
        rasterize_class_names(scene_path, path)


@pytest.mark.parametrize("file_name", ["a.shp", "a.gpkg", "a.geojson"])
def test_sparse_polygons_in_another_crs_are_rasterized(tmp_path, file_name):
    values, _ = synthetic.generate_scene(96, 96)
    scene_path = tmp_path / "scene.tif"
    synthetic.write_raster(scene_path, values, **synthetic.make_utm_profile())
    windows = [(16 * n + 2, 16 * (n * 2 % 6) + 3, 9, 5) for n in range(6)]
    expected = np.full((96, 96), IGNORED)
    for index, (top, left, height, width) in enumerate(windows):
        expected[top : top + height, left : left + width] = 1 - index % 2
    shapes = project_to_degrees([synthetic.make_rectangle(*window) for window in windows])
    columns = {"Cover": ["Water", "crop ", "water", "crop", "Water", "crop"], "size": [7] * 6}
    path = synthetic.write_shapes(tmp_path / file_name, shapes, "EPSG:4326", **columns)
    overrides = {"labels": str(path), "tile": 16}

    dataset = synthetic.open_dataset(scene_path, label_field="cover", **overrides)
    assert dataset.classes == ("crop", "Water")
    np.testing.assert_array_equal(synthetic.assemble_label_map(dataset, (96, 96)), expected)

    dataset = synthetic.open_dataset(scene_path, label_field="size", **overrides)
    assert (dataset.classes, dataset.class_map.output_codes) == (("background", "7"), (0, 7))
    actual = synthetic.assemble_label_map(dataset, (96, 96))
    np.testing.assert_array_equal(actual, expected != IGNORED)

    with raises_user_error("Cover, size", key="data.label_field", path=path):
        synthetic.open_dataset(scene_path, **overrides)


def test_multipart_feature_may_contain_an_entire_class(tmp_path):
    values, mask = synthetic.generate_scene(64, 64, cell_size=8)
    scene_path = tmp_path / "scene.tif"
    synthetic.write_raster(scene_path, values, **synthetic.make_utm_profile())
    shapes = []
    for label in (0, 1):
        corners = np.argwhere(mask[::8, ::8] == label) * 8
        squares = [synthetic.make_rectangle(top, left, 8, 8) for top, left in corners]
        shapes.append(shapely.MultiPolygon(squares))
    path = synthetic.write_shapes(tmp_path / "cover.gpkg", shapes, label=["a", "b"])
    dataset = synthetic.open_dataset(scene_path, labels=str(path), tile=16)
    np.testing.assert_array_equal(synthetic.assemble_label_map(dataset, mask.shape), mask)


def test_each_polygon_becomes_a_chip_with_data_objects(tmp_path):
    values, _ = synthetic.generate_scene(200, 200)
    scene_path = tmp_path / "scene.tif"
    synthetic.write_raster(scene_path, values, **synthetic.make_utm_profile())
    shapes = [synthetic.make_rectangle(20 * n + 5, 20 * n + 7, 8, 4) for n in range(10)]
    path = synthetic.write_shapes(tmp_path / "a.gpkg", shapes, label=["a", "b"] * 5)
    dataset = synthetic.open_dataset(
        scene_path, labels=str(path), objects=True, margin=0.25, block=20
    )
    assert [dataset.read_labels(index) for index in range(10)] == [0, 1] * 5
    np.testing.assert_array_equal(dataset.values[3], values[63:75, 63:75])


def test_unicode_forms_of_a_name_are_one_class(tmp_path, scene_path):
    decomposed = unicodedata.normalize("NFD", "forêt")
    path = write_geojson(tmp_path / "a.geojson", SQUARES, label=["forêt", "eau", decomposed] * 2)
    assert read_class_codes(path) == {"eau": 1, "forêt": 2}
    assert len(read_class_codes(path, reader_version=1)) == 3
    dataset = synthetic.open_dataset(scene_path, labels=str(path), classes=f"3=eau,7={decomposed}")
    assert (dataset.classes, dataset.class_map.output_codes) == (("eau", "forêt"), (3, 7))


@pytest.mark.parametrize(
    "shapes",
    [
        [SQUARES[0], shapely.reverse(shapely.segmentize(SQUARES[0], 20))],
        [SQUARES[0], shapely.transform(SQUARES[0], lambda points: points + 0.01)],
        [SQUARES[0], shapely.MultiPolygon(SQUARES[:2])],
        [shapely.LineString(RING), shapely.LineString(RING)],
        [create_point(5.1, 7.2), create_point(5.9, 7.7)],
    ],
)
def test_conflicting_features_are_rejected(tmp_path, scene_path, shapes):
    path = write_geojson(tmp_path / "a.geojson", shapes, label=["water", "crop"])
    with raises_user_error("water", "crop", key="data.label_priority", path=path):
        rasterize_class_names(scene_path, path)
    assert "water" in rasterize_class_names(scene_path, path, label_priority="code")
    assert {"water", "crop"} & set(rasterize_class_names(scene_path, path, reader_version=1).flat)
    write_geojson(path, shapes, label=["crop", "crop"])
    assert "crop" in rasterize_class_names(scene_path, path)


def test_smaller_shapes_overwrite_larger_shapes(tmp_path, scene_path):
    # The pond feature is larger than the field, because of its second part.
    ponds = [synthetic.make_rectangle(8, 8, 4, 4), synthetic.make_rectangle(40, 0, 50, 90)]
    shapes = {
        "tree": create_point(2.2, 5.9),
        "car": create_point(2.2, 6.1),
        "road": shapely.LineString([create_point(2.5, 0.5), create_point(2.5, 30.5)]),
        "pond": shapely.MultiPolygon(ponds),
        "field": synthetic.make_rectangle(0, 0, 20, 20),
    }
    path = write_geojson(tmp_path / "a.geojson", shapes.values(), label=list(shapes))
    expected = np.full((SCENE_SIZE, SCENE_SIZE), "", object)
    expected[:20, :20], expected[2, :31], expected[2, 5:7] = "field", "road", ("tree", "car")
    expected[8:12, 8:12] = expected[40:90, :90] = "pond"
    np.testing.assert_array_equal(rasterize_class_names(scene_path, path), expected)


@pytest.mark.parametrize(
    ("row_count", "columns", "overrides", "expected"),
    [
        (6, {"fid_1": range(6), "lc": [0, 40] * 3}, {}, COLUMN_CODES),
        (6, {"year": [2019, 2020] * 3, "code": ["0", "40"] * 3}, {}, COLUMN_CODES),
        (6, {"lc": [0, 40, None, 40, 0, 40]}, {}, COLUMN_CODES),
        (2, {"OBJECTID": [1, 2], "Classvalue": [0, 40]}, {}, COLUMN_CODES),
        (2, {"OBJECTID": [1, 2]}, {}, ALPHABETICAL_CODES),
        (6, {"code": [0, 40, 0, 40, 40, 0]}, {}, ALPHABETICAL_CODES),
        (6, {"code": [7] * 6}, {}, ALPHABETICAL_CODES),
        (6, {"code": [0, 40] * 3}, {"reader_version": 1}, ALPHABETICAL_CODES),
        (6, {"code": [0, 40] * 3}, {"classes": "5=water,6=crop"}, {"water": 5, "crop": 6}),
    ],
)
def test_codes_come_from_a_matching_column(tmp_path, row_count, columns, overrides, expected):
    shapes = SQUARES[:row_count]
    path = write_geojson(tmp_path / "a.geojson", shapes, label=SQUARE_CLASSES, **columns)
    assert read_class_codes(path, **overrides) == expected


def test_conflicting_code_columns_are_rejected(tmp_path):
    columns = {"code_a": [1, 2] * 3, "code_b": [4, 3] * 3}
    path = write_geojson(tmp_path / "a.geojson", SQUARES, label=SQUARE_CLASSES, **columns)
    with raises_user_error(*columns, "1=water,2=crop", key="data.classes", path=path):
        read_class_codes(path)


def test_row_ids_that_repeat_across_files_are_not_codes(tmp_path):
    paths = [
        write_geojson(tmp_path / f"{index}.geojson", SQUARES[:2], label=SQUARE_CLASSES, row=[5, 6])
        for index in range(3)
    ]
    paths.append(write_geojson(tmp_path / "no_properties.geojson", SQUARES[:1]))
    labels = read_vector_labels(paths, DataConfig())
    assert labels[0].metadata.class_names == {1: "crop", 2: "water"}


def test_background_is_not_inferred_if_another_class_is_outside_the_image(tmp_path, scene_path):
    shapes = [*SQUARES, synthetic.make_rectangle(500, 500, 8, 8)]
    path = write_geojson(tmp_path / "a.geojson", shapes, label=["crop"] * 6 + ["water"])
    with raises_user_error(key="data.classes", path=path):
        synthetic.open_dataset(scene_path, labels=str(path))
    dataset = synthetic.open_dataset(scene_path, labels=str(path), classes="0=background,1=crop")
    assert dataset.classes == ("background", "crop")
