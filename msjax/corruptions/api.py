"""The public corruption functions (Godfrey et al. 2023, section 5)."""

import functools
import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from msjax.core import perturbation
from msjax.core.band_names import resolve_band_names
from msjax.core.bands import RGB, Band, BandName
from msjax.core.errors import UserError, make_unknown_name_error
from msjax.core.validation import check_images
from msjax.corruptions import filters
from msjax.corruptions.context import CorruptionContext, compute_length_scale
from msjax.corruptions.registry import CORRUPTIONS, KERNELS, SEVERITIES, WARPS, is_applicable

# (key, image [H, W, C], severity) -> the corrupted image.
type CustomCorruption = Callable[[Array, Array, Array], Array]

_MAX_LISTED_BANDS = 16  # Limits the length of an error message.


def corrupt(
    key: Array,
    images: Array,
    name: str | CustomCorruption,
    *,
    severity: int | Array,
    bands: perturbation.Channels | None = None,
    descriptions: Sequence[Band | str] | None = None,
    valid: Array | None = None,
    ids: Array | None = None,
    original_elastic: bool = False,
) -> Array:
    """Corrupts the selected bands. Other bands and nodata pixels stay bitwise identical.

    `haze`, `snow_cover` and `cloud` also skip each band that has neither an optical wavelength nor
    the name red, green, blue or nir, such as SAR or elevation.

    Args:
        key: The random key.
        images: [N, H, W, C] or one image [H, W, C], nominally in [0, 1].
        name: One of `CORRUPTIONS`, or a JAX function of a key, one image [H, W, C] and the
            severity. Its output is clipped, and applied only to `bands` and to valid pixels.
        severity: 1 to 5. It may be traced; a traced value outside that range gives NaN.
        bands: The channels to corrupt: indices, names from `descriptions`, or a boolean mask.
            Default: all.
        descriptions: The band of each channel, such as `model.bands`. Default: red, green, blue,
            then band4 and so on.
        valid: bool [N, H, W], False where a pixel is nodata.
        ids: An integer for each image, which makes its random samples independent of the batch.
            Default: its index in the batch.
        original_elastic: Whether `elastic_transform` follows ImageNet-C instead of the
            imagecorruptions package.

    Returns:
        Images of the same shape and dtype. A value x stays within [min(0, x), max(1, x)].

    Raises:
        UserError: If an argument is invalid, or `name` needs a wavelength and none of `bands` has
            one.
    """
    _check_name_and_severity(name, severity)
    check_images(images, valid)
    image_bands = _resolve_descriptions(descriptions, images.shape[-1])
    channel_mask = perturbation.get_channel_mask(bands, len(image_bands), bands=image_bands)
    if callable(name):
        # `jit` would cache the values that the function closes over, and ignore later changes.
        corrupt_batch = _corrupt_batch
    else:
        corrupt_batch = _corrupt_batch_jitted
        _check_wavelengths(name, list(itertools.compress(image_bands, channel_mask)))
        # The mask keeps skipped bands exact in any dtype; a round trip through float32 does not.
        channel_mask = channel_mask & [is_applicable(name, [band]) for band in image_bands]
    if valid is not None and np.shape(valid) != images.shape[:-1]:
        raise UserError(
            f"`valid` must have shape {images.shape[:-1]}; got {np.shape(valid)}.", key="valid"
        )
    return corrupt_batch(
        key,
        images,
        severity,
        channel_mask,
        valid,
        ids,
        name=name,
        bands=image_bands,
        original_elastic=original_elastic,
    )


def corrupt_labels(
    key: Array,
    labels: Array,
    name: str,
    *,
    severity: int | Array,
    ids: Array | None = None,
    original_elastic: bool = False,
) -> Array:
    """Warps masks [N, H, W] as `corrupt` warps their images, given the same arguments.

    Only `elastic_transform` changes them. Classification labels [N] are returned unchanged.
    """
    _check_name_and_severity(name, severity)
    if name not in WARPS or labels.ndim < 2:
        return labels
    return _warp_labels(key, labels, severity, ids, name=name, original_elastic=original_elastic)


def _check_name_and_severity(name: str | CustomCorruption, severity: int | Array) -> None:
    if not callable(name) and name not in CORRUPTIONS:
        raise make_unknown_name_error("`name`", "corruption", name, CORRUPTIONS)
    if not isinstance(severity, jax.core.Tracer) and severity not in SEVERITIES:
        raise UserError(f"`severity` must be 1, 2, 3, 4 or 5; got {severity!r}.", key="severity")


def _check_wavelengths(name: str, selected_bands: Sequence[Band]) -> None:
    if selected_bands and not is_applicable(name, selected_bands):
        band_names = ", ".join(band.name for band in selected_bands[:_MAX_LISTED_BANDS])
        raise UserError(
            f"{name} depends on the wavelength, and no optical wavelength is known for "
            f"{band_names}. Pass `descriptions` with msjax.Band(name, wavelength) in nanometers, "
            "or with the names red, green, blue or nir.",
            key="descriptions",
        )


def _resolve_descriptions(
    descriptions: Sequence[Band | str] | None, channel_count: int
) -> tuple[Band, ...]:
    """Returns the `Band` of each channel."""
    if descriptions is None:
        default_names = [f"band{index + 1}" for index in range(channel_count)]
        if channel_count >= len(RGB):
            default_names[: len(RGB)] = RGB
        descriptions = default_names
    if len(descriptions) != channel_count:
        raise UserError(
            f"`descriptions` names {len(descriptions)} bands, but the images have {channel_count} "
            "channels.",
            key="descriptions",
        )
    entries = [entry.band if isinstance(entry, BandName) else entry for entry in descriptions]
    names = [entry.name if isinstance(entry, Band) else entry for entry in entries]
    inferred_bands = resolve_band_names(names, None, "`descriptions`")
    return tuple(
        entry if isinstance(entry, Band) else inferred
        for entry, inferred in zip(entries, inferred_bands, strict=True)
    )


def _corrupt_batch(
    key: Array,
    images: Array,
    severity: int | Array,
    channel_mask: np.ndarray,
    valid: Array | None,
    ids: Array | None,
    *,
    name: str | CustomCorruption,
    bands: tuple[Band, ...],
    original_elastic: bool,
) -> Array:
    context = _create_context(severity, bands, images.shape[-3:-1])
    batch = _fill_nodata(images.astype(jnp.float32), valid).reshape(-1, *images.shape[-3:])
    corrupt_image = functools.partial(
        _corrupt_image, context=context, name=name, original_elastic=original_elastic
    )
    keys = _derive_image_keys(key, ids, len(batch))
    corrupted = jax.vmap(corrupt_image)(keys, batch).reshape(images.shape)
    # A traced severity cannot raise an error, so an invalid one makes the output NaN.
    corrupted += jnp.where(context.severity_index + 1 == severity, 0, jnp.nan)
    return perturbation.apply_masked_perturbation(
        images, corrupted.astype(images.dtype), channel_mask, valid
    )


_corrupt_batch_jitted = jax.jit(
    _corrupt_batch, static_argnames=("name", "bands", "original_elastic")
)


def _fill_nodata(images: Array, valid: Array | None) -> Array:
    """Replaces nodata with each band's mean, so that a blur does not spread it to valid pixels."""
    if valid is None:
        return images
    valid_mask = valid[..., None].astype(bool)
    total = jnp.where(valid_mask, images, 0).sum(-3, keepdims=True).sum(-2, keepdims=True)
    mean = total / jnp.maximum(valid_mask.sum((-3, -2), keepdims=True), 1)
    return jnp.where(valid_mask, images, mean)


def _corrupt_image(
    key: Array,
    image: Array,
    *,
    context: CorruptionContext,
    name: str | CustomCorruption,
    original_elastic: bool,
) -> Array:
    """Returns `image` [H, W, C] with all applicable bands corrupted, and not clipped."""
    if callable(name):
        corrupted = name(key, image, context.severity_index + 1)
        if corrupted.shape != image.shape:
            raise UserError(
                f"The function `name` must return shape {image.shape}; got {corrupted.shape}.",
                key="name",
            )
        return corrupted
    if name in WARPS:
        coordinates = _sample_coordinates(key, image.shape[:2], context, name, original_elastic)
        return filters.warp_image(image, *coordinates)
    kernel = KERNELS[name]
    channels = np.flatnonzero([is_applicable(name, [band]) for band in context.bands])
    if len(channels) == len(context.bands):
        return kernel(key, image, context)
    subset_context = context._replace(bands=tuple(context.bands[index] for index in channels))
    return image.at[..., channels].set(kernel(key, image[..., channels], subset_context))


@functools.partial(jax.jit, static_argnames=("name", "original_elastic"))
def _warp_labels(
    key: Array,
    labels: Array,
    severity: Array,
    ids: Array | None,
    *,
    name: str,
    original_elastic: bool,
) -> Array:
    shape = labels.shape[-2:]

    def warp_mask(key: Array, mask: Array) -> Array:
        context = _create_context(severity, (), shape)
        rows, columns = _sample_coordinates(key, shape, context, name, original_elastic)
        return mask[jnp.round(rows).astype(int), jnp.round(columns).astype(int)]

    masks = labels.reshape(-1, *shape)
    keys = _derive_image_keys(key, ids, len(masks))
    return jax.vmap(warp_mask)(keys, masks).reshape(labels.shape)


def _derive_image_keys(key: Array, ids: Array | None, image_count: int) -> Array:
    flat_ids = None if ids is None else jnp.ravel(ids)
    return perturbation.derive_example_keys(key, flat_ids, image_count)


def _create_context(
    severity: int | Array, bands: tuple[Band, ...], shape: Sequence[int]
) -> CorruptionContext:
    severity_index = jnp.clip(jnp.astype(severity, int) - 1, 0, len(SEVERITIES) - 1)
    return CorruptionContext(severity_index, bands, compute_length_scale(shape))


def _sample_coordinates(
    key: Array,
    shape: tuple[int, ...],
    context: CorruptionContext,
    name: str,
    original_elastic: bool,
) -> list[Array]:
    """Returns the in-bounds source row and column [H, W] of each pixel for the warp `name`."""
    sample = WARPS[name].original if original_elastic else WARPS[name].default
    return list(map(filters.reflect_coordinates, sample(key, shape, context), shape, strict=True))
