"""Neither test data nor labels leak into the training inputs.

Examples with one `scene_ids` value are treated as dependent, and are kept in one split.
"""

import numpy as np
import pytest
import shapely
from rasterio import Affine

from msjax.data.config import DataConfig, PrepareConfig
from msjax.data.dataset import load_dataset
from msjax.data.dataset_index import build_dataset_index
from msjax.data.splits.overlap import compute_footprint
from msjax.data.splits.stratification import TEST
from tests import synthetic


def has_test_overlap(dataset):
    footprints = np.array(
        [compute_footprint(example.raster.metadata, example.window) for example in dataset.examples]
    )
    is_test = dataset.splits == TEST
    return shapely.union_all(footprints[is_test]).intersects(
        shapely.union_all(footprints[~is_test])
    )


def write_scene(path, size, *, seed=0, left=0, top=0):
    values, _ = synthetic.generate_scene(size, size, seed=seed)
    return synthetic.write_raster(path, values, **synthetic.make_utm_profile(left, top))


@pytest.fixture
def polygons_path(tmp_path):
    shapes = [
        synthetic.make_rectangle(16 * row + 2, 16 * column + 2, 12, 12)
        for row, column in np.ndindex(8, 8)
    ]
    labels = ["water", "forest"] * 32
    return str(synthetic.write_shapes(tmp_path / "plots.gpkg", shapes, label=labels))


@pytest.mark.parametrize("options", [{"objects": True}, {"patch": 8}, {"tile": 16}])
@pytest.mark.parametrize("date_count", [2, 6])
def test_dates_of_one_location_share_a_split(tmp_path, polygons_path, options, date_count):
    for date in range(date_count):
        write_scene(tmp_path / "a" / f"{date}.tif", 128, seed=date, left=date, top=-date)
    dataset = synthetic.open_dataset(tmp_path / "a", labels=polygons_path, **options)
    assert len({example.raster for example in dataset.examples}) == date_count
    assert not has_test_overlap(dataset)


def test_large_object_shares_a_split_with_the_objects_it_covers(tmp_path):
    scene_path = write_scene(tmp_path / "a.tif", 200)
    shapes = [
        synthetic.make_rectangle(10 * row + 3, 10 * column + 3, 4, 4)
        for row, column in np.ndindex(20, 20)
    ]
    shapes.append(synthetic.make_rectangle(20, 20, 70, 70))
    labels = str(
        synthetic.write_shapes(tmp_path / "a.gpkg", shapes, label=["a", "b"] * 200 + ["a"])
    )
    assert not has_test_overlap(
        synthetic.open_dataset(scene_path, labels=labels, objects=True, size=8)
    )


def test_overlapping_chips_share_a_split(tmp_path):
    scene = np.random.default_rng(0).integers(1, 999, (8, 800, 2)).astype(np.uint16)
    for pair in range(24):
        for name, left in (("a", 20 * pair), ("b", 20 * pair + 5)):
            synthetic.write_raster(
                tmp_path / "chips" / f"class{pair % 2}" / f"{pair:02}{name}.tif",
                scene[:, left : left + 8],
                crs="EPSG:32633",
                transform=Affine(10, 0, 10 * left, 0, -10, 0),
            )
    dataset = synthetic.open_dataset(tmp_path / "chips")
    assert len(set(dataset.scene_ids)) == 24
    np.testing.assert_array_equal(dataset.splits[::2], dataset.splits[1::2])


def test_overlap_is_detected_after_contrast_stretch(tmp_path):
    values, mask = synthetic.generate_scene(32, 1000)
    for index, left in enumerate(80 * pair + shift for pair in range(12) for shift in (0, 16)):
        for directory, array in (("images", values), ("masks", mask)):
            synthetic.write_raster(
                tmp_path / "a" / directory / f"{index}.tif",
                array[:, left : left + 32],
                **synthetic.make_utm_profile(left),
            )
    config = DataConfig(path=str(tmp_path / "a"))
    dataset = load_dataset(
        build_dataset_index(config, PrepareConfig(clip="2,98")), config, tmp_path
    )
    assert len(set(dataset.scene_ids)) == 12


def test_groups_in_splits_csv_take_precedence_over_spatial_blocks(tmp_path):
    root = synthetic.write_tiles(tmp_path / "a")
    rows = [f"tile0{index},{index // 2},ID\n" for index in range(10)]
    (root / "splits.csv").write_text("id,group,state\n" + "".join(rows))
    assert len(set(synthetic.open_dataset(root, tile=16, block=16).scene_ids)) == 5


def test_split_directories_define_splits(tmp_path):
    root = synthetic.write_tiles(tmp_path / "a")
    for path in list(root.glob("*/*.tif")):
        directory = path.parent / ("test" if path.stem < "tile03" else "train")
        directory.mkdir(exist_ok=True)
        path.rename(directory / path.name)
    assert np.flatnonzero(synthetic.open_dataset(root).splits == TEST).tolist() == [0, 1, 2]


def test_mask_directory_is_not_read_as_a_band(tmp_path):
    def write_mask_twice(path, mask):
        for directory in ("masks", "labels"):
            synthetic.write_raster(path.parents[1] / directory / path.name, mask)

    root = synthetic.write_tiles(tmp_path / "a", save_mask=write_mask_twice)
    (root / "images").rename(root / "chips")
    assert len(synthetic.open_dataset(root, labels=str(root / "masks")).bands) == 4


def test_label_file_among_band_files_is_not_read_as_a_band(tmp_path):
    values, mask = synthetic.generate_scene(128, 128)
    for name, plane in (("red", values[..., 0]), ("nir", values[..., 3]), ("truth", mask)):
        synthetic.write_raster(tmp_path / "scene" / f"{name}.tif", plane)
    (tmp_path / "other").mkdir()
    labels = f"{tmp_path}/other/../scene/truth.tif"
    assert len(synthetic.open_dataset(tmp_path / "scene", labels=labels).bands) == 2


@pytest.mark.parametrize("classes", ["0=background,1=water,2=forest", "background,water,forest"])
def test_declared_classes_match_polygons_by_name(tmp_path, polygons_path, classes):
    scene_path = write_scene(tmp_path / "a.tif", 128)
    dataset = synthetic.open_dataset(scene_path, labels=polygons_path, classes=classes)
    names = np.array(dataset.classes)[synthetic.assemble_label_map(dataset, (128, 128))]
    # These pixels are outside all polygons, in the first polygon, and in the second.
    assert names[5, [0, 5, 21]].tolist() == ["background", "water", "forest"]
