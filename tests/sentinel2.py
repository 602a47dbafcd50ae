"""Synthetic Sentinel-2 imagery of three land cover classes."""

import numpy as np

from tests import synthetic

BANDS = ("B02", "B03", "B04", "B08")
# Reflectance x 10,000 of water, forest and bare soil.
SPECTRA = np.array([(450, 500, 350, 250), (350, 600, 400, 3000), (1200, 1500, 1700, 2400)])
# GDAL tags that declare that the stored values include Sentinel-2's offset of 1,000.
OFFSET_TAGS = {"PROCESSING_BASELINE": "04.00", "BOA_ADD_OFFSET": "-1000"}


def create_scene(side=96, seed=100):
    """Returns stored values [side, side, 4] and their class mask."""
    generator = np.random.default_rng(seed)
    mask = generator.integers(0, 3, (side // 16,) * 2).repeat(16, 0).repeat(16, 1)
    values = SPECTRA[mask] + generator.normal(0, 60, (side, side, 4))
    return values.clip(1).round(), mask.astype(np.uint8)


def write_image(path, values, dtype="uint16", column=0, size=10, **options):
    """Writes `values` as a georeferenced raster with band descriptions.

    `column` shifts it east by that many 10 m pixels, and `size` is its pixel size in meters.
    """
    profile = synthetic.make_utm_profile(column, pixel_size=size) | options
    return synthetic.write_raster(path, values.astype(dtype), descriptions=BANDS, **profile)


def write_tiles(root, write_tile=lambda index, *args, **options: write_image(*args, **options)):
    """Writes 24 images and masks. `write_tile` takes the index and `write_image`'s arguments."""
    for index in range(24):
        values, mask = create_scene(32, index)
        write_tile(index, root / f"images/{index}.tif", values, column=100 * index)
        synthetic.write_raster(
            root / f"masks/{index}.tif", mask, **synthetic.make_utm_profile(100 * index)
        )
    return root
