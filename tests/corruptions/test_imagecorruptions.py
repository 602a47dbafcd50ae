"""Compares the ImageNet-C corruptions with those of the imagecorruptions-imaug package.

The inputs are a photograph, or RGB rasters from the directory in the environment variable
MSJAX_TEST_RGB. A deterministic corruption must match within 2 of 255 gray levels on average. A
random one must match the reference's distortion (mean absolute change) within 15%. The `peer` mark
denotes tests against other libraries.
"""

import os
from pathlib import Path

import jax
import numpy as np
import pytest
import skimage

import msjax
from msjax.corruptions.registry import CORRUPTION_SETS, SEVERITIES
from tests import synthetic

pytestmark = pytest.mark.peer

DETERMINISTIC = (
    "defocus_blur",
    "zoom_blur",
    "gaussian_blur",
    "brightness",
    "contrast",
    "pixelate",
    "jpeg_compression",
    "saturate",
)
# The number of images, for the corruptions whose distortion varies most between random samples.
SAMPLE_COUNTS = {"frost": 120, "fog": 60, "spatter": 24, "snow": 12, "motion_blur": 24}


def load_source_images():
    if directory := os.environ.get("MSJAX_TEST_RGB"):
        return [synthetic.read_raster(path) for path in sorted(Path(directory).iterdir())[::40][:3]]
    return [skimage.data.astronaut()[::2, ::2]] * 3


@pytest.mark.parametrize("side", [224, 256])
@pytest.mark.parametrize("name", CORRUPTION_SETS["imagenet_c"])
def test_corruption_matches_imagecorruptions(name, side):
    reference = pytest.importorskip("imagecorruptions")
    crops = [image[:side, :side, :3] for image in load_source_images()]
    images = np.stack(crops * (SAMPLE_COUNTS.get(name, 3) // 3))
    np.random.seed(0)
    errors = []
    for severity in SEVERITIES:
        expected = np.array([reference.corrupt(image, severity, name) for image in images], float)
        actual = 255 * np.asarray(
            msjax.corrupt(jax.random.key(0), images / np.float32(255), name, severity=severity)
        )
        if name in DETERMINISTIC:
            errors.append(np.abs(actual - expected).mean())
        else:
            errors.append(np.abs(actual - images).mean() / np.abs(expected - images).mean() - 1)
    print(name, side, np.round(errors, 3))
    assert np.abs(errors).max() < (2 if name in DETERMINISTIC else 0.15)
