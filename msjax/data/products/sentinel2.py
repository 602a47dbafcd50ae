"""Parses Sentinel-2 file names, and reads calibrations from product metadata.

A product is a directory in ESA's SAFE format, whose MTD file is its XML metadata. Reflectance is
`(stored + offset) / quantification`. The offset is -1000 since processing baseline 04.00, which is
a version of ESA's processor, and was 0 before.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from msjax.core.bands import find_band_by_name
from msjax.core.errors import UserError
from msjax.core.sensors import SENTINEL2_BANDS
from msjax.data.measures import Calibration
from msjax.data.products import archives

PRODUCT_ID = re.compile(r"S2[A-D]_MSIL(?:1C|2A)_\d{8}T\d{6}_N(\d{4})")
METADATA_NAMES = ("MTD_MSIL2A.xml", "MTD_MSIL1C.xml")
_BAND_FILE = re.compile(r"(T\d\d[A-Z]{3}_\d{8}T\d{6})_(B(?:0[1-9]|1[0-2]|8A))(?:_(\d\d)m)?$")
_OFFSET_KEYS = ("BOA_ADD_OFFSET", "RADIO_ADD_OFFSET")
_QUANTIFICATION_KEYS = ("BOA_QUANTIFICATION_VALUE", "QUANTIFICATION_VALUE")
_DEFAULT_QUANTIFICATION, _DEFAULT_OFFSET = 10_000, -1000
_FIRST_OFFSET_BASELINE = 4.0  # The first processing baseline with a nonzero offset.


class BandFile(NamedTuple):
    """The parts of a band's file name. `resolution` is in meters, or 0 if the name omits it."""

    granule_id: str
    band: str
    resolution: int


def parse_band_file(path: Path) -> BandFile | None:
    """Returns the parts of the name of `path`, if it is a spectral band of a product."""
    match = _BAND_FILE.search(path.stem)
    return BandFile(match[1], match[2], int(match[3] or 0)) if match else None


def get_product_directory(path: Path) -> Path:
    """Returns the SAFE directory that contains the band file `path`, or else `path.parent`."""
    for parents in (path.parents[:4], path.absolute().parents[:4]):
        if granule := next((parent for parent in parents if parent.name == "GRANULE"), None):
            return granule.parent
    return path.parent


def find_metadata(path: Path) -> Path | None:
    """Returns the MTD file of the product that contains the band file `path`."""
    if not parse_band_file(path):
        return None
    directory = get_product_directory(path)
    return next(filter(archives.is_file, (directory / name for name in METADATA_NAMES)), None)


def read_calibration(path: Path) -> Calibration | None:
    """Returns the calibration of the band file `path`, from its product's MTD file or name.

    Raises:
        UserError: If the MTD file is malformed.
    """
    if not (band_file := parse_band_file(path)):
        return None
    if not (metadata_path := find_metadata(path)):
        if not (match := PRODUCT_ID.match(get_product_directory(path).absolute().name)):
            return None
        return parse_calibration({"PROCESSING_BASELINE": str(int(match[1]) / 100)})
    band_id = str(find_band_by_name(band_file.band, SENTINEL2_BANDS))
    try:
        elements = ElementTree.fromstring(archives.read_bytes(metadata_path)).iter()
        return parse_calibration(
            {
                element.tag.rpartition("}")[2]: element.text or ""
                for element in elements
                if element.get("band_id", band_id) == band_id
            }
        )
    except (ValueError, ElementTree.ParseError) as error:
        raise UserError(
            f"{metadata_path} is not valid product metadata ({error}). Download it again, or set "
            "data.scale and data.offset.",
            path=metadata_path,
        ) from error


def parse_calibration(fields: Mapping[str, str], band: str | None = None) -> Calibration | None:
    """Returns the calibration in MTD fields or GDAL tags, or None without an offset or baseline.

    Args:
        fields: The fields that apply to one band.
        band: The band's name in Earth Engine's properties, such as B2 in `BOA_ADD_OFFSET_B2`.

    Raises:
        ValueError: If a field is not a valid number.
    """
    offset_keys = (*_OFFSET_KEYS, *(f"{key}_{band}" for key in _OFFSET_KEYS))
    offset = next((float(fields[key]) for key in offset_keys if key in fields), None)
    baseline = re.fullmatch(r"\d\d?\.\d\d?", fields.get("PROCESSING_BASELINE", "").strip())
    if offset is None and baseline:
        offset = _DEFAULT_OFFSET if float(baseline[0]) >= _FIRST_OFFSET_BASELINE else 0
    if offset is None:
        return None
    quantification = next(
        (float(fields[key]) for key in _QUANTIFICATION_KEYS if key in fields),
        _DEFAULT_QUANTIFICATION,
    )
    if not quantification > 0:
        raise ValueError(f"the quantification value must be positive; got {quantification}")
    return Calibration(1 / quantification, offset / quantification)


def is_harmonized(tags: Mapping[str, str]) -> bool:
    """Returns whether tags from Earth Engine or Earth Search say that the offset was removed."""
    return any(
        re.search(r"S2(_SR)?_HARMONIZED", value)
        or (key.upper().endswith("OFFSET_APPLIED") and value.lower() in ("true", "1", "yes"))
        for key, value in tags.items()
    )
