"""Counts of the pixels, features and examples that are excluded while a dataset is read."""

import dataclasses
import logging
from collections.abc import Iterable
from typing import ClassVar, Literal

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Exclusion:
    """The amount of data that one rule excluded.

    Attributes:
        rule: A short description of the rule.
        count: The number of excluded units.
        unit: The unit of `count`. Features are the geometries of vector label files.
    """

    COUNTING_NOTE: ClassVar[str] = (
        "Features are counted over entire label files. Pixels are counted within the examples, so "
        "tiles without any label are not included."
    )

    rule: str
    count: int
    unit: Literal["pixels", "features", "examples"]


def log_exclusions(exclusions: Iterable[Exclusion]) -> None:
    """Logs one line for each rule. Excluded vector features are warnings, as they lose labels."""
    for exclusion in exclusions:
        level = logging.WARNING if exclusion.unit == "features" else logging.INFO
        _log.log(
            level, "Excluded %s %s: %s.", f"{exclusion.count:,}", exclusion.unit, exclusion.rule
        )
