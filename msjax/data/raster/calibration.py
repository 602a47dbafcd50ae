"""Finds each band's calibration in satellite product metadata and GDAL tags.

A calibration is the scale and offset from stored values to physical units, such as reflectance. An
offset tag is stale if the offset was subtracted from the values, but the tag was left in the file.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rasterio.io import DatasetReader

from msjax.core.errors import UserError
from msjax.data.measures import Calibration
from msjax.data.products import landsat, sentinel2

# Sentinel-2 stores reflectance x 10,000, plus 1,000 since processing baseline 04.00 (2022).
SENTINEL2_QUANTIFICATION, SENTINEL2_OFFSET = 10_000, 1000
# Atmospheric correction gives slightly negative reflectance, but a band's lower quartile is never
# below this. A lower result means that the offset was already removed from the stored values.
_MIN_QUARTILE_REFLECTANCE = -0.03
_SENTINEL2_BAND = re.compile(r"B0?(\d+A?)\b", re.IGNORECASE)
_LANDSAT_LEVEL2_BAND = re.compile(r"(?:^|_)(S[RT])_B\d+$")


class ProductCalibration(NamedTuple):
    """The calibration and nodata value that product metadata defines for one band.

    Attributes:
        calibration: The map from stored to physical values, if it is known.
        nodata: The product's fill value.
        is_offset_removed: True if the file's Sentinel-2 offset tags are stale, False if the values
            are consistent with them, and None if there were no such tags to test.
    """

    calibration: Calibration | None = None
    nodata: float | None = None
    is_offset_removed: bool | None = None

    @property
    def has_sentinel2_offset(self) -> bool:
        """Whether the stored values are reflectance x 10,000 plus an offset."""
        scale, offset = self.calibration or Calibration()
        return math.isclose(scale, 1 / SENTINEL2_QUANTIFICATION) and offset < 0


def find_calibrations(
    path: Path, dataset: DatasetReader, read_sample: Callable[[], np.ndarray]
) -> Sequence[ProductCalibration]:
    """Returns the calibration of each band of a raster.

    Args:
        path: The raster's file.
        dataset: The open raster.
        read_sample: Returns a sample of its stored values [C, H, W].

    Raises:
        UserError: If product metadata or a tag is malformed.
    """
    dtype = np.dtype(dataset.dtypes[0])
    # Float and 8-bit conversions keep the file names and tags of the original digital numbers.
    has_digital_numbers = dtype.kind in "iu" and dtype.itemsize > 1
    calibrations = None
    if has_digital_numbers and dataset.count == 1:
        calibration = landsat.read_calibration(path) or sentinel2.read_calibration(path)
        calibrations = [ProductCalibration(calibration, nodata=0)] if calibration else None
    if has_digital_numbers and not calibrations:
        calibrations = _read_sentinel2_tags(path, dataset, read_sample)
    if dtype.itemsize > 1 and not calibrations:
        calibrations = _read_landsat_descriptions(dataset, read_sample)
    return calibrations or [ProductCalibration()] * dataset.count


def check_offset_tags(offset_results: Iterable[tuple[Path, bool | None]]) -> None:
    """Checks that the files of one dataset agree on `ProductCalibration.is_offset_removed`.

    Raises:
        UserError: If only some files have stale offset tags. Stale tags are undetectable in a
            bright file, so the others cannot be trusted.
    """
    stale_path = plausible_path = None
    for path, is_offset_removed in offset_results:
        if is_offset_removed:
            stale_path = path
        elif is_offset_removed is not None:
            plausible_path = path
    if stale_path and plausible_path:
        raise UserError(
            f"The tags of {stale_path} declare Sentinel-2's offset, but its values do not include "
            f"it, so the same tags of {plausible_path} may also be stale. Set data.scale=0.0001, "
            "and data.offset=0 or, if the values include the offset, -0.1. For prediction, set "
            "`data_scale` and `data_offset`.",
            key="data.offset",
            path=stale_path,
        )


def _read_sentinel2_tags(
    path: Path, dataset: DatasetReader, read_sample: Callable[[], np.ndarray]
) -> list[ProductCalibration] | None:
    """Returns the calibrations in the Sentinel-2 tags, without stale offsets, or else None."""
    declared = _parse_sentinel2_tags(path, dataset)
    if not any(declared):
        return None
    tags = dataset.tags()
    is_harmonized, is_offset_removed = sentinel2.is_harmonized(tags), None
    if not is_harmonized and any(calibration and calibration.offset for calibration in declared):
        is_offset_removed = any(
            _gives_negative_reflectance(band, dataset.nodata, calibration)
            for band, calibration in zip(read_sample(), declared, strict=True)
            if calibration
        )
    if is_harmonized or is_offset_removed:
        declared = [calibration and calibration._replace(offset=0.0) for calibration in declared]
    nodata = 0 if tags.get("SPECIAL_VALUE_NODATA") == "0" else None
    return [
        ProductCalibration(calibration, nodata, is_offset_removed)
        if calibration
        else ProductCalibration()
        for calibration in declared
    ]


def _parse_sentinel2_tags(path: Path, dataset: DatasetReader) -> list[Calibration | None]:
    """Returns the calibration that the tags declare for each band.

    If any description is a Sentinel-2 band id, the dataset's tags apply only to such bands.
    """
    dataset_tags = dataset.tags()
    band_ids = [_SENTINEL2_BAND.match(text or "") for text in dataset.descriptions]
    has_band_ids = any(band_ids)
    try:
        return [
            sentinel2.parse_calibration(
                (dataset_tags if band_id or not has_band_ids else {}) | dataset.tags(index),
                f"B{band_id[1]}" if band_id else None,
            )
            for index, band_id in enumerate(band_ids, 1)
        ]
    except ValueError as error:
        raise UserError(
            f"{path} has an invalid Sentinel-2 offset or quantification tag ({error}). Correct "
            "the tag, or set data.scale and data.offset.",
            path=path,
        ) from error


def _read_landsat_descriptions(
    dataset: DatasetReader, read_sample: Callable[[], np.ndarray]
) -> list[ProductCalibration] | None:
    """Returns the Level-2 calibrations of an Earth Engine export with bands such as SR_B2.

    The result is None if there are no such bands, or their values are already scaled.
    """
    matches = [_LANDSAT_LEVEL2_BAND.search(text or "") for text in dataset.descriptions]
    reflectance_indices = [
        index for index, match in enumerate(matches) if match and match[1] == "SR"
    ]
    reflectance = landsat.LEVEL2_CALIBRATIONS["SR"]
    if not reflectance_indices or _gives_negative_reflectance(
        read_sample()[reflectance_indices], dataset.nodata, reflectance, quantile=0.5
    ):
        return None
    return [
        ProductCalibration(landsat.LEVEL2_CALIBRATIONS[match[1]], nodata=0)
        if match
        else ProductCalibration()
        for match in matches
    ]


def _gives_negative_reflectance(
    stored: np.ndarray, nodata: float | None, calibration: Calibration, quantile: float = 0.25
) -> bool:
    """Returns whether `quantile` of the valid values calibrates to impossibly low reflectance."""
    valid = stored[(stored > 0) & (stored != nodata)]
    if not valid.size:
        return False
    reflectance = np.quantile(valid, quantile) * calibration.scale + calibration.offset
    return bool(reflectance < _MIN_QUARTILE_REFLECTANCE)
