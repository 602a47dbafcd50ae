"""Host callbacks for the operations that need OpenCV: JPEG, and the water drops of `spatter`."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

_THREAD_COUNT = min(os.process_cpu_count() or 1, 4)
_MAX_SERIAL_VALUE_COUNT = 2**19  # The bands of a larger image are compressed in parallel.
# Shades a height map as if lit from one corner.
_EMBOSS_KERNEL = np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]], np.float32)


def compress_jpeg(image: Array, quality: Array, *, starts_with_rgb: bool) -> Array:
    """Returns a uint8 `image` [H, W, C] after JPEG encoding and decoding.

    If `starts_with_rgb`, channels 0 to 2 are one color image. Every other channel is a grayscale
    image.
    """
    compress = functools.partial(_compress_jpeg_on_host, starts_with_rgb=starts_with_rgb)
    return _call_on_host(compress, np.uint8, image, quality)


def render_water_drops(liquid: Array) -> Array:
    """Returns the brightness [H, W] of water drops in [0, 1], shaded by distance from their edges.

    `liquid` is uint8 [H, W], and nonzero inside the drops. The shading follows ImageNet-C.
    """
    return _call_on_host(_render_water_drops_on_host, np.float32, liquid)


def _call_on_host(
    function: Callable[..., np.ndarray], dtype: DTypeLike, image: Array, *scalars: Array
) -> Array:
    """Returns `function(image, *scalars)`. Under `vmap`, one callback handles the entire batch."""

    def process_batch(images: Array, *batched_scalars: Array) -> np.ndarray:
        inputs = np.asarray(images).reshape(-1, *image.shape)
        columns = [np.asarray(values).ravel() for values in batched_scalars]

        def process_image(index: int) -> np.ndarray:
            output = function(inputs[index], *(column[index] for column in columns))
            return output.reshape(image.shape)

        if len(inputs) == 1:  # Avoids a copy of a large image.
            return process_image(0).reshape(images.shape)
        outputs = np.empty(inputs.shape, dtype)

        # One task per thread, since scheduling a task costs as much as processing a small image.
        def process_shard(thread_index: int) -> None:
            for index in range(thread_index, len(inputs), _THREAD_COUNT):
                outputs[index] = process_image(index)

        with ThreadPoolExecutor(_THREAD_COUNT) as executor:
            background_results = executor.map(process_shard, range(1, _THREAD_COUNT))
            process_shard(0)
            list(background_results)  # Propagates exceptions.
        return outputs.reshape(images.shape)

    output_spec = jax.ShapeDtypeStruct(image.shape, dtype)
    return jax.pure_callback(
        process_batch, output_spec, image, *scalars, vmap_method="broadcast_all"
    )


def _compress_jpeg_on_host(image: np.ndarray, quality: int, *, starts_with_rgb: bool) -> np.ndarray:
    import cv2

    def encode_and_decode(pixels: np.ndarray) -> np.ndarray:
        _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(quality)])
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED))

    planes = cv2.split(image)
    outputs: list[np.ndarray] = []
    gray_planes = planes[3:] if starts_with_rgb else planes
    with ThreadPoolExecutor(_THREAD_COUNT) as executor:  # Starts threads only on demand.
        if image.size > _MAX_SERIAL_VALUE_COUNT:
            gray_outputs = executor.map(encode_and_decode, gray_planes)
        else:
            gray_outputs = map(encode_and_decode, gray_planes)
        if starts_with_rgb:
            red, green, blue = planes[:3]
            outputs += reversed(cv2.split(encode_and_decode(cv2.merge([blue, green, red]))))
        outputs += gray_outputs
    return cv2.merge(outputs)


def _render_water_drops_on_host(liquid: np.ndarray) -> np.ndarray:
    import cv2

    edge_distance = cv2.distanceTransform(255 - cv2.Canny(liquid, 50, 150), cv2.DIST_L2, 5)
    height_map = cv2.equalizeHist(cv2.blur(np.minimum(edge_distance, 20), (3, 3)).astype(np.uint8))
    shading = cv2.filter2D(height_map, cv2.CV_8U, _EMBOSS_KERNEL)
    drops = np.multiply(liquid, cv2.blur(shading, (3, 3)), dtype=np.float32)
    return drops / max(drops.max(), 1)
