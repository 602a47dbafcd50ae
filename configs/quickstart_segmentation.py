"""A small DeepLabv3 on every labeled pixel of the bundled Indian Pines scene.

msjax --config=quickstart_segmentation
"""

from pathlib import Path

from ml_collections import ConfigDict

from msjax.config import defaults

_DATA = Path(__file__).parent / "indian_pines"


def get_config() -> ConfigDict:
    config = defaults()
    config.data.path = str(_DATA / "scene.tif")
    config.data.labels = str(_DATA / "labels.tif")
    config.data.sensor = "worldview3"
    config.data.tile, config.data.size = 16, 64  # Upsampled, since the head works at stride 8.
    config.data.val_fraction = 0.15
    config.models = ("rgb", "early", "all")
    config.model.head, config.model.pretrained = "deeplabv3", "none"
    config.model.width, config.model.depth = 8, 1
    config.train.epochs, config.train.learning_rate = 40, 0.005
    return config
