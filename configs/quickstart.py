"""A whole study in minutes: a small network on patches of the bundled Indian Pines scene.

msjax --config=quickstart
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
    config.data.patch, config.data.stride, config.data.block = 8, 2, 16
    config.data.val_fraction = 0.15
    config.model.backbone = "resnet18"
    config.model.pretrained = "none"
    config.model.width, config.model.depth = 16, 1
    config.train.learning_rate = 0.003
    config.train.batch_size = 64
    config.train.epochs = 20
    return config
