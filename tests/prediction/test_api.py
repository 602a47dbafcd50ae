"""`msjax.predict_scene` takes Python values, has no side effects, and agrees with the command."""

import logging
import os
import signal
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.env
import tqdm

import msjax
from msjax.main import main
from tests import synthetic
from tests.assertions import raises_user_error
from tests.sentinel2 import BANDS, create_scene, write_image


def get_process_state():
    return {
        "environment": dict(os.environ),
        "gdal_cache_size": rasterio.env.get_gdal_config("GDAL_CACHEMAX"),
        "log_handlers": [list(logging.getLogger(name).handlers) for name in ("", "msjax")],
        "signal_handlers": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "warning_filters": list(warnings.filters),
    }


def write_unreferenced_scene(path, values):
    return synthetic.write_raster(path, values.astype(np.uint16))


def test_function_and_command_write_the_same_maps(segmenter_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_unreferenced_scene(Path("scene.tif"), 2 * create_scene()[0][..., ::-1] + 100)
    flags = [
        f"--model={segmenter_directory}",
        "--input=scene.tif",
        "--output=command/map.tif",
        "--confidence=command/confidence.tif",
        f"--bands={','.join(BANDS[::-1])}",
        "--data-scale=0.5",
        "--data-offset=-50",
        "--data-pixel-size=5",
        "--tile=32",
        "--overlap=4",
    ]
    assert main(["predict", *flags]) == 0
    paths = msjax.predict_scene(
        str(segmenter_directory),
        "scene.tif",
        output_path="function/map.tif",
        confidence_path="function/confidence.tif",
        bands=list(BANDS[::-1]),
        data_scale=0.5,
        data_offset=np.full(4, -50),
        data_pixel_size=5,
        tile=np.int64(32),
        overlap=4,
    )
    assert paths == [Path("function/map.tif"), Path("function/confidence.tif")]
    assert synthetic.read_raster(paths[1]).std() > 1e-3
    for path in paths:
        assert path.read_bytes() == Path("command", path.name).read_bytes()


def test_command_error_names_the_flag(segmenter_directory, tmp_path, capsys):
    path = write_image(tmp_path / "scene.tif", create_scene()[0] + 1000)
    flags = [f"--model={segmenter_directory}", f"--input={path}", f"--output={tmp_path}/map.tif"]
    assert main(["predict", *flags]) == 2
    assert "--data-offset=-1000" in capsys.readouterr().err


def test_directory_returns_class_maps_and_then_confidence_maps(segmenter, tmp_path):
    names = ("a.tif", "b.tif")
    for seed, name in enumerate(names):
        write_image(tmp_path / "scenes" / name, create_scene(seed=seed)[0])
    directories = (tmp_path / "maps", tmp_path / "confidence")
    paths = msjax.predict_scene(
        segmenter, tmp_path / "scenes", output_path=directories[0], confidence_path=directories[1]
    )
    assert paths == [directory / name for directory in directories for name in names]
    assert all(path.is_file() for path in paths)
    with raises_user_error(2, key="output_path", path="map.tif"):
        msjax.predict_scene(segmenter, tmp_path / "scenes", output_path=tmp_path / "map.tif")


@pytest.mark.filterwarnings("error::rasterio.errors.NotGeoreferencedWarning")
def test_prediction_is_silent_and_preserves_process_state(segmenter, tmp_path, monkeypatch, capfd):
    path = write_unreferenced_scene(tmp_path / "scene.tif", create_scene()[0])
    predict_scene = msjax.predict_scene  # The lazy import may add its libraries' warning filters.
    # On a terminal, and without its initial delay, an enabled progress bar would be printed.
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(tqdm.tqdm, "update", lambda bar, count: bar.refresh())
    with rasterio.Env():  # As inside a caller's `with rasterio.open(...)`.
        expected_state = get_process_state()
        predict_scene(segmenter, path, output_path=tmp_path / "map.tif")
        assert get_process_state() == expected_state
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model", np.negative),
        ("input_path", np.zeros((8, 8, 4))),
        ("input_path", "missing.tif"),
        ("output_path", None),
        ("output_path", "map.png"),
        ("confidence_path", True),
        ("confidence_path", "confidence.png"),
        ("pan_path", "scene.tif"),
        ("sensor", 2),
        ("sensor", "sentinel9"),
        ("bands", (0, 1, 2, 3)),
        ("bands", 4),
        ("data_scale", "reflectance"),
        ("data_scale", -1.0),
        ("data_offset", (0, 0)),
        ("data_pixel_size", "10 m"),
        ("data_pixel_size", 0),
        ("tile", 32.5),
        ("tile", 0),
        ("tile", 10**30),
        ("overlap", True),
        ("overlap", 32),
    ],
)
def test_error_names_the_invalid_argument(segmenter, scene_path, tmp_path, monkeypatch, key, value):
    monkeypatch.chdir(tmp_path)
    arguments = {"model": segmenter, "input_path": scene_path, "output_path": "map.tif"}
    with raises_user_error(f"`{key}", key=key):
        msjax.predict_scene(**arguments | {key: value})
    assert list(tmp_path.iterdir()) == [scene_path]


def test_class_and_confidence_maps_need_different_paths(segmenter, scene_path, tmp_path):
    path = tmp_path / "map.tif"
    with raises_user_error(key="output_path", path=path):
        msjax.predict_scene(segmenter, scene_path, output_path=path, confidence_path=path)
