"""Band targets: the named sets of bands that an analysis perturbs.

A target is a band group, a single band, `all`, or `other` (the bands in no group). Its name is the
`bands` column of results.csv.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence

from msjax.core.bands import Band, find_band_by_name, get_band_indices, sort_by_wavelength
from msjax.core.errors import make_unknown_name_error

# Distinguishes a single band from a group of the same name.
BAND_PREFIX = "band "
GROUPS_HINT = "Name the bands with data.sensor or data.bands, or set groups.NAME=BAND,BAND."


def merge_band_groups(groups: Iterable[Sequence[Band]]) -> tuple[Band, ...]:
    """Returns the distinct bands of `groups`, in order of first occurrence."""
    return tuple(dict.fromkeys(itertools.chain(*groups)))


def get_band_label(band_name: str, groups: Mapping[str, Sequence[str]]) -> str:
    """Returns a band's target name, with `BAND_PREFIX` if its name is also another target's."""
    is_reserved = band_name in ("all", "other")
    is_other_group = list(groups.get(band_name, [band_name])) != [band_name]
    return BAND_PREFIX + band_name if is_reserved or is_other_group else band_name


@dataclasses.dataclass(frozen=True)
class BandTargets:
    """The sets of bands that an analysis can perturb.

    Attributes:
        bands: All bands of the dataset, in channel order.
        groups: The bands of each group.
    """

    bands: tuple[Band, ...]
    groups: dict[str, tuple[Band, ...]]

    @property
    def group_band_names(self) -> dict[str, tuple[str, ...]]:
        """The band names of each group."""
        return {name: tuple(band.name for band in group) for name, group in self.groups.items()}

    @property
    def ungrouped_bands(self) -> tuple[Band, ...]:
        """The bands that are in no group: the target `other`."""
        grouped_bands = merge_band_groups(self.groups.values())
        return tuple(band for band in self.bands if band not in grouped_bands)

    @functools.cached_property
    def band_labels(self) -> dict[Band, str]:
        """The target name of each single band, in order of wavelength."""
        groups = self.group_band_names
        return {band: get_band_label(band.name, groups) for band in sort_by_wavelength(self.bands)}

    @functools.cached_property
    def bands_by_name(self) -> dict[str, tuple[Band, ...]]:
        """The bands of every target."""
        single_bands = {label: (band,) for band, label in self.band_labels.items()}
        return self.groups | single_bands | {"all": self.bands, "other": self.ungrouped_bands}

    def validate_names(self, names: Iterable[str], key: str) -> None:
        """Raises `UserError` for the config `key` unless each name is a group, a band or `all`."""
        choices = (*self.groups, "all", *(band.name for band in self.bands))
        for name in names:
            if find_band_by_name(name, self.bands) is None and name not in choices:
                raise make_unknown_name_error(key, "group or band", name, choices)

    def resolve_names(self, names: Sequence[str], key: str) -> list[str]:
        """Returns the target for each group name or band alias in the config `key`.

        If `names` is empty, it returns every group and `all`.
        """
        default_names = [*self.groups, "all"]
        resolved_names = []
        for name in names or default_names:
            if name in default_names:
                resolved_names.append(name)
            else:
                (index,) = get_band_indices([name], self.bands, key)
                resolved_names.append(self.band_labels[self.bands[index]])
        return resolved_names

    def get_channels(self, input_bands: Sequence[Band]) -> dict[str, tuple[int, ...]]:
        """Returns the sorted channel indices of each target in images of `input_bands`."""
        indices = {band: index for index, band in enumerate(input_bands)}
        return {
            name: tuple(sorted(indices[band] for band in bands if band in indices))
            for name, bands in self.bands_by_name.items()
        }
