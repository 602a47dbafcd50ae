"""Ortiz et al.'s segmentation of DSTL. docs/datasets.md lists the paper's settings.

msjax --config=dstl --config.data.path=DSTL
"""

from ml_collections import ConfigDict

from msjax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.dataset, config.data.sensor, config.data.tile = "dstl", "worldview3", 224
    config.data.test_fraction, config.data.val_fraction = 0.2, 0.1
    config.prepare.align, config.prepare.clip = "finest", (5, 95)
    config.groups = {"rgb": (), "vnir": (), "swir": ()}  # A group without files is skipped.
    config.model.backbone, config.model.head = "vgg19", "fcn8"
    config.train.epochs, config.train.batch_size, config.train.min_epoch_steps = 10, 4, 1
    config.train.crop = 224
    config.train.loss, config.train.learning_rate = ("cross_entropy",), 1e-4
    config.attacks.names = ("worst", "poster")
    config.attacks.budgets = (2, 4, 8, 16, 32)
    config.corruptions.names = ("all",)
    return config
