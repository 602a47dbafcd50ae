"""The whole of multispectral EuroSAT: 27,000 Sentinel-2 chips. Meant for an accelerator.

msjax --config=eurosat --config.data.path=EuroSAT_MS --config.data.download=true
"""

from ml_collections import ConfigDict

from msjax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.dataset = config.data.sensor = "eurosat"
    config.data.test_fraction = config.data.val_fraction = 0.2
    config.models = ("rgb", "nir", "early", "late", "all")
    config.seeds = 5
    config.train.batch_size = 128
    config.attacks.bands = ("rgb", "nir", "all")
    config.corruptions.names = ("all",)
    return config
