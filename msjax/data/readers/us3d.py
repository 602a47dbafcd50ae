"""Reads Urban Semantic 3D (US3D), with the file names of the DFC2019 or the extended release.

DFC2019 is the IEEE Data Fusion Contest 2019. File names give the kind of each file: MSI is the
multispectral image, CLS the class labels, and VFLOW the relief displacement. An IMD file contains
the metadata of one satellite pass.
"""

import collections
import contextlib
import dataclasses
import functools
import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile

from msjax.core.errors import UserError
from msjax.data.config import DataConfig, ReadOptions
from msjax.data.example_spec import ExampleSpec
from msjax.data.labels.raster_labels import RasterLabels
from msjax.data.raster import io
from msjax.data.raster.metadata import BandMetadata, Raster, RasterMetadata
from msjax.data.raster.nodata import is_isolated
from msjax.data.raster.raster_file import RasterFile, decode_values
from msjax.data.raster.window import Window, get_window_slices
from msjax.data.readers.file_discovery import RASTER_SUFFIXES, find_files

DOWNLOAD_HINT = (
    "Download the MSI and CLS files from IEEE DataPort (Data Fusion Contest 2019, track 1, or "
    "Urban Semantic 3D), and extract them."
)
_FILE_NAME_PATTERNS = (
    re.compile(r"(?P<city>[A-Z]{3})_(?P<tile>\d+)_(?P<satellite_pass>\d+)_(?P<kind>[A-Z]+)"),
    re.compile(r"(?P<city>[A-Z]{3})_TILE_(?P<tile>\d+)_(?P<kind>[A-Z]+)_(?P<satellite_pass>\d+)"),
)
_BAND_COUNT = 8


class _ImageId(NamedTuple):
    """Identifies the image of one tile in one satellite pass."""

    city: str
    tile: int
    satellite_pass: int


@dataclasses.dataclass(frozen=True, eq=False)
class _TifffileRaster:
    """An MSI file as a `Raster`, read with tifffile.

    Its bands are stored as TIFF pages or samples, which GDAL can misread as rows.
    """

    path: Path
    options: ReadOptions

    @functools.cached_property
    def metadata(self) -> RasterMetadata:
        with self._open_series() as series:
            shape, dtype = series.shape, series.dtype.name
        if len(shape) != 3 or shape[-1] != _BAND_COUNT:
            raise UserError(
                f"{self.path} has shape {shape}; expected {_BAND_COUNT} bands. Extract it again.",
                path=self.path,
            )
        height, width, _ = shape
        io.check_read_size(self.path, (height, width), _BAND_COUNT)
        band = BandMetadata(self.path, None, dtype, nodata=self.options.nodata)
        return RasterMetadata(self.path, (height, width), (band,) * _BAND_COUNT)

    def read(self, window: Window) -> np.ndarray:
        with self._open_series() as series:
            values = series.asarray()
        planes = values[get_window_slices(window)].transpose(2, 0, 1)
        is_fill = functools.partial(is_isolated, sample=values)
        return decode_values(planes, self.metadata.bands, self.options, is_fill)

    @contextlib.contextmanager
    def _open_series(self) -> Iterator[tifffile.TiffPageSeries]:
        try:
            with tifffile.TiffFile(self.path) as file:
                yield file.series[0]
        except (OSError, ValueError, IndexError, RuntimeError) as error:
            raise UserError(
                f"Cannot read {self.path} ({error}). Extract it again.", path=self.path
            ) from error


def list_sources(root: Path, config: DataConfig) -> list[ExampleSpec]:
    """Returns each MSI tile that has labels, grouped by satellite pass (Godfrey et al. 2023)."""
    files = find_files(root) if root.is_dir() else []
    angles_by_pass = {
        (path.parent.name.upper(), int(path.stem)): _read_imd_angles(path)
        for path in files
        if path.suffix.upper() == ".IMD" and path.stem.isdecimal()
    }
    examples = []
    for (city, tile, satellite_pass), paths in sorted(_group_by_image(files).items()):
        if "MSI.tif" not in paths or "CLS.tif" not in paths:
            continue
        metadata = {"city": city, "place": f"{city}_{tile}", "view_angle": "", "azimuth": ""}
        if angles := angles_by_pass.get((city, satellite_pass)):
            metadata |= angles
        elif "VFLOW.json" in paths:
            metadata |= _read_vflow_angles(paths["VFLOW.json"])
        labels = RasterLabels(paths["CLS.tif"])
        examples.append(
            ExampleSpec(
                name=paths["MSI.tif"].stem,
                raster=_open_msi_file(paths["MSI.tif"], config.read_options, labels),
                label_source=labels,
                group=f"{city}_{satellite_pass}",
                metadata=metadata,
            )
        )
    return examples


def _group_by_image(files: Sequence[Path]) -> dict[_ImageId, dict[str, Path]]:
    """Returns the files of each image, by kind and suffix, such as `MSI.tif` or `VFLOW.json`."""
    paths_by_image: dict[_ImageId, dict[str, Path]] = collections.defaultdict(dict)
    for path in files:
        matches = (pattern.fullmatch(path.stem.upper()) for pattern in _FILE_NAME_PATTERNS)
        match, suffix = next(filter(None, matches), None), path.suffix.lower()
        if match and suffix in (*RASTER_SUFFIXES, ".json"):
            image_id = _ImageId(match["city"], int(match["tile"]), int(match["satellite_pass"]))
            paths_by_image[image_id][match["kind"] + suffix.replace(".tiff", ".tif")] = path
    return paths_by_image


def _open_msi_file(path: Path, options: ReadOptions, labels: RasterLabels) -> Raster:
    """Opens `path` with GDAL if that gives the expected shape, and otherwise with tifffile.

    GDAL is preferred because a converted copy may be compressed and georeferenced.
    """
    with contextlib.suppress(UserError):
        file = RasterFile(path, options)
        band_count, shape = len(file.metadata.bands), file.metadata.shape
        if shape == labels.raster_metadata.shape and band_count == _BAND_COUNT:
            return file
    return _TifffileRaster(path, options)


def _read_imd_angles(path: Path) -> dict[str, str]:
    """Returns the off-nadir angle and azimuth in degrees, or {} if the file lacks either."""
    angles = dict(re.findall(r"meanSat(Az|El)\s*=\s*([\d.]+)", path.read_text(errors="replace")))
    if len(angles) < 2:
        return {}
    return {"view_angle": f"{90 - float(angles['El']):g}", "azimuth": angles["Az"]}


def _read_vflow_angles(path: Path) -> dict[str, str]:
    """Returns the scale and direction of relief displacement, as proxies for the view angles.

    Proxies are sufficient, because splitting by view angle uses only the order of the values.
    """
    try:
        flow = json.loads(path.read_bytes())
        return {
            "view_angle": f"{flow['scale']:g}",
            "azimuth": f"{math.degrees(flow['angle']) % 360:g}",
        }
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{path} has no valid scale and angle. Extract it again, or remove it.", path=path
        ) from error
