"""Tests which files of a directory are read as scenes, stacked as bands, or ignored.

A band file contains one band of a scene. A categorical raster has few distinct values, as labels
do. `read_training_pixel` and `read_model_pixels` return one pixel by band name.
"""

import numpy as np
import pytest

from msjax.data.config import ReadOptions
from msjax.data.readers.scenes import find_input_rasters
from tests.assertions import raises_user_error
from tests.pixel_readers import list_training_examples, read_model_pixels, read_training_pixel
from tests.products import write_categorical_band, write_continuous_band
from tests.synthetic import create_model_metadata, generate_scene, write_raster


@pytest.mark.parametrize("template", ["{scene}/{band}.tif", "{scene}_{band}_10m.tif"])
def test_band_files_are_stacked_per_scene(tmp_path, template):
    expected = [{"red": 100, "nir": 200}, {"red": 300, "nir": 400}]
    for index, pixel in enumerate(expected):
        for band, value in pixel.items():
            path = tmp_path / template.format(scene=f"site{index}", band=band)
            write_continuous_band(path, value, left=50 * index)
    model_metadata = create_model_metadata(((0, 1),), bands=("red", "nir"))
    assert read_model_pixels(tmp_path, model_metadata) == expected
    examples, bands = list_training_examples(tmp_path)
    assert [example.label for example in examples] == [None, None]
    assert len(bands) == 2


def test_band_files_in_class_directories_are_stacked_per_chip(tmp_path):
    for index in range(4):
        for band in ("B04", "B08"):
            path = tmp_path / f"class{index % 2}" / f"chip{index}_{band}.tif"
            write_continuous_band(path, left=50 * index)
    examples, bands = list_training_examples(tmp_path)
    assert [example.label for example in examples] == ["class0", "class0", "class1", "class1"]
    assert len(bands) == 2


@pytest.mark.parametrize("template", ["site_{}.tif", "{}/site.tif"], ids=["files", "directories"])
@pytest.mark.parametrize("name", ["labels_2020", "landcover", "survey", "green_areas"])
@pytest.mark.parametrize("band_names", [("B2", "B3"), ("x", "y"), ("1", "2")])
def test_categorical_raster_is_never_an_input(tmp_path, template, name, band_names):
    root, has_band_directories = tmp_path / "a", "/" in template
    expected = dict(zip(band_names, (100, 200), strict=True))
    for band, value in expected.items():
        write_continuous_band(root / template.format(band), value)
    categorical_path = write_categorical_band(root / template.format(name))
    mask_path = write_categorical_band(tmp_path / "masks" / "site.tif")
    labels = str(mask_path.parent if has_band_directories else mask_path)

    if name in ("survey", "green_areas"):  # These names do not identify labels.
        with raises_user_error(key="data.bands", path=categorical_path):
            read_training_pixel(root, labels=labels)
    else:
        assert read_training_pixel(root, labels=labels) == expected
    assert read_training_pixel(root, labels=labels, bands=band_names) == expected
    with raises_user_error(key="data.bands"):
        read_training_pixel(root, labels=labels, bands="red,green,blue")
    if not has_band_directories:
        two_band_model = create_model_metadata(((0, 1),), bands=band_names)
        assert read_model_pixels(root, two_band_model) == [expected]
        three_band_model = create_model_metadata(((0, 1, 2),), bands=(*band_names, "z"))
        with raises_user_error(key="bands"):
            read_model_pixels(root, three_band_model)


def test_categorical_raster_next_to_a_scene_is_not_a_scene(tmp_path):
    write_raster(tmp_path / "a" / "scene.tif", generate_scene(12, 12)[0])
    write_categorical_band(tmp_path / "a" / "survey.tif")
    write_continuous_band(tmp_path / "b" / "scene.tif")
    write_categorical_band(tmp_path / "b" / "scene_labels.tif")
    for name in ("a", "b"):
        rasters = find_input_rasters([tmp_path / name], ReadOptions(), stack=False)
        assert [raster.metadata.path.name for raster in rasters] == ["scene.tif"]


def test_png_class_among_geotiff_classes_is_rejected_but_previews_are_ignored(tmp_path):
    pixels = np.ones((4, 4), np.uint8)
    for name in ("forest", "water"):
        write_continuous_band(tmp_path / name / f"{name}1.tif")
        write_raster(tmp_path / "figures" / f"{name}1.png", pixels, driver="PNG")
    examples, _ = list_training_examples(tmp_path)
    assert len(examples) == 2
    write_raster(tmp_path / "urban" / "urban1.png", pixels, driver="PNG")
    with raises_user_error("urban1.png"):
        list_training_examples(tmp_path)


def test_elevation_must_be_named_but_radar_is_a_default_input(tmp_path):
    expected = {"B04": 100, "VV": 200, "dem": 300}
    for name, value in expected.items():
        write_continuous_band(tmp_path / f"{name}.tif", value)
    with raises_user_error("data.bands=B04,VV", key="data.bands", path="dem.tif"):
        read_training_pixel(tmp_path)
    assert read_training_pixel(tmp_path, sensor="sentinel2", bands="red,VV,dem") == expected
