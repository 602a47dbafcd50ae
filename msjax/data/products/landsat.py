"""Parses Landsat Collection 2 file names, and reads calibrations from the MTL metadata file.

A calibration is the scale and offset ("rescaling factors") from stored values to physical units.
"""

import json
import math
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from msjax.core.errors import UserError
from msjax.data.measures import Calibration
from msjax.data.products import archives

# All Level-2 products share these: surface reflectance (SR), surface temperature in kelvin (ST).
LEVEL2_CALIBRATIONS = {"SR": Calibration(2.75e-5, -0.2), "ST": Calibration(0.00341802, 149.0)}
PRODUCT_ID = re.compile(r"L[COTE]0([45789])_L[12][A-Z]{2}_\d{6}_\d{8}_\d{8}_02_(?:T1|T2|RT)", re.I)
# Matches <product id>_B4, <product id>_SR_B4, <product id>_ST_B10 and <product id>_B6_VCID_1.
_BAND_FILE = re.compile(rf"({PRODUCT_ID.pattern})_(?:(S[RT])_)?B(\d+(?:_VCID_\d)?)(?![^\W_])", re.I)

type _Groups = dict[str, dict[str, str]]  # The fields of an MTL file, by group name.


class BandFile(NamedTuple):
    """The parts of a band's file name. `quantity` is SR, ST, or None for Level-1."""

    product_id: str
    sensor: str
    quantity: str | None
    band_number: str


def parse_band_file(path: Path) -> BandFile | None:
    """Returns the parts of the name of `path`, if it is a spectral band of a product."""
    if not (match := _BAND_FILE.search(path.stem)):
        return None
    product_id, satellite, quantity, band_number = match.groups()
    sensor = f"landsat{max(int(satellite), 5)}"  # Landsat 4 carried the same instrument as 5.
    return BandFile(product_id, sensor, quantity and quantity.upper(), band_number.upper())


def find_metadata(path: Path) -> Path | None:
    """Returns the MTL file next to the band file `path`."""
    if not (band_file := parse_band_file(path)):
        return None
    names = (f"{band_file.product_id}_MTL.{suffix}" for suffix in ("txt", "xml", "json"))
    return next(filter(archives.is_file, map(path.with_name, names)), None)


def read_calibration(path: Path) -> Calibration | None:
    """Returns the calibration of the band file `path`, if it is known.

    For Level-1 it converts to top-of-atmosphere reflectance, corrected for the sun's elevation, or
    to radiance for a thermal band.

    Raises:
        UserError: If the MTL file is malformed, or lacks the factors of a Level-1 band.
    """
    if not (band_file := parse_band_file(path)):
        return None
    if not (metadata_path := find_metadata(path)):
        return LEVEL2_CALIBRATIONS.get(band_file.quantity or "")
    try:
        return _parse_calibration(_read_groups(metadata_path), band_file)
    except (KeyError, ValueError, TypeError, ElementTree.ParseError) as error:
        raise UserError(
            f"{metadata_path} has no valid rescaling factors for {path.name} ({error!r}). "
            "Download it again, or set data.scale and data.offset.",
            path=metadata_path,
        ) from error


def _read_groups(path: Path) -> _Groups:
    """Reads an MTL file in text, XML or JSON format."""
    content = archives.read_bytes(path)
    if path.suffix == ".json":
        return json.loads(content)["LANDSAT_METADATA_FILE"]
    if path.suffix == ".xml":
        return {
            group.tag: {field.tag: field.text or "" for field in group}
            for group in ElementTree.fromstring(content)
        }
    groups: _Groups = {}
    fields: dict[str, str] = {}
    for key, value in re.findall(r"(\w+)\s*=\s*(\S+)", content.decode()):
        if key == "GROUP":
            fields = groups.setdefault(value, {})
        else:
            fields[key] = value.strip('"')
    return groups


def _parse_calibration(groups: _Groups, band_file: BandFile) -> Calibration:
    if band_file.quantity:
        return _parse_level2_calibration(groups, band_file.quantity, band_file.band_number)
    return _parse_level1_calibration(groups, band_file.band_number)


def _parse_level2_calibration(groups: _Groups, quantity: str, band_number: str) -> Calibration:
    # A Level-2 MTL repeats the REFLECTANCE_* keys in its Level-1 group, with different values.
    try:
        if quantity == "SR":
            fields = groups["LEVEL2_SURFACE_REFLECTANCE_PARAMETERS"]
            return _parse_rescaling_factors(fields, "REFLECTANCE", band_number)
        fields = groups["LEVEL2_SURFACE_TEMPERATURE_PARAMETERS"]
        return _parse_rescaling_factors(fields, "TEMPERATURE", f"ST_B{band_number}")
    except KeyError:
        return LEVEL2_CALIBRATIONS[quantity]


def _parse_level1_calibration(groups: _Groups, band_number: str) -> Calibration:
    fields = groups["LEVEL1_RADIOMETRIC_RESCALING"]
    if f"REFLECTANCE_MULT_BAND_{band_number}" not in fields:
        return _parse_rescaling_factors(fields, "RADIANCE", band_number)
    scale, offset = _parse_rescaling_factors(fields, "REFLECTANCE", band_number)
    sine = math.sin(math.radians(float(groups["IMAGE_ATTRIBUTES"]["SUN_ELEVATION"])))
    return Calibration(scale / sine, offset / sine) if sine > 0 else Calibration(scale, offset)


def _parse_rescaling_factors(fields: dict[str, str], quantity: str, band: str) -> Calibration:
    scale, offset = fields[f"{quantity}_MULT_BAND_{band}"], fields[f"{quantity}_ADD_BAND_{band}"]
    return Calibration(float(scale), float(offset))
