"""Writes small satellite products with the file names and metadata layouts of real downloads.

MTL is Landsat's metadata file, and SAFE is Sentinel-2's directory format. A `left` parameter shifts
a raster east by that many 10 m pixels.
"""

import json

import numpy as np
import rasterio

from tests.synthetic import make_utm_profile, write_raster

LANDSAT_ID = "LC08_L2SP_008059_20191201_20200825_02_T1"
_SENTINEL2_BANDS = "B01 B02 B03 B04 B05 B06 B07 B08 B8A B09 B10 B11 B12".split()  # noqa: SIM905
# The native pixel size of each band in meters.
_RESOLUTIONS = dict(
    zip(_SENTINEL2_BANDS, (60, 10, 10, 10, 20, 20, 20, 10, 20, 60, 60, 20, 20), strict=True)
)


def write_tagged_raster(path, values, tags, band_tags=(), **profile):
    """Writes a raster with dataset tags, and a dictionary of tags for each band."""
    with rasterio.open(write_raster(path, values, **profile), "r+") as dataset:
        dataset.update_tags(**tags)
        for index, fields in enumerate(band_tags, 1):
            dataset.update_tags(index, **fields)
    return path


def write_mtl(path, groups):
    """Writes `groups` as an MTL file, in the format of the suffix of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".json":
        path.write_text(json.dumps({"LANDSAT_METADATA_FILE": groups}))
        return
    if path.suffix == ".xml":
        group_template = field_template = "<{0}>{1}</{0}>"
    else:
        group_template, field_template = "GROUP = {0}\n{1}END_GROUP = {0}\n", "  {0} = {1}\n"
    body = "".join(
        group_template.format(
            name, "".join(field_template.format(*pair) for pair in fields.items())
        )
        for name, fields in groups.items()
    )
    path.write_text(group_template.format("LANDSAT_METADATA_FILE", body))


def write_landsat(directory, product_id=LANDSAT_ID, *, left=0):
    """Writes a Level-2 product of 12 x 12 pixels without an MTL file.

    Reflectance band n stores 10,000 + 1000 * n.
    """
    is_landsat_8_or_9 = product_id[3] in "89"
    values = {f"SR_B{n}": 10_000 + 1000 * n for n in range(1, 8) if is_landsat_8_or_9 or n != 6}
    values["ST_B10" if is_landsat_8_or_9 else "ST_B6"] = 44_000
    auxiliary = ("QA_PIXEL", "QA_RADSAT", "SR_QA_AEROSOL", "SR_ATMOS_OPACITY", "ST_QA", "ST_TRAD")
    profile = make_utm_profile(left, pixel_size=30)
    for name, value in (values | dict.fromkeys(auxiliary, 7)).items():
        plane = np.full((12, 12), value, np.uint16)
        write_raster(directory / f"{product_id}_{name}.TIF", plane, **profile)
    preview = np.zeros((4, 4, 3), np.uint8)
    write_raster(directory / f"{product_id}_thumb_small.jpeg", preview, driver="JPEG")
    return directory


def write_safe(
    parent, *, level="2A", baseline="04.00", bands=("B02", "B03", "B04", "B08", "B11"), left=0
):
    """Writes a SAFE directory of 12 x 12 pixels at 10 m, whose top 60 m are nodata (0).

    The band at index i has the reflectance 0.1 + 0.01 * i. From processing baseline 04.00 on, its
    offset is -1000 - i. Lower-resolution copies of a band have different values.
    """
    number = baseline.replace(".", "")
    root = parent / f"S2B_MSIL{level}_20220413T150759_N{number}_R025_T33XWJ_20220414T082126.SAFE"
    granule, has_offset = root / "GRANULE" / f"L{level}_T33XWJ_A026649", float(baseline) >= 4
    for band in (*bands, "SCL", "TCI"):
        index, native_resolution = [*_SENTINEL2_BANDS, band].index(band), _RESOLUTIONS.get(band, 20)
        value = 1000 + 100 * index + (1000 + index if has_offset else 0)
        stem = f"T33XWJ_20220413T150759_{band}"
        if level == "1C":
            _write_jp2(granule / "IMG_DATA" / f"{stem}.jp2", value, native_resolution, left)
            continue
        for resolution in {native_resolution, 60}:
            path = granule / "IMG_DATA" / f"R{resolution}m" / f"{stem}_{resolution}m.jp2"
            _write_jp2(path, value + resolution - native_resolution, resolution, left)
    _write_jp2(granule / "QI_DATA" / "MSK_DETFOO_B02.jp2", 3, 10, left)

    offset_tag = "BOA_ADD_OFFSET" if level == "2A" else "RADIO_ADD_OFFSET"
    scale_tag = "BOA_QUANTIFICATION_VALUE" if level == "2A" else "QUANTIFICATION_VALUE"
    offsets = [f'<{offset_tag} band_id="{i}">{-1000 - i}</{offset_tag}>' for i in range(13)]
    (root / f"MTD_MSIL{level}.xml").write_text(
        f'<n1:Product xmlns:n1="psd"><PROCESSING_BASELINE>{baseline}</PROCESSING_BASELINE>'
        f"<{scale_tag}>10000</{scale_tag}>{''.join(offsets) if has_offset else ''}</n1:Product>"
    )
    return root


def _write_jp2(path, value, resolution, left):
    size = 120 // resolution
    plane = np.full((size, size), value, np.uint16)
    plane[: 60 // resolution] = 0
    profile = make_utm_profile(left, pixel_size=resolution)
    write_raster(path, plane, driver="JP2OpenJPEG", reversible=True, quality=100, **profile)


def write_continuous_band(path, last_value=1000, *, left=0):
    """Writes a band of random values, whose last pixel is `last_value`."""
    plane = np.random.default_rng(last_value).integers(1, 3000, (12, 12), np.uint16)
    plane[-1, -1] = last_value
    return write_raster(path, plane, **make_utm_profile(left))


def write_categorical_band(path, *, left=0):
    """Writes a band with two distinct values, as a label raster has."""
    return write_raster(path, np.eye(12, dtype=np.uint16) + 1, **make_utm_profile(left))
