"""Tests which mask values (codes) become classes, are ignored, or are rejected as ambiguous.

Fill codes are values such as -1 and -9999 that conventionally mean "no label". Reader version 1 is
the legacy behavior.
"""

import re
import unicodedata

import cv2
import numpy as np
import pytest
import rasterio

from msjax.data.config import DataConfig
from msjax.data.labels.class_map import build_class_map
from msjax.data.labels.raster_labels import RasterLabels
from tests import synthetic
from tests.assertions import raises_user_error

MASK_COUNT = 8


def create_masks(codes, dtype=np.uint8, seed=0):
    """Returns masks [N, 32, 32] of square regions. Every code occurs in every mask."""
    generator = np.random.default_rng(seed)
    cells = generator.permuted(np.tile(np.arange(16) % len(codes), (MASK_COUNT, 1)), axis=1)
    return np.array(codes, dtype)[cells.reshape(-1, 4, 4).repeat(8, 1).repeat(8, 2)]


def write_masks(directory, arrays, **profile):
    return [
        RasterLabels(synthetic.write_raster(directory / f"{index}.tif", array, **profile))
        for index, array in enumerate(arrays)
    ]


def read_class_map(masks, **overrides):
    codes_by_mask = {}
    for mask in masks:
        codes = mask.read_codes(mask.raster_metadata, mask.raster_metadata.full_window)
        codes_by_mask[mask] = np.unique(codes).tolist()
    return build_class_map(codes_by_mask, DataConfig(**overrides))


def parse_suggested_overrides(error):
    """Returns the first value that an error message suggests for each key."""
    assignments = re.findall(r"data\.(classes|ignore)=(\S+?)[,.]? ", str(error))
    return dict(reversed(assignments))


def add_outliers(masks, values, index=slice(None)):
    """Sets the first pixels of the masks at `index` to `values`, in place."""
    masks[index, 0, : len(values)] = values
    return masks


def blur_masks(masks):
    return np.stack([cv2.GaussianBlur(mask, (3, 3), 0.9) for mask in masks])


def repeat_as_rgb(masks):
    return masks[..., None].repeat(3, -1)


BINARY_MASKS = {
    "high outlier in each file": lambda: add_outliers(create_masks([0, 255]), [254]),
    "low outlier in one file": lambda: add_outliers(create_masks([0, 255]), [1], 5),
    "low outliers in each file": lambda: add_outliers(create_masks([0, 255]), [1, 2, 3]),
    "anti-aliased": lambda: blur_masks(create_masks([0, 255])),
    "rgb": lambda: repeat_as_rgb(add_outliers(create_masks([0, 255]), [128])),
    "rgb with a color outlier": lambda: add_outliers(
        repeat_as_rgb(create_masks([0, 255])), [[254, 255, 255]]
    ),
    "16-bit": lambda: blur_masks(create_masks([0, 65535], np.uint16)),
    "one file coded 0/1": lambda: np.vstack([create_masks([0, 255]), create_masks([0, 1])[:1]]),
}


@pytest.mark.parametrize(
    ("name", "nodata"),
    [(name, None) for name in BINARY_MASKS]
    + [(name, 0) for name in BINARY_MASKS if name != "rgb with a color outlier"],
)
def test_binary_mask_with_outliers_is_rejected_with_a_working_suggestion(tmp_path, name, nodata):
    arrays = BINARY_MASKS[name]()
    masks, white_code = write_masks(tmp_path, arrays, nodata=nodata), int(arrays.max())
    white_count = (arrays.reshape(*arrays.shape[:3], -1) == white_code).all(-1).sum()
    with raises_user_error(f"{white_code} ({white_count:,} ", key="data.classes") as caught:
        read_class_map(masks)
    overrides = parse_suggested_overrides(caught.value)
    assert read_class_map(masks, **overrides).output_codes == (0, white_code)


def test_anti_aliasing_is_rejected_even_if_255_is_declared_as_nodata(tmp_path):
    masks = write_masks(tmp_path, blur_masks(create_masks([0, 255])), nodata=255)
    with raises_user_error(key="data.classes", path=masks[0].path):
        read_class_map(masks)


@pytest.mark.parametrize("codes", [(0, 127, 255), (0, 85, 170, 255), (64, 128, 255), (-2, -1, 0)])
def test_ambiguous_ignore_code_requires_data_classes_or_data_ignore(tmp_path, codes):
    masks = write_masks(tmp_path, create_masks(codes, np.int16))
    with raises_user_error(key="data.classes", path=masks[0].path):
        read_class_map(masks)
    assert read_class_map(masks, classes=tuple(map(str, codes))).output_codes == codes
    ignore_code = 255 if 255 in codes else -1
    assert set(read_class_map(masks, ignore=ignore_code).output_codes) == set(codes) - {ignore_code}


@pytest.mark.parametrize("codes", [[0, 100, 200], [[200, 0, 0], [0, 200, 0], [0, 0, 200]]])
def test_blended_edges_do_not_become_classes(tmp_path, codes):
    masks = write_masks(tmp_path, blur_masks(create_masks(codes)))
    with raises_user_error(key="data.classes") as caught:
        read_class_map(masks)
    assert len(read_class_map(masks, **parse_suggested_overrides(caught.value)).names) == 3


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ((0, 1, 2, 255), (0, 1, 2)),
        ((10, 30, 80, 100, 255), (10, 30, 80, 100)),
        ((0, 11, 21, 41, 82, 255), (0, 11, 21, 41, 82)),
        *(((0, 1, fill), (0, 1)) for fill in (-1, -100, -9999, -32768, 32767, 65535)),
        ((-1, 0, 255), (0, 255)),
        ((0, 255, 65535), (0, 255)),
        ((0, 65535), (0, 65535)),
        ((-1, 1), (-1, 1)),
        ((-9999, -1, 1), (-1, 1)),
    ],
)
def test_default_rules_ignore_only_fill_codes(tmp_path, codes, expected):
    masks = write_masks(tmp_path, create_masks(codes, np.int32))
    assert read_class_map(masks).output_codes == expected


@pytest.mark.parametrize(
    ("seed", "pattern"), list(enumerate(["points", "noise with a margin", "small objects"] * 2))
)
def test_class_indices_with_255_as_ignore_code_are_accepted(tmp_path, seed, pattern):
    generator = np.random.default_rng(seed)
    class_count = generator.integers(2, 6)
    arrays = generator.integers(0, class_count, (MASK_COUNT, 32, 32), np.uint8)
    if pattern == "points":
        arrays[generator.random(arrays.shape) < 0.98] = 255
    elif pattern == "noise with a margin":
        arrays[:, :8] = 255
    else:
        arrays[:], arrays[:, :8] = 0, 255
        for code in range(1, class_count):
            arrays[code, 12:18, 12:18] = code
    assert read_class_map(write_masks(tmp_path, arrays)).output_codes == tuple(range(class_count))


def test_fill_code_is_a_class_only_if_data_classes_lists_it(tmp_path):
    masks = write_masks(tmp_path, create_masks([-1, 0, 1], np.int16))
    class_map = read_class_map(masks, classes="-1=loss,0=stable,1=gain")
    assert class_map.names == ("loss", "stable", "gain")
    assert read_class_map(masks, classes="dry,water").output_codes == (0, 1)
    assert read_class_map(masks, ignore="9").output_codes == (0, 1)


def test_reader_version_1_has_no_fill_codes_or_ambiguity_checks(tmp_path):
    masks = write_masks(tmp_path / "fill", create_masks([-1, 0, 1], np.int16))
    assert read_class_map(masks, reader_version=1).output_codes == (-1, 0, 1)
    masks = write_masks(tmp_path / "binary", BINARY_MASKS["high outlier in each file"]())
    assert read_class_map(masks, reader_version=1).output_codes == (0, 254)


def test_nodata_tag_of_one_file_does_not_drop_a_class_of_the_others(tmp_path):
    arrays = create_masks([0, 1, 2])
    (tagged_mask,) = write_masks(tmp_path / "tagged", arrays[:1], nodata=0)
    masks = [*write_masks(tmp_path / "untagged", arrays), tagged_mask]
    with raises_user_error(key="data.classes", path=tagged_mask.path):
        read_class_map(masks)
    assert read_class_map(masks, classes="a,b,c").output_codes == (0, 1, 2)
    assert read_class_map(masks, ignore=0).output_codes == (1, 2)


def test_class_tags_must_agree_except_in_unicode_form(tmp_path):
    def read_class_names(*tag_values):
        masks = write_masks(tmp_path, create_masks([0, 1])[:2])
        for mask, tag_value in zip(masks, tag_values, strict=True):
            with rasterio.open(mask.path, "r+") as file:
                file.update_tags(CLASS_0="eau", CLASS_1=tag_value)
        return read_class_map(masks).names

    assert read_class_names(unicodedata.normalize("NFD", "forêt"), "forêt") == ("eau", "forêt")
    with raises_user_error("CLASS_1", "forêt", "urbain", path="1.tif"):
        read_class_names("forêt", "urbain")


def test_rule_lists_255_only_if_it_is_ignored(tmp_path):
    (mask,) = write_masks(tmp_path / "codes", create_masks([0, 1, 255])[:1])
    assert "255" in read_class_map([mask]).rule
    with rasterio.open(mask.path, "r+") as file:
        file.update_tags(CLASS_255="cloud")
    assert "255" not in read_class_map([RasterLabels(mask.path)]).rule
    rgb_masks = write_masks(tmp_path / "rgb", create_masks([[200, 0, 0], [0, 200, 0]])[:1])
    assert "255" not in read_class_map(rgb_masks).rule


def test_class_name_may_contain_a_plus_sign(tmp_path):
    masks = write_masks(tmp_path, create_masks([0, 1, 2]))
    names = read_class_map(masks, classes="water,grass+shrub,urban").names
    assert names == ("water", "grass+shrub", "urban")


@pytest.mark.parametrize(
    ("classes", "value"),
    [("0=dry,1=wet,17=a,17=b", 17), ("0=dry,1=dry", "'dry'"), ("0=dry,one=wet", "'one'")],
)
def test_invalid_data_classes_is_rejected(tmp_path, classes, value):
    masks = write_masks(tmp_path, create_masks([0, 1])[:1])
    with raises_user_error(value, key="data.classes"):
        read_class_map(masks, classes=classes)
