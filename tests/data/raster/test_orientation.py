import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from msjax.data.config import ReadOptions
from msjax.data.raster.raster_file import RasterFile
from msjax.data.raster.window import Window
from tests.assertions import raises_user_error
from tests.pixel_readers import read_training_pixel


def write_oriented_image(path, pixels, orientation):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".tif":
        tifffile.imwrite(path, pixels, extratags=[(274, "H", 1, orientation)])  # 274: Orientation.
    else:
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(pixels).save(path, exif=exif, lossless=True, quality=100, subsampling=0)
    return path


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_orientation_matches_pillow(tmp_path, suffix):
    pixels = np.random.default_rng(0).integers(1, 255, (6, 9, 3), np.uint8)
    for orientation in range(1, 9):
        path = write_oriented_image(tmp_path / f"{orientation}.{suffix}", pixels, orientation)
        reference_path = write_oriented_image(tmp_path / "reference.png", pixels, orientation)
        with Image.open(reference_path) as image:
            expected = np.asarray(ImageOps.exif_transpose(image))
        raster = RasterFile(path)
        assert raster.metadata.shape == expected.shape[:2]
        actual = raster.read(Window(top=1, left=2, height=4, width=3))
        np.testing.assert_allclose(actual, expected[1:5, 2:5], atol=5 if suffix == "jpg" else 0)
        assert RasterFile(path, ReadOptions(reader_version=1)).metadata.shape == (6, 9)


def test_mask_with_exif_orientation_is_rejected(tmp_path):
    write_oriented_image(tmp_path / "images" / "a.png", np.ones((4, 4, 3), np.uint8), 1)
    mask_path = write_oriented_image(tmp_path / "masks" / "a.png", np.ones((4, 4), np.uint8), 3)
    with raises_user_error("EXIF", path=mask_path):
        read_training_pixel(tmp_path)
