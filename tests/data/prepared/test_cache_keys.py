"""An exported tile is written again exactly when its source or config changes."""

import os
from pathlib import Path

import numpy as np
import pytest
import rasterio

from msjax.data.config import DataConfig, PrepareConfig
from msjax.data.dataset_index import build_dataset_index
from msjax.data.prepared import cache_keys
from msjax.data.raster.raster_file import RasterFile
from tests import synthetic
from tests.prepared_data import PREPARED_DIRECTORY, export_tiles, read_values


@pytest.mark.parametrize(
    ("reader_version", "expected_keys"),
    [
        (1, ["a13455569d9bf8089faf1d011b55f953", "39454ba363b3f892a9860f408495b5a0"]),
        (2, ["ad8da145e5c6e6ff4163266c80e50201", "76607bb7b974f516dbe3661fe2138a96"]),
    ],
)
def test_cache_keys_equal_golden_values(monkeypatch, reader_version, expected_keys):
    """Existing prepared data contains these keys, so they must survive any refactoring."""
    # File sizes depend on GDAL's version, and modification times on the clock.
    monkeypatch.setattr(
        cache_keys, "_get_file_stats", lambda paths: [(path.name, 1, 2) for path in paths]
    )
    values, mask = synthetic.generate_scene(16, 32)
    synthetic.write_raster(
        Path("scene.tif"), values, descriptions=synthetic.BANDS, scale=1e-4, nodata=0
    )
    class_tags = {"CLASS_0": "land", "CLASS_1": "water"}
    synthetic.write_raster(Path("labels.tif"), mask, nodata=255, tags=class_tags)
    data_config = DataConfig(
        path="scene.tif", labels="labels.tif", tile=16, reader_version=reader_version
    )
    prepare_config = PrepareConfig(white=0.3, clip="2,98")
    dataset_index = build_dataset_index(data_config, prepare_config)
    assert (
        cache_keys.compute_cache_keys(dataset_index, data_config, prepare_config) == expected_keys
    )


def write_scale_sidecar():
    band = '<PAMRasterBand band="1"><Scale>0.5</Scale></PAMRasterBand>'
    Path("scene.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")


def write_mask_sidecar():
    status = Path("scene.tif").stat()
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open("scene.tif", "r+") as dataset:
        dataset.write_mask(np.tri(16, dtype=bool))
    os.utime("scene.tif", ns=(status.st_atime_ns, status.st_mtime_ns))


def write_world_file():
    Path("scene.tfw").write_text("10\n0\n0\n-10\n500\n900\n")


def read_tile(directory):
    path = Path(directory, "images/scene_0_0.tif")
    return read_values(path).tobytes(), RasterFile(path).metadata.transform


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(
    ("write_sidecar", "options"),
    [
        (write_scale_sidecar, {}),
        (write_mask_sidecar, {}),
        (write_world_file, {}),
        (None, {"nodata": 700}),
        (None, {"scale": 2}),
        (None, {"offset": -9}),
    ],
)
def test_update_after_metadata_change_equals_new_export(write_sidecar, options):
    values, _ = synthetic.generate_scene(16, 16)
    export_tiles(scene_path := synthetic.write_raster(Path("scene.tif"), values // 100 * 100))
    original_tile = read_tile(PREPARED_DIRECTORY)
    if write_sidecar:
        write_sidecar()
    export_tiles(scene_path, **options)
    export_tiles(scene_path, directory="new", **options)
    assert original_tile != read_tile(PREPARED_DIRECTORY) == read_tile("new")


def test_only_missing_corrupt_and_stale_tiles_are_rewritten():
    values, mask = synthetic.generate_scene(48, 32, classes=3)
    profile = synthetic.make_utm_profile()
    scene_path = synthetic.write_raster(Path("scene.tif"), values, **profile)
    labels = str(synthetic.write_raster(Path("labels.tif"), mask, **profile))

    def export_and_get_mtimes(**options):
        export_tiles(scene_path, labels=labels, **options)
        return {path: path.stat().st_mtime_ns for path in PREPARED_DIRECTORY.glob("images/*")}

    initial = export_and_get_mtimes()
    missing_path, corrupt_path = min(initial), max(initial)
    missing_path.unlink()
    corrupt_path.write_bytes(b"truncated")
    repaired = export_and_get_mtimes()
    rewritten_paths = {path for path in initial if repaired[path] != initial[path]}
    assert rewritten_paths == {missing_path, corrupt_path}
    synthetic.write_raster(scene_path, 2 * values, **profile)
    assert export_and_get_mtimes().items().isdisjoint(repaired.items())  # All were rewritten.
    assert len(export_and_get_mtimes(tile=32, prepare={"white": 4000})) == 2
