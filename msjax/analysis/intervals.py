"""Confidence intervals over test scenes and training seeds. docs/methods.md derives them.

A cluster is an independent unit of the test set, usually one scene. A margin is the distance from a
value to a bound of its interval, and `tail_area` is the probability beyond one bound.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy.special

from msjax.analysis.statistics import Statistic, compute_mean

ALPHA = 0.05  # The significance level, for 95% intervals.


class Estimate(float):
    """A float with the bounds `low` and `high` of its 95% interval, or NaN if it has none."""

    low: float
    high: float

    def __new__(cls, value: float, low: float = np.nan, high: float = np.nan) -> Self:
        """Returns `value` with the given bounds."""
        estimate = super().__new__(cls, value)
        estimate.low, estimate.high = float(low), float(high)
        return estimate

    @property
    def interval(self) -> tuple[float, float]:
        """The pair of `low` and `high`."""
        return self.low, self.high

    @property
    def has_interval(self) -> bool:
        """Whether the bounds are defined."""
        return not math.isnan(self.low)

    def __repr__(self) -> str:
        """Returns the value and its interval, to 4 decimals."""
        interval = f"{self.low:.4f}, {self.high:.4f}" if self.has_interval else "no interval"
        return f"{self:.4f} [{interval}]"

    def __str__(self) -> str:
        """Returns the value alone, in full precision."""
        return repr(float(self))


class MetricRange(NamedTuple):
    """The range of a metric. A metric with the range [0, 1] is treated as a proportion.

    Attributes:
        minimum: Its lower bound.
        maximum: Its upper bound.
        unobserved_change: A few similar test scenes do not rule out outlier scenes. With the
            pair (a, b), the interval of a score s allows for unobserved scenes that score as low as
            s - a * s and as high as s + b * (1 - s). The values are calibrated on the skewed
            distributions of scene accuracy in tests/simulation.py.
    """

    minimum: float = -math.inf
    maximum: float = math.inf
    unobserved_change: tuple[float, float] = (0.45, 0.45)


PROPORTION_RANGE = MetricRange(0, 1)
IOU_RANGE = MetricRange(0, 1, (0.8, 0.45))  # An error counts against two classes.
DROP_RANGE = MetricRange(-1, 1)  # A clean score minus a perturbed score.
RELATIVE_DROP_RANGE = MetricRange(maximum=1)  # That drop divided by the clean score.
RATIO_RANGE = MetricRange(minimum=0)
UNBOUNDED_RANGE = MetricRange()
# The difference between equally good models is symmetric, so it needs no allowance for skew.
DIFFERENCE_RANGE = MetricRange(-1, 1, (0, 0))


def estimate_mean(seeds: Statistic | Iterable[Statistic], metric_range: MetricRange) -> Estimate:
    """Returns a scalar statistic, or its mean over training seeds, with a 95% interval."""
    seeds = [seeds] if isinstance(seeds, Statistic) else list(seeds)
    mean = compute_mean(seeds)
    tail_area = ALPHA / 2 / mean.comparison_count
    seed_margin = _compute_seed_margin([seeds], tail_area)
    return _compute_interval(mean, metric_range, tail_area, seed_margin)


def estimate_difference(
    first: Sequence[Statistic],
    second: Sequence[Statistic],
    *,
    comparison_count: float = 1,
    same_runs: bool = False,
    equal_variance: bool = False,
) -> Estimate:
    """Returns the mean of `first` minus that of `second`, paired by cluster.

    Args:
        first: A statistic of each training seed.
        second: The statistic to subtract, for each training seed.
        comparison_count: The number of differences that have a joint confidence of 95%.
        same_runs: Whether both come from the same trained models, which pairs them by seed too.
        equal_variance: Whether their seed variances are equal, so Student's test replaces Welch's.
    """
    samples = [first, second]
    if same_runs:
        samples = [[left - right for left, right in zip(first, second, strict=True)]]
    difference = compute_mean(first) - compute_mean(second)
    tail_area = ALPHA / 2 / comparison_count
    seed_margin = _compute_seed_margin(samples, tail_area, equal_variance=equal_variance)
    return _compute_interval(difference, DIFFERENCE_RANGE, tail_area, seed_margin)


def _compute_interval(
    statistic: Statistic, metric_range: MetricRange, tail_area: float, seed_margin: float
) -> Estimate:
    """Adds the margins of the test set, the seeds and Monte Carlo sampling in quadrature."""
    value = float(statistic.value)
    if math.isnan(value) or math.isnan(statistic.cluster_count):
        return Estimate(value)
    below, above = _compute_test_margins(statistic, metric_range, tail_area)
    sampling_quantile = _get_t_quantile(statistic.sample_count - 1, tail_area)
    sampling_margin = statistic.sampling_error * sampling_quantile
    low = max(value - math.hypot(below, seed_margin, sampling_margin), metric_range.minimum)
    high = min(value + math.hypot(above, seed_margin, sampling_margin), metric_range.maximum)
    if not math.isfinite(high - low):
        return Estimate(value)
    return Estimate(value, min(low, value), max(high, value))


def _compute_test_margins(
    statistic: Statistic, metric_range: MetricRange, tail_area: float
) -> tuple[float, float]:
    """Returns the margins below and above the value that are due to sampling the test set."""
    value, cluster_count = float(statistic.value), float(statistic.cluster_count)
    if statistic.resolution == 0:  # No label's outcome can change the value.
        return 0, 0
    variance = float(statistic.deviations @ statistic.deviations)
    variance *= 1 - 1 / max(len(statistic.deviations), 2)
    if math.isnan(variance) or cluster_count < 2:  # The statistic depends on a single cluster.
        variance = math.inf
    margin = _get_t_quantile(cluster_count - 1, tail_area) * math.sqrt(variance)
    if (metric_range.minimum, metric_range.maximum) == (0, 1):
        below, above = _compute_proportion_margins(statistic, margin, tail_area)
    else:
        # With no event in n labels, the exact upper limit of its rate is -log(tail_area) / n.
        below = above = math.hypot(margin, math.log(tail_area) * statistic.resolution)
    # With probability 0.1, a test set of this size entirely misses a subpopulation of this size.
    unobserved_fraction = 1 - 0.1 ** (1 / cluster_count)
    loss, gain = (unobserved_fraction * change for change in metric_range.unobserved_change)
    return max(below, loss * value), max(above, gain * (1 - value))


def _compute_proportion_margins(
    statistic: Statistic, margin: float, tail_area: float
) -> tuple[float, float]:
    """Returns the Clopper-Pearson margins at the effective sample size (Korn-Graubard)."""
    value = min(max(float(statistic.value), 0), 1)
    # At a value of 0 or 1 the variance is 0, so the effective sample size is the cluster count.
    sample_size = 0.0
    if 0 < value < 1:
        normal_quantile = scipy.special.ndtri(tail_area)
        sample_size = value * (1 - value) * (normal_quantile / max(margin, 1e-12)) ** 2
    sample_size = min(max(sample_size, statistic.cluster_count), 1 / statistic.resolution)
    successes, failures = sample_size * value, sample_size * (1 - value)
    low = scipy.special.betaincinv(successes, failures + 1, tail_area) if successes else 0
    high = scipy.special.betaincinv(successes + 1, failures, 1 - tail_area) if failures else 1
    return value - low, high - value


def _compute_seed_margin(
    samples: Sequence[Sequence[Statistic]], tail_area: float, *, equal_variance: bool = False
) -> float:
    """Returns Student's margin of a mean over seeds, or Welch's of a difference of two means."""
    values = [[seed.value for seed in sample] for sample in samples if len(sample) > 1]
    if not values:
        return 0
    counts = np.array(list(map(len, values)))
    variances = np.array([np.var(sample, ddof=1) for sample in values]) / counts
    if not (variance := variances.sum()):
        return 0
    if equal_variance:
        return _get_t_quantile(float((counts - 1).sum()), tail_area) * math.sqrt(variance)
    degrees_of_freedom = 1 / (np.square(variances / variance) / (counts - 1)).sum()
    return _get_t_quantile(degrees_of_freedom, tail_area) * math.sqrt(variance)


def _get_t_quantile(degrees_of_freedom: float, tail_area: float) -> float:
    return -float(scipy.special.stdtrit(max(degrees_of_freedom, 1), tail_area))
