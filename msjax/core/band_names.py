"""Converts the user's band names and band groups to `Band` objects.

A band group is a named list of bands, such as `rgb`. A common name is a sensor-independent band
name, such as `red` or `swir16`.
"""

from collections.abc import Mapping, Sequence

from msjax.core.bands import (
    COLOR_INITIALS,
    Band,
    find_band_by_name,
    get_band_indices,
    normalize_band_name,
)
from msjax.core.errors import UserError
from msjax.core.sensors import DEFAULT_GROUPS, SENTINEL2_BANDS, get_sensor_bands

# These ids identify Sentinel-2, because no other supported sensor zero-pads its band ids.
SENTINEL2_PADDED_IDS = frozenset({"B02", "B03", "B04", "B08"})

_NIR_ALIASES = {"nir2": "nir", "nearinfrared": "nir"}
_SENTINEL2_ALIASES = {
    normalize_band_name(band.name): band.alias for band in SENTINEL2_BANDS if band.alias
}


def resolve_band_names(
    names: Sequence[str], sensor: str | None = None, key: str = "`bands`"
) -> tuple[Band, ...]:
    """Returns a band for each name.

    Args:
        names: Band names, aliases or common names.
        sensor: If given, the names select from this sensor's bands, which have wavelengths.
        key: The config key, or the argument in backticks, that supplied `names`.

    Raises:
        UserError: If two names denote one band, or a name is not a band of `sensor`.
    """
    if sensor:
        sensor_bands = get_sensor_bands(sensor, key)
        bands = tuple(sensor_bands[index] for index in get_band_indices(names, sensor_bands, key))
    else:
        bands = tuple(Band(name, alias=_infer_alias(name, names)) for name in names)
    normalized_names = [normalize_band_name(band.name) for band in bands]
    for band, normalized_name in zip(bands, normalized_names, strict=True):
        if normalized_names.count(normalized_name) > 1:
            raise UserError(
                f"{key} lists band {band.name!r} more than once. Band names must be unique.",
                key=key.strip("`"),
            )
    return bands


def _infer_alias(name: str, names: Sequence[str]) -> str | None:
    """Returns the common name of band `name`, or None if the other `names` leave it ambiguous."""
    normalized_names = set(map(normalize_band_name, names))
    if normalized_names >= {"r", "g", "b"}:
        aliases = COLOR_INITIALS
    elif "b8a" in normalized_names or SENTINEL2_PADDED_IDS.issubset(names):
        aliases = _SENTINEL2_ALIASES
    else:
        aliases = {}
    alias = (aliases | _NIR_ALIASES).get(normalize_band_name(name))
    return None if alias in normalized_names else alias


def resolve_groups(
    groups: Mapping[str, Sequence[str]], bands: Sequence[Band]
) -> dict[str, tuple[Band, ...]]:
    """Returns the bands of each group.

    Args:
        groups: The band names of each group. An empty entry for one of `DEFAULT_GROUPS` gets its
            default names, or is omitted if `bands` lacks any of them.
        bands: The bands of the dataset.

    Raises:
        UserError: If a group is empty, repeats a band, or names an unknown band.
    """
    resolved = {}
    for group, names in groups.items():
        if not names and group in DEFAULT_GROUPS:
            names = DEFAULT_GROUPS[group]
            if any(find_band_by_name(name, bands) is None for name in names):
                continue
        key = f"groups.{group}"
        indices = get_band_indices(names, bands, key)
        if not indices or len(set(indices)) < len(indices):
            raise UserError(
                f"{key} must list one or more bands, each only once; got {list(names)}.", key=key
            )
        resolved[group] = tuple(bands[index] for index in indices)
    return resolved
