"""Generated splits are seeded, stratified, balanced and spatially disjoint."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msjax.data import csv_tables
from msjax.data.raster.window import get_window_slices
from msjax.data.splits.stratification import TEST, stratify_units
from tests import synthetic
from tests.assertions import raises_user_error

INDIAN_PINES = Path(__file__).parents[3] / "configs" / "indian_pines"
FRACTIONS = (0.6, 0.1, 0.3)  # Training, validation and test.


def compute_split_masks(dataset, scene_shape):
    """Returns a mask [3, H, W] of the pixels that each split's examples cover."""
    masks = np.zeros((3, *scene_shape), bool)
    for example, split in zip(dataset.examples, dataset.splits, strict=True):
        masks[split][get_window_slices(example.window)] = True
    return masks


def write_diagonal_mask(path, mask):
    synthetic.write_raster(path, np.eye(len(mask), dtype=np.uint8))


@given(st.lists(st.integers(3, 80), min_size=2, max_size=6), st.integers(0, 9))
def test_each_split_gets_its_fraction_of_each_class(class_sizes, seed):
    label_counts = np.eye(len(class_sizes), dtype=int).repeat(class_sizes, 0)
    splits = stratify_units(label_counts, FRACTIONS, seed)
    for split, fraction in enumerate(FRACTIONS):
        split_counts = label_counts[splits == split].sum(0)
        assert split_counts.min() >= 1
        assert np.abs(split_counts - fraction * np.array(class_sizes)).max() < 1.5


def test_split_is_determined_by_seed(tmp_path):
    root = synthetic.write_chips(tmp_path / "a", count=6)
    first, repeated, reseeded = (
        synthetic.open_dataset(root, split_seed=seed).splits for seed in (1, 1, 2)
    )
    assert (first == repeated).all()
    assert (first != reseeded).any()


def test_class_with_too_few_chips_is_rejected(tmp_path):
    root = synthetic.write_chips(tmp_path / "a", count=2, classes=("forest", "water"))
    with raises_user_error("'forest'", key="data.path"):
        synthetic.open_dataset(root)


def test_patches_of_different_splits_are_disjoint(tmp_path):
    scene_path = Path(shutil.copy(INDIAN_PINES / "scene.tif", tmp_path))
    labels = str(INDIAN_PINES / "labels.tif")
    dataset = synthetic.open_dataset(scene_path, labels=labels, patch=8, stride=4, block=16)
    masks = compute_split_masks(dataset, (145, 145))
    assert masks.any((1, 2)).all()
    assert masks.sum(0).max() == 1


@pytest.mark.parametrize("options", [{}, {"tile": 16, "stride": 8, "block": 40}])
def test_splits_partition_one_scene_and_exclude_rare_class_from_score(tmp_path, options):
    values, mask = synthetic.generate_scene(150, 131)
    mask[2:6, 2:6] = 2  # A rare class of 16 pixels.
    scene_path = synthetic.write_raster(tmp_path / "a.tif", values)
    labels_path = synthetic.write_raster(tmp_path / "labels.tif", mask)
    dataset = synthetic.open_dataset(scene_path, labels=str(labels_path), **options)
    masks = compute_split_masks(dataset, mask.shape)
    assert (masks.sum(0) == 1).all()
    assert masks.mean((1, 2)) == pytest.approx(FRACTIONS, abs=0.07)
    assert dataset.excluded_classes == (2,)
    assert dataset.count_labels("train")[2] == 16


def test_metadata_column_can_be_balanced_or_used_as_group(tmp_path):
    root = synthetic.write_tiles(tmp_path / "a", count=60, side=16, save_mask=write_diagonal_mask)
    # Three cities of 20 tiles, angles with a decimal comma, and two tiles per satellite pass.
    rows = [
        f"tile{index:02};{'ABC'[index // 20]};{index % 20},5;p{index // 2}" for index in range(60)
    ]
    (root / "splits.csv").write_text("\n".join(["ID;City;Angle;Pass", *rows]))
    splits_by_city = synthetic.open_dataset(root, balance="city,angle").splits.reshape(3, 20)
    assert [np.bincount(splits).tolist() for splits in splits_by_city] == [[12, 2, 6]] * 3
    lowest_angle_splits = splits_by_city[:, :7]
    assert abs((lowest_angle_splits == TEST).sum() - 0.3 * lowest_angle_splits.size) < 1
    splits = synthetic.open_dataset(root, group="pass").splits
    np.testing.assert_array_equal(splits[::2], splits[1::2])


@given(st.integers(-(10**9), 10**9), st.sampled_from([",.", ".,", " ,", "\u00a0,", "'."]))
def test_number_with_thousands_separators_is_parsed(hundredths, separators):
    text = f"{hundredths / 100:,.2f}".translate(str.maketrans(",.", separators))
    assert csv_tables.parse_number(text) == hundredths / 100


def test_ambiguous_comma_in_balanced_column_is_rejected(tmp_path):
    root = synthetic.write_tiles(tmp_path / "a", count=5, side=8, save_mask=write_diagonal_mask)
    heights = ["20", "950", "1,200", "2,400", "40"]
    rows = (f"tile0{index};{height}" for index, height in enumerate(heights))
    (root / "splits.csv").write_text("\n".join(["id;height", *rows]))
    with raises_user_error("1,200", key="data.balance"):
        synthetic.open_dataset(root, balance="height")
