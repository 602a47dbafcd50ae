"""Reads the last pixel of each band through the training and the prediction code paths.

Tests give each band a distinct value, so the result shows which channel it was read from.
"""

from msjax.core.bands import COLOR_WAVELENGTHS, find_band_by_name
from msjax.data.band_assignment import assign_bands
from msjax.data.config import DataConfig
from msjax.data.raster.band_stack import BandSubset
from msjax.data.raster.window import Window
from msjax.data.readers import registry
from msjax.data.readers.scenes import find_input_rasters
from msjax.models.band_lookup import find_channels
from msjax.models.input_overrides import InputOverrides


def _read_last_pixel(raster):
    height, width = raster.metadata.shape
    pixel = raster.read(Window(height - 1, width - 1, 1, 1))[0, 0]
    return [round(value, 4) for value in pixel.tolist()]


def list_training_examples(path, **overrides):
    """Returns the examples and the bands of the dataset at `path`, before tiling."""
    config = DataConfig(path=str(path), **overrides)
    return assign_bands(registry.list_sources(config, None), config)


def read_training_pixel(path, **overrides):
    """Returns the last pixel of the first training example, by band name."""
    examples, bands = list_training_examples(path, **overrides)
    names = [band.name for band in bands]
    return dict(zip(names, _read_last_pixel(examples[0].raster), strict=True))


def read_training_colors(path):
    """Returns the red, green, blue and NIR values of that pixel."""
    examples, bands = list_training_examples(path)
    pixel = _read_last_pixel(examples[0].raster)
    return {color: pixel[find_band_by_name(color, bands)] for color in COLOR_WAVELENGTHS}


def read_model_pixels(path, model_metadata, *, bands=(), stack=True):
    """Returns the last pixel that a model receives from each raster in `path`, by band name."""
    options = InputOverrides().get_read_options(model_metadata)
    names = [band.name for band in model_metadata.bands]
    pixels = []
    for raster in find_input_rasters(registry.expand_path("", str(path)), options, stack=stack):
        channels = find_channels(model_metadata.bands, model_metadata, raster.metadata, None, bands)
        pixels.append(dict(zip(names, _read_last_pixel(BandSubset(raster, channels)), strict=True)))
    return pixels
