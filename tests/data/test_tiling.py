"""Tiles cover a scene, each pixel is scored in one tile, and unlabeled regions are skipped."""

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st

import msjax
from msjax.data.config import DataConfig, PrepareConfig
from msjax.data.dataset_index import build_dataset_index
from msjax.data.example_spec import ExampleSpec
from msjax.data.tiling import compute_spans
from tests import synthetic
from tests.assertions import raises_user_error


@given(st.integers(1, 200), st.integers(1, 64), st.integers(0, 63))
def test_evaluation_ranges_partition_the_axis(length, size, overlap):
    spans = compute_spans(0, length, size, max(size - overlap, 1))
    ranges = [range(span.evaluation_start, span.evaluation_stop) for span in spans]
    assert [pixel for pixels in ranges for pixel in pixels] == list(range(length))
    for span in spans:
        assert span.start <= span.evaluation_start
        assert span.evaluation_stop <= span.start + size <= max(length, size)


def test_overlapping_tiles_score_each_pixel_once(tmp_path):
    root = synthetic.write_tiles(tmp_path / "a", count=3, side=75)
    (root / "splits.csv").write_text("id,split\ntile00,train\ntile01,val\ntile02,test\n")
    dataset = synthetic.open_dataset(root, tile=64, stride=32)
    test = dataset.get_split("test", dataset.bands)
    assert test.info.example_count == 4
    result = msjax.evaluate(lambda images: images[..., 2:], test)
    assert result.confusion.sum() == dataset.count_labels("test").sum() == 75 * 75


def test_images_of_mixed_sizes_are_tiled_or_padded_within_one_split(tmp_path):
    root = synthetic.write_tiles(tmp_path / "a")
    for name, shape in (("large", (70, 50)), ("small", (20, 9))):
        values, mask = synthetic.generate_scene(*shape, seed=99)
        synthetic.write_raster(root / "images" / f"{name}.tif", values)
        synthetic.write_raster(root / "masks" / f"{name}.tif", mask)
    dataset = synthetic.open_dataset(root)
    assert dataset.image_shape == (32, 32)
    assert dataset.label_counts.sum() == 10 * 32 * 32 + 70 * 50 + 20 * 9
    is_from_large_image = ["large" in example.name for example in dataset.examples]
    assert len(set(dataset.splits[is_from_large_image])) == 1


@pytest.mark.parametrize(
    ("options", "key"), [({"stride": 17}, "data.stride"), ({"block": 15}, "data.block")]
)
def test_stride_or_block_inconsistent_with_tile_size_is_rejected(tmp_path, options, key):
    root = synthetic.write_tiles(tmp_path / "a", count=2)
    with raises_user_error(16, *options.values(), key=key):
        synthetic.open_dataset(root, tile=16, **options)


def test_stride_above_the_short_side_of_a_non_square_tile_is_rejected(tmp_path):
    for index, height in enumerate([16] * 11 + [80]):
        values, mask = synthetic.generate_scene(height, 64, seed=index)
        synthetic.write_raster(tmp_path / "images" / f"{index}.tif", values)
        synthetic.write_raster(tmp_path / "masks" / f"{index}.tif", mask.astype(np.uint8))
    with raises_user_error(16, 32, key="data.stride"):
        synthetic.open_dataset(tmp_path, stride=32)


@pytest.mark.parametrize(
    ("suffix", "options"),
    [("gpkg", {}), ("gpkg", {"patch": 6}), ("gpkg", {"objects": True}), ("tif", {})],
)
def test_label_reads_are_proportional_to_labeled_area(tmp_path, monkeypatch, suffix, options):
    size = 10_980 if suffix == "gpkg" else 2048
    profile = {"dtype": "uint16", "tiled": True, "sparse_ok": True, **synthetic.make_utm_profile()}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", size, size, 4, **profile) as scene:
        values, _ = synthetic.generate_scene(256, 256)
        scene.write(values.transpose(2, 0, 1), window=((0, 256), (0, 256)))
    corners = [(48 * (index // 4), 48 * (index % 4)) for index in range(12)]
    labels_path = tmp_path / f"labels.{suffix}"
    if suffix == "gpkg":
        shapes = [synthetic.make_rectangle(*corner, 6, 6) for corner in corners]
        synthetic.write_shapes(labels_path, shapes, label=["a", "b"] * 6)
    else:
        mask = np.full((size, size), 255, np.uint8)
        for index, (top, left) in enumerate(corners):
            mask[top : top + 6, left : left + 6] = 1 + index % 2
        synthetic.write_raster(labels_path, mask, **synthetic.make_utm_profile())
    read_label_codes, read_areas = ExampleSpec.read_label_codes, []

    def record_read(example):
        read_areas.append(example.window.area)
        return read_label_codes(example)

    monkeypatch.setattr(ExampleSpec, "read_label_codes", record_read)
    dataset = synthetic.open_dataset(tmp_path / "a.tif", labels=str(labels_path), **options)
    # Each class has six squares of 6 x 6 pixels.
    expected_count = 6 * 36 if dataset.task.is_segmentation else 6
    assert dataset.label_counts.sum(0).tolist() == [expected_count] * 2
    indexing_area = size**2 if suffix == "tif" else 0  # A raster must be scanned once.
    # The allowance of 500,000 pixels is far below the area of either scene.
    assert sum(read_areas) < indexing_area + 500_000


@given(
    seed=st.integers(0, 1000),
    is_vector=st.booleans(),
    class_count=st.integers(1, 2),
    size=st.integers(5, 20),
)
def test_label_index_selects_the_same_tiles_as_a_full_scan(
    tmp_path_factory, seed, is_vector, class_count, size
):
    generator, (scene_height, scene_width) = np.random.default_rng(seed), (90, 101)
    mask, shapes = np.zeros((scene_height, scene_width), np.uint8), []
    for index, (top, left) in enumerate(generator.integers(0, 80, (4, 2))):
        left, (height, width) = 25 * index + left % 15, generator.integers(1, 11, 2)
        mask[top : top + height, left : left + width] = 1 + index % class_count
        shapes.append(synthetic.make_rectangle(top, left, height, width))
    directory, profile = tmp_path_factory.mktemp("scene"), synthetic.make_utm_profile()
    scene_path = synthetic.write_raster(directory / "a.tif", np.ones_like(mask), **profile)
    if is_vector:
        names = ["ab"[index % class_count] for index in range(4)]
        labels_path = synthetic.write_shapes(directory / "b.gpkg", shapes, label=names)
    else:
        labels_path = synthetic.write_raster(directory / "b.tif", mask, nodata=0, **profile)
    config = DataConfig(path=str(scene_path), labels=str(labels_path), tile=size)
    examples = build_dataset_index(config, PrepareConfig()).examples
    expected = [
        (top, left)
        for top in range(0, scene_height, size)
        for left in range(0, scene_width, size)
        # With one class, the rest of the scene is the background class.
        if class_count == 1 or mask[top : top + size, left : left + size].any()
    ]
    assert [(example.window.top, example.window.left) for example in examples] == expected
