"""The files of a dataset are converted to common units and a common pixel size, or rejected."""

import numpy as np
import pytest

from tests import synthetic
from tests.assertions import raises_user_error
from tests.input_contract import add_sentinel2_offset, write_encoded_tiles
from tests.sentinel2 import BANDS, OFFSET_TAGS, SPECTRA, write_image, write_tiles


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    return write_tiles(tmp_path_factory.mktemp("uniform") / "tiles")


@pytest.mark.parametrize(
    ("bands", "scale"),
    [("B08,B02", "4,1"), ("B08,B02", "1,2,3,4"), ("B08,B04,B03,B02", "4,3,2,1")],
)
def test_per_band_scales_are_assigned_to_the_right_bands(tiles, bands, scale):
    """`data.scale` follows `data.bands` if the lengths are equal, and the file order otherwise."""
    scaled, unscaled = (
        synthetic.create_untrained_model(tiles, data__bands=bands, data__scale=value).metadata
        for value in (scale, 1)
    )
    expected = [BANDS.index(band) + 1 for band in bands.split(",")]
    actual = np.divide(scaled.scaling.high, unscaled.scaling.high)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("rescaled_tile_interval", [2, 24])
@pytest.mark.parametrize(("scale", "offset"), [(1, 1000), (1e-4, 0), (10, 0), (0.1, 0)])
def test_mixed_units_are_rejected_unless_overridden(
    tmp_path, rescaled_tile_interval, scale, offset
):
    def write_tile(index, path, values, **options):
        if index % rescaled_tile_interval == 0:
            values = values * scale + offset
        write_image(path, values, "float32", **options)

    root = write_tiles(tmp_path / "tiles", write_tile)
    with raises_user_error("B0", key="data.offset" if offset else "data.scale") as caught:
        synthetic.open_dataset(root)
    assert caught.value.path.parent == root / "images"
    assert len(synthetic.open_dataset(root, scale=1).examples) == 24


def test_files_with_and_without_a_declared_offset_get_common_units(tmp_path):
    def write_tile(index, path, values, **options):
        if index % 2:
            write_image(path, values + 1000, tags=OFFSET_TAGS, **options)
        else:
            write_image(path, values, **options)

    mixed_root = write_tiles(tmp_path / "mixed", write_tile)
    tagged_root = write_encoded_tiles(tmp_path / "tagged", add_sentinel2_offset, tags=OFFSET_TAGS)
    actual, expected = (
        synthetic.create_untrained_model(root).metadata.scaling
        for root in (mixed_root, tagged_root)
    )
    np.testing.assert_allclose(actual.high, expected.high, rtol=1e-4)
    np.testing.assert_allclose(actual.mean, expected.mean, rtol=1e-4)


def test_classes_of_very_different_brightness_are_accepted(tmp_path):
    deep_water, snow = (200, 150, 60, 20), (9000, 8800, 8600, 7000)
    for label, spectrum in enumerate([deep_water, *SPECTRA[1:], snow]):
        for index in range(8):
            values = np.random.default_rng(index).normal(1, 0.05, (8, 8, 4)) * spectrum
            path = tmp_path / f"chips/{label}/{index}.tif"
            synthetic.write_raster(path, values.astype(np.uint16))
    assert len(synthetic.open_dataset(tmp_path / "chips").examples) == 32


def test_mixed_pixel_sizes_are_resampled(tiles, tmp_path):
    def write_tile(index, path, values, **options):
        factor = 1 if index % 3 else 4
        write_image(path, values.repeat(factor, 0).repeat(factor, 1), size=10 / factor, **options)

    root = write_tiles(tmp_path / "mixed", write_tile)
    assert synthetic.open_dataset(root).fingerprint == synthetic.open_dataset(tiles).fingerprint
    assert synthetic.open_dataset(root, pixel_size=20).image_shape == (16, 16)
    with raises_user_error("data.pixel_size=10", key="data.pixel_size"):
        synthetic.open_dataset(root, pixel_size=2.5)
