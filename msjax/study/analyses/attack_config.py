"""The config section of the `attacks` analysis, and the conditions that it defines.

A condition is one combination of a target (a band group, a single band or `all`), an attack and a
perturbation budget. The scaled range is [0, 1], to which each band is normalized. Native units are
those of the values as read.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from msjax.analysis import gradient_masking
from msjax.analysis.attack_sweep import FGSM_VARIANTS
from msjax.analysis.conditions import Condition
from msjax.core.bands import Band, get_band_indices
from msjax.core.config_fields import COMMA_SEPARATED, Names, Texts, config_section
from msjax.core.errors import UserError
from msjax.data.dataset import DecodedDataset, find_class_index
from msjax.study.analyses.base import Additive
from msjax.study.targets import BandTargets

# The name of the class-removal attack in `attacks.names` and results.csv.
CLASS_REMOVAL = "dynamic"
# In a stored condition, the name of the removed class follows this prefix.
CLASS_REMOVAL_PREFIX = f"{CLASS_REMOVAL}:"
# The entry of `attacks.names` for `FGSM_VARIANTS`, the attacks in the poster of Ortiz et al. 2018.
FGSM_VARIANTS_ALIAS = "poster"
# The budget that spans the scaled range, with `attacks.units=scaled`.
FULL_SCALE_BUDGET = 255

_Budget = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Budgets = Annotated[tuple[_Budget, ...], COMMA_SEPARATED, Field(min_length=1)]


@config_section
class AttackSweepConfig:
    """The attack sweep. Budgets are in 1 / 255 of the scaled range, or in native `units`."""

    names: Annotated[Names, Additive()] = ("worst", "fgsm", "pgd")
    budgets: Annotated[_Budgets, Additive()] = (1, 2, 4, 8)
    units: Literal["scaled", "native"] = "scaled"
    bands: Annotated[Names, Additive()] = ("all",)
    band_weights: Names = ()
    steps: PositiveInt = 10
    strong_steps: PositiveInt | None = None
    restarts: PositiveInt = 1
    hide: Annotated[Texts, Additive()] = ()
    checks: Annotated[bool, Additive()] = True


def list_attack_conditions(
    config: AttackSweepConfig, targets: BandTargets, dataset: DecodedDataset
) -> list[Condition]:
    """Returns each combination of target, attack and budget, and the gradient-masking checks."""
    names: list[str] = []
    for name in config.names:
        if name == FGSM_VARIANTS_ALIAS:
            names.extend(FGSM_VARIANTS)
        elif name != CLASS_REMOVAL:
            names.append(name)
    names.extend(CLASS_REMOVAL_PREFIX + name for name in list_removed_classes(config, dataset))
    target_names = targets.resolve_names(config.bands, "attacks.bands")
    combinations = itertools.product(target_names, names, config.budgets)
    conditions = list(itertools.starmap(Condition, combinations))
    if config.checks:
        conditions.extend(gradient_masking.list_required_conditions(target_names, config.budgets))
    return conditions


def list_removed_classes(config: AttackSweepConfig, dataset: DecodedDataset) -> list[str]:
    """Returns the classes for the class-removal attack: `attacks.hide`, or else the rarest.

    Raises:
        UserError: If that attack is requested for classification, or a class is unknown.
    """
    if not config.hide and CLASS_REMOVAL not in config.names:
        return []
    if not dataset.task.is_segmentation:
        key = "attacks.hide" if config.hide else "attacks.names"
        raise UserError(f"{key}: the dynamic attack requires segmentation. Remove it.", key=key)
    assert dataset.class_map
    indices = [
        find_class_index(name, dataset.classes, dataset.class_map, "attacks.hide")
        for name in config.hide
    ]
    return [dataset.classes[index] for index in indices or [_find_rarest_class(dataset)]]


def _find_rarest_class(dataset: DecodedDataset) -> int:
    """Returns the index of the scored class with the smallest nonzero training label count."""
    label_counts = dataset.count_labels("train")
    is_excluded = np.isin(np.arange(len(label_counts)), dataset.excluded_classes)
    return int(np.where(is_excluded | (label_counts == 0), np.inf, label_counts).argmin())


def parse_band_weights(config: AttackSweepConfig, bands: Sequence[Band]) -> dict[Band, float]:
    """Returns the multiplier of each band's budget.

    Raises:
        UserError: If an entry of `attacks.band_weights` is not `BAND=WEIGHT`.
    """
    weights = dict.fromkeys(bands, 1.0)
    for entry in config.band_weights:
        name, _, text = entry.rpartition("=")
        try:
            weight = float(text)
        except ValueError:
            weight = math.nan
        if not name or not 0 <= weight < math.inf:
            raise UserError(
                f"attacks.band_weights: cannot parse {entry!r}. Give finite, non-negative weights, "
                "as in B08=2,B04=0.5.",
                key="attacks.band_weights",
            )
        (index,) = get_band_indices([name.strip()], bands, "attacks.band_weights")
        weights[bands[index]] = weight
    return weights


def check_native_budgets(config: AttackSweepConfig, dataset: DecodedDataset) -> None:
    """Raises `UserError` if the data is in physical units and every budget exceeds its range.

    Such budgets were probably given in digital numbers.
    """
    max_range = np.subtract(dataset.scaling.high, dataset.scaling.low).max()
    is_physical = any(band.is_physical for band in dataset.examples[0].raster.metadata.bands)
    if config.units == "native" and is_physical and min(config.budgets) > max_range:
        raise UserError(
            f"attacks.budgets: {min(config.budgets):g} exceeds the range of every band, at most "
            f"{max_range:.3g}. The data is read in physical units, so give budgets in those.",
            key="attacks.budgets",
        )
