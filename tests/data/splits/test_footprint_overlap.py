"""Generated splits do not overlap on the ground.

The first two bands of the test scenes store each pixel's row and column, so overlap is measured
from pixel values, independently of the code under test. A site is a set of overlapping rasters, and
a block is a part of a site. Examples with one `scene_ids` value are kept in one split.
"""

import itertools

import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio import Affine, warp

from msjax.data.inspection.checks import run_checks
from msjax.data.splits.overlap import find_overlapping, find_sites
from msjax.data.splits.spatial_blocks import BORDER, divide_units
from msjax.data.splits.stratification import TEST
from tests import synthetic

# Georeferences near the border between two UTM zones, at longitude 180°, and around the pole.
UTM_ZONE_BORDER = {"crs": "EPSG:32633", "transform": Affine(10, 0, 765_000, 0, -10, 4_000_000)}
ANTIMERIDIAN = {"crs": "EPSG:32660", "transform": Affine(10, 0, 819_000, 0, -10, 1_882_000)}
SOUTH_POLE = {"crs": "EPSG:3031", "transform": Affine(10, 0, -485, 0, -10, 485)}
NO_OVERLAPS = {"train and val": 0, "train and test": 0, "val and test": 0}


def generate_coordinate_scene(height, width, seed=0, cell_size=8):
    """Returns an image whose first two bands are the 1-based row and column, and its label mask."""
    values, mask = synthetic.generate_scene(height, width, seed=seed, cell_size=cell_size)
    values[..., :2] = np.dstack(np.indices((height, width))) + 1
    return values, mask


def crop_scene(values, mask, top, left, size, profile=None):
    """Returns the values, the mask and the georeference of a square window."""
    profile = profile or synthetic.make_utm_profile()
    transform = profile["transform"] @ Affine.translation(left, top)
    window = np.s_[top : top + size, left : left + size]
    return values[window], mask[window], profile | {"transform": transform}


def write_georeferenced(path, array, profile, crs=None, resolution=None):
    """Writes `array` with the georeference `profile`, warped to `crs` if that is given."""
    if crs is None:
        return synthetic.write_raster(path, array, **profile)
    planes, (height, width) = np.atleast_3d(array).transpose(2, 0, 1), array.shape[:2]
    bounds = rasterio.transform.array_bounds(height, width, profile["transform"])
    transform, width, height = warp.calculate_default_transform(
        profile["crs"], crs, width, height, *bounds, resolution=resolution
    )
    warped = np.zeros((len(planes), height, width), array.dtype)
    source = {"src_transform": profile["transform"], "src_crs": profile["crs"]}
    warp.reproject(planes, warped, dst_transform=transform, dst_crs=crs, **source)
    return synthetic.write_raster(path, warped.transpose(1, 2, 0), crs=crs, transform=transform)


def write_example(root, name, values, mask, profile, *, label=None, crs=None):
    """Writes a chip in a class directory if it has a `label`, or else an image and its mask."""
    if label is not None:
        write_georeferenced(root / f"class{label}" / f"{name}.tif", values, profile, crs)
    else:
        write_georeferenced(root / "images" / f"{name}.tif", values, profile, crs)
        write_georeferenced(root / "masks" / f"{name}.tif", mask, profile, crs)


def list_pixel_ids(dataset, example_mask):
    """Returns the distinct ids, 10,000 x row + column, of the pixels of the selected examples."""
    indices = np.flatnonzero(example_mask)
    pixels = np.concatenate([dataset.values[index].reshape(-1, 4) for index in indices])
    pixels = pixels[~np.isnan(pixels).any(1)].astype(int)
    return np.unique(10_000 * pixels[:, 0] + pixels[:, 1])


def count_shared_pixels(dataset):
    pixel_ids = [list_pixel_ids(dataset, dataset.splits == split) for split in range(3)]
    return sum(len(np.intersect1d(*pair)) for pair in itertools.combinations(pixel_ids, 2))


@pytest.mark.parametrize(
    ("profile", "crs", "resolution", "options"),
    [
        (UTM_ZONE_BORDER, "EPSG:32634", 10, {}),
        pytest.param(UTM_ZONE_BORDER, "EPSG:32634", 10, {"patch": 4}, marks=pytest.mark.slow),
        (UTM_ZONE_BORDER, "EPSG:4326", None, {}),
        (UTM_ZONE_BORDER, "EPSG:32633", 20, {}),
        (ANTIMERIDIAN, "EPSG:32601", 10, {}),
        pytest.param(SOUTH_POLE, "EPSG:3976", 10, {}, marks=pytest.mark.slow),
    ],
)
def test_one_site_on_two_grids_has_disjoint_splits(tmp_path, profile, crs, resolution, options):
    values, mask = generate_coordinate_scene(96, 96)
    write_georeferenced(tmp_path / "scenes" / "a.tif", values, profile, crs, resolution)
    write_georeferenced(tmp_path / "scenes" / "b.tif", values, profile)
    labels_path = write_georeferenced(tmp_path / "labels.tif", mask, profile)
    dataset = synthetic.open_dataset(tmp_path / "scenes", labels=str(labels_path), **options)
    # Resampling can put one source pixel on both sides of a block's edge, so 2% is tolerated.
    # If the two grids were split independently, over 30% of the pixels would be shared.
    assert count_shared_pixels(dataset) < 0.02 * mask.size
    # The examples still cover over 90% of the scene's 4 x 4 cells, and come from both rasters.
    rows, columns = np.divmod(list_pixel_ids(dataset, dataset.splits >= 0), 10_000)
    assert len(set(zip(rows // 4, columns // 4, strict=True))) > 0.9 * mask.size / 16
    assert {example.name[0] for example in dataset.examples} == {"a", "b"}
    assert run_checks(dataset, {}).shared_footprints == NO_OVERLAPS


@pytest.mark.parametrize(
    ("profile", "crs", "is_classification"),
    [(UTM_ZONE_BORDER, "EPSG:4326", False), (ANTIMERIDIAN, "EPSG:32601", True)],
)
def test_shifted_acquisitions_of_a_site_share_a_split(tmp_path, profile, crs, is_classification):
    for site, date in np.ndindex(6, 3):
        scene = generate_coordinate_scene(200, 64, seed=10 * site + date)
        write_example(
            tmp_path,
            f"{site}_{date}",
            *crop_scene(*scene, 32 * site + date, 34 + 2 * date, 16, profile),
            label=site % 2 if is_classification else None,
            crs=crs if date == 2 else None,
        )
    dataset = synthetic.open_dataset(tmp_path)
    assert count_shared_pixels(dataset) == 0
    assert len(set(dataset.scene_ids)) == 6
    assert len({example.raster.metadata.path for example in dataset.examples}) == 18


# In the second case, the sites of one date share a Landsat product id, which implies a group.
@pytest.mark.parametrize(
    ("site_count", "name_template"), [(1, "{date}"), (2, "LC08_L2SP_008059_2019120{date}_{site}")]
)
def test_too_few_sites_are_divided_into_blocks(tmp_path, site_count, name_template):
    for site, date in np.ndindex(site_count, 5):
        values, mask = generate_coordinate_scene(200, 64)
        values[..., 2] = synthetic.generate_scene(200, 64, seed=date)[0][..., 2]
        name = name_template.format(site=site, date=date)
        write_example(tmp_path, name, *crop_scene(values, mask, 100 * site, 0, 64))
    dataset = synthetic.open_dataset(tmp_path)
    assert count_shared_pixels(dataset) == 0
    assert dataset.label_counts.sum() == site_count * 5 * 64 * 64


@pytest.mark.parametrize(
    ("is_classification", "size", "jitter"),
    [(True, 16, 0), (True, 16, 1), (False, 16, 0), (False, 64, 0)],
)
def test_placeholder_georeference_does_not_merge_scenes(tmp_path, is_classification, size, jitter):
    """Unrelated images with dummy coordinates, equal or `jitter` pixels apart, stay independent."""
    for index in range(16):
        values, mask = synthetic.generate_scene(size, size, seed=index, cell_size=2)
        profile = synthetic.make_utm_profile(jitter * index)
        label = index % 2 if is_classification else None
        write_example(tmp_path, index, values, mask, profile, label=label)
    dataset = synthetic.open_dataset(tmp_path)
    assert (len(dataset.examples), len(set(dataset.scene_ids)), dataset.notes) == (16, 16, ())
    assert run_checks(dataset, {}).shared_footprints is None


@pytest.mark.parametrize(
    ("has_shared_texture", "scene_count", "image_shape"),
    [(False, 6, (32, 32)), (True, 4, (16, 16))],
    ids=["six independent images", "one site divided into four blocks"],
)
def test_small_tiles_with_equal_masks_are_one_site_only_if_texture_correlates(
    tmp_path, has_shared_texture, scene_count, image_shape
):
    generator, mask = np.random.default_rng(0), np.indices((32, 32), np.uint8)[1] % 2
    texture = generator.normal(0, 100, (32, 32, 4))
    for date in range(6):
        values = 1000.0 * (1 + mask[..., None]) + generator.normal(0, 50, texture.shape)
        if has_shared_texture:
            values += texture
        write_example(tmp_path, date, values.astype(np.uint16), mask, synthetic.make_utm_profile())
    dataset = synthetic.open_dataset(tmp_path)
    assert (len(set(dataset.scene_ids)), dataset.image_shape) == (scene_count, image_shape)


@pytest.mark.parametrize("is_classification", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_overlapping_tiles_get_disjoint_blocks(tmp_path, is_classification):
    scene = generate_coordinate_scene(96, 96, cell_size=4)
    offsets = range(0, 81, 8)  # Adjacent 16-pixel tiles overlap by half.
    tile_count = len(offsets) ** 2
    for top, left in itertools.product(offsets, repeat=2):
        values, mask, profile = crop_scene(*scene, top, left, 16)
        label = int(mask[8, 8]) if is_classification else None
        write_example(tmp_path, f"{top}_{left}", values, mask, profile, label=label)
    dataset = synthetic.open_dataset(tmp_path)
    assert count_shared_pixels(dataset) == 0
    assert dataset.image_shape == (16, 16)
    (exclusion,) = dataset.exclusions
    assert (exclusion.count, exclusion.unit) == (tile_count - len(dataset.examples), "examples")
    assert len(dataset.examples) > tile_count / 2
    test_blocks = [
        list_pixel_ids(dataset, dataset.scene_ids == scene_id)
        for scene_id in set(dataset.scene_ids[dataset.splits == TEST])
    ]
    assert len(test_blocks) >= 5
    assert sum(map(len, test_blocks)) == len(np.unique(np.concatenate(test_blocks)))
    # After examples were dropped, the decoded arrays still correspond to `dataset.examples`.
    for index, example in enumerate(dataset.examples):
        np.testing.assert_array_equal(dataset.values[index], example.read_values())
        if not is_classification:
            np.testing.assert_array_equal(dataset.label_codes[index], example.read_label_codes())


def test_user_split_is_preserved_and_overlap_is_counted_despite_different_crs(tmp_path):
    scene = generate_coordinate_scene(16, 200)
    for left, split in [(0, "train"), (40, "train"), (80, "val"), (4, "test"), (120, "test")]:
        crs = "EPSG:4326" if split == "test" else None
        write_example(
            tmp_path / split, left, *crop_scene(*scene, 0, left, 16, UTM_ZONE_BORDER), crs=crs
        )
    dataset = synthetic.open_dataset(tmp_path, tile=32)
    assert np.bincount(dataset.splits).tolist() == [2, 1, 2]
    assert run_checks(dataset, {}).shared_footprints == NO_OVERLAPS | {"train and test": 1}
    (note,) = dataset.notes
    assert note.startswith("1 test examples share a footprint")


@given(st.integers(0, 1000), st.integers(1, 120), st.integers(3, 20))
def test_sites_and_blocks_match_brute_force_reference(seed, count, extent):
    corners = np.random.default_rng(seed).uniform(0, extent, (count, 2))
    footprints = shapely.box(*corners.T, *(corners + 2).T)
    overlaps = (np.abs(corners[:, None] - corners) < 2).all(-1)
    is_reachable = np.linalg.matrix_power(overlaps, count)  # The transitive closure.
    site_ids = find_sites(footprints)
    np.testing.assert_array_equal(site_ids[:, None] == site_ids, is_reachable)
    np.testing.assert_array_equal(
        find_overlapping(footprints[::2], footprints[1::2]), overlaps[::2, 1::2].any(1)
    )
    unit_ids = divide_units(site_ids, np.arange(count), footprints, np.ones((count, 1), bool), 0.3)
    is_retained = unit_ids != BORDER
    overlaps_other_unit = overlaps & (unit_ids[:, None] != unit_ids)
    assert not overlaps_other_unit[np.ix_(is_retained, is_retained)].any()
