"""The bands that the seeds of one selection method chose."""

import collections
import dataclasses
from collections.abc import Mapping

import numpy as np

from msjax.analysis.statistics import Statistic
from msjax.study.scores import Arrays


@dataclasses.dataclass(frozen=True)
class SelectedBands:
    """The result of one selection method at one band count.

    Attributes:
        arrays_by_seed: The stored arrays of each seed, which include `bands`.
    """

    arrays_by_seed: dict[int, Arrays] = dataclasses.field(default_factory=dict)

    @property
    def is_learned(self) -> bool:
        """Whether the bands were learned, and not set by a baseline such as random selection."""
        return "positions" in next(iter(self.arrays_by_seed.values()))

    def get_bands(self, seed: int) -> tuple[str, ...]:
        """Returns the names of the bands that the model of `seed` reads."""
        return tuple(self.arrays_by_seed[seed]["bands"].tolist())

    def compute_mean_jaccard(self, seed: int) -> float:
        """Returns the mean Jaccard index of the bands of `seed` and each other seed, or NaN."""
        bands = set(self.get_bands(seed))
        other_sets = [set(self.get_bands(other)) for other in self.arrays_by_seed if other != seed]
        if not other_sets:
            return np.nan
        return float(np.mean([len(bands & other) / len(bands | other) for other in other_sets]))

    def select_best_seed(self, validation_scores: Mapping[int, Statistic]) -> int:
        """Returns the best seed on validation among those with the most common band subset."""
        frequencies = collections.Counter(map(self.get_bands, self.arrays_by_seed))
        return max(
            self.arrays_by_seed,
            key=lambda seed: (frequencies[self.get_bands(seed)], validation_scores[seed].value),
        )
