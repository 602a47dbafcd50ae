"""The band inference and matching rules for `reader_version=1`.

The reader version numbers the rules by which files are read. A stored study or model keeps the
version that it was created with, so these results must not change.
"""

import functools
import re
from collections.abc import Sequence

from msjax.core.band_names import resolve_band_names
from msjax.core.bands import COLOR_INITIALS, Band, assign_wavelengths, find_band_by_name
from msjax.core.errors import UserError
from msjax.core.sensors import get_sensor_products
from msjax.data.raster.band_inference import format_key
from msjax.data.raster.band_matching import Descriptions, format_names
from msjax.data.raster.metadata import RasterMetadata

_BAND_NUMBER = re.compile(r"(?:band|layer|channel)[ _]*0*(\d+a?)(?![\d.])", re.IGNORECASE)
_BAND_ID = re.compile(r"B\d+A?", re.IGNORECASE)
_WAVELENGTH = re.compile(r"([\d.]*\d)\s*(nm|nanomet|[uµμ]m|micro)", re.IGNORECASE)
_COLOR_SYNONYMS = COLOR_INITIALS | {"near infrared": "nir"}


def infer_bands(
    metadata: RasterMetadata, sensor: str | None, names: Sequence[str], key_prefix: str
) -> tuple[Band, ...]:
    """Returns the bands of a raster: from `names`, else from `sensor`, else from descriptions.

    Bands without one are named band1, band2 and so on. The arguments are those of
    `band_inference.infer_bands`.
    """
    products = get_sensor_products(sensor, format_key(key_prefix, "sensor")) if sensor else ()
    if names:
        return resolve_band_names(names, sensor, format_key(key_prefix, "bands"))
    if sensor:
        return _infer_from_products(metadata, products)
    texts = _get_descriptions(metadata)
    if metadata.has_alpha:
        texts = texts[:-1]
    numbered_names = [f"band{index + 1}" for index in range(len(texts))]
    try:
        bands = resolve_band_names(
            [text or name for text, name in zip(texts, numbered_names, strict=True)]
        )
    except UserError:  # Duplicate descriptions cannot serve as names.
        return resolve_band_names(numbered_names)
    matches = [match for match in map(_WAVELENGTH.search, texts) if match]
    if len(matches) < len(bands):
        return bands
    wavelengths = [float(match[1]) * (1 if match[2][0] in "nN" else 1e3) for match in matches]
    return assign_wavelengths(bands, wavelengths)


def locate_bands(
    requested: Sequence[Band],
    metadata: RasterMetadata,
    order: Sequence[Band],
    hint: str,
    training_descriptions: Descriptions = (),
    *,
    key: str = "bands",
) -> list[int]:
    """Returns the channel index of each requested band: by description, or else by position.

    The arguments are those of `band_matching.locate_bands`.

    Raises:
        UserError: If the band count differs from `order`, or a description contradicts `order`.
    """
    descriptions, expected = [band.description for band in metadata.bands], [*training_descriptions]
    if expected and all(
        text and descriptions.count(text) == expected.count(text) == 1 for text in expected
    ):
        matches = tuple(expected.index(text) if text in expected else None for text in descriptions)
    else:
        matches = _match_descriptions(_get_descriptions(metadata), tuple(order))
    position_by_band = {band: position for position, band in enumerate(order)}
    positions = [position_by_band[band] for band in requested]
    if all(matches.count(position) == 1 for position in positions):
        return [matches.index(position) for position in positions]
    if not metadata.has_band_count(len(order)):
        raise UserError(
            f"{metadata.path} has {len(metadata.bands)} bands, but {len(order)} are expected "
            f"({format_names([band.name for band in order])}). {hint}",
            key=key,
            path=metadata.path,
        )
    for index, position in enumerate(matches[: len(order)]):
        if position not in (None, index):
            raise UserError(
                f"{metadata.path} describes band {index + 1} as {descriptions[index]!r}, but "
                f"{order[index].name!r} is expected. {hint}",
                key=key,
                path=metadata.path,
            )
    return positions


def _get_descriptions(metadata: RasterMetadata) -> tuple[str, ...]:
    return tuple((band.description or "").strip() for band in metadata.bands)


def _infer_from_products(
    metadata: RasterMetadata, products: Sequence[tuple[Band, ...]]
) -> tuple[Band, ...]:
    """Returns the sensor's bands that the descriptions name, if most name a distinct band.

    Otherwise it returns the one of `products`, the sensor's band lists, with the nearest length.
    """
    sensor_bands, channel_count = max(products, key=len), len(metadata.bands)
    matches = _match_descriptions(_get_descriptions(metadata), sensor_bands)
    indices = [index for index in matches if index is not None]
    if 2 * len(indices) <= channel_count or len(set(indices)) < len(indices):
        return min(products, key=lambda product: abs(len(product) - channel_count))
    return tuple(sensor_bands[index] for index in sorted(indices))


@functools.lru_cache(16)  # Nearly all files of a dataset have the same descriptions.
def _match_descriptions(texts: tuple[str, ...], bands: tuple[Band, ...]) -> tuple[int | None, ...]:
    """Returns the index in `bands` that each description names, or None."""
    numbers = [match and match[1] for match in map(_BAND_NUMBER.match, texts)]
    # "Band 1, Band 2, ..." only number the channels, whereas "band 5, band 7" are band ids.
    are_numbers_band_ids = any(
        number not in (None, str(position)) for position, number in enumerate(numbers, 1)
    )
    matches = tuple(
        _match_description(text, number if are_numbers_band_ids else None, bands)
        for text, number in zip(texts, numbers, strict=True)
    )
    # b1 to b13 only number the channels. They are not Sentinel-2's band ids, which include B8A.
    are_channel_numbers = all(
        text.casefold() == f"b{number}" for number, text in enumerate(texts, 1)
    )
    is_partial_match = None in matches and len(set(matches) - {None}) < len(bands)
    return (None,) * len(texts) if are_channel_numbers and is_partial_match else matches


def _match_description(text: str, band_number: str | None, bands: Sequence[Band]) -> int | None:
    # "Band 1: Blue (480 nm)" gives "Blue".
    bare_name = re.sub(r"\(.*\)", "", _BAND_NUMBER.sub("", text, 1)).strip(" :-_")
    names = [text, bare_name, _COLOR_SYNONYMS.get(bare_name.casefold(), "")]
    if band_number:
        names.append(f"B{band_number}")
    names += filter(_BAND_ID.fullmatch, re.split(r"[\s_,():]+", text))
    indices = (find_band_by_name(name, bands) for name in names if name)
    return next((index for index in indices if index is not None), None)
