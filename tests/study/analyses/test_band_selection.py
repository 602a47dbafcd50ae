"""Band selection finds the informative bands, and its models can be used for prediction.

In the synthetic chips, three bands determine the label and the others are noise. A band selector is
an input layer that learns which k bands to read: `ilfs` (Ortiz et al. 2018) learns fractional band
positions, and `annealed` a softmax over the bands. A model name ends in k, as in `ilfs3`. `refit3`
is a new model trained on the bands of `ilfs3`. `soft` and `hard` are a selector before and after
its discretization to distinct bands.
"""

import numpy as np
import pytest

import msjax
from msjax.main import main
from msjax.study.results import StudyScores
from msjax.study.workdir import Workdir
from tests import synthetic

pytestmark = pytest.mark.slow


def run_selection(root, band_count, *commands, **settings):
    """Runs a study of synthetic chips, and returns the three channels that determine the label."""
    wavelengths, informative_channels = synthetic.write_planted_chips(
        root / "data", bands=band_count
    )
    settings = {
        "data__sensor": None,
        "data__wavelengths": ",".join(map(str, wavelengths)),
        "analyses": "selection",
        "model__width": 8,
        "train__epochs": 20,
        "train__batch_size": 32,
        "train__learning_rate": 0.003,
    } | settings
    for command in commands:
        assert synthetic.run_command(root / "data", root / "study", command, **settings) == 0
    return informative_channels


def get_band_names(channels):
    return [f"band{channel + 1}" for channel in channels]


@pytest.fixture(scope="module")
def selection_study(tmp_path_factory):
    root = tmp_path_factory.mktemp("selection")
    settings = {"selection__counts": "3,99", "selection__controls": "even,random,pca", "seeds": 2}
    return root, run_selection(root, 16, "study", models="ilfs3,refit3", **settings)


def test_informative_bands_are_selected_and_outscore_random_bands(selection_study):
    root, informative_channels = selection_study
    expected_bands = get_band_names(informative_channels)

    def read_row(condition, metric="accuracy"):
        filters = {"model": "all", "analysis": "selection", "condition": condition}
        (row,) = synthetic.read_csv_rows(root / "study/summary.csv", metric=metric, **filters)
        return {"bands": row["bands"], "level": row["level"], "value": float(row["value"])}

    expected = {
        "bands": "+".join(expected_bands),
        "level": "3",
        "value": pytest.approx(0.93, abs=0.07),
    }
    assert read_row("learned") == read_row("smallest") == expected
    assert read_row("learned", "stability")["value"] == 1
    assert read_row("learned", "soft_accuracy")["value"] > 0.6 > read_row("random")["value"]
    assert [read_row(name)["bands"] for name in ("random", "pca", "all")] == ["", "all", "all"]
    assert read_row("all")["level"] == "16"

    scores = StudyScores.from_workdir(Workdir(root / "study"))
    assert (
        list(scores.selected_bands["all", scores.minimal_band_subset].get_bands(0))
        == expected_bands
    )
    page = (root / "study/report.html").read_text(encoding="utf-8")
    summaries = [text.partition("</dd>")[0] for text in page.split("<dd>")[1:]]
    assert any(all(name in summary for name in expected_bands) for summary in summaries)


def test_ilfs_positions_change_and_refit_reads_the_final_bands(selection_study):
    workdir = selection_study[0] / "study"
    ilfs, refit = (msjax.load(workdir / f"models/{name}3-seed1") for name in ("ilfs", "refit"))
    assert ilfs.bands == refit.bands
    assert len(set(ilfs.bands)) == 3
    history_rows = synthetic.read_csv_rows(workdir / "models/ilfs3-seed1/soft/history.csv")
    positions = [float(row["position_2"]) for row in history_rows]
    assert positions[0] == 7.5  # The second of three positions starts at the center of 16 bands.
    assert positions[-1] != positions[0]
    filters = {"model": "ilfs3", "seed": "1", "analysis": "selection", "metric": "accuracy"}
    rows = synthetic.read_csv_rows(workdir / "results.csv", **filters)
    assert {row["condition"]: row["bands"] for row in rows} == {
        "soft": "all",
        "hard": "+".join(ilfs.bands),
    }


def test_discretized_model_predicts_from_a_file_of_only_its_bands(
    selection_study, tmp_path, capsys
):
    root, informative_channels = selection_study
    full_path = root / "data/class5/0.tif"
    values, names = synthetic.read_raster(full_path), get_band_names(informative_channels)

    def predict_file(path, *flags):
        flags = [f"--model={root}/study/models/annealed3-seed0", f"--input={path}", *flags]
        status = main(["predict", *flags, f"--output={tmp_path}/out.csv"])
        return status or list(synthetic.read_csv_rows(tmp_path / "out.csv")[0].values())[1:]

    named_path = synthetic.write_raster(
        tmp_path / "named.tif", values[..., informative_channels[::-1]], descriptions=names[::-1]
    )
    unnamed_path = synthetic.write_raster(
        tmp_path / "unnamed.tif", values[..., informative_channels]
    )
    expected = predict_file(full_path)
    assert expected[0] == "class5"
    assert predict_file(named_path) == expected
    assert predict_file(unnamed_path, f"--bands={','.join(names)}") == expected
    # The training files did not have these bands in order of wavelength.
    assert informative_channels != sorted(informative_channels)
    assert predict_file(unnamed_path) == 2
    assert "--bands" in capsys.readouterr().err


@pytest.mark.parametrize("band_count", [16, 200])
def test_nine_of_ten_seeds_recover_three_informative_bands(tmp_path, band_count):
    settings = {"selection__counts": 3, "selection__controls": "ilfs", "seeds": 10}
    informative_channels = run_selection(tmp_path, band_count, "train", "evaluate", **settings)
    bands = "+".join(get_band_names(informative_channels))
    rows = synthetic.read_csv_rows(tmp_path / "study/results.csv", bands=bands, metric="accuracy")
    counts = {name: sum(row["condition"] == name for row in rows) for name in ("learned", "ilfs")}
    print(counts)
    assert counts["learned"] >= 9


def test_segmenter_selects_nir_and_predicts_from_a_file_of_its_bands(tmp_path):
    tiles = synthetic.write_tiles(tmp_path / "data", count=20, side=48)
    settings = {"models": "ilfs2,annealed1", "train__batch_size": 4, "train__epochs": 12}
    assert synthetic.run_command(tiles, tmp_path / "study", analyses="clean", **settings) == 0
    values, mask = synthetic.generate_scene(60, 70, seed=77)
    # A single ILFS position would start between two noise bands, and never reach NIR.
    for name in ("ilfs2", "annealed1"):
        model_directory = tmp_path / f"study/models/{name}-seed0"
        bands = msjax.load(model_directory).bands
        scene_path = synthetic.write_raster(
            tmp_path / f"{name}.tif",
            values[..., [synthetic.BANDS.index(band) for band in bands]],
            descriptions=bands if len(bands) > 1 else None,
        )
        flags = [f"--model={model_directory}", f"--input={scene_path}"]
        assert main(["predict", *flags, f"--output={tmp_path}/map.tif"]) == 0
        assert "nir" in bands
        assert np.mean(synthetic.read_raster(tmp_path / "map.tif") == mask) > 0.7
