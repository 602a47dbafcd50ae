"""Duplicate chips get the same scene id, which keeps them in one split."""

import shutil

import numpy as np
import pytest

from msjax.data.splits import duplicates
from tests import synthetic
from tests.assertions import raises_user_error

BRIGHTNESS_TRANSFORMS = [
    lambda values: values,
    lambda values: values + 20,
    lambda values: 0.4 * values,
    lambda values: 255 * (values / 200) ** 0.5,
]


@pytest.mark.parametrize("profile", [{}, synthetic.make_utm_profile()], ids=["none", "placeholder"])
def test_brightness_variants_share_a_scene_id_without_real_coordinates(tmp_path, profile):
    generator = np.random.default_rng(0)
    for index in range(10):
        values = generator.integers(1, 220, (16, 16, 3))
        for variant, transform in enumerate(BRIGHTNESS_TRANSFORMS):
            path = tmp_path / "ab"[index % 2] / f"{index}_{variant}.tif"
            synthetic.write_raster(path, transform(values).clip(0, 255).astype(np.uint8), **profile)
    assert synthetic.open_dataset(tmp_path).scene_ids.tolist() == np.arange(10).repeat(4).tolist()


def test_similar_textures_are_distinct_and_comparison_count_is_linear(tmp_path, monkeypatch):
    generator, (rows, columns) = np.random.default_rng(0), np.indices((16, 16))
    for index in range(40):
        pattern = (rows + columns) % 2 if index % 2 else columns
        values = 100 * pattern[..., None] + generator.integers(1, 20, (16, 16, 3))
        path = tmp_path / "ab"[index % 2] / f"{index}.tif"
        synthetic.write_raster(path, values.astype(np.uint16))
    match_signs, comparison_counts = duplicates._match_signs, []

    def count_comparisons(first, second):
        comparison_counts.append(len(first))
        return match_signs(first, second)

    monkeypatch.setattr(duplicates, "_match_signs", count_comparisons)
    assert len(set(synthetic.open_dataset(tmp_path).scene_ids)) == 40
    assert 0 < sum(comparison_counts) <= duplicates._HASH_TABLE_COUNT * 40


def test_chip_in_two_class_directories_is_rejected(tmp_path):
    root = synthetic.write_chips(tmp_path / "chips", count=4, classes="ab")
    original_path, copy_path = root / "a" / "chip0_01.tif", root / "b" / "renamed.tif"
    shutil.copy(original_path, copy_path)
    with raises_user_error(original_path, path=copy_path):
        synthetic.open_dataset(root)
    # Older studies, which use reader version 1, still accept the conflict.
    assert len(synthetic.open_dataset(root, reader_version=1).examples) == 9
