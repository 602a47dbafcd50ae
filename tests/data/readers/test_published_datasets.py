"""Tests the RarePlanes, US3D, DSTL and EuroSAT readers on synthetic files in their formats.

The `poster` config reproduces the DSTL study of Ortiz et al. 2018.
"""

import hashlib
import html
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile

import msjax
from msjax import config
from msjax.data.config import DataConfig
from msjax.data.dataset import load_dataset
from msjax.data.dataset_index import build_dataset_index
from msjax.data.readers import eurosat
from msjax.main import main
from tests import synthetic
from tests.assertions import raises_user_error

# The aircraft classes of RarePlanes. The reader drops the last one.
ROLES = (
    "Small Civil Transport/Utility",
    "Medium Civil Transport/Utility",
    "Large Civil Transport/Utility",
    "Military Transport/Utility/AWAC",
    "Military Fighter/Interceptor/Attack",
    "Military Bomber",
)
US3D_CODES = (0, 2, 5, 6, 9, 17, 65)
DSTL_SCENES = ("6010_1_2", "6040_1_0", "6100_2_2", "6110_1_2", "6120_2_0", "6140_1_2", "6170_4_1")
SMALL_MODEL = {"model.width": 2, "model.depth": 1, "model.pretrained": "none"}


def generate_noise(*shape, seed):
    return np.random.default_rng(seed).integers(100, 2000, shape).astype(np.uint16)


def write_rareplanes(root):
    metadata_lines = ["image_id,loc_id,cat_id,Weather"]
    for index in range(8):
        name, left = f"{index}_10400100{index}", 200 * index
        directory = root / "real" / ("train" if index < 6 else "test")
        synthetic.write_raster(
            directory / "MS" / f"{name}.tif",
            generate_noise(25, 25, 8, seed=index),
            nodata=0,
            **synthetic.make_utm_profile(left, pixel_size=40),
        )
        synthetic.write_raster(
            directory / "PAN" / f"{name}.tif",
            generate_noise(99, 101, seed=index),
            nodata=0,
            **synthetic.make_utm_profile(left),
        )
        shapes = [synthetic.make_rectangle(top, left + top, 8, 10) for top in range(2, 90, 15)]
        label_path = directory / "geojson_aircraft" / f"{name}.geojson"
        synthetic.write_shapes(label_path, shapes, role=ROLES)
        metadata_lines.append(f"{name},{index},1.04E+11,Snow")
    metadata_path = root / "real" / "RarePlanes_Public_Metadata.csv"
    metadata_path.write_text("\n".join(metadata_lines), encoding="utf-8-sig")
    return root


def write_us3d(root):
    """Writes tiles named as in both US3D releases: DFC2019 (city JAX) and extended (city ATL)."""
    for index in range(8):
        is_extended = index % 2 == 1
        template = (
            f"ATL_Tile_{index}_{{}}_{index:03}"
            if is_extended
            else f"JAX_{index:03}_{index:03}_{{}}"
        )
        _, mask = synthetic.generate_scene(64, 64, classes=7, cell_size=8, seed=index)
        mask_path = root / "Truth" / f"{template.format('CLS')}.tif"
        synthetic.write_raster(mask_path, np.uint8(US3D_CODES)[mask])
        image_path = root / f"{template.format('MSI')}.tif"
        values = generate_noise(64, 64, 8, seed=index)
        if index == 0:
            synthetic.write_raster(image_path, values)
        else:
            tifffile.imwrite(image_path, values, photometric="minisblack")  # One page per row.
        if is_extended:
            flow_path = root / f"{template.format('VFLOW')}.json"
            flow_path.write_text(json.dumps({"scale": index, "angle": 1}))
    (root / "JAX").mkdir()
    (root / "JAX" / "02.IMD").write_text("meanSatAz = 201.5;\nmeanSatEl = 70.0;\n")
    return root


def make_dstl_rectangle(top, left, height, width):
    """Returns a rectangle of a 64 x 64 scene in the competition's normalized coordinates."""
    # Xmax and Ymin of grid_sizes.csv, times (size + 1) / size**2.
    x_scale, y_scale = 0.009 * 65 / 64**2, -0.008 * 65 / 64**2
    return shapely.box(
        left * x_scale, (top + height) * y_scale, (left + width) * x_scale, top * y_scale
    )


def write_dstl(root, label_format="wkt"):
    for index, scene in enumerate((*DSTL_SCENES, "6020_0_0")):  # The last one has no labels.
        values = generate_noise(64, 64, 3, seed=index)
        synthetic.write_raster(root / "three_band" / f"{scene}.tif", values)
        for suffix, size in (("M", 16), ("A", 4)):
            values = generate_noise(size, size, 8, seed=index)
            synthetic.write_raster(root / "sixteen_band" / f"{scene}_{suffix}.tif", values)
    grid_lines = [",Xmax,Ymin", *(f"{scene},0.009,-0.008" for scene in DSTL_SCENES)]
    (root / "grid_sizes.csv").write_text("\n".join(grid_lines))

    field = make_dstl_rectangle(0, 0, 32, 32).difference(make_dstl_rectangle(4, 4, 4, 4))
    features = [
        (6, "007_AGR_L6_ROW_CROP", field),
        (5, "006_VEG_L5_STANDALONE_TREES", make_dstl_rectangle(20, 4, 3, 3)),
        (1, "001_MM_L3_NON_RESIDENTIAL_BUILDING", make_dstl_rectangle(16, 16, 32, 32)),
    ]
    if label_format == "wkt":
        lines = ["ImageId,ClassType,MultipolygonWKT"]
        for scene in DSTL_SCENES:
            for code, _, shape in features:
                lines.append(f'{scene},{code},"{shapely.MultiPolygon([shape])}"')
            lines.append(f"{scene},7,MULTIPOLYGON EMPTY")
        (root / "train_wkt_v4.csv").write_text("\n".join(lines))
        return root
    features.append((None, "Grid_6010", make_dstl_rectangle(0, 0, 64, 64)))
    for scene in DSTL_SCENES:
        for _, layer, shape in features:
            path = root / "train_geojson_v3" / scene / f"{layer}.geojson"
            synthetic.write_shapes(path, [shape], "EPSG:4326")
    return root


def open_dataset(config_name, root, overrides):
    overrides = {"data.path": str(root), **overrides}
    study_config = config.build_config(config.read_file(config_name), overrides)
    dataset_index = build_dataset_index(study_config.data, study_config.prepare)
    return load_dataset(dataset_index, study_config.data, root.parent)


def run_study(config_name, workdir, overrides):
    flags = [f"--config.{key}={value}" for key, value in overrides.items()]
    assert main([f"--config={config_name}", f"--workdir={workdir}", *flags]) == 0


def test_rareplanes_has_a_chip_for_each_aircraft_of_five_roles(tmp_path):
    dataset = open_dataset("rareplanes", write_rareplanes(tmp_path / "data"), {"data.size": "12"})
    assert set(dataset.classes) == set(ROLES[:5])
    assert (len(dataset.examples), len(set(dataset.scene_ids))) == (40, 8)
    assert dataset.examples[0].window == (0, 1, 12, 12)
    assert dataset.examples[0].metadata["weather"] == "Snow"
    assert dataset.scaling.is_8_bit


def test_us3d_reads_both_releases_and_their_view_angles(tmp_path):
    overrides = {"data.tile": "64", "prepare.clip": "", "prepare.gamma": "1"}
    dataset = open_dataset("us3d", write_us3d(tmp_path / "data"), overrides)
    assert dataset.class_map.output_codes == US3D_CODES
    assert dataset.excluded_classes == (0, 6)
    view_angles = {}
    for index, example in enumerate(dataset.examples):
        tile = int(example.metadata["place"].partition("_")[2])
        np.testing.assert_array_equal(dataset.values[index], generate_noise(64, 64, 8, seed=tile))
        view_angles[tile] = example.metadata["view_angle"]
    assert view_angles == {0: "", 1: "1", 2: "20", 3: "3", 4: "", 5: "5", 6: "", 7: "7"}


@pytest.mark.parametrize("label_format", ["wkt", "geojson"])
def test_dstl_rasterizes_polygons_in_the_configured_order(tmp_path, label_format):
    root = write_dstl(tmp_path / "data", label_format)
    dataset = open_dataset("dstl", root, {"data.tile": "64"})
    assert (len(dataset.bands), len(dataset.examples), len(set(dataset.scene_ids))) == (16, 7, 6)
    expected = np.zeros((64, 64))
    expected[:32, :32], expected[4:8, 4:8] = 6, 0
    expected[20:23, 4:7], expected[16:48, 16:48] = 5, 1
    np.testing.assert_array_equal(dataset.label_codes[0], expected)

    # The poster config and the legacy reader version 1 rasterize by class code, so the field (6)
    # overwrites the trees (5) and the building (1).
    expected[20:23, 4:7] = expected[16:32, 16:32] = 6
    for config_name, overrides in (("poster", {}), ("dstl", {"data.reader_version": "1"})):
        dataset = open_dataset(config_name, root, {"data.tile": "64", **overrides})
        np.testing.assert_array_equal(dataset.label_codes[0], expected)


def test_dstl_uses_the_available_band_files(tmp_path):
    root = write_dstl(tmp_path / "data")
    shutil.rmtree(root / "three_band")
    (root / "sixteen_band" / "6010_1_2_M.tif").unlink()
    assert len(open_dataset("dstl", root, {"data.tile": "16"}).examples) == 6
    for path in root.glob("sixteen_band/*_M.tif"):
        path.unlink()
    bands = open_dataset("dstl", root, {"data.tile": "4"}).bands
    assert [band.name for band in bands] == [f"swir{number}" for number in range(1, 9)]


def test_eurosat_download_verifies_the_checksum_and_applies_the_split_files(tmp_path, monkeypatch):
    synthetic.write_chips(tmp_path / "zip" / "ds" / "tif", count=3, bands=13, classes="ab")
    archive_path = Path(shutil.make_archive(tmp_path / "EuroSATallBands", "zip", tmp_path / "zip"))
    for index, split in enumerate(("test", "val", "train")):
        (tmp_path / f"eurosat-{split}.txt").write_text(f"chip0_0{index}.jpg\nchip1_0{index}.jpg\n")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, name, **__: tmp_path / name)
    checksum = hashlib.md5(archive_path.read_bytes()).hexdigest()
    with raises_user_error(checksum, path=archive_path):
        open_dataset("eurosat", tmp_path / "data", {"data.download": "true"})
    monkeypatch.setattr(eurosat, "_ARCHIVE_MD5", checksum)
    dataset = open_dataset("eurosat", tmp_path / "data", {"data.download": "true"})
    assert dataset.splits.tolist() == [2, 1, 0] * 2


def test_eurosat_requires_one_parent_of_the_class_directories(tmp_path):
    test_directory = synthetic.write_chips(tmp_path / "test", count=1, classes="ab")
    (tmp_path / "README.txt").touch()
    synthetic.write_raster(tmp_path / "view.tif", generate_noise(8, 8, seed=0))
    assert len(eurosat.list_sources(tmp_path, DataConfig())) == 2
    with raises_user_error(key="data.path", path=test_directory / "a"):
        eurosat.list_sources(test_directory / "a", DataConfig())

    train_directory = synthetic.write_chips(tmp_path / "train", count=2, classes="ab")
    with raises_user_error(test_directory, train_directory, key="data.path", path=tmp_path):
        eurosat.list_sources(tmp_path, DataConfig())
    assert len(eurosat.list_sources(tmp_path, DataConfig(reader_version=1))) == 2


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("eurosat", "Zenodo"),
        ("rareplanes", "rareplanes-public"),
        ("us3d", "DataPort"),
        ("dstl", "Kaggle"),
    ],
)
def test_error_for_a_missing_dataset_names_its_source(tmp_path, name, source):
    with raises_user_error(source, key="data.path", path=tmp_path / "missing"):
        open_dataset(name, tmp_path / "missing", {})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "write_dataset", "size_key", "metric", "class_name"),
    [
        ("rareplanes", write_rareplanes, "data.size", "accuracy", ROLES[0]),
        ("us3d", write_us3d, "data.tile", "miou", "water"),
        ("dstl", write_dstl, "data.tile", "miou", "buildings"),
    ],
)
def test_study_of_raw_files_scores_every_model(
    tmp_path, name, write_dataset, size_key, metric, class_name
):
    workdir = tmp_path / "run"
    overrides = {"data.path": write_dataset(tmp_path / "data"), size_key: 32, "seeds": 1}
    run_study(name, workdir, SMALL_MODEL | overrides | {"train.epochs": 1, "train.batch_size": 4})

    model_names = {path.name.removesuffix("-seed0") for path in (workdir / "models").iterdir()}
    assert len(model_names) > 1
    for analysis in ("clean", "corruptions"):
        rows = synthetic.read_csv_rows(workdir / "results.csv", analysis=analysis, metric=metric)
        assert {row["model"] for row in rows} == model_names
        assert all(0 <= float(row["value"]) <= 1 for row in rows)
    assert html.escape(class_name) in (workdir / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_poster_study_runs_and_its_model_predicts_from_only_the_selected_bands(tmp_path):
    workdir = tmp_path / "run"
    overrides = {"data.path": write_dstl(tmp_path / "data"), "data.tile": 32, "train.epochs": 2}
    # vnir uses the visible and near-infrared bands; refit3 and ilfs3 use three selected bands.
    run_study("poster", workdir, SMALL_MODEL | overrides | {"models": "vnir,refit3,ilfs3"})
    rows = synthetic.read_csv_rows(
        workdir / "results.csv", model="ilfs3", metric="miou_ratio", level="32"
    )
    assert {row["condition"] for row in rows} >= {"fgsm", "fgsm_ll", "iterative", "iterative_ll"}

    model_directory = workdir / "models" / "ilfs3-seed0"
    scene_path, map_path = tmp_path / "scene.tif", tmp_path / "map.tif"
    band_names = msjax.load(model_directory).bands
    synthetic.write_raster(scene_path, generate_noise(40, 50, 3, seed=0), descriptions=band_names)
    flags = [f"--model={model_directory}", f"--input={scene_path}", f"--output={map_path}"]
    assert main(["predict", *flags]) == 0
    assert synthetic.read_raster(map_path).shape == (40, 50)
