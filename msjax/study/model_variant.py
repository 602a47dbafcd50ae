"""Parses the names of the models that reduce their input to k channels, such as `ilfs3`."""

import dataclasses
import re
from typing import Self

# The methods that learn a subset of the bands. `ilfs` (Ortiz et al. 2018) learns fractional band
# positions, and `annealed` a softmax over the bands. Both are then rounded to k distinct bands.
SELECTORS = ("ilfs", "annealed")
# The baselines: evenly spaced bands, random bands, principal components, and `refit`, a new model
# that is trained on the bands that `ilfs` selected.
CONTROL_METHODS = ("even", "random", "pca", "refit")

_NAME_PATTERN = re.compile(rf"({'|'.join((*SELECTORS, *CONTROL_METHODS))})([1-9]\d{{0,3}})")


@dataclasses.dataclass(frozen=True, order=True)
class ModelVariant:
    """A model that reduces all bands to `channel_count` channels.

    Attributes:
        method: One of `SELECTORS` or `CONTROL_METHODS`.
        channel_count: The number of channels, k.
    """

    method: str
    channel_count: int

    @classmethod
    def parse(cls, model_name: str) -> Self | None:
        """Returns the variant of that name, or None for any other model."""
        match = _NAME_PATTERN.fullmatch(model_name)
        return cls(match[1], int(match[2])) if match else None

    @property
    def name(self) -> str:
        """The model name, as in `models` and results.csv."""
        return f"{self.method}{self.channel_count}"

    @property
    def is_selector(self) -> bool:
        """Whether the model learns its bands."""
        return self.method in SELECTORS

    @property
    def band_source(self) -> Self | None:
        """The variant whose learned bands this one reads, if there is one."""
        return dataclasses.replace(self, method="ilfs") if self.method == "refit" else None
