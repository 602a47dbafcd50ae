"""Deterministic subsampling."""

import numpy as np


def sample_evenly(values: np.ndarray, max_count: int) -> np.ndarray:
    """Returns up to `max_count` evenly spaced entries of `values`; at least one if it has any."""
    count = min(len(values), max(max_count, 1))
    return values[((np.arange(count) + 0.5) * len(values) / count).astype(int)]
