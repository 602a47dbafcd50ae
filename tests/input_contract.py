"""Builds untrained models from synthetic Sentinel-2 tiles, to test their input contracts."""

import dataclasses

import numpy as np

from tests import synthetic
from tests.sentinel2 import write_image, write_tiles


def write_encoded_tiles(root, encode=lambda values: values, **options):
    """Writes tiles that store `encode(reflectance x 10,000)`. `options` go to `write_image`."""

    def write_tile(index, path, values, **location):
        write_image(path, encode(values), **location, **options)

    return write_tiles(root, write_tile)


def add_sentinel2_offset(values):
    return values + 1000


def encode_as_landsat(values):
    """Converts reflectance x 10,000 to the stored values of Landsat Collection 2, Level 2."""
    return (values + 2000) / 0.275


def create_model(directory, encode=lambda values: values, **settings):
    """Returns a segmenter whose training files store `encode(values)` and declare no units."""
    root = write_encoded_tiles(directory / "tiles", encode)
    return synthetic.create_untrained_model(root, **settings)


def to_version1_model(model):
    """Returns `model` as format version 1 stores it, without an input contract."""
    metadata = dataclasses.replace(model.metadata, contract=None, reader_version=1)
    return model.replace(metadata=metadata)


def assert_input_matches(model, actual, values, *, atol=1e-3):
    """Asserts that `actual` is `values`, in reflectance x 10,000, after the model's scaling."""
    high = np.array(model.metadata.scaling.high)
    if high.max() <= 10:  # The model was trained on reflectance from 0 to 1.
        high = high * 10_000
    np.testing.assert_allclose(actual, values / high, atol=atol)


def assert_accepted(model, path, **arguments):
    """Asserts that `model.read` accepts `path`, and that all pixels are valid."""
    _, valid_mask = model.read(path, **arguments)
    assert valid_mask.all()
