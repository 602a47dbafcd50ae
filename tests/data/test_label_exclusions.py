"""Every excluded label pixel and vector feature is counted, under the rule that excludes it."""

import re

import numpy as np
import pytest
import shapely

from msjax.data.label_exclusions import list_label_exclusions
from msjax.main import main
from tests import synthetic
from tests.data.vector_data import (
    SQUARE_CLASSES,
    SQUARES,
    project_to_degrees,
    write_geojson,
    write_scene,
)


@pytest.fixture
def scene_path(tmp_path):
    return write_scene(tmp_path / "scene.tif")


@pytest.fixture
def label_path(tmp_path):
    """Writes six usable features, and 1 to 5 features for each of five exclusion rules."""
    outside = [synthetic.make_rectangle(200, 10 * n, 4, 4) for n in range(2)]
    on_nodata = [
        synthetic.make_rectangle(*corner, 2, 2) for corner in ((41, 1), (70, 85), (85, 85))
    ]
    without_class = [synthetic.make_rectangle(30, 40 + 5 * n, 2, 2) for n in range(4)]
    subpixel = [synthetic.make_rectangle(13.6, 40 + 5 * n, 0.3, 0.3) for n in range(5)]
    unprojectable = shapely.box(104.9, -0.1, 105.1, 0.1)  # 90 degrees from the central meridian.
    shapes = project_to_degrees([*SQUARES, *outside, *on_nodata, *without_class, *subpixel])
    classes = ["crop", *SQUARE_CLASSES, *["crop"] * 5, *[None] * 4, *["pond"] * 5]
    path = tmp_path / "a.geojson"
    return write_geojson(path, [unprojectable, *shapes], "OGC:CRS84", label=classes)


def list_feature_exclusions(dataset):
    """Returns the exclusions of features, sorted by count."""
    exclusions = [row for row in list_label_exclusions(dataset) if row.unit == "features"]
    return sorted(exclusions, key=lambda exclusion: exclusion.count)


def assert_exclusions(exclusions, expected):
    """Compares `exclusions` with `expected`, which maps a substring of each rule to its count."""
    assert [exclusion.count for exclusion in exclusions] == list(expected.values())
    for exclusion, keyword in zip(exclusions, expected, strict=True):
        assert keyword in exclusion.rule


def test_ignored_pixels_are_counted_once_by_rule(tmp_path):
    def write_mask(path, mask):
        mask = mask.astype(np.float32)
        mask[0, :3], mask[1, :5], mask[2, :7], mask[3, :2] = -1, 255, 9, np.nan
        synthetic.write_raster(path, mask, nodata=9)

    root = synthetic.write_tiles(tmp_path / "tiles", save_mask=write_mask)
    exclusions = list_label_exclusions(synthetic.open_dataset(root, tile=24, stride=8))
    assert_exclusions(exclusions, {"-1": 30, "9": 70, "255": 50, "NaN": 20})
    assert {exclusion.unit for exclusion in exclusions} == {"pixels"}


@pytest.mark.parametrize("overrides", [{"tile": 16}, {"tile": 16, "size": 8}, {"patch": 4}])
def test_excluded_features_are_counted_by_rule(scene_path, label_path, overrides):
    dataset = synthetic.open_dataset(scene_path, labels=str(label_path), **overrides)
    expected = {"CRS": 1, "outside": 2, "nodata": 3, "class": 4, "'pond'": 5}
    assert_exclusions(list_feature_exclusions(dataset), expected)


def test_overwritten_and_ignored_features_are_counted(tmp_path, scene_path):
    # Together, these two cover SQUARES[0].
    halves = [synthetic.make_rectangle(2 + 4 * n, 3, 4, 8) for n in range(2)]
    ignored_shapes = [synthetic.make_rectangle(12, 40 + 4 * n, 2, 2) for n in range(2)]
    shapes = [*SQUARES, *halves, *ignored_shapes]
    path = write_geojson(tmp_path / "a.geojson", shapes, label=[1, 2] * 3 + [2, 2, -1, -1])
    dataset = synthetic.open_dataset(scene_path, labels=str(path))
    assert dataset.classes == ("1", "2")
    assert_exclusions(list_feature_exclusions(dataset), {"covered": 1, "ignored": 2})


def test_features_without_an_object_chip_are_counted(scene_path, label_path):
    dataset = synthetic.open_dataset(
        scene_path, labels=str(label_path), objects=True, patch=2, block=8
    )
    assert len(dataset.examples) == 6 + 5  # Subpixel features are objects too.
    expected = {"CRS": 1, "outside": 2, "nodata": 3, "class": 4}
    assert_exclusions(list_feature_exclusions(dataset), expected)


def test_features_of_a_file_without_any_tile_are_counted(tmp_path):
    root = tmp_path / "tiles"
    for index in range(10):
        values, _ = synthetic.generate_scene(32, 32, seed=index)
        image_left = 100 * index
        profile = synthetic.make_utm_profile(image_left)
        synthetic.write_raster(root / f"images/{index}.tif", values, **profile)
        shape_left = image_left + 50 if index == 4 else image_left
        shapes = [synthetic.make_rectangle(top, shape_left, 8, 8) for top in (0, 16)]
        write_geojson(root / f"labels/{index}.geojson", shapes, label=SQUARE_CLASSES)
    assert_exclusions(list_feature_exclusions(synthetic.open_dataset(root)), {"outside": 2})


def test_inspect_logs_and_prints_the_exclusions(scene_path, label_path, tmp_path, capsys):
    flags = [f"--config.data.path={scene_path}", f"--config.data.labels={label_path}"]
    assert main(["inspect", "--config=folder", *flags, f"--workdir={tmp_path / 'run'}"]) == 0
    output, log = capsys.readouterr()
    assert sorted(re.findall(r"(\d+) features", log)) == list("12345")
    assert sorted(re.findall(r"(\d+) +features *$", output, re.MULTILINE)) == list("12345")


@pytest.mark.slow
def test_report_lists_exclusions_and_prediction_uses_the_label_codes(scene_path, tmp_path):
    shapes = [*SQUARES, synthetic.make_rectangle(500, 0, 4, 4)]
    columns = {"label": [*SQUARE_CLASSES, "<pond>"], "code": [2253, 40] * 3 + [7]}
    path, workdir = write_geojson(tmp_path / "a.geojson", shapes, **columns), tmp_path / "run"
    overrides = {"models": "early", "analyses": "clean", "seeds": 1, "train__epochs": 1}
    assert synthetic.run_command(scene_path, workdir, data__labels=path, **overrides) == 0
    report = (workdir / "report.html").read_text(encoding="utf-8")
    assert re.search(r"&lt;pond&gt;.*<td>1<.*features", report)
    map_path = tmp_path / "map.tif"
    flags = [f"--model={workdir}/models/early-seed0", f"--input={scene_path}"]
    assert main(["predict", *flags, f"--output={map_path}"]) == 0
    assert set(np.unique(synthetic.read_raster(map_path)[:32])) <= {40, 2253}
