"""Opens entire scenes, for training and for prediction.

A scene is one raster file, one file for each band, or a Landsat or Sentinel-2 download (a product).
Reader version 1 (`data.reader_version=1`) is the legacy behavior, kept for stored studies and
models.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from msjax.core.errors import UserError
from msjax.data.config import DataConfig, ReadOptions
from msjax.data.example_spec import ExampleSpec
from msjax.data.labels.label_source import LabelSource
from msjax.data.labels.raster_labels import open_raster_labels
from msjax.data.labels.vector_labels import VECTOR_SUFFIXES, read_vector_labels
from msjax.data.products import archives
from msjax.data.raster.band_stack import BandStack
from msjax.data.raster.calibration import check_offset_tags
from msjax.data.raster.metadata import Raster
from msjax.data.raster.raster_file import RasterFile
from msjax.data.readers import band_directories, band_files, band_sets, file_names, products
from msjax.data.readers.file_discovery import filter_rasters, find_files


def list_rasters(paths: Sequence[Path], *, expands_archives: bool = False) -> list[Path]:
    """Returns the raster files in `paths`, searching directories recursively.

    If `paths` is a single file, it is returned regardless of its suffix.

    Args:
        paths: Files and directories.
        expands_archives: Whether to list the files inside the zip or tar archive of a product.
    """
    files = []
    for path in paths:
        files += find_files(path) if path.is_dir() else [path]
    if expands_archives:
        files = products.expand_archives(files)
    if len(paths) == 1 and files == list(paths):
        return files
    return filter_rasters([path for path in files if not path.name.startswith(".")])


def list_scenes(
    files: Sequence[Path], label_path: Path | None, config: DataConfig
) -> list[ExampleSpec]:
    """Returns the scenes that `files` form, all with the labels in `label_path`, if any.

    Raises:
        UserError: If `files` is empty.
    """
    if not files:
        raise UserError(
            f"data.path: {config.path} contains no rasters. Set it to scenes, a directory with "
            "images/ and masks/, or a directory of class directories.",
            key="data.path",
            path=config.path,
        )
    label_source = _open_label_source(label_path, config) if label_path else None
    return [
        ExampleSpec(name, raster, label_source=label_source)
        for name, raster in _open_training_scenes(files, config).items()
    ]


def _open_label_source(path: Path, config: DataConfig) -> LabelSource:
    if path.is_dir() or path.suffix.lower() in VECTOR_SUFFIXES:
        (labels,) = read_vector_labels([path], config)
        return labels
    return open_raster_labels(path, config.read_options)


def _open_training_scenes(files: Sequence[Path], config: DataConfig) -> dict[str, Raster]:
    """Returns each scene by name. If `data.bands` has one name, files are not stacked."""
    options, stack = config.read_options, len(config.bands) != 1
    if options.reader_version == 1:
        return _open_version1_scenes(files, options, stack=stack)
    scenes = band_files.open_scenes(files, options, stack=stack, bands=config.bands)
    if len(scenes) == 1 and isinstance(scenes[0].raster, BandStack):
        return {"scene": scenes[0].raster}
    return dict(scenes)


def _open_version1_scenes(
    paths: Sequence[Path], options: ReadOptions, *, stack: bool, sensor: str | None = None
) -> dict[str, Raster]:
    """Returns each scene by name. With `stack`, stacks the files if all have one band."""
    paths = sorted(paths, key=lambda path: file_names.get_natural_sort_key(path.stem))
    files = [RasterFile(path, options) for path in paths]
    if stack and len(files) > 1 and all(map(band_files.is_single_band, files)):
        band_names = file_names.strip_common_words([path.stem for path in paths])
        return {"scene": BandStack(files, band_names, sensor=sensor)}
    return dict(band_files.to_scenes(files))


def find_input_rasters(
    paths: Sequence[Path],
    options: ReadOptions,
    *,
    stack: bool,
    is_excluded: Callable[[Path], bool] = lambda _: False,
) -> list[Raster]:
    """Returns the images in `paths` to run a trained model on.

    Args:
        paths: The files, directories or products that the user specified.
        options: How the rasters are decoded.
        stack: Whether single-band files form one image.
        is_excluded: Whether to skip a file, such as the output of an earlier prediction.
    """
    files = [
        path
        for path in list_rasters(paths, expands_archives=True)
        if archives.find_archive(path) or not is_excluded(path)
    ]
    if stack and (stacks := band_directories.open_band_directories(files, options)):
        return stacks
    if options.reader_version == 1:
        version1_rasters = _open_version1_inputs(files, options, stack=stack)
        if version1_rasters is not None:
            return version1_rasters
    rasters = [scene.raster for scene in band_files.open_scenes(files, options, stack=stack)]
    check_offset_tags(
        (band.path, band.is_offset_removed) for raster in rasters for band in raster.metadata.bands
    )
    return rasters


def _open_version1_inputs(
    files: Sequence[Path], options: ReadOptions, *, stack: bool
) -> list[Raster] | None:
    """Returns the images as reader version 1 groups them.

    Returns None for files that version 1 cannot group, such as an archive or several products. The
    caller then applies the current rules.
    """
    product_list = products.group_files(files).products
    if not product_list:
        scenes = _open_version1_scenes(files, options, stack=stack)
        # Version 1 stacks files only if all have one band. It fails to stack band files next to
        # an RGB preview, so that case returns None.
        if len(scenes) == 1 or not (stack and band_sets.has_band_files(files)):
            return list(scenes.values())
        return None
    is_one_directory = len({path.parent for path in files}) == 1
    if (
        stack
        and len(product_list) == 1
        and is_one_directory
        and not archives.find_archive(files[0])
    ):
        # A version 1 model may have been trained on any of these files, quality layers included.
        scenes = _open_version1_scenes(files, options, stack=True, sensor=product_list[0].sensor)
        if len(scenes) == 1:
            return list(scenes.values())
    return None
