"""Predicts the class map and confidence map of a scene, and writes them as GeoTIFFs."""

import contextlib
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import rasterio
import rasterio.env
from rasterio.io import DatasetWriter

from msjax.core import file_io
from msjax.core.colors import get_class_colors
from msjax.core.errors import UserError
from msjax.data.contract.resolution import ResampledRaster
from msjax.data.raster import io
from msjax.data.raster.metadata import RasterMetadata
from msjax.data.raster.raster_file import RasterFile
from msjax.data.raster.resampling import read_padded
from msjax.data.raster.window import Window
from msjax.models.input_reader import ModelInput
from msjax.models.metadata import ModelMetadata
from msjax.models.model import Model
from msjax.prediction.outputs import MAP_TAG, MapPaths
from msjax.prediction.regridding import resample_blocks
from msjax.prediction.sliding_window import BLOCK_SIDE, OutputBlock, SlidingWindowPredictor, Tiling
from msjax.runtime import distributed
from msjax.runtime.progress import create_progress_bar

_log = logging.getLogger(__name__)

_GDAL_CACHE_BYTES = 2**24  # GDAL's default is 5% of the machine's memory.
_CREATION_OPTIONS = {
    "tiled": True,
    "blockxsize": BLOCK_SIDE,
    "blockysize": BLOCK_SIDE,
    "compress": "deflate",
    "zlevel": 3,
    "bigtiff": "if_safer",
}


def map_scene(
    model: Model, scene: ModelInput, paths: MapPaths, tiling: Tiling, *, show_progress: bool
) -> None:
    """Predicts a scene at the model's pixel size, and writes the maps on the scene's grid.

    Args:
        model: A segmenter, or a classifier that predicts one class for each window.
        scene: The input.
        paths: The files to write.
        tiling: The geometry of the windows.
        show_progress: Whether to show a progress bar on a terminal.
    """
    scene_metadata = scene.raster.metadata
    # Validates the class codes in every process, before any starts a collective computation.
    choose_dtype_and_nodata(_get_class_codes(model.metadata))
    with _limit_gdal_cache():
        blocks = _predict_blocks(model, scene, tiling)
        if not distributed.is_primary_process():
            for _ in blocks:  # Computes this process's shard of each batch, and writes nothing.
                pass
            return
        if scene.shape != scene_metadata.shape:
            blocks = resample_blocks(blocks, scene.shape, scene.raster, paths.classes.parent)
        _write_blocks(blocks, paths, model.metadata, scene_metadata, show_progress=show_progress)
    _log.info("Wrote the map of %s to %s.", scene_metadata.path, paths.classes)


def choose_dtype_and_nodata(codes: Sequence[int]) -> tuple[type[np.integer], int]:
    """Returns the smallest dtype that fits the class `codes` plus a nodata value, and that value.

    The nodata value is the largest one of the dtype that is not in `codes`.

    Raises:
        UserError: If they fit in no dtype of up to 32 bits.
    """
    for dtype in (np.uint8, np.uint16, np.int16, np.int32):
        limits = np.iinfo(dtype)
        if limits.min <= min(codes) and max(codes) <= limits.max:
            for nodata in range(limits.max, limits.min - 1, -1):
                if nodata not in codes:
                    return dtype, nodata
    raise UserError(
        f"`model` has class codes from {min(codes)} to {max(codes)}, which do not fit in a 32-bit "
        "raster. Train it on labels with smaller codes.",
        key="model",
    )


def _get_class_codes(metadata: ModelMetadata) -> tuple[int, ...]:
    """Returns the pixel value of each class: its code in the training labels, or its index."""
    return metadata.codes or metadata.patch_codes or tuple(range(len(metadata.classes)))


@contextlib.contextmanager
def _limit_gdal_cache() -> Iterator[None]:
    """Limits the size of GDAL's process-wide block cache within the context."""
    # `rasterio.Env` does not restore this option if the caller has already entered an `Env`.
    previous_size = rasterio.env.get_gdal_config("GDAL_CACHEMAX")
    try:
        with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES):
            yield
    finally:
        rasterio.env.set_gdal_config("GDAL_CACHEMAX", previous_size)


def _predict_blocks(model: Model, scene: ModelInput, tiling: Tiling) -> Iterator[OutputBlock]:
    """Returns a lazy iterator of the predictions for `scene`, on a grid of `scene.shape`."""
    raster = scene.raster
    if scene.shape != raster.metadata.shape:
        path = raster.metadata.path
        _log.info("Resampling %s to the model's pixel size: %d x %d.", path, *scene.shape)
        raster = ResampledRaster(raster, scene.shape)

    def read_input(window: Window) -> tuple[np.ndarray, np.ndarray]:
        return model.metadata.scaling.apply(read_padded(raster.read, raster.metadata, window))

    predictor = SlidingWindowPredictor(
        model.factorize(len(model.bands)),
        task=model.task,
        class_count=len(model.classes),
        image_shape=scene.shape,
        tiling=tiling,
    )
    return predictor.predict_blocks(read_input)


def _write_blocks(
    blocks: Iterable[OutputBlock],
    paths: MapPaths,
    metadata: ModelMetadata,
    scene_metadata: RasterMetadata,
    *,
    show_progress: bool,
) -> None:
    """Writes `blocks` to the class map, and to the confidence map if `paths` has one."""
    codes = _get_class_codes(metadata)
    dtype, nodata = choose_dtype_and_nodata(codes)
    pixel_values = np.array([*codes, nodata], dtype)  # `NODATA_CLASS`, -1, indexes the last entry.
    with contextlib.ExitStack() as stack:
        class_map = stack.enter_context(_create_map(paths.classes, scene_metadata, dtype, nodata))
        _write_class_metadata(class_map, metadata)
        confidence_map = None
        if paths.confidence:
            confidence_map = stack.enter_context(
                _create_map(paths.confidence, scene_metadata, np.float32, np.nan)
            )
        pixel_count = math.prod(scene_metadata.shape)
        bar = stack.enter_context(
            create_progress_bar("Mapping", pixel_count, "pixel", enabled=show_progress)
        )
        for block in blocks:
            window = io.to_rasterio_window(block.window)
            class_map.write(pixel_values[block.classes], 1, window=window)
            if confidence_map is not None:
                confidence_map.write(block.confidence.clip(0, 1), 1, window=window)
            bar.update(block.window.area)


def _write_class_metadata(dataset: DatasetWriter, metadata: ModelMetadata) -> None:
    """Writes the name of each class as a tag, and the color table."""
    codes = _get_class_codes(metadata)
    dataset.update_tags(
        **{f"CLASS_{code}": name for code, name in zip(codes, metadata.classes, strict=True)}
    )
    if dataset.dtypes[0] in ("uint8", "uint16"):  # GeoTIFF has no color table for other dtypes.
        colors = metadata.colours or get_class_colors(len(codes))
        dataset.write_colormap(1, io.build_colormap(zip(codes, colors, strict=True)))


@contextlib.contextmanager
def _create_map(
    path: Path, scene_metadata: RasterMetadata, dtype: type[np.generic], nodata: float
) -> Iterator[DatasetWriter]:
    """Yields a single-band GeoTIFF on a scene's grid, which replaces `path` atomically on exit."""
    height, width = scene_metadata.shape
    profile = {"height": height, "width": width, "count": 1, "dtype": dtype, "nodata": nodata}
    if scene_metadata.is_georeferenced:
        profile |= {"crs": scene_metadata.crs, "transform": scene_metadata.transform}
    with file_io.write_atomically(path) as temporary_path:
        with io.suppress_georeferencing_warning():
            dataset = rasterio.open(temporary_path, "w", "GTiff", **profile, **_CREATION_OPTIONS)
        with dataset:
            dataset.update_tags(**{MAP_TAG: path.name})
            if not scene_metadata.is_georeferenced:
                _copy_control_points(scene_metadata.path, dataset)
            yield dataset
        # If the disk fills up while GDAL closes a file, it logs an error but raises none. Reading
        # the last pixel detects a truncated file.
        try:
            RasterFile(temporary_path).read(Window(height - 1, width - 1, 1, 1))
        except UserError as error:
            raise OSError(
                f"{path} could not be written completely. Check the free disk space."
            ) from error
        file_io.remove_raster_sidecars(path)


def _copy_control_points(source_path: Path, dataset: DatasetWriter) -> None:
    """Copies the ground control points and rational polynomial coefficients, if there are any."""
    with io.open_raster(source_path) as source:
        control_points, _ = source.gcps
        if control_points:
            dataset.gcps = source.gcps
        if source.rpcs:
            dataset.rpcs = source.rpcs
