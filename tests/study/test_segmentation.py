"""A segmentation study, and prediction with its model.

Only the NIR band determines the class. `late` is the late-fusion model. `model_normalized` is the
relative score drop when bands are permuted between examples. `dynamic` is the class-removal attack:
`hidden` is the fraction of the class that it removes, and `kept` the fraction of other pixels that
it preserves. `level` is an attack's budget or a corruption's severity.
"""

import functools

import numpy as np
import pytest
import rasterio

import msjax
from msjax.analysis.conditions import Condition
from msjax.main import main
from msjax.study.results import StudyScores
from msjax.study.workdir import Workdir
from tests import synthetic
from tests.conftest import build_once

# The mask value of each class. Since 255 is a class, nodata in a predicted map is 254.
LABEL_CODES = np.array([0, 255], np.uint8)
TILE_SIDE = 48
SETTINGS = {
    "models": "late",
    "train__batch_size": 4,
    "train__epochs": 10,
    "train__crop": 32,
    "attacks__names": "worst,dynamic",
}


@pytest.fixture(scope="module")
def root_directory(shared_directory):
    """A directory with the tiles in `data`, and their evaluated study in `study`."""

    def write_mask(path, mask):
        synthetic.write_raster(path, LABEL_CODES[mask])

    def run_study(directory):
        synthetic.write_tiles(directory / "data", count=20, side=TILE_SIDE, save_mask=write_mask)
        overrides = synthetic.SMALL_STUDY_OVERRIDES | {"data.path": directory / "data"}
        overrides |= {key.replace("__", "."): value for key, value in SETTINGS.items()}
        stages = ("train", "evaluate")
        msjax.run_study("folder", directory / "study", overrides=overrides, stages=stages)

    return build_once(shared_directory / "segmentation", run_study)


@pytest.fixture
def predict(root_directory, tmp_path):
    def run_prediction(input_path, *flags, output_path=tmp_path / "map.tif"):
        flags = [f"--input={input_path}", f"--output={output_path}", *flags]
        return main(["predict", f"--model={root_directory}/study/models/late-seed0", *flags])

    return run_prediction


def test_every_analysis_scores_by_iou(root_directory):
    read_value = functools.partial(
        synthetic.read_summary_value, root_directory / "study", metric="miou"
    )
    clean = read_value(analysis="clean")
    class_ious = [
        read_value(analysis="clean", metric="class_iou", **{"class": name}) for name in ("0", "255")
    ]
    assert clean == pytest.approx(np.mean(class_ious))
    assert min(clean, read_value(metric="image_miou")) > 0.65
    assert read_value(metric="model_normalized", bands="nir") > 0.35
    assert read_value(metric="model_normalized", bands="rgb") < 0.1
    assert read_value(condition="gaussian_noise", bands="nir", level="5") < clean

    worst = read_value(condition="worst", level="128")
    assert worst <= read_value(condition="pgd", level="128") < clean / 2
    ratio = read_value(metric="miou_ratio", condition="worst", level="128")
    assert ratio == pytest.approx(worst / clean)
    assert read_value(metric="hidden", level="0") == 0
    assert read_value(metric="hidden", level="128") > 0.8
    assert read_value(metric="kept", level="0") == 1 >= read_value(metric="kept", level="128") > 0.8


def test_thumbnails_of_predictions_and_attacks_are_stored(root_directory):
    scores = StudyScores.from_workdir(Workdir(root_directory / "study"))
    tile_shape = (TILE_SIDE, TILE_SIDE)
    # The stored arrays: `pictures` are images, `truths` labels, and `change` perturbations.
    samples = scores.sample_predictions["late"]
    assert samples["pictures"].shape == (4, *tile_shape, 4)
    assert np.mean(samples["predictions"] == samples["truths"]) > 0.7

    examples = {
        condition: arrays
        for condition, arrays in scores.attack_counts["late"].items()
        if "change" in arrays
    }
    assert {condition.name.partition(":")[0] for condition in examples} == {"pgd", "dynamic"}
    for arrays in examples.values():
        assert arrays["pictures"].shape == (2, 2, *tile_shape, 4)
        assert arrays["change"].shape == (2, *tile_shape, 3)
    arrays = examples[Condition("all", "pgd", 128)]
    clean_accuracy, attacked_accuracy = (arrays["predictions"] == arrays["truths"]).mean((1, 2, 3))
    assert clean_accuracy > 0.7 > attacked_accuracy


@pytest.mark.parametrize("shape", [(131, 77), (20, 33)])
def test_map_has_the_georeferencing_of_its_scene_and_the_label_codes(predict, tmp_path, shape):
    values, mask = synthetic.generate_scene(*shape, seed=77)
    values[:3] = 0
    profile = synthetic.make_utm_profile()
    scene_path = synthetic.write_raster(
        tmp_path / "scene.tif", values[..., ::-1], descriptions=synthetic.BANDS[::-1], **profile
    )
    assert predict(scene_path, f"--confidence={tmp_path}/confidence.tif") == 0
    with rasterio.open(tmp_path / "map.tif") as file:
        assert {key: file.profile[key] for key in ("crs", "transform")} == profile
        assert (file.dtypes, file.nodata, file.compression.name) == (("uint8",), 254, "deflate")
        assert file.colormap(1)[0] != file.colormap(1)[255]
        actual = file.read(1)
    confidence = synthetic.read_raster(tmp_path / "confidence.tif")
    assert (actual[:3] == 254).all()
    assert np.isnan(confidence[:3]).all()
    assert (actual[3:] == LABEL_CODES[mask[3:]]).mean() > 0.7
    assert 0.499 < confidence[3:].min() <= confidence[3:].max() <= 1


def test_maps_of_a_tile_directory_equal_direct_predictions(predict, root_directory, tmp_path):
    assert predict(root_directory / "data/images", output_path=tmp_path / "maps") == 0
    model = msjax.load(root_directory / "study/models/late-seed0")
    logits = model(model.read(root_directory / "data/images/tile07.tif")[0])
    actual = synthetic.read_raster(tmp_path / "maps/tile07.tif")
    np.testing.assert_array_equal(actual, LABEL_CODES[logits.argmax(-1)])


def test_failed_prediction_writes_no_file(predict, tmp_path, capsys):
    values = synthetic.generate_scene(1500, 400)[0]
    scene_path = synthetic.write_raster(tmp_path / "scene.tif", values, compress="deflate")
    assert predict(scene_path, output_path=scene_path) == 2
    assert "--output" in capsys.readouterr().err
    assert predict(synthetic.write_raster(tmp_path / "scaled.tif", values / np.float32(1e4))) == 2
    assert "--data-scale" in capsys.readouterr().err
    # Corrupt the middle of the file, so that its header is valid but reading its pixels fails.
    content = bytearray(scene_path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 9000] = bytes(9000)
    scene_path.write_bytes(content)
    assert predict(scene_path) == 2
    assert {path.name for path in tmp_path.iterdir()} == {"scene.tif", "scaled.tif"}
