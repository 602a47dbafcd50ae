"""Godfrey et al.'s classification of aircraft roles. docs/datasets.md lists their settings.

msjax --config=rareplanes --config.data.path=RarePlanes
"""

from ml_collections import ConfigDict

from msjax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.dataset, config.data.sensor = "rareplanes", "worldview3"
    config.data.objects, config.data.size = True, 224
    config.data.test_fraction = config.data.val_fraction = 0.13
    config.prepare.gamma, config.prepare.clip = 2.2, (1, 100)
    config.model.backbone, config.model.statistics = "resnet34", "imagenet_rgb"
    config.seeds = 5
    config.train.epochs, config.train.batch_size = 100, 256
    config.train.optimizer, config.train.learning_rate = "sgd", 1e-3
    config.train.schedule, config.train.patience = "plateau", 10
    config.train.label_smoothing = 0.0
    config.corruptions.names = ("imagenet_c",)
    config.corruptions.warp_labels, config.corruptions.original_elastic = False, True
    return config
