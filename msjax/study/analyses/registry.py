"""The analyses that a study can run, in the order in which they run and appear in results.csv."""

import dataclasses
import re
import types
from collections.abc import Mapping

from msjax.study.analyses.attacks import AttackAnalysis
from msjax.study.analyses.band_selection import BandSelectionAnalysis
from msjax.study.analyses.base import Analysis
from msjax.study.analyses.clean import CleanAnalysis
from msjax.study.analyses.corruptions import CorruptionAnalysis
from msjax.study.analyses.perceptual import PerceptualAnalysis
from msjax.study.analyses.shapley import ShapleyAnalysis

# The top-level config keys that are not analyses. An analysis's section would collide with them.
RESERVED_NAMES = (
    "data",
    "prepare",
    "groups",
    "models",
    "imported",
    "model",
    "seeds",
    "train",
    "analyses",
    "analysis_batch_size",
    "extensions",
)

_BUILT_IN_ANALYSES: tuple[Analysis, ...] = (
    CleanAnalysis(),
    PerceptualAnalysis(),
    ShapleyAnalysis(),
    CorruptionAnalysis(),
    AttackAnalysis(),
    BandSelectionAnalysis(),
)
_analyses = {analysis.name: analysis for analysis in _BUILT_IN_ANALYSES}


def register_analysis(analysis: Analysis) -> None:
    """Makes `analysis` available to every study of this process, to run after the others.

    Call it before a config is built, since the config gains the section of the analysis.

    Raises:
        TypeError: If `name`, `config_type` or `is_default` is missing or has the wrong type.
        ValueError: If a name is not a lowercase identifier, or is already in use.
    """
    class_name = type(analysis).__name__
    for attribute, expected_type in (("name", str), ("config_type", type), ("is_default", bool)):
        if not isinstance(getattr(analysis, attribute, None), expected_type):
            raise TypeError(f"{class_name}.{attribute} must be a {expected_type.__name__}.")
    if not dataclasses.is_dataclass(analysis.config_type):
        raise TypeError(f"{class_name}.config_type must be decorated with config_section.")
    for name in (analysis.name, *analysis.extra_result_names):
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise ValueError(f"{class_name}: the name {name!r} must be a lowercase identifier.")
        if name in RESERVED_NAMES or name in get_analyses_by_result_name():
            raise ValueError(f"{class_name}: the name {name!r} is a config key or an analysis.")
    _analyses[analysis.name] = analysis


def unregister_analysis(name: str) -> None:
    """Reverses `register_analysis`. Studies keep the stored results of the analysis.

    Raises:
        ValueError: If `name` is built in, or is not registered.
    """
    if name not in _analyses or _analyses[name] in _BUILT_IN_ANALYSES:
        raise ValueError(f"{name!r} was not added with register_analysis.")
    del _analyses[name]


def get_analyses() -> Mapping[str, Analysis]:
    """Returns a read-only view of the registered analyses by name, in order."""
    return types.MappingProxyType(_analyses)


def get_analyses_by_result_name() -> dict[str, Analysis]:
    """Returns the analysis that writes each value of the `analysis` column of results.csv."""
    return {
        name: analysis
        for analysis in _analyses.values()
        for name in (analysis.name, *analysis.extra_result_names)
    }


def list_default_names() -> tuple[str, ...]:
    """Returns the default value of the config key `analyses`."""
    return tuple(name for name, analysis in _analyses.items() if analysis.is_default)
