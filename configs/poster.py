"""The experiments of Ortiz et al.'s poster, on DSTL or on any data with WorldView-3's 16 bands.

msjax --config=poster --config.data.path=DSTL

RGB against VNIR against VNIR + SWIR (`all`); ILFS with 1 to 7 bands; and the control `refit3`,
which is trained from scratch on the bands that `ilfs3` selects. Each is evaluated under the four
attacks and the dynamic one, which removes the rarest class unless `attacks.hide` names another.
"""

from ml_collections import ConfigDict

from msjax.config import read_file


def get_config() -> ConfigDict:
    config = read_file("dstl")
    config.data.label_priority = "code"  # As in the paper, crops erase the trees inside them.
    config.models = ("rgb", "vnir", "all", *(f"ilfs{k}" for k in range(1, 8)), "refit3")
    config.analyses = ("clean", "attacks")
    config.attacks.names += ("dynamic",)
    return config
