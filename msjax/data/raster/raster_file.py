"""Reads one raster file as calibrated float32 values, with NaN for every kind of nodata.

A calibration is the scale and offset from stored values to physical units. It comes from the file
or from the metadata of its satellite product. `ReadOptions.reader_version` selects the reading
rules: version 1 reproduces the values that older studies and models were created with.
"""

import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader

from msjax.core.errors import UserError
from msjax.data.config import ReadOptions
from msjax.data.measures import Calibration
from msjax.data.raster import io
from msjax.data.raster.band_tags import read_band_tags
from msjax.data.raster.calibration import ProductCalibration, find_calibrations
from msjax.data.raster.file_checks import check_readable, check_subdatasets
from msjax.data.raster.metadata import BandMetadata, RasterMetadata
from msjax.data.raster.nodata import NodataRule, RuleMasks, find_nodata, is_isolated
from msjax.data.raster.orientation import read_orientation
from msjax.data.raster.window import Window

_IDENTITY = Calibration()
_MAX_ALPHA_SAMPLE_SIZE = 256  # Pixels per side.


@dataclasses.dataclass(frozen=True, eq=False)
class RasterFile:
    """A `Raster` that reads one file, in physical units if its metadata defines them.

    Each read opens the file again, because rasterio handles cannot be shared between threads.
    """

    path: Path
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)

    @functools.cached_property
    def metadata(self) -> RasterMetadata:
        """The file's metadata. The first access raises `UserError` if the file is unusable."""
        with io.open_raster(self.path) as dataset:
            orientation = None
            if self.options.reader_version > 1:
                check_subdatasets(self.path, dataset)
                orientation = read_orientation(self.path, dataset)
            check_readable(self.path, dataset)
            tags = dataset.tags()
            return RasterMetadata(
                path=self.path,
                shape=orientation.get_shape(dataset.shape) if orientation else dataset.shape,
                bands=tuple(self._read_band_metadata(dataset)),
                crs=sys.intern(dataset.crs.to_wkt()) if dataset.crs else None,
                transform=dataset.transform,
                has_alpha=_detect_alpha(dataset),
                prepared_cache_key=tags.get(io.PREPARED_TAG),
                preprocessing=tags.get(io.PREPROCESSING_TAG),
                orientation=orientation,
            )

    def read(self, window: Window) -> np.ndarray:
        """See `Raster.read`."""
        bands, orientation = self.metadata.bands, self.metadata.orientation
        io.check_read_size(self.path, window.shape, len(bands))
        with io.open_raster(self.path) as dataset:
            if orientation:
                window = orientation.get_stored_window(window, dataset.shape)
            stored = io.read_bands(dataset, window=io.to_rasterio_window(window))
            masks = list(self._read_mask_bands(dataset, window))
        values = decode_values(stored, bands, self.options, self._is_fill, masks)
        return orientation.apply(values) if orientation else values

    def _read_band_metadata(self, dataset: DatasetReader) -> Iterator[BandMetadata]:
        options, value_kind = self.options, dataset.tags().get(io.VALUES_TAG)
        for description, dtype, file_nodata, tags, file_calibration, product in zip(
            dataset.descriptions,
            dataset.dtypes,
            dataset.nodatavals,
            read_band_tags(dataset),
            map(Calibration, dataset.scales, dataset.offsets, strict=True),
            self._find_product_calibrations(dataset),
            strict=True,
        ):
            declared, applied = self._choose_calibrations(file_calibration, product.calibration)
            nodata = product.nodata if file_nodata is None else file_nodata
            yield BandMetadata(
                path=self.path,
                description=description,
                dtype="uint8" if value_kind == "8-bit" else dtype,
                scale=applied.scale,
                offset=applied.offset,
                nodata=nodata if options.nodata is None else options.nodata,
                calibration=None if declared == _IDENTITY else declared,
                is_physical=applied != _IDENTITY or value_kind == "physical",
                zero_value=applied.offset if options.reader_version > 1 else 0,
                is_offset_removed=product.is_offset_removed if options.apply_calibration else None,
                tags=tags,
            )

    def _choose_calibrations(
        self, file_calibration: Calibration, product_calibration: Calibration | None
    ) -> tuple[Calibration, Calibration]:
        """Returns the calibration that the metadata declares, and the one that `read` applies.

        GDAL's scale and offset take precedence over product metadata.
        """
        declared = applied = file_calibration
        if file_calibration == _IDENTITY and product_calibration:
            declared = applied = product_calibration
            if self.options.reader_version == 1:  # Applies only the offset, in stored units.
                applied = Calibration(1, round(declared.offset / declared.scale))
        return declared, applied if self.options.apply_calibration else _IDENTITY

    def _find_product_calibrations(self, dataset: DatasetReader) -> Sequence[ProductCalibration]:
        options, uncalibrated = self.options, [ProductCalibration()] * dataset.count
        is_version1 = options.reader_version == 1
        if is_version1 and not options.subtract_sentinel2_offset:
            return uncalibrated
        if io.PREPARED_TAG in dataset.tags():
            return uncalibrated
        try:
            calibrations = find_calibrations(self.path, dataset, lambda: io.read_sample(dataset))
        except UserError:
            # Malformed product metadata is an error only if the calibration is required.
            if is_version1 or not options.apply_calibration:
                return uncalibrated
            raise
        if is_version1 and not any(band.has_sentinel2_offset for band in calibrations):
            return uncalibrated
        return calibrations

    def _read_mask_bands(self, dataset: DatasetReader, stored_window: Window) -> RuleMasks:
        """Yields the nodata mask of GDAL's mask bands in `stored_window`, if there are any."""
        flags, window = dataset.mask_flag_enums, io.to_rasterio_window(stored_window)
        if flags[0] == [MaskFlags.per_dataset]:
            yield NodataRule.MASK_BAND, dataset.read_masks(1, window=window) == 0
        # GDAL's flags are empty for a per-band mask, and per_dataset + nodata for NODATA_VALUES.
        elif self.options.reader_version > 1 and any(
            set(band_flags) in (set(), {MaskFlags.per_dataset, MaskFlags.nodata})
            for band_flags in flags
        ):
            yield NodataRule.MASK_BAND, dataset.read_masks(window=window) == 0

    @functools.cached_property
    def _is_fill_cache(self) -> dict[int, bool]:
        return {}

    def _is_fill(self, limit: int) -> bool:
        """Returns whether `limit`, an extreme of the dtype, marks missing pixels in the file.

        It uses a sample of the entire file, so that the result does not depend on the window.
        """
        if self.metadata.prepared_cache_key:  # Fill was masked when the scene was prepared.
            return False
        if limit not in self._is_fill_cache:
            with io.open_raster(self.path) as dataset:
                self._is_fill_cache[limit] = is_isolated(limit, io.read_sample(dataset))
        return self._is_fill_cache[limit]


def _detect_alpha(dataset: DatasetReader) -> bool | None:
    """Returns whether the last band is an alpha mask, or None if it is tagged so but is all 0.

    Image libraries tag the fourth band of any 8-bit image as alpha, so the tag is not enough: most
    of the band's nonzero values must also equal its maximum.
    """
    if dataset.count < 2 or dataset.colorinterp[-1] != ColorInterp.alpha:
        return False
    shape = tuple(min(size, _MAX_ALPHA_SAMPLE_SIZE) for size in dataset.shape)
    sample = dataset.read(dataset.count, out_shape=shape)
    if not (nonzero_count := np.count_nonzero(sample)):
        return None
    return bool(2 * np.count_nonzero(sample == sample.max()) > nonzero_count)


def decode_values(
    stored: np.ndarray,
    bands: Sequence[BandMetadata],
    options: ReadOptions,
    is_fill: Callable[[int], bool],
    mask_bands: Sequence[tuple[NodataRule, np.ndarray]] = (),
) -> np.ndarray:
    """Converts stored values to calibrated float32 [H, W, C], with NaN for nodata.

    Args:
        stored: The stored values [C, H, W]. They may be overwritten.
        bands: The metadata of each band.
        options: The read options.
        is_fill: Returns whether a given dtype limit marks missing pixels, rather than saturation.
        mask_bands: Additional nodata masks that broadcast to `stored`, each with its rule.
    """
    masks = [
        *find_nodata(
            stored,
            [band.nodata for band in bands],
            is_8_bit=all(band.dtype == "uint8" for band in bands),
            reader_version=options.reader_version,
            is_fill=is_fill,
        ),
        *mask_bands,
    ]
    with np.errstate(over="ignore"):  # A float64 nodata value can overflow float32.
        values = stored.astype(np.float32, copy=False)
    for plane, band in zip(values, bands, strict=True):
        if (band.scale, band.offset) != (1, 0):
            plane[...] = plane * np.float32(band.scale) + np.float32(band.offset)
    for rule, mask in masks:
        if mask.any():
            np.copyto(values, rule.nan, where=mask)
    return values.transpose(1, 2, 0)
