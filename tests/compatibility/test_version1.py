"""Studies and models of format version 1 still open, resume and give the same predictions.

The fixture `commands` extracts them from version1.tar.xz, which write_version1.py wrote with msjax
at commit bfbe638.
"""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import msjax
from msjax.main import main
from tests import synthetic
from tests.compatibility.archive import read_scores, run_study

FINISHED_STUDIES = ("classifier", "segmenter", "selector", "imported", "prepared")


def read_weight_files(workdir):
    return {path: path.read_bytes() for path in Path(workdir).glob("models/**/*.safetensors")}


@pytest.mark.parametrize("name", [pytest.param("classifier", marks=pytest.mark.slow), "segmenter"])
def test_report_has_unchanged_scores_without_the_data(commands, name):
    expected = read_scores(name)
    Path("data").rename("moved")
    Path(name, "results.csv").unlink()
    assert main(["report", f"--workdir={name}"]) == 0
    assert read_scores(name) == pytest.approx(expected, nan_ok=True)
    assert Path(name, "report.html").exists()
    assert Path(name, "figures/predictions.png").exists() == (name == "segmenter")


@pytest.mark.parametrize("name", FINISHED_STUDIES)
def test_original_command_keeps_models_splits_and_scores(commands, name):
    expected_scores, expected_weights = read_scores(name), read_weight_files(name)
    expected_splits = Path(name, "splits.csv").read_text()
    for _ in range(2):  # The second run reads the config.json that the first migrated.
        assert run_study(commands, name, "evaluate") == 0
    assert read_scores(name) == pytest.approx(expected_scores, nan_ok=True)
    assert read_weight_files(name) == expected_weights
    assert Path(name, "splits.csv").read_text() == expected_splits


@pytest.mark.parametrize(
    ("name", "seed"), [pytest.param("classifier", 2, marks=pytest.mark.slow), ("segmenter", 1)]
)
def test_new_seed_extends_study_with_version_1_inputs(commands, name, seed):
    before = read_scores(name)
    flags = [f"--config.seeds={seed + 1}", "--config.models=early", "--config.analyses=clean"]
    assert run_study(commands, name, "train", *flags) == 0
    assert run_study(commands, name, "evaluate", *flags) == 0
    after = read_scores(name)
    assert {key: after[key] for key in before} == pytest.approx(before, nan_ok=True)
    assert ("early", str(seed), "clean", "", "", "", "accuracy", "") in after
    old_model, new_model = (msjax.load(f"{name}/models/early-seed{index}") for index in (0, seed))
    assert new_model.metadata == old_model.metadata


def test_recomputed_counts_equal_stored_counts(commands):
    expected = read_scores("prepared")
    Path("prepared/counts/early-seed0/clean.npz").unlink()
    for path in Path("prepared/prepared").glob("images/*.tif"):
        path.unlink()
    assert run_study(commands, "prepared", "evaluate") == 0
    assert read_scores("prepared") == pytest.approx(expected, nan_ok=True, abs=0.01)


def test_interrupted_checkpoint_resumes_to_uninterrupted_result(commands):
    assert run_study(commands, "interrupted", "train") == 0
    directories = [Path(name, "models/early-seed0") for name in ("interrupted", "uninterrupted")]
    actual, expected = (
        synthetic.read_csv_rows(directory / "history.csv") for directory in directories
    )
    assert actual[:3] == expected[:3]
    assert not list(Path("interrupted/checkpoints").iterdir())  # Nothing was quarantined.
    actual, expected = (
        safetensors.numpy.load_file(directory / "weights.safetensors") for directory in directories
    )
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=0.02, rtol=0.02)


@pytest.mark.parametrize("output", ["classifier.csv", "selector.csv", "imported.csv"])
def test_classifier_predictions_are_unchanged(commands, output):
    model, source = commands["predictions"][output]
    assert main(["predict", f"--model={model}", f"--input={source}", f"--output={output}"]) == 0
    actual, expected = (
        synthetic.read_csv_rows(Path(output)),
        synthetic.read_csv_rows(Path("expected", output)),
    )
    for row in expected:
        row["confidence"] = pytest.approx(float(row["confidence"]), abs=1e-4)
    assert [row | {"confidence": float(row["confidence"])} for row in actual] == expected


@pytest.mark.parametrize("output", ["segmenter.tif", "prepared.tif"])
def test_segmenter_maps_are_unchanged(commands, output):
    model, source = commands["predictions"][output]
    path = Path("expected", output)
    expected = synthetic.read_raster(path)
    assert main(["predict", f"--model={model}", f"--input={source}", f"--output={path}"]) == 0
    assert (synthetic.read_raster(path) == expected).mean() > 0.999  # CPUs round ties differently.


def test_model_receives_the_values_it_was_trained_on(commands):
    model, expected = msjax.load("classifier/models/late-seed0"), np.load("expected/read.npz")
    image, _ = model.read("data/chips/crop/0.tif")  # Version 1 ignored its BOA_ADD_OFFSET tag.
    np.testing.assert_array_equal(image, expected["image"])
    np.testing.assert_allclose(model(image), expected["logits"], atol=1e-4)


def test_prepared_tiles_open_as_a_dataset(commands):
    dataset = synthetic.open_dataset(Path("prepared/prepared"))
    assert len(dataset.examples) == 12
    assert dataset.scaling.is_8_bit
    assert [band.name for band in dataset.bands] == list(synthetic.BANDS)
