"""Blended overlapping windows reproduce a network's output on the entire image."""

from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.signal
import scipy.special

from msjax.data.raster.metadata import RasterMetadata
from msjax.data.raster.resampling import read_padded
from msjax.data.raster.window import get_window_slices
from msjax.prediction import sliding_window
from msjax.prediction.sliding_window import BLOCK_SIDE, SlidingWindowPredictor, Tiling
from msjax.runtime.tracing import factorize_predictor
from msjax.tasks.segmentation import Segmentation
from tests import synthetic

KERNELS = synthetic.sample_uniform(2, 3, 3, 3, 3) - 0.5  # Two layers, each [H, W, input, output].


def apply_network(images):
    def convolve_images(inputs, kernel):
        return jax.lax.conv_general_dilated(
            inputs, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    return convolve_images(jax.nn.relu(convolve_images(images, KERNELS[0])), KERNELS[1])


def compute_reference_logits(image):
    """Evaluates the same network on one image [H, W, C] with SciPy."""

    def convolve_image(inputs, kernel):
        padded = np.pad(inputs, ((1, 1), (1, 1), (0, 0)))
        filters = np.moveaxis(kernel, -1, 0)
        return np.dstack([scipy.signal.correlate(padded, weights, "valid") for weights in filters])

    return convolve_image(np.maximum(convolve_image(image, KERNELS[0]), 0), KERNELS[1])


@pytest.fixture(scope="module")
def network():
    return factorize_predictor(apply_network, np.zeros((8, 8, 3)))


@pytest.mark.parametrize("shape", [(300, 531), (24, 24), (25, 61), (271, 24)])
@pytest.mark.parametrize("overlap", [6, 15])
def test_tiled_output_equals_full_image_output(network, monkeypatch, shape, overlap):
    monkeypatch.setattr(sliding_window, "_VALUES_PER_ROW", 0)  # For the narrowest strips.
    image = synthetic.sample_uniform(*shape, 3)
    metadata = RasterMetadata(Path("a.tif"), shape, ())

    def read_input(window):
        values = read_padded(lambda inner: image[get_window_slices(inner)], metadata, window)
        return values, values[..., 0] > 0.01

    predictor = SlidingWindowPredictor(
        network,
        task=Segmentation(),
        class_count=3,
        image_shape=shape,
        tiling=Tiling((24, 24), overlap, (24, 24)),
    )
    classes, confidence, write_counts = np.zeros((3, *shape))
    for block in predictor.predict_blocks(read_input):
        assert block.window.top % BLOCK_SIDE == block.window.left % BLOCK_SIDE == 0
        slices = get_window_slices(block.window)
        classes[slices], confidence[slices] = block.classes, block.confidence
        write_counts[slices] += 1

    probabilities = scipy.special.softmax(compute_reference_logits(image), axis=-1)
    valid_mask = image[..., 0] > 0.01
    assert (write_counts == 1).all()
    expected_confidence = np.where(valid_mask, probabilities.max(-1), np.nan)
    np.testing.assert_allclose(confidence, expected_confidence, atol=1e-5)
    expected_classes = np.where(valid_mask, probabilities.argmax(-1), -1)
    assert (classes != expected_classes).sum() <= 1  # Rounding may break one near tie differently.
