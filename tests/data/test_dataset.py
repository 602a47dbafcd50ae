"""Decoding, band matching and scaling of classification chips."""

import shutil

import numpy as np
import pytest

from msjax.data.dataset import find_class_index
from tests import synthetic
from tests.assertions import raises_user_error


@pytest.fixture(scope="module")
def reference_dataset(chips):
    return synthetic.open_dataset(chips)


def read_train_batch(dataset):
    train = dataset.get_split("train", dataset.bands)
    return train.take(np.arange(train.info.example_count))


@pytest.mark.parametrize("band_count", [1, 4, 6, 13, 200])
def test_scaling_maps_training_percentile_to_one(tmp_path, band_count):
    root = synthetic.write_chips(tmp_path / "a", count=5, bands=band_count, signal_band=0)
    dataset = synthetic.open_dataset(root)
    images = read_train_batch(dataset).images
    assert images.shape[1:] == (8, 8, band_count)
    np.testing.assert_allclose(np.percentile(images, 99.9, (0, 1, 2)), 1, rtol=1e-5)
    np.testing.assert_allclose(images.mean((0, 1, 2)), dataset.scaling.mean, rtol=1e-4)
    np.testing.assert_allclose(images.std((0, 1, 2)), dataset.scaling.std, rtol=1e-4)


def test_last_eurosat_band_is_b8a(tmp_path):
    # The band that encodes the class is the brightest, so it has the largest `scaling.high`.
    root = synthetic.write_chips(tmp_path / "a", count=5, bands=13, signal_band=12)
    dataset = synthetic.open_dataset(root, sensor="eurosat")
    assert dataset.bands[np.argmax(dataset.scaling.high)].name == "B8A"


def test_scaling_is_independent_of_test_split(chips, reference_dataset, tmp_path):
    root = shutil.copytree(chips, tmp_path / "a")
    for index in reference_dataset.get_split("test", ()).ids:
        path = root / reference_dataset.examples[index].raster.metadata.path.relative_to(chips)
        synthetic.write_raster(path, (3 * reference_dataset.values[index]).astype(np.uint16))
    modified = synthetic.open_dataset(root)
    assert modified.scaling == reference_dataset.scaling
    assert modified.fingerprint != reference_dataset.fingerprint


def write_calibrated_int16(path, values):
    synthetic.write_raster(path, values.astype(np.int16) - 1000, scale=1e-4, offset=0.1)


def write_reflectance(path, values):
    synthetic.write_raster(path, values / np.float32(10000))


@pytest.mark.parametrize("save", [write_calibrated_int16, write_reflectance])
def test_scaled_images_are_independent_of_units(reference_dataset, tmp_path, save):
    dataset = synthetic.open_dataset(synthetic.write_chips(tmp_path / "a", save=save))
    expected = read_train_batch(reference_dataset).images
    np.testing.assert_allclose(read_train_batch(dataset).images, expected, atol=1e-6)


def test_scaling_neither_quantizes_nor_clips(tmp_path):
    def write_chip(path, values):
        values[0, 0] = {"a": 1000, "b": 1001, "c": 30000, "d": 60000}[path.parent.name]
        synthetic.write_raster(path, values)

    root = synthetic.write_chips(tmp_path / "a", count=4, side=32, classes="abcd", save=write_chip)
    batch = read_train_batch(synthetic.open_dataset(root))
    assert len(np.unique(batch.images[:, 0, 0, 0])) == 4


def test_nodata_encodings_are_equivalent(tmp_path):
    def load_chips(name, fill_value, dtype, nodata):
        def write_chip(path, values):
            values = values.astype(dtype)
            values[:4] = fill_value
            synthetic.write_raster(path, values, nodata=nodata)

        root = synthetic.write_chips(tmp_path / name, count=5, save=write_chip)
        return synthetic.open_dataset(root)

    expected = load_chips("zero", 0, np.uint16, None)
    assert read_train_batch(expected).valid.mean() == 0.5
    assert min(expected.scaling.mean) > 0.4
    for actual in (
        load_chips("tagged", -9999, np.int16, -9999),
        load_chips("nan", np.nan, np.float32, None),
        load_chips("nan and a tag", np.nan, np.float32, -1),
    ):
        assert actual.scaling == expected.scaling
        np.testing.assert_equal(read_train_batch(actual), read_train_batch(expected))


def test_nir_band_tagged_as_alpha_is_read_as_data(tmp_path):
    def write_chip(path, values):
        values = (values % 256).astype(np.uint8)
        values[:4, :, 3] = 0
        synthetic.write_raster(path, values, photometric="RGB", alpha="YES")

    dataset = synthetic.open_dataset(
        synthetic.write_chips(tmp_path / "a", count=5, save=write_chip)
    )
    assert read_train_batch(dataset).valid.all()
    assert dataset.scaling.high == (255,) * 4


def test_channels_are_matched_by_band_descriptions(tmp_path):
    def write_chip(path, values):
        step = -1 if "1_" in path.name else 1  # Reverses the bands of the second class.
        synthetic.write_raster(path, values[..., ::step], descriptions=synthetic.BANDS[::step])

    mixed_root = synthetic.write_chips(tmp_path / "mixed", count=5, save=write_chip)
    ordered_root = synthetic.write_chips(tmp_path / "ordered", count=5)
    expected = synthetic.open_dataset(ordered_root, sensor="naip").fingerprint
    assert synthetic.open_dataset(mixed_root, sensor="naip").fingerprint == expected


def test_system_files_suffixes_and_chip_sizes_do_not_change_fingerprint(tmp_path):
    def write_chip(path, values):
        index = int(path.stem[-2:])
        suffix = (".TIF", ".tiff", " é, copy.tif")[index % 3]
        if index == 3:
            values = values.repeat(2, axis=0)
        synthetic.write_raster(path.with_name(path.stem + suffix), values)
        for name in (".DS_Store", f"._{path.name}", f"{path.name}.aux.xml", "Thumbs.db"):
            path.with_name(name).write_text("<PAMDataset/>")

    actual = synthetic.open_dataset(synthetic.write_chips(tmp_path / "a", count=5, save=write_chip))
    expected = synthetic.open_dataset(synthetic.write_chips(tmp_path / "b", count=5))
    assert actual.fingerprint == expected.fingerprint


def test_chips_in_different_units_are_rejected(chips, tmp_path):
    root = shutil.copytree(chips, tmp_path / "a")
    synthetic.write_raster(root / "<script>" / "outlier.tif", synthetic.sample_uniform(8, 8, 4))
    with raises_user_error("outlier.tif", "unit"):
        synthetic.open_dataset(root)


def test_descriptions_that_only_number_the_channels_are_not_sensor_band_names(tmp_path):
    def write_chip(path, values):
        synthetic.write_raster(path, values, descriptions=[f"b{number}" for number in range(1, 14)])

    root = synthetic.write_chips(tmp_path / "a", count=5, bands=13, signal_band=8, save=write_chip)
    dataset = synthetic.open_dataset(root, sensor="sentinel2")
    assert len(dataset.bands) == 13
    assert dataset.bands[np.argmax(dataset.scaling.high)].name == "B8A"
    assert np.argmax(synthetic.open_dataset(root, bands="B2,B9").scaling.high) == 1


@pytest.mark.parametrize("bands", ["", "red,green,blue"])
def test_transparent_chip_is_excluded_without_changing_bands(tmp_path, bands):
    def write_chip(path, values):
        alpha = np.full((8, 8), 0 if path.stem == "chip0_00" else 255)
        synthetic.write_raster(path, np.dstack([values[..., :3] // 8, alpha]).astype(np.uint8))

    root = synthetic.write_chips(tmp_path / "a", count=6, save=write_chip)
    dataset = synthetic.open_dataset(root, bands=bands)
    assert (len(dataset.bands), len(dataset.examples)) == (3, 3 * 6 - 1)


@pytest.mark.parametrize(
    ("field", "value"),
    [("tile", 4), ("pixel_size", 10.0), ("unscored", "a"), ("test_fraction", 0.9)],
)
def test_invalid_option_for_chips_is_rejected(tmp_path, field, value):
    root = synthetic.write_chips(tmp_path / "a", count=3, classes="ab")
    with raises_user_error(f"data.{field}={value}", key=f"data.{field}"):
        synthetic.open_dataset(root, **{field: value})


def test_class_name_matches_in_either_unicode_form():
    assert find_class_index("FORE\u0302T", ("eau", "for\u00eat"), None, "data.unscored") == 1
    assert find_class_index("for\u00eat", ("eau", "fore\u0302t"), None, "data.unscored") == 1
