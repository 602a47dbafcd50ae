"""Renders docs/gallery.jpg from the bundled scene: `python docs/make_gallery.py`."""

from pathlib import Path

import jax
import numpy as np

import msjax
from msjax.core.sensors import SENSORS
from msjax.data.raster.raster_file import RasterFile
from msjax.report import plotting
from msjax.report.sections.corruptions import plot_gallery

CHANNELS = [4, 2, 1, 7]  # Red, green, blue and near infrared, in WorldView-3's band order.

root = Path(__file__).parents[1]
scene = RasterFile(root / "configs" / "indian_pines" / "scene.tif")
values = scene.read(scene.metadata.full_window)[..., CHANNELS]
low, high = np.percentile(values, [0.1, 99.9], (0, 1))
# Scaling to [0.1, 0.8] leaves room for corruptions that darken or brighten.
image = np.float32(0.1 + 0.7 * (values - low) / (high - low))
bands = [SENSORS["worldview3"][0][channel] for channel in CHANNELS]


def render_row(name: str) -> list[np.ndarray]:
    """Returns RGB at severities 0, 1, 3 and 5, and NIR at severity 3 in grayscale."""
    mild, moderate, severe = (
        msjax.corrupt(jax.random.key(1), image, name, severity=severity, descriptions=bands)
        for severity in (1, 3, 5)
    )
    rgb_images = [variant[..., :3] for variant in (image, mild, moderate, severe)]
    return [*rgb_images, moderate[..., [3, 3, 3]]]


arrays = {
    "names": np.array(msjax.CORRUPTIONS),
    "titles": np.array(["clean", "severity 1", "severity 3", "severity 5", "NIR at 3"]),
    "pictures": np.clip([render_row(name) for name in msjax.CORRUPTIONS], 0, 1),
}
with plotting.apply_report_style():
    plot_gallery(arrays).savefig(root / "docs" / "gallery.jpg", dpi=110)
