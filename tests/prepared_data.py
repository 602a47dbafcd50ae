"""Helpers for tests of `msjax prepare`. Relative paths assume a temporary working directory."""

from pathlib import Path

from msjax.data.config import DataConfig, PrepareConfig
from msjax.data.dataset_index import build_dataset_index
from msjax.data.export import DatasetExport
from msjax.data.raster.raster_file import RasterFile
from msjax.main import main
from tests import synthetic

PREPARED_DIRECTORY = Path("run/prepared")


def write_scene(path, seed=0, **profile):
    """Writes a 32 x 32 scene, at a different location for each seed."""
    values, _ = synthetic.generate_scene(32, 32, seed=seed)
    profile = synthetic.make_utm_profile(left=100 * seed) | profile
    return synthetic.write_raster(Path(path), values, **profile)


def plan_export(path, *, directory=PREPARED_DIRECTORY, prepare=None, tile=16, **data_options):
    """Returns a `DatasetExport`. `prepare` is a dict of `PrepareConfig` fields."""
    data_config = DataConfig(path=str(path), tile=tile, **data_options)
    prepare_config = PrepareConfig(**prepare or {})
    dataset_index = build_dataset_index(data_config, prepare_config)
    return DatasetExport(dataset_index, data_config, prepare_config, Path(directory))


def export_tiles(path, **options):
    """Writes the tiles of `plan_export`, and returns the `DatasetIndex` that reads them."""
    return plan_export(path, **options).apply()


def run_prepare(path, *overrides):
    """Runs `msjax prepare` with `KEY=VALUE` overrides, and returns its exit status."""
    overrides = (f"data.path={path}", "data.tile=16", *overrides)
    flags = [f"--config.{override}" for override in overrides]
    return main(["prepare", "--config=folder", "--workdir=run", *flags])


def read_prepared_files():
    """Returns the bytes of every file in the prepared directory, by path."""
    return {path: path.read_bytes() for path in PREPARED_DIRECTORY.rglob("*") if path.is_file()}


def read_values(path):
    """Reads a full raster as float32 [H, W, C] with NaN for nodata."""
    raster = RasterFile(path)
    return raster.read(raster.metadata.full_window)
