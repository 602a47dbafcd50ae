"""Label rasters: their encodings, ignored pixels, and alignment with the imagery."""

import numpy as np
import pytest
import rasterio
from rasterio import warp

from msjax.core.types import IGNORED
from msjax.data.labels import raster_labels
from msjax.data.raster import io
from tests import synthetic
from tests.assertions import raises_user_error

COLORS = np.array([[0, 0, 255], [0, 200, 0], [255, 255, 255]], np.uint8)


def make_mask_writer(codes, dtype=np.uint8, **profile):
    """Returns a function that writes a mask of class indices as `codes`."""
    return lambda path, mask: synthetic.write_raster(path, np.array(codes, dtype)[mask], **profile)


def write_palette_mask(path, mask):
    with rasterio.open(synthetic.write_raster(path, mask), "r+") as file:
        file.write_colormap(1, dict(enumerate(map(tuple, COLORS))))


def write_rgb_mask(path, mask):
    synthetic.write_raster(path.with_name(f"{path.stem}_mask.PNG"), COLORS[mask], driver="PNG")


@pytest.mark.parametrize(
    ("write_mask", "expected_codes", "expected_colors"),
    [
        (make_mask_writer([0, 255]), (0, 255), ()),
        (make_mask_writer([0, 255], nodata=255), (0, 255), ()),
        (make_mask_writer([0, 1], nodata=0), (0, 1), ()),
        (make_mask_writer([np.nan, 1], np.float32, nodata=np.nan), (-32768, 1), ()),
        (make_mask_writer([2, 5, 6, 65]), (2, 5, 6, 65), ()),
        (make_mask_writer([-3, 1000, 70000], np.float32), (-3, 1000, 70000), ()),
        (make_mask_writer([[0] * 3, [255] * 3]), (0, 255), ()),
        (write_palette_mask, (0, 1, 2), ("#0000ff", "#00c800", "#ffffff")),
    ],
)
def test_classes_keep_the_codes_of_the_masks(tmp_path, write_mask, expected_codes, expected_colors):
    class_count = len(expected_codes)
    root = synthetic.write_tiles(tmp_path / "tiles", classes=class_count, save_mask=write_mask)
    dataset = synthetic.open_dataset(root)
    assert dataset.class_map.output_codes == expected_codes
    assert dataset.class_map.colors == expected_colors
    _, expected_labels = synthetic.generate_scene(32, 32, classes=class_count, seed=3)
    np.testing.assert_array_equal(dataset.read_labels(3), expected_labels)


def test_rgb_colors_are_classes(tmp_path):
    root = synthetic.write_tiles(tmp_path / "tiles", classes=3, save_mask=write_rgb_mask)
    dataset = synthetic.open_dataset(root, classes="#0000ff=water,#00C800=grass,#ffffff=roof")
    _, mask = synthetic.generate_scene(32, 32, classes=3)
    actual_names = np.array(dataset.classes)[dataset.read_labels(0)]
    np.testing.assert_array_equal(actual_names, np.array(["water", "grass", "roof"])[mask])
    assert set(synthetic.open_dataset(root).classes) == {"#0000ff", "#00c800", "#ffffff"}


@pytest.mark.parametrize(
    ("write_mask", "overrides", "expected_codes"),
    [
        (make_mask_writer([0, 1, 255]), {}, (0, 1)),
        (make_mask_writer([0, 1, 2], nodata=0), {}, (1, 2)),
        (make_mask_writer([0, 1, np.nan], np.float32), {}, (0, 1)),
        (make_mask_writer([0, 1, np.nan], np.float32, nodata=np.nan), {"ignore": "9"}, (0, 1)),
        (make_mask_writer([0, 255, -9999], np.int16, nodata=-9999), {}, (0, 255)),
        (make_mask_writer([0, 1, 255]), {"ignore": "1"}, (0, 255)),
    ],
)
def test_ignored_codes_are_not_counted(tmp_path, write_mask, overrides, expected_codes):
    root = synthetic.write_tiles(tmp_path / "tiles", classes=3, save_mask=write_mask)
    dataset = synthetic.open_dataset(root, **overrides)
    assert dataset.class_map.output_codes == expected_codes
    labeled_count = sum((dataset.read_labels(index) != IGNORED).sum() for index in range(10))
    assert dataset.label_counts.sum() == labeled_count < 10 * 32 * 32


def test_labels_at_nodata_pixels_are_not_counted(tmp_path):
    root = synthetic.write_tiles(tmp_path / "tiles")
    values, mask = synthetic.generate_scene(32, 32)
    values[:8], mask[:8] = 0, 9
    synthetic.write_raster(root / "images" / "tile00.tif", values)
    synthetic.write_raster(root / "masks" / "tile00.tif", mask)
    dataset = synthetic.open_dataset(root)
    assert dataset.classes == ("0", "1")
    assert dataset.label_counts[0].sum() == 24 * 32


@pytest.mark.parametrize(
    ("mask", "value", "key"),
    [
        pytest.param(np.eye(32, dtype=np.uint8) * 177, " 177", "data.classes", id="undeclared"),
        pytest.param(np.full((32, 32), 0.5, np.float32), 0.5, None, id="fractional"),
        pytest.param(np.zeros((30, 32), np.uint8), (30, 32), None, id="shape"),
    ],
)
def test_invalid_mask_is_rejected(tmp_path, mask, value, key):
    root = synthetic.write_tiles(tmp_path / "tiles")
    mask_path = synthetic.write_raster(root / "masks" / "tile04.tif", mask)
    with raises_user_error(value, key=key, path=mask_path):
        synthetic.open_dataset(root, classes="ground,tree")


def write_scene(path):
    """Writes a georeferenced scene, and returns its mask."""
    values, mask = synthetic.generate_scene(96, 96, classes=3, cell_size=8)
    synthetic.write_raster(path, values, **synthetic.make_utm_profile())
    return mask


def read_label_map(scene_path, label_path, shape):
    dataset = synthetic.open_dataset(scene_path, labels=str(label_path), tile=16)
    return synthetic.assemble_label_map(dataset, shape)


def test_shifted_labels_of_the_same_shape_are_aligned_by_georeferencing(tmp_path):
    scene_path, label_path = tmp_path / "scene.tif", tmp_path / "labels.tif"
    mask = write_scene(scene_path)
    synthetic.write_raster(label_path, np.roll(mask, -10, 1), **synthetic.make_utm_profile(left=10))
    actual = read_label_map(scene_path, label_path, mask.shape)
    np.testing.assert_array_equal(actual[:, 10:], mask[:, 10:])
    assert (actual[:, :10] == IGNORED).all()


def test_labels_that_do_not_overlap_the_scene_are_rejected(tmp_path):
    scene_path, label_path = tmp_path / "scene.tif", tmp_path / "labels.tif"
    mask = write_scene(scene_path)
    synthetic.write_raster(label_path, mask, **synthetic.make_utm_profile(left=500))
    with raises_user_error(scene_path, path=label_path):
        read_label_map(scene_path, label_path, mask.shape)


def test_labels_in_another_crs_are_reprojected(tmp_path):
    scene_path, label_path = tmp_path / "scene.tif", tmp_path / "labels.tif"
    mask = write_scene(scene_path)
    source_grid = {f"src_{key}": value for key, value in synthetic.make_utm_profile().items()}
    (warped_mask,), transform = warp.reproject(
        mask, **source_grid, dst_crs="EPSG:4326", dst_resolution=2e-5, dst_nodata=255
    )
    synthetic.write_raster(label_path, warped_mask, crs="EPSG:4326", transform=transform)
    assert (read_label_map(scene_path, label_path, mask.shape) == mask).mean() > 0.995


def test_labels_finer_than_the_imagery_are_read_in_chunks(tmp_path, monkeypatch):
    scene_path, label_path = tmp_path / "scene.tif", tmp_path / "labels.tif"
    values, mask = synthetic.generate_scene(64, 64, cell_size=4)
    synthetic.write_raster(scene_path, values, **synthetic.make_utm_profile())
    fine_mask = mask.repeat(5, 0).repeat(5, 1)
    synthetic.write_raster(label_path, fine_mask, **synthetic.make_utm_profile(pixel_size=2))
    monkeypatch.setattr(raster_labels, "_PIXELS_PER_READ", 2**10)
    monkeypatch.setattr(io, "MAX_READ_VALUES", 2**15)
    np.testing.assert_array_equal(read_label_map(scene_path, label_path, mask.shape), mask)
