"""The experimental conditions under which a model is scored."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np


class Condition(NamedTuple):
    """A perturbation of a band group. The default is the clean data.

    Attributes:
        bands: The name of the perturbed band group.
        name: The name of the corruption or attack.
        level: The severity of a corruption, or the budget of an attack. A study's budgets are in
            units of 1 / 255 of the model's input range [0, 1], or in the units of the raster files
            if attacks.units is `native`.
    """

    bands: str = ""
    name: str = ""
    level: float | None = None


# The channel indices of each named band group.
type ChannelGroups = Mapping[str, Sequence[int]]
# The true positives, support and predicted positives of K classes under each condition: [N, 3, K]
# for N examples, or [U, 3, K] for U clusters (test scenes).
type CountsByCondition = Mapping[Condition, np.ndarray]

# An attack on every band, with the full value range as its budget.
UNBOUNDED_CONDITION = Condition("all", "unbounded", 255)
