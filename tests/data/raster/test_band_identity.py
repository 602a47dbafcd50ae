"""Tests identifying a raster's bands from descriptions, tags and color interpretations.

`read_training_pixel` and `read_model_pixels` return one pixel by band name, as training and
prediction read it. `reader_version=1` selects the reading rules of older studies and models.
"""

import dataclasses
import logging

import numpy as np
import pytest
import rasterio
from rasterio.enums import ColorInterp

from msjax.core.sensors import SENSORS
from msjax.data.raster.band_inference import infer_bands
from msjax.data.raster.raster_file import RasterFile
from tests.assertions import raises_user_error
from tests.pixel_readers import (
    list_training_examples,
    read_model_pixels,
    read_training_colors,
    read_training_pixel,
)
from tests.products import write_tagged_raster
from tests.synthetic import BANDS, create_model_metadata, make_utm_profile

PIXEL = {"blue": 100, "green": 200, "red": 300, "nir": 400}
WAVELENGTHS = {"blue": 490, "green": 560, "red": 665, "nir": 842}


def write_stack(path, pixel, band_tags=(), tags=None, colors=None, dtype=np.uint16, **profile):
    """Writes a georeferenced raster in which every pixel equals `pixel`."""
    values = np.full((4, 4, len(pixel)), list(pixel), dtype)
    write_tagged_raster(path, values, tags or {}, band_tags, **make_utm_profile(), **profile)
    if colors:
        with rasterio.open(path, "r+") as dataset:
            dataset.colorinterp = [ColorInterp[name] for name in colors]
    return path


def make_description_builder(template):
    return lambda names: {
        "descriptions": [template.format(name=name, nm=WAVELENGTHS[name]) for name in names]
    }


# Each function maps the band names, in file order, to arguments of `write_stack`.
METADATA_BUILDERS = {
    # Digital Earth Australia describes its bands as nbart_red and so on.
    "nbart": make_description_builder("nbart_{name}"),
    "phrase": make_description_builder("The {name} band"),
    "nanometers": make_description_builder("{nm} nm"),
    "scientific": make_description_builder("{nm:e} Nanometers"),
    "wavelength tag": lambda names: {
        "band_tags": [{"wavelength": WAVELENGTHS[name]} for name in names]
    },
    "imagery domain": lambda names: {
        "band_tags": [
            {"ns": "IMAGERY", "CENTRAL_WAVELENGTH_UM": WAVELENGTHS[name] / 1000} for name in names
        ]
    },
    "long_name": lambda names: {"tags": {"long_name": str(tuple(names))}},
    "name tag": lambda names: {"band_tags": [{"common_name": name} for name in names]},
}


@pytest.mark.parametrize("source", METADATA_BUILDERS)
def test_metadata_identifies_bands_in_any_order(tmp_path, source):
    names = np.random.default_rng(len(source)).permutation(list(PIXEL)).tolist()
    pixel = [PIXEL[name] for name in names]
    path = write_stack(tmp_path / "a.tif", pixel, **METADATA_BUILDERS[source](names))
    assert read_training_pixel(path, bands="red,green,blue,nir") == PIXEL
    assert read_training_pixel(path, sensor="naip") == PIXEL
    assert read_training_colors(path) == PIXEL
    assert read_model_pixels(path, create_model_metadata()) == [PIXEL]


@pytest.mark.parametrize(
    ("descriptions", "sensor", "expected"),
    [
        (["band 3 sr", "band 4 sr", "band 7 sr", "qa"], "landsat7", ["B3", "B4", "B7"]),
        (["SR_B2", "SR_B3", "SR_B4"], "landsat8", ["B2", "B3", "B4"]),
        ([f"Band {n}" for n in range(1, 7)], "landsat7", ["B1", "B2", "B3", "B4", "B5", "B7"]),
        (["x", "x"], None, ["band1", "band2"]),
    ],
)
def test_band_names_are_inferred_from_descriptions(tmp_path, descriptions, sensor, expected):
    path = write_stack(tmp_path / "a.tif", range(len(descriptions)), descriptions=descriptions)
    bands = infer_bands(RasterFile(path).metadata, sensor, (), "")
    assert [band.name for band in bands] == expected


def test_wavelengths_determine_color_aliases(tmp_path):
    path = write_stack(tmp_path / "a.tif", PIXEL.values())
    _, bands = list_training_examples(path, bands="a,b,c,d", wavelengths="480,560,655,1600")
    assert [band.alias for band in bands] == ["blue", "green", "red", None]


@pytest.mark.parametrize("reader_version", [1, 2])
def test_unknown_sensor_error_names_data_sensor(tmp_path, reader_version):
    path = write_stack(tmp_path / "a.tif", [1])
    with raises_user_error("sentinel9", key="data.sensor"):
        read_training_pixel(path, sensor="sentinel9", bands="red", reader_version=reader_version)


@pytest.mark.parametrize(
    "metadata",
    [
        {"descriptions": ["SR_B2", "SR_B3", "SR_B4", "SR_B5"]},
        {"descriptions": ["Blue band", "", "", ""]},
        {"colors": ["blue", "green", "red", "undefined"]},
        {"descriptions": ["b1", "b2", "b3", "b4"], "band_tags": [{"wavelength": "0.48"}]},
    ],
)
def test_partial_metadata_rejects_wrong_order_and_accepts_correct_order(tmp_path, metadata):
    path = write_stack(tmp_path / "a.tif", PIXEL.values(), **metadata)
    with raises_user_error(key="data.bands", path=path):
        read_training_pixel(path, bands="red,green,blue,nir")
    with raises_user_error(key="bands", path=path):
        read_model_pixels(path, create_model_metadata())
    assert read_training_pixel(path, bands="blue,green,red,nir") == PIXEL
    assert read_model_pixels(path, create_model_metadata(), bands=list(PIXEL)) == [PIXEL]
    positional = dict(zip(BANDS, PIXEL.values(), strict=True))
    assert read_training_pixel(path, bands="red,green,blue,nir", reader_version=1) == positional


def test_description_that_contradicts_wavelength_is_rejected(tmp_path):
    band_tags = [{"wavelength": 490}, {"wavelength": 665}]
    path = write_stack(tmp_path / "a.tif", [1, 2], band_tags, descriptions=["red", "blue"])
    with raises_user_error("490 nm", key="data.bands", path=path):
        read_training_pixel(path)


def test_only_default_color_interpretation_of_8_bit_files_is_ignored(tmp_path):
    path = write_stack(tmp_path / "a.tif", [1, 2, 3], dtype=np.uint8)
    assert read_training_pixel(path, bands="nir,red,green") == {"nir": 1, "red": 2, "green": 3}
    write_stack(path, [1, 2, 3], dtype=np.uint8, colors=["blue", "green", "red"])
    model_metadata = create_model_metadata(((0, 1, 2),), bands=BANDS[:3])
    assert read_model_pixels(path, model_metadata) == [{"blue": 1, "green": 2, "red": 3}]


@pytest.mark.parametrize("letter", "bB")
def test_descriptions_b1_to_bn_are_channel_numbers_not_band_ids(tmp_path, letter):
    def write_numbered_stack(band_count):
        numbers = range(1, band_count + 1)
        descriptions = [f"{letter}{number}" for number in numbers]
        return write_stack(tmp_path / f"{band_count}.tif", numbers, descriptions=descriptions)

    level2a_names = [band.name for band in SENSORS["sentinel2"][1]]
    path = write_numbered_stack(12)
    expected = dict(zip(level2a_names, range(1, 13), strict=True))
    assert read_training_pixel(path, sensor="sentinel2") == expected
    assert read_training_pixel(path, sensor="sentinel2", bands="B8A,B11") == {"B8A": 9, "B11": 11}

    path = write_numbered_stack(4)
    with raises_user_error(key="data.bands", path=path):
        read_training_pixel(path, sensor="sentinel2")
    actual = read_training_pixel(path, sensor="sentinel2", bands="B02,B03,B04,B08")
    assert actual == {"B02": 1, "B03": 2, "B04": 3, "B08": 4}
    assert (
        list(read_training_pixel(path, sensor="sentinel2", reader_version=1)) == level2a_names[:4]
    )


@pytest.mark.parametrize(
    ("descriptions", "expected"),
    [
        ("B2 B3 B4 B8 B8A AOT WVP SCL TCI_R TCI_G MSK_CLDPRB QA60", "B02 B03 B04 B08 B8A"),
        ("SR_B2 SR_B3 SR_B4 SR_B5 SR_QA_AEROSOL ST_B10 ST_ATRAN ST_QA QA_PIXEL", "B2 B3 B4 B5"),
        ("SR_B1 SR_B2 SR_B3 SR_B4 SR_ATMOS_OPACITY SR_CLOUD_QA ST_B6", "B1 B2 B3 B4"),
    ],
)
def test_earth_engine_auxiliary_channels_are_logged_and_excluded(
    tmp_path, caplog, descriptions, expected
):
    descriptions, expected = descriptions.split(), expected.split()
    pixel = range(100, 100 * len(descriptions) + 1, 100)
    path = write_stack(tmp_path / "a.tif", pixel, descriptions=descriptions)
    with caplog.at_level(logging.INFO):
        assert read_training_pixel(path) == dict(zip(expected, pixel, strict=False))
    assert all(name in caplog.text for name in descriptions[len(expected) :])
    assert read_model_pixels(path, create_model_metadata()) == [PIXEL]


def test_model_with_reader_version_1_reads_the_same_channels_as_in_training(tmp_path):
    descriptions = tuple(f"nbart_{name}" for name in PIXEL)
    path = write_stack(tmp_path / "a.tif", PIXEL.values(), descriptions=descriptions)
    trained_on_file = dataclasses.replace(
        create_model_metadata(), reader_version=1, file_descriptions=descriptions
    )
    assert list(read_model_pixels(path, trained_on_file)[0].values()) == list(PIXEL.values())
    trained_on_other_files = dataclasses.replace(trained_on_file, file_descriptions=(None,) * 4)
    assert read_model_pixels(path, trained_on_other_files) == [PIXEL]
