"""Godfrey et al.'s segmentation of Urban Semantic 3D. docs/datasets.md lists their settings.

msjax --config=us3d --config.data.path=US3D
"""

from ml_collections import ConfigDict

from msjax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.dataset, config.data.sensor, config.data.tile = "us3d", "worldview3", 1024
    config.data.classes = (
        "0=unclassified,2=ground,5=trees,6=building,9=water,17=bridge,65=unlabelled"
    )
    config.data.unscored = ("unclassified", "unlabelled")
    config.data.balance = ("city", "view_angle", "azimuth")
    config.data.test_fraction, config.data.val_fraction = 0.12, 0.08
    config.prepare.gamma, config.prepare.clip = 2.2, (1, 100)
    config.model.backbone, config.model.head = "resnet50", "deeplabv3"
    config.model.pretrained, config.model.statistics = "coco", "imagenet"
    config.train.epochs, config.train.batch_size, config.train.min_epoch_steps = 400, 32, 1
    config.train.crop = 1024
    config.train.loss, config.train.learning_rate = ("dice",), 1e-3
    config.train.schedule, config.train.patience = "plateau", 25
    config.corruptions.names = ("imagenet_c",)
    config.corruptions.warp_labels, config.corruptions.original_elastic = False, True
    return config
