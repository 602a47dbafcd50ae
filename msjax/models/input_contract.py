"""Provides a model's input contract: the units, value distribution and pixel size that it expects.

Training records the contract in model.json. For a model without one, an approximate contract is
derived from the model's normalization.
"""

from collections.abc import Sequence

import numpy as np

from msjax.core.bands import Band
from msjax.data.contract.distribution import Distribution, Range
from msjax.data.contract.schema import InputContract
from msjax.data.normalization import Scaling
from msjax.models.metadata import ModelMetadata


def get_input_contract(metadata: ModelMetadata, bands: Sequence[Band]) -> InputContract:
    """Returns a model's input contract for `bands`, in that order.

    Args:
        metadata: The model's metadata. Models that were imported from PyTorch or saved in format
            version 1 store no contract. The result then has only estimated value ranges.
        bands: A subset of `metadata.file_bands` if the model stores a contract, and otherwise a
            subset of `metadata.bands`.
    """
    if metadata.contract:
        return metadata.contract.select_channels(
            [metadata.file_bands.index(band) for band in bands]
        )
    scaling = metadata.scaling.select_channels([metadata.bands.index(band) for band in bands])
    return InputContract(
        _estimate_distribution(scaling), prefers_stored_values=metadata.reader_version > 1
    )


def _estimate_distribution(scaling: Scaling) -> Distribution:
    """Estimates the percentiles of the training examples, in file units, from a normalization.

    `dark`, `median` and `bright` are the 1st, 50th and 99th percentile of an example. Each has a
    minimum, a typical value and a maximum over the examples. The typical values are estimated as
    mean - 2 std, mean and mean + 2 std.
    """
    low, span = np.array(scaling.low), np.subtract(scaling.high, scaling.low)
    mean = low + span * scaling.mean
    margin = 2 * span * scaling.std
    # The mean values of the darkest and the brightest training example.
    min_mean, max_mean = low + span * scaling.dimmest, low + span * scaling.brightest
    return Distribution(
        dark=Range.from_array(np.stack([low, np.maximum(mean - margin, low), max_mean])),
        median=Range.from_array(np.stack([min_mean, mean, max_mean])),
        bright=Range.from_array(
            np.stack([min_mean, mean + margin, np.maximum(max_mean, scaling.high)])
        ),
        is_8_bit=scaling.is_8_bit,
    )
