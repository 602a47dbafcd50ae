"""Predicted GeoTIFF maps have the input's grid, and overwrite only maps that msjax wrote."""

import shutil

import numpy as np
import pytest
import rasterio
import safetensors.numpy
import scipy.special

import msjax
from msjax.prediction.geotiff import choose_dtype_and_nodata
from tests import synthetic
from tests.assertions import raises_user_error
from tests.sentinel2 import BANDS, OFFSET_TAGS, create_scene, write_image

LABEL_CODES = np.array([3, 10, 20], np.uint8)


@pytest.fixture(scope="module")
def patch_classifier(tmp_path_factory):
    """A classifier with random weights, for 16 x 16 patches that were cut from a labeled scene."""
    directory = tmp_path_factory.mktemp("patches")
    values, mask = create_scene(192)
    labels_path = synthetic.write_raster(
        directory / "labels.tif", LABEL_CODES[mask], **synthetic.make_utm_profile()
    )
    return synthetic.create_untrained_model(
        write_image(directory / "scene.tif", values),
        is_initialized=True,
        data__labels=labels_path,
        data__patch=16,
        data__block=32,
    )


def predict_confidence(model, input_path, **arguments):
    """Writes STEM_map.tif and STEM_confidence.tif beside the input, and returns the confidence.

    An untrained model may predict one class everywhere, but its confidence depends on the input.
    """
    map_path, confidence_path = msjax.predict_scene(
        model,
        input_path,
        output_path=input_path.with_stem(f"{input_path.stem}_map"),
        confidence_path=input_path.with_stem(f"{input_path.stem}_confidence"),
        **arguments,
    )
    with rasterio.open(input_path) as expected, rasterio.open(map_path) as actual:
        assert (actual.shape, actual.transform) == (expected.shape, expected.transform)
    return synthetic.read_raster(confidence_path)


def test_sentinel2_offset_gives_the_same_map_or_is_rejected(segmenter, scene_path, tmp_path):
    expected = predict_confidence(segmenter, scene_path)
    assert expected.std() > 1e-3
    values = create_scene()[0] + 1000
    tagged_path = write_image(tmp_path / "tagged.tif", values, tags=OFFSET_TAGS)
    np.testing.assert_allclose(predict_confidence(segmenter, tagged_path), expected, atol=1e-5)

    untagged_path = write_image(tmp_path / "untagged.tif", values)
    with raises_user_error("data_offset=-1000", key="data_offset", path=untagged_path):
        msjax.predict_scene(segmenter, untagged_path, output_path=tmp_path / "map.tif")
    assert not (tmp_path / "map.tif").exists()
    actual = predict_confidence(segmenter, untagged_path, data_offset=-1000)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_directory_with_one_scene_in_other_units_is_rejected(segmenter, tmp_path):
    for index in range(6):
        offset = 1000 if index == 4 else 0
        write_image(tmp_path / f"scenes/{index}.tif", create_scene(seed=index)[0] + offset)
    with raises_user_error(key="data_offset", path="4.tif"):
        msjax.predict_scene(segmenter, tmp_path / "scenes", output_path=tmp_path / "maps")
    assert not (tmp_path / "maps").exists()


def test_finer_scene_is_predicted_at_the_model_pixel_size(segmenter, scene_path, tmp_path):
    expected = predict_confidence(segmenter, scene_path).repeat(4, 0).repeat(4, 1)
    values = create_scene()[0].repeat(4, 0).repeat(4, 1)
    values[5, 7], expected[5, 7] = 0, np.nan
    actual = predict_confidence(segmenter, write_image(tmp_path / "fine.tif", values, size=2.5))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_coarser_scene_keeps_its_grid_and_is_rejected_if_too_coarse(segmenter, tmp_path):
    values, _ = create_scene()
    path = write_image(tmp_path / "20m.tif", values[::2, ::2], size=20)
    assert np.isfinite(predict_confidence(segmenter, path)).all()
    path = write_image(tmp_path / "40m.tif", values[::4, ::4], size=40)
    with raises_user_error(key="data_pixel_size", path=path):
        predict_confidence(segmenter, path)


def test_patch_classifier_map_contains_the_training_label_codes(
    patch_classifier, scene_path, tmp_path
):
    confidence = predict_confidence(patch_classifier, scene_path, overlap=0)
    image, _ = patch_classifier.metadata.scaling.apply(create_scene()[0].astype(np.float32))
    patches = image.reshape(6, 16, 6, 16, 4).swapaxes(1, 2).reshape(-1, 16, 16, 4)
    probabilities = scipy.special.softmax(patch_classifier(patches), axis=1)
    expected = np.array(patch_classifier.classes, int)[probabilities.argmax(1)].reshape(6, 6)
    actual = synthetic.read_raster(tmp_path / "scene_map.tif")
    np.testing.assert_array_equal(actual, expected.repeat(16, 0).repeat(16, 1))
    np.testing.assert_allclose(confidence[::16, ::16].ravel(), probabilities.max(1), atol=1e-5)


def test_output_format_must_match_the_suffix(patch_classifier, segmenter, scene_path, tmp_path):
    patch_path = write_image(tmp_path / "patch.tif", create_scene(16)[0])
    msjax.predict_scene(patch_classifier, patch_path, output_path=tmp_path / "patch.csv")
    assert len(synthetic.read_csv_rows(tmp_path / "patch.csv")) == 1
    for model, input_path, name in [
        (patch_classifier, scene_path, "a.csv"),
        (patch_classifier, patch_path, "a.png"),
        (segmenter, scene_path, "a.csv"),
    ]:
        with raises_user_error(key="output_path"):
            msjax.predict_scene(model, input_path, output_path=tmp_path / name)
        assert not (tmp_path / name).exists()


def test_overwritten_map_has_no_stale_sidecars(segmenter, scene_path, tmp_path):
    (map_path,) = msjax.predict_scene(segmenter, scene_path, output_path=tmp_path / "map.tif")
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(map_path, "r+") as dataset:
        dataset.build_overviews([4])
    with rasterio.open(map_path) as dataset:
        dataset.stats()
    assert len(list(tmp_path.glob("map.tif.*"))) == 2
    msjax.predict_scene(segmenter, scene_path, output_path=map_path)
    assert not list(tmp_path.glob("map.tif.*"))


def test_copy_or_other_kind_of_map_is_not_overwritten(segmenter, scene_path, tmp_path):
    predict_confidence(segmenter, scene_path)
    shutil.copy(tmp_path / "scene_map.tif", tmp_path / "edited.tif")
    expected_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for key, name in [
        ("output_path", "edited.tif"),
        ("output_path", "scene_confidence.tif"),
        ("confidence_path", "scene_map.tif"),
    ]:
        arguments = {"output_path": tmp_path / "new.tif", key: tmp_path / name}
        with raises_user_error(key=key, path=name):
            msjax.predict_scene(segmenter, scene_path, **arguments)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == expected_files


@pytest.mark.parametrize(
    ("value", "expected_error"),
    [(np.nan, {"path": "weights.safetensors"}), (3e38, {"key": "model"})],
    ids=["nan_weights", "overflow"],
)
def test_non_finite_model_writes_nothing(
    segmenter_directory, scene_path, tmp_path, value, expected_error
):
    directory = shutil.copytree(segmenter_directory, tmp_path / "model")
    arrays = safetensors.numpy.load_file(directory / "weights.safetensors")
    for name, array in arrays.items():
        if name.endswith("kernel"):
            arrays[name] = np.full_like(array, value)
    safetensors.numpy.save_file(arrays, directory / "weights.safetensors")
    with raises_user_error(**expected_error):
        msjax.predict_scene(directory, scene_path, output_path=tmp_path / "map.tif")
    assert set(tmp_path.iterdir()) == {directory, scene_path}


@pytest.mark.parametrize(
    ("input_template", "output_template"),
    [
        ("{scene}/{band}.tif", "{scene}.tif"),
        ("test_{band}/{band}_{scene}.tif", "test_B02/B02_{scene}.tif"),
    ],
)
def test_band_files_give_the_same_maps_as_multiband_files(
    segmenter, tmp_path, input_template, output_template
):
    expected_by_scene = {}
    for seed, scene in enumerate(("2021.06.01", "2021.06.11")):
        values, mask = create_scene(32, seed)
        stack_path = write_image(tmp_path / f"{seed}.tif", values)
        expected_by_scene[scene] = predict_confidence(segmenter, stack_path)
        for band, plane in zip((*BANDS, "gt"), (*values.transpose(2, 0, 1), mask), strict=True):
            path = tmp_path / "input" / input_template.format(scene=scene, band=band)
            synthetic.write_raster(path, plane.astype(np.uint16), **synthetic.make_utm_profile())
    msjax.predict_scene(
        segmenter,
        tmp_path / "input",
        output_path=tmp_path / "maps",
        confidence_path=tmp_path / "confidence",
    )
    for scene, expected in expected_by_scene.items():
        path = tmp_path / "confidence" / output_template.format(scene=scene)
        np.testing.assert_allclose(synthetic.read_raster(path), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ((0, 1), (np.uint8, 255)),
        ((0, 255), (np.uint8, 254)),
        (range(256), (np.uint16, 65535)),
        ((-1, 2), (np.int16, 32767)),
    ],
)
def test_map_has_the_smallest_dtype_with_an_unused_nodata_value(codes, expected):
    assert choose_dtype_and_nodata(codes) == expected
