"""Renders thumbnails of examples, which a study stores so that its report needs no data.

A contact sheet is a grid of sample training examples. The images are stored under the key
`pictures`.
"""

from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from msjax.core.bands import Band, find_band_by_name, find_rgb_indices, sort_by_wavelength
from msjax.corruptions.api import corrupt
from msjax.corruptions.registry import is_applicable
from msjax.data.dataset import DecodedDataset
from msjax.data.example_spec import SPLITS
from msjax.data.raster.resampling import resize_nearest
from msjax.data.subsampling import sample_evenly

_MAX_SIDE_LENGTH = 256
_DISPLAY_GAMMA = 0.8  # Below 1, it brightens dark pixels.
_SHEET_TILE_COUNT = 12
_SHEET_CHIPS_PER_CLASS = 8
_MAX_SHEET_CLASSES = 24
_GALLERY_CANDIDATE_COUNT = 8
_GALLERY_SEVERITIES = (1, 3, 5)
_SINGLE_BAND_SEVERITY = 3


def downsample_arrays(arrays: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Stacks N arrays [H, W, ...], downsampled so that no side exceeds `_MAX_SIDE_LENGTH`."""
    image_shape = arrays[0].shape[:2]
    factor = min(1, _MAX_SIDE_LENGTH / max(image_shape))
    height, width = (max(round(side * factor), 1) for side in image_shape)
    return np.stack([resize_nearest(array, (height, width)) for array in arrays])


def select_display_channels(bands: Sequence[Band]) -> list[int]:
    """Returns the channels to show as RGB: true color, or else by descending wavelength."""
    if channels := find_rgb_indices(bands):
        return channels
    sorted_bands = sort_by_wavelength(bands)
    last_index = len(sorted_bands) - 1
    return [bands.index(sorted_bands[index]) for index in (last_index, last_index // 2, 0)]


def render_examples(
    dataset: DecodedDataset, ids: Iterable[int], bands: Sequence[Band] | None = None
) -> np.ndarray:
    """Returns RGBA uint8 [N, H, W, 4] thumbnails that share one contrast stretch.

    The three displayed bands are chosen from `bands`, by default all of the dataset's.
    """
    bands = bands or dataset.bands
    channels = [dataset.bands.index(bands[index]) for index in select_display_channels(bands)]
    values = downsample_arrays([dataset.values.read(example_id, channels) for example_id in ids])
    return stretch_contrast(values, reference=values)


def stretch_contrast(values: np.ndarray, *, reference: np.ndarray) -> np.ndarray:
    """Converts `values` [..., 3] to RGBA uint8, between percentiles 1 and 99 of `reference`.

    NaN marks nodata, which becomes transparent.
    """
    valid_pixels = reference[~np.isnan(reference).any(-1)]
    low, high = np.percentile(valid_pixels, [1, 99], axis=0) if valid_pixels.size else (0, 1)
    levels = np.nan_to_num((values - low) / np.maximum(high - low, 1e-12)).clip(0, 1)
    alpha = ~np.isnan(values).any(-1, keepdims=True)
    return np.rint(255 * np.concatenate([levels**_DISPLAY_GAMMA, alpha], -1)).astype(np.uint8)


def select_representative_tiles(dataset: DecodedDataset, split: str, count: int) -> np.ndarray:
    """Returns `count` evenly spaced ids among the examples of `split` with the most classes.

    The selection depends on no model.
    """
    ids = dataset.get_split(split, ()).ids
    class_counts = np.count_nonzero(dataset.label_counts[ids], axis=1)
    min_class_count = np.sort(class_counts)[-min(count, len(ids))]
    return sample_evenly(ids[class_counts >= min_class_count], count)


def render_contact_sheet(dataset: DecodedDataset) -> dict[str, np.ndarray]:
    """Returns `pictures` of training examples, and their `labels`: masks or class indices."""
    if dataset.task.is_segmentation:
        ids = select_representative_tiles(dataset, "train", _SHEET_TILE_COUNT)
        labels = downsample_arrays([dataset.read_labels(example_id) for example_id in ids])
    else:
        is_training = dataset.splits == SPLITS.index("train")
        ids_by_class = [
            np.flatnonzero(is_training & (label_counts > 0))
            for label_counts in dataset.label_counts.T[:_MAX_SHEET_CLASSES]
        ]
        ids = np.concatenate(
            [sample_evenly(ids, _SHEET_CHIPS_PER_CLASS) for ids in ids_by_class if ids.size]
        )
        labels = dataset.label_counts[ids].argmax(1)
    return {"pictures": render_examples(dataset, ids), "labels": labels.astype(np.int16)}


def render_corruption_gallery(
    dataset: DecodedDataset, names: Sequence[str], *, original_elastic: bool
) -> dict[str, np.ndarray]:
    """Renders one test example under each of N corruptions, without a contrast stretch.

    Returns:
        The `names` that apply to the dataset, `pictures` as uint8 [N, 5, H, W, 3], and the
        `titles` of the 5 columns: clean, three severities, and a single band.
    """
    names = [name for name in names if is_applicable(name, dataset.bands)]
    affected_bands = [
        band for band in dataset.bands if all(is_applicable(name, [band]) for name in names)
    ]
    color_bands = [affected_bands[index] for index in select_display_channels(affected_bands)]
    single_band = _select_infrared_band(dataset.bands)
    bands = list(dict.fromkeys([*color_bands, single_band]))
    color_channels = [bands.index(band) for band in color_bands]
    gray_channels = [bands.index(single_band)] * 3
    image, valid = _select_textured_example(dataset, bands)

    rows = []
    for name in names:
        corrupted_images = [
            corrupt(
                jax.random.key(0),
                jnp.asarray(image),
                name,
                severity=severity,
                descriptions=bands,
                valid=jnp.asarray(valid),
                original_elastic=original_elastic,
            )
            for severity in _GALLERY_SEVERITIES
        ]
        images = downsample_arrays([image, *map(np.asarray, corrupted_images)])
        single_band_image = images[1 + _GALLERY_SEVERITIES.index(_SINGLE_BAND_SEVERITY)]
        rows.append([*images[..., color_channels], single_band_image[..., gray_channels]])
    titles = [
        "clean",
        *(f"severity {severity}" for severity in _GALLERY_SEVERITIES),
        f"{single_band.name} at {_SINGLE_BAND_SEVERITY}",
    ]
    return {
        "names": np.array(names),
        "titles": np.array(titles),
        "pictures": np.rint(255 * np.clip(rows, 0, 1)).astype(np.uint8),
    }


def _select_infrared_band(bands: Sequence[Band]) -> Band:
    """Returns the NIR band, or else the band with the longest wavelength."""
    nir_index = find_band_by_name("nir", bands)
    return sort_by_wavelength(bands)[-1] if nir_index is None else bands[nir_index]


def _select_textured_example(
    dataset: DecodedDataset, bands: Sequence[Band]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the image and valid mask with the largest gradients among a few test examples."""
    split = dataset.get_split("test", bands)
    batch = split.take(sample_evenly(np.arange(len(split.ids)), _GALLERY_CANDIDATE_COUNT))
    mean_gradients = np.abs(np.diff(batch.images, axis=1)).mean((1, 2, 3))
    index = (mean_gradients * batch.valid.mean((1, 2))).argmax()
    return batch.images[index], batch.valid[index]
