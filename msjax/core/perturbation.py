"""Channel masks, value bounds and per-example PRNG keys, shared by corruptions and attacks."""

import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from msjax.core.band_names import resolve_band_names
from msjax.core.bands import Band, BandName, get_band_indices
from msjax.core.errors import UserError

# Channel indices, band names, or a boolean mask.
type Channels = Sequence[int | str] | np.ndarray


def get_channel_mask(
    channels: Channels | None,
    channel_count: int,
    key: str = "bands",
    *,
    bands: Sequence[str | Band] = (),
) -> np.ndarray:
    """Returns a bool mask [C] of the selected channels.

    Args:
        channels: Indices, band names or a boolean mask. None selects all channels.
        channel_count: The number of channels, C.
        key: The argument name to use in error messages.
        bands: The band of each channel, such as `model.bands`, if known.

    Raises:
        UserError: If an index is out of range, or a name is not among `bands`.
    """
    if channels is None:
        return np.ones(channel_count, bool)
    error = UserError(
        f"`{key}` must be a tuple of band names or of channel indices from 0 to "
        f"{channel_count - 1}, or a boolean mask of length {channel_count}; got {channels!r}.",
        key=key,
    )
    try:
        entries = [channels] if isinstance(channels, str) else list(channels)
        is_boolean = [np.asarray(entry).dtype == bool and not np.ndim(entry) for entry in entries]
        if len(entries) == channel_count and all(is_boolean):
            return np.array(entries, bool)
        indices = [
            _find_channel(entry, bands, key) if isinstance(entry, str) else operator.index(entry)
            for entry in entries
        ]
    except TypeError:
        raise error from None
    if any(is_boolean) or not all(0 <= index < channel_count for index in indices):
        raise error
    return np.isin(np.arange(channel_count), indices)


def _find_channel(name: str, bands: Sequence[str | Band], key: str) -> int:
    if not len(bands):
        raise UserError(
            f"`{key}` contains the band name {name!r}, but the channels have no names. Pass "
            "channel indices.",
            key=key,
        )
    entries = [band.band if isinstance(band, BandName) else band for band in bands]
    names = [band.name if isinstance(band, Band) else band for band in entries]
    resolved = [
        band if isinstance(band, Band) else inferred
        for band, inferred in zip(entries, resolve_band_names(names, None, key), strict=True)
    ]
    return get_band_indices([name], resolved, f"`{key}`")[0]


def get_value_range(images: Array) -> tuple[Array, Array]:
    """Returns the bounds of each perturbed value: [0, 1], extended to include the original."""
    return jnp.minimum(images, 0), jnp.maximum(images, 1)


def apply_masked_perturbation(
    images: Array, proposal: Array, channel_mask: ArrayLike, valid: Array | None
) -> Array:
    """Returns `proposal`, clipped, on the selected channels and valid pixels; elsewhere `images`.

    Args:
        images: The original images [..., H, W, C].
        proposal: The same images with an unconstrained perturbation.
        channel_mask: bool [C].
        valid: bool [..., H, W], or None if no pixel is nodata.
    """
    mask = channel_mask if valid is None else channel_mask & valid[..., None].astype(bool)
    return jnp.where(mask, jnp.clip(proposal, *get_value_range(images)), images)


def derive_example_keys(key: Array, ids: Array | None, example_count: int) -> Array:
    """Returns a PRNG key for each example, from its id, or from its index if `ids` is None."""
    ids = jnp.arange(example_count) if ids is None else ids
    return jax.vmap(jax.random.fold_in, (None, 0))(key, ids)
