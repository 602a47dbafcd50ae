"""`predict_scene`, the function behind `msjax predict`.

It writes either a map (a GeoTIFF with the class of each pixel) for each scene, or one table (a CSV
with the class of each chip).
"""

import dataclasses
import functools
import numbers
import os
from collections.abc import Sequence
from pathlib import Path

from msjax.core.errors import UserError
from msjax.core.paths import parse_local_path
from msjax.data.contract.sampling import MAX_SAMPLED_RASTERS
from msjax.data.readers.file_names import normalize_path
from msjax.models import input_reader, serialization
from msjax.models.input_overrides import InputOverrides
from msjax.models.metadata import ModelMetadata
from msjax.models.model import Model
from msjax.prediction import geotiff, inputs, outputs
from msjax.prediction.classification import classify_chips
from msjax.prediction.sliding_window import choose_tiling
from msjax.runtime import distributed, sharding


def predict_scene(
    model: Model | str | os.PathLike[str],
    input_path: str | os.PathLike[str],
    *,
    output_path: str | os.PathLike[str],
    confidence_path: str | os.PathLike[str] | None = None,
    pan_path: str | os.PathLike[str] | None = None,
    sensor: str | None = None,
    bands: str | Sequence[str] = (),
    data_scale: float | Sequence[float] = (),
    data_offset: float | Sequence[float] = (),
    data_pixel_size: float | None = None,
    tile: int | None = None,
    overlap: int | None = None,
    show_progress: bool = False,
) -> list[Path]:
    """Writes a class map of each scene as a GeoTIFF, or the classes of chips as a CSV.

    A segmentation model always writes maps. A classifier writes maps if both conditions hold:
    `output_path` is a .tif or a directory; and `tile` is set or the model was trained with
    `data.patch`.

    Args:
        model: A model, or a model's directory.
        input_path: A raster, a directory of rasters, a glob of single-band files, or a satellite
            product.
        output_path: A .tif for one scene, a directory for any number, or a .csv for chips. Only an
            earlier output of the same kind is overwritten.
        confidence_path: A .tif or a directory for the probability of each pixel's class.
        pan_path: The panchromatic band of each scene, if the training scenes were pansharpened.
        sensor: The input's sensor, if its bands are not those of the training files.
        bands: Alternatively, the names of the input's bands in file order.
        data_scale: The scale in `physical value = stored value * scale + offset`: one number, or
            one for each band. It overrides the files' metadata, and disables the error for values
            that do not match the training data's units.
        data_offset: The offset in that formula.
        data_pixel_size: The pixel size in meters, if the georeferencing is missing or wrong.
        tile: The side of the sliding window in pixels. Default: the size of the training tiles.
        overlap: The overlap of adjacent windows in pixels. Default: a quarter of a window for a
            segmentation model, and half for a classifier.
        show_progress: Whether to show a progress bar if stderr is a terminal.

    Returns:
        The written files: the CSV, or each scene's class map and then each one's confidence map.

    Raises:
        UserError: If an argument is invalid, or the input cannot be converted to the bands, units
            and pixel size of the model's training data.
    """
    request = PredictionRequest(
        input_path=_parse_path("input_path", input_path),
        output_path=_parse_path("output_path", output_path),
        sensor=sensor,
        bands=bands,
        data_scale=data_scale,
        data_offset=data_offset,
        data_pixel_size=data_pixel_size,
        pan_path=_parse_optional_path("pan_path", pan_path),
        confidence_path=_parse_optional_path("confidence_path", confidence_path),
        tile=_parse_pixel_count("tile", tile),
        overlap=_parse_pixel_count("overlap", overlap),
    )
    return run_prediction(_load_model(model), request, show_progress=show_progress)


@dataclasses.dataclass(frozen=True)
class PredictionRequest:
    """The input, output and options of a prediction. `predict_scene` documents each field."""

    input_path: Path
    output_path: Path
    sensor: str | None = None
    bands: str | Sequence[str] = ()
    data_scale: float | Sequence[float] = ()
    data_offset: float | Sequence[float] = ()
    data_pixel_size: float | None = None
    pan_path: Path | None = None
    confidence_path: Path | None = None
    tile: int | None = None
    overlap: int | None = None

    @functools.cached_property
    def overrides(self) -> InputOverrides:
        """The fields that override the input's metadata."""
        return InputOverrides.from_arguments(
            sensor=self.sensor,
            bands=self.bands,
            data_scale=self.data_scale,
            data_offset=self.data_offset,
            data_pixel_size=self.data_pixel_size,
        )


def run_prediction(
    model: Model, request: PredictionRequest, *, show_progress: bool = True
) -> list[Path]:
    """Validates `request` and its input, runs `model`, and returns the files written."""
    if _should_write_maps(model.metadata, request):
        return _write_maps(model, request, show_progress=show_progress)
    _write_table(model, request, show_progress=show_progress)
    return [request.output_path]


def _should_write_maps(metadata: ModelMetadata, request: PredictionRequest) -> bool:
    if metadata.task.is_segmentation:
        return True
    has_window_size = bool(metadata.patch_size) or request.tile is not None
    return has_window_size and outputs.is_map_destination(request.output_path)


def _write_table(model: Model, request: PredictionRequest, *, show_progress: bool) -> None:
    for key in ("pan_path", "confidence_path", "tile", "overlap"):
        if getattr(request, key) is not None:
            raise UserError(
                f"`{key}` applies only to maps, but this prediction writes a table. Remove it.",
                key=key,
            )
    distributed.run_on_primary_process(lambda: outputs.check_table_output(request.output_path))
    metadata, overrides = model.metadata, request.overrides
    rasters = inputs.find_chips(request.input_path, overrides.get_read_options(metadata))
    model_inputs = input_reader.apply_input_contract(metadata, rasters, overrides, as_scenes=False)
    chips = {
        normalize_path(inputs.get_relative_path(raster, request.input_path)): model_input
        for raster, model_input in zip(rasters, model_inputs, strict=True)
    }
    # `apply_input_contract` checks the units of only a sample of a large directory. In that case,
    # every chip is checked as it is read.
    unit_check = None
    has_known_units = overrides.has_unit_overrides or metadata.scaling.is_8_bit
    if len(rasters) > MAX_SAMPLED_RASTERS and not has_known_units:
        unit_check = input_reader.create_unit_check(metadata, metadata.bands, overrides)
    classify_chips(
        model,
        dict(sorted(chips.items())),
        request.output_path,
        unit_check=unit_check,
        show_progress=show_progress,
    )


def _write_maps(model: Model, request: PredictionRequest, *, show_progress: bool) -> list[Path]:
    metadata, overrides = model.metadata, request.overrides
    tiling = choose_tiling(metadata, request.tile, request.overlap)
    read_options = overrides.get_read_options(metadata)
    rasters = inputs.find_scenes(
        request.input_path, read_options, stack=len(metadata.file_bands) > 1
    )
    names = [inputs.get_map_name(raster, request.input_path) for raster in rasters]
    destinations = outputs.resolve_map_paths(request.output_path, request.confidence_path, names)
    pans = inputs.find_pans(request.pan_path, rasters, read_options) if request.pan_path else []
    scenes = input_reader.apply_input_contract(
        metadata, rasters, overrides, pans=pans, as_scenes=True
    )
    for scene, paths in zip(scenes, destinations, strict=True):
        with sharding.translate_out_of_memory("`tile`", "Reduce it."):
            geotiff.map_scene(model, scene, paths, tiling, show_progress=show_progress)
    # A barrier: the other processes must not exit before the last file is complete.
    distributed.run_on_primary_process(lambda: None)
    confidence_paths = [paths.confidence for paths in destinations if paths.confidence]
    return [paths.classes for paths in destinations] + confidence_paths


def _load_model(model: Model | str | os.PathLike[str]) -> Model:
    if isinstance(model, Model):
        return model
    if isinstance(model, str | os.PathLike):
        return serialization.load(parse_local_path("`model`", model))
    raise UserError(
        f"`model` must be an msjax.Model or a model's directory; got {type(model).__name__}.",
        key="model",
    )


def _parse_path(key: str, path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"`{key}` must be a path; got {type(path).__name__}.", key=key)
    return parse_local_path(f"`{key}`", path)


def _parse_optional_path(key: str, path: str | os.PathLike[str] | None) -> Path | None:
    return None if path is None else _parse_path(key, path)


def _parse_pixel_count(key: str, value: int | None) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise UserError(f"`{key}` must be an integer number of pixels; got {value!r}.", key=key)
    return int(value)
