"""Array operations that work on NumPy and JAX arrays alike, without importing JAX."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

if TYPE_CHECKING:
    from msjax.core.types import HostOrDeviceArray


def select_channels[ArrayType: HostOrDeviceArray](
    images: ArrayType, channels: Sequence[int]
) -> ArrayType:
    """Returns `channels` of `images` [..., C], as a slice if they are consecutive."""
    first, last = channels[0], channels[-1]
    is_consecutive = list(channels) == list(range(first, last + 1))
    index = slice(first, last + 1) if is_consecutive else np.array(channels)
    return cast(ArrayType, images[..., index])
