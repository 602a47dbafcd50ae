"""Your own imagery, with every setting at its default.

msjax --config=folder --config.data.path=CHIPS --config.data.sensor=sentinel2 --workdir=runs/mine
"""

from ml_collections import ConfigDict

from msjax.config import defaults


def get_config() -> ConfigDict:
    return defaults()
