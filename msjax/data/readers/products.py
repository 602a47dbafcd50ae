"""Groups rasters into Landsat and Sentinel-2 products, by their file names.

A product is the set of files that a provider distributes for one acquisition: one file for each
band, plus metadata and quality layers such as cloud masks.
"""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msjax.core.bands import Band, find_band_by_name
from msjax.core.errors import UserError
from msjax.core.sensors import SENSORS, get_sensor_bands
from msjax.data.config import ReadOptions
from msjax.data.products import archives, landsat, sentinel2
from msjax.data.raster.band_stack import BandStack
from msjax.data.raster.descriptions import parse_description
from msjax.data.raster.io import open_raster
from msjax.data.raster.metadata import ChannelRole
from msjax.data.raster.raster_file import RasterFile

_MIN_THERMAL_WAVELENGTH = 3000  # In nanometers.

type SceneKey = tuple[Path, str]  # A directory or archive, and the common name of a scene's files.


@dataclasses.dataclass
class Product:
    """The files of one acquisition.

    Attributes:
        directory: The directory or archive that contains them.
        name: The product id.
        sensor: A key of `SENSORS`.
        files: The file of each band id, at the band's finest resolution.
        excluded_layers: The names of its other rasters, such as quality layers.
    """

    directory: Path
    name: str
    sensor: str
    files: dict[str, Path] = dataclasses.field(default_factory=dict)
    excluded_layers: list[str] = dataclasses.field(default_factory=list)

    @property
    def key(self) -> SceneKey:
        """The unique identifier of the product."""
        return self.directory, self.name

    @property
    def is_download(self) -> bool:
        """Whether it is named like a downloaded product, rather than like a chip of one."""
        return bool(
            landsat.PRODUCT_ID.fullmatch(self.name) or sentinel2.PRODUCT_ID.match(self.name)
        )


class GroupedFiles(NamedTuple):
    """The products in a list of files, and the files that belong to none."""

    products: list[Product]
    other_files: list[Path]


def expand_archives(files: Sequence[Path]) -> list[Path]:
    """Replaces each zip or tar file of a product by its members, unless it was also extracted.

    Raises:
        UserError: If an archive that is named like a product is unreadable.
    """
    members_by_archive = {
        path: members
        for path in filter(archives.is_archive, files)
        if (members := _list_product_members(path))
    }
    if not members_by_archive:
        return list(files)
    extracted_names = _get_product_names(files)
    expanded_files = []
    for path in files:
        if path not in members_by_archive:
            expanded_files.append(path)
        elif extracted_names.isdisjoint(_get_product_names(members_by_archive[path])):
            expanded_files += members_by_archive[path]
    return expanded_files


def _list_product_members(archive: Path) -> list[Path]:
    """Returns the members of `archive`, or an empty list if none is a band file of a product."""
    try:
        members = [path for path in archives.list_members(archive) if not path.name.startswith(".")]
        return members if any(map(_parse_band_file, members)) else []
    except UserError:
        # Only a product must be readable. A dataset may contain other archives, such as shapefiles.
        if landsat.PRODUCT_ID.match(archive.name) or sentinel2.PRODUCT_ID.match(archive.name):
            raise
        return []


def _get_product_names(files: Sequence[Path]) -> set[str]:
    return {product.name for product, _ in filter(None, map(_parse_band_file, files))}


def _parse_band_file(path: Path) -> tuple[Product, str] | None:
    """Returns a band file's `Product` (with empty `files`) and band id, or None for other files."""
    archive = archives.find_archive(path)
    if landsat_file := landsat.parse_band_file(path):
        # Chips and crops of one product have a prefix or suffix, and are separate scenes.
        # The name is the stem without the band token, such as _SR_B4.
        name = re.sub(r"_(S[RT]_)?B\d+(_VCID_\d)?(?![^\W_])", "", path.stem, flags=re.IGNORECASE)
        band_id = f"B{landsat_file.band_number.removesuffix('_VCID_1')}"
        if find_band_by_name(band_id, SENSORS[landsat_file.sensor][-1]) is None:
            return None  # Such as the high-gain band B6_VCID_2.
        return Product(archive or path.parent, name, landsat_file.sensor), band_id
    if sentinel2_file := sentinel2.parse_band_file(path):
        directory, name = sentinel2.get_product_directory(path), path.stem.rpartition("_B")[0]
        if directory != path.parent and directory.suffix == ".SAFE":
            name = directory.stem
        return Product(archive or directory, name, "sentinel2"), sentinel2_file.band
    return None


def is_safe_directory(path: Path) -> bool:
    """Returns whether `path` is the root of a Sentinel-2 product in the SAFE format."""
    return (path / "GRANULE").is_dir()


def group_files(files: Sequence[Path]) -> GroupedFiles:
    """Returns the sorted products among `files`, and the files that belong to none."""
    products: dict[SceneKey, Product] = {}
    non_band_files = []
    # The suffixes _10m, _20m and _60m sort from fine to coarse.
    for path in sorted(files, key=lambda path: (path.stem, path)):
        if band_file := _parse_band_file(path):
            product, band_id = band_file
            products.setdefault(product.key, product).files.setdefault(band_id, path)
        else:
            non_band_files.append(path)
    for key, product in list(products.items()):
        if _is_single_multiband_file(product):
            non_band_files += products.pop(key).files.values()

    product_by_directory = {product.directory: product for product in products.values()}
    other_files = []
    for path in non_band_files:
        parent_product = next(filter(None, map(product_by_directory.get, path.parents)), None)
        if parent_product and (layer_name := _get_layer_name(path, parent_product)):
            parent_product.excluded_layers.append(layer_name)
        else:
            other_files.append(path)
    return GroupedFiles([products[key] for key in sorted(products)], other_files)


def _is_single_multiband_file(product: Product) -> bool:
    """Returns whether `product` is one multi-band file, such as `<product id>_B2_B7.tif`."""
    if len(product.files) > 1:
        return False
    (path,) = product.files.values()
    with open_raster(path) as dataset:
        return bool(dataset.count > 1)


def _get_layer_name(path: Path, product: Product) -> str | None:
    """Returns the name of a product's quality layer or preview, or None for a user's raster."""
    # A Landsat product id, or a Sentinel-2 tile id and timestamp.
    prefix_pattern = rf"^({landsat.PRODUCT_ID.pattern}|T\d\d[A-Z]{{3}}_\d{{8}}T\d{{6}})_"
    name = re.sub(prefix_pattern, "", path.stem)
    is_in_granule = "GRANULE" in path.relative_to(product.directory).parts
    if is_in_granule or archives.find_archive(path) or parse_description(name).is_quality:
        return name
    return None


def open_product(
    product: Product, options: ReadOptions, extra_files: Sequence[RasterFile]
) -> BandStack:
    """Returns the bands of `product` in its sensor's order, followed by `extra_files`.

    Landsat's panchromatic and thermal bands, and `extra_files`, are read only if selected by name.
    """
    bands = [band for band in get_sensor_bands(product.sensor) if band.name in product.files]
    files = [RasterFile(product.files[band.name], options) for band in bands]
    names = [band.name for band in bands]
    names += [file.path.stem.removeprefix(f"{product.name}_") for file in extra_files]
    roles = [_get_band_role(band) for band in bands]
    roles += [ChannelRole.UNIDENTIFIED] * len(extra_files)
    return BandStack([*files, *extra_files], names, roles, product.sensor)


def _get_band_role(band: Band) -> ChannelRole:
    is_thermal = (band.wavelength or 0) > _MIN_THERMAL_WAVELENGTH
    return ChannelRole.OPTIONAL if band.has_name("pan") or is_thermal else ChannelRole.BAND
