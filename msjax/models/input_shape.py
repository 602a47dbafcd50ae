"""Computes the shape to resample an input to, so that it has the pixel size that a model expects.

Pixel sizes and extents are in meters. The side of a non-square image is the geometric mean of its
height and width. `metadata.contract` records the sizes of the training data, if they are known.
"""

import math

from msjax.core.errors import UserError
from msjax.data.contract import resolution
from msjax.data.measures import PixelSize
from msjax.data.raster.metadata import RasterMetadata
from msjax.models.input_overrides import InputOverrides
from msjax.models.metadata import ModelMetadata

# An image counts as a scene if it exceeds the largest training chip by more than these ratios.
_MAX_EXTENT_RATIO = 2.1  # Compares the sides in meters.
_MAX_SIDE_RATIO = 4  # Compares the sides in pixels, if either extent in meters is unknown.
# If the model records no chip size, its chips may have been downsampled to its input shape. A scene
# then exceeds both this multiple of the input side and this number of pixels.
_MAX_INPUT_SIDE_RATIO = 16
_MIN_SCENE_SIDE = 1000


def compute_scene_shape(
    metadata: ModelMetadata, raster_metadata: RasterMetadata, overrides: InputOverrides
) -> tuple[int, int]:
    """Returns the shape at which a scene has the pixel size of the training scenes.

    Raises:
        UserError: If the scene is too coarse to be upsampled to that size.
    """
    pixel_size = overrides.get_pixel_size(raster_metadata)
    expected_size = metadata.contract and metadata.contract.pixel_size
    if not pixel_size or not expected_size:
        return raster_metadata.shape
    _check_not_too_coarse(raster_metadata, pixel_size.mean, expected_size.mean)
    return resolution.get_resampled_shape(raster_metadata.shape, pixel_size, expected_size)


def compute_chip_shape(
    metadata: ModelMetadata, raster_metadata: RasterMetadata, overrides: InputOverrides
) -> tuple[int, int]:
    """Returns the shape at which a chip has the pixel size of the resized training chips.

    Raises:
        UserError: If the chip is too coarse, or is far larger than the training chips.
    """
    if metadata.shape is None:
        return raster_metadata.shape
    contract, pixel_size = metadata.contract, overrides.get_pixel_size(raster_metadata)
    raster_side = math.sqrt(math.prod(raster_metadata.shape))
    model_side = math.sqrt(math.prod(metadata.shape))
    if not (contract and contract.chip_extents and pixel_size):
        if contract and contract.max_chip_side:
            max_side: float = _MAX_SIDE_RATIO * contract.max_chip_side
        else:
            max_side = max(_MAX_INPUT_SIDE_RATIO * model_side, _MIN_SCENE_SIDE)
        if raster_side > max_side:
            raise _create_too_large_error(metadata, raster_metadata)
        return metadata.shape

    extent = raster_side * pixel_size.mean
    min_extent, max_extent = contract.chip_extents
    nearest_extent = min(max(extent, min_extent), max_extent)
    # The effective pixel size in training is the coarser of two: that of the training files, and
    # that of the chips after they were resized to the model's input shape.
    training_pixel_size = nearest_extent / min(contract.max_chip_side or model_side, model_side)
    if contract.pixel_size:
        training_pixel_size = max(training_pixel_size, contract.pixel_size.mean)
    _check_not_too_coarse(raster_metadata, pixel_size.mean, training_pixel_size)
    if extent > _MAX_EXTENT_RATIO * max_extent:
        raise _create_too_large_error(metadata, raster_metadata)
    if resolution.is_similar_size(extent, nearest_extent):
        return metadata.shape
    # The extent differs from the training chips', so the model's pixel size and its input shape
    # cannot both be matched. Global pooling accepts any shape, so the pixel size is matched.
    input_pixel_size = nearest_extent / model_side
    return resolution.get_resampled_shape(
        raster_metadata.shape, pixel_size, PixelSize(input_pixel_size, input_pixel_size)
    )


def _check_not_too_coarse(
    raster_metadata: RasterMetadata, pixel_size: float, expected_size: float
) -> None:
    fix = (
        "Train a model at this pixel size or, if the georeferencing is wrong, set "
        "`data_pixel_size`."
    )
    resolution.check_not_too_coarse(
        raster_metadata, pixel_size, expected_size, fix, key="data_pixel_size"
    )


def _create_too_large_error(metadata: ModelMetadata, raster_metadata: RasterMetadata) -> UserError:
    """Returns the error for a raster that is too large to be classified as one chip."""
    if metadata.patch_size:
        key = "output_path"
        fix = "To write a class map of it, predict with an `output_path` that ends in .tif."
    else:
        key = "tile"
        fix = (
            "Split it into chips of the training size. To write a class map of it instead, predict "
            "with `tile` and an `output_path` that ends in .tif."
        )
    height, width = raster_metadata.shape
    return UserError(
        f"{raster_metadata.path} has {height} x {width} pixels, and covers a far larger area than "
        f"the chips that this model classifies. {fix}",
        key=key,
        path=raster_metadata.path,
    )
