"""Converts attack conditions to the budget of each channel.

A condition is an attack, the band group that it perturbs, and a level. The level is the
perturbation budget (epsilon) in the user's units; the attacks need it in the units of the model's
input, which is scaled to [0, 1].
"""

from collections.abc import Iterable

import numpy as np

from msjax.analysis.conditions import UNBOUNDED_CONDITION, ChannelGroups, Condition
from msjax.core.perturbation import get_channel_mask


def compute_budgets(
    conditions: Iterable[Condition],
    channel_groups: ChannelGroups,
    band_weights: np.ndarray,
    *,
    full_scale: float | np.ndarray = 1.0,
) -> dict[Condition, np.ndarray]:
    """Returns each condition's budget [C] in scaled units; 0 outside its band group.

    Args:
        conditions: The conditions to convert.
        channel_groups: The channels of each band group that a condition names.
        band_weights: A float multiplier [C] of each channel's budget. `UNBOUNDED_CONDITION`
            ignores it, and has a budget of 1 in every channel.
        full_scale: The level that corresponds to a budget of 1: a scalar, or one per channel.
    """
    budgets = {}
    for condition in conditions:
        if condition == UNBOUNDED_CONDITION:
            budgets[condition] = np.ones_like(band_weights)
        else:
            channel_mask = get_channel_mask(channel_groups[condition.bands], len(band_weights))
            budgets[condition] = (condition.level or 0) / full_scale * (channel_mask * band_weights)
    return budgets
