"""Removes the conditions in which a wavelength-dependent corruption would change no band.

A condition is a corruption, a severity and a target. A target is a named set of bands: a group, a
single band or `all`. A version 1 study has `data.reader_version=1`: it keeps the first version of
the rules for reading units, nodata, labels and splits.
"""

import logging
from collections.abc import Mapping, Sequence

from msjax.analysis.conditions import Condition
from msjax.core.bands import Band
from msjax.core.errors import UserError
from msjax.corruptions.registry import is_applicable

_log = logging.getLogger(__name__)

_MAX_LISTED_BANDS = 16

type _TargetBands = Mapping[str, Sequence[Band]]


def select_for_study(
    conditions: Sequence[Condition], targets: _TargetBands, reader_version: int
) -> list[Condition]:
    """Returns the conditions that apply to at least one band of their target.

    A version 1 study treated bands without a wavelength as NIR. It keeps its stored results, and
    computes no new ones for a target with such a band, since they would not be comparable.

    Raises:
        UserError: If none of `conditions` applies, except in a version 1 study.
    """
    selected = []
    unaffected_bands: dict[Condition, list[str]] = {}
    for condition in conditions:
        bands = targets[condition.bands]
        names = [band.name for band in bands if not is_applicable(condition.name, [band])]
        if names:
            unaffected_bands[condition] = names
        if not names or (reader_version > 1 and len(names) < len(bands)):
            selected.append(condition)
    if unaffected_bands:
        message = _describe_unaffected_bands(unaffected_bands)
        if not selected and reader_version > 1:
            raise UserError(
                f"corruptions.names: {message} Otherwise choose other corruptions.",
                key="corruptions.names",
            )
        _log.info("%s", message)
    return selected


def _describe_unaffected_bands(unaffected_bands: Mapping[Condition, Sequence[str]]) -> str:
    corruptions = dict.fromkeys(condition.name for condition in unaffected_bands)
    band_names = list(dict.fromkeys(name for names in unaffected_bands.values() for name in names))
    if len(band_names) > _MAX_LISTED_BANDS:
        band_names[_MAX_LISTED_BANDS:] = ["..."]
    return (
        f"{', '.join(corruptions)} cannot be applied to {', '.join(band_names)}, for lack of an "
        "optical wavelength. For optical bands, set data.sensor or data.wavelengths."
    )


def select_for_model(
    conditions: Sequence[Condition], targets: _TargetBands, model_bands: Sequence[Band]
) -> tuple[Condition, ...]:
    """Returns the conditions that apply to the target's bands among `model_bands`.

    A model that reads no band of a target is scored if the corruption applies to `model_bands`.
    """

    def is_selected(condition: Condition) -> bool:
        targeted_bands = [band for band in model_bands if band in targets[condition.bands]]
        return is_applicable(condition.name, targeted_bands or model_bands)

    return tuple(filter(is_selected, conditions))
