"""The config of a study. docs/config.md describes each key."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import Field, PositiveInt

from msjax.core.config_fields import Names, Texts, config_section, split_commas_and_pluses
from msjax.data.config import DataConfig, PrepareConfig
from msjax.models.config import ModelConfig
from msjax.study.analyses import registry
from msjax.study.analyses.attacks import AttackSweepConfig
from msjax.study.analyses.band_selection import BandSelectionConfig
from msjax.study.analyses.base import Analysis
from msjax.study.analyses.corruptions import CorruptionSweepConfig
from msjax.study.analyses.perceptual import PerceptualConfig
from msjax.study.analyses.shapley import ShapleyConfig
from msjax.training.config import TrainConfig

PATH_KEYS = (
    "data.path",
    "data.labels",
    "data.splits",
    "prepare.pan",
    "model.pretrained",
    "imported",
)

# A tile costs many times more compute than a chip, so segmentation replaces these defaults.
SEGMENTATION_DEFAULTS = {
    "seeds": 1,
    "model.backbone": "resnet18",
    "train.epochs": 15,
    "train.batch_size": 8,
    "train.crop": 128,
    "train.learning_rate": 0.001,
    "train.loss": ("cross_entropy", "dice"),
    "train.label_smoothing": 0.0,
    "train.min_epoch_steps": 12,
    "attacks.budgets": (1, 4),
}


@config_section
class StudyConfig:
    """All settings of a study.

    The section of a built-in analysis is a typed field. The section of any other registered
    analysis is a top-level key in config files, overrides and `to_dict`, and is stored in
    `extensions`. `get_section` returns either kind.
    """

    data: DataConfig = Field(default_factory=DataConfig)
    prepare: PrepareConfig = Field(default_factory=PrepareConfig)
    groups: dict[str, Names] = Field(default_factory=lambda: {"rgb": Names(), "nir": Names()})
    models: Names = ()
    imported: Texts = ()
    model: ModelConfig = Field(default_factory=ModelConfig)
    seeds: Annotated[int, Field(ge=1, le=100)] = 3
    train: TrainConfig = Field(default_factory=TrainConfig)
    analyses: Names = Field(default_factory=registry.list_default_names)
    analysis_batch_size: PositiveInt | None = None
    perceptual: PerceptualConfig = Field(default_factory=PerceptualConfig)
    shapley: ShapleyConfig = Field(default_factory=ShapleyConfig)
    corruptions: CorruptionSweepConfig = Field(default_factory=CorruptionSweepConfig)
    attacks: AttackSweepConfig = Field(default_factory=AttackSweepConfig)
    selection: BandSelectionConfig = Field(default_factory=BandSelectionConfig)
    extensions: dict[str, dict[str, Any]] = Field(default_factory=dict)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _collect_extensions(cls, values: Any) -> Any:
        """Validates the sections of third-party analyses, and moves them into `extensions`."""
        if not isinstance(values, Mapping):
            return values
        values = dict(values)
        for analysis in _list_extensions():
            if analysis.name in values:
                section = _validate_section(analysis, values.pop(analysis.name))
                extension = {analysis.name: dataclasses.asdict(section)}
                values["extensions"] = values.get("extensions", {}) | extension
        return values

    def __post_init__(self) -> None:
        """Fills in the defaults of the extensions, so that config.json records every value."""
        for analysis in _list_extensions():
            self.extensions[analysis.name] = dataclasses.asdict(self.get_section(analysis))

    def get_section[ConfigType](self, analysis: Analysis[ConfigType]) -> ConfigType:
        """Returns the config section of `analysis`."""
        if analysis.name in _FIELD_NAMES:
            return getattr(self, analysis.name)
        return _validate_section(analysis, self.extensions.get(analysis.name, {}))

    def list_enabled_analyses(self) -> list[Analysis]:
        """Returns the registered analyses that are required or in `analyses`, in running order."""
        return [
            analysis
            for name, analysis in registry.get_analyses().items()
            if analysis.is_required or name in self.analyses
        ]

    def to_dict(self) -> dict[str, Any]:
        """Returns nested dicts in the layout of a config file, with only registered analyses."""
        values = dataclasses.asdict(self)
        del values["extensions"]
        for analysis in _list_extensions():
            values[analysis.name] = dataclasses.asdict(self.get_section(analysis))
        return values


_FIELD_NAMES = frozenset(field.name for field in dataclasses.fields(StudyConfig))


def _list_extensions() -> list[Analysis]:
    """Returns the registered analyses that have settings but no field in `StudyConfig`."""
    return [
        analysis
        for name, analysis in registry.get_analyses().items()
        if name not in _FIELD_NAMES and dataclasses.fields(analysis.config_type)
    ]


def _validate_section[ConfigType](analysis: Analysis[ConfigType], values: object) -> ConfigType:
    # The enclosing dict puts the section's name in the location of a validation error.
    adapter = pydantic.TypeAdapter(dict[str, analysis.config_type])  # type: ignore[name-defined]
    return adapter.validate_python({analysis.name: values})[analysis.name]


def flatten_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values of a nested config under dotted keys, such as `train.epochs`."""
    values: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, Mapping):
            values |= {f"{name}.{key}": field_value for key, field_value in value.items()}
        else:
            values[name] = value
    return values


def inherit_list_splitting(config: StudyConfig, stored: StudyConfig) -> StudyConfig:
    """Returns `config` with its class and path lists parsed as the `stored` study parsed them.

    With `data.reader_version=1`, these lists were split at `+` as well as at commas. If that rule
    reproduces the stored entries, they are used, so that the original command resumes the study.
    """
    if stored.data.reader_version > 1:
        return config

    def select_entries(entries: Texts, stored_entries: Texts) -> Texts:
        is_same_text = split_commas_and_pluses(",".join(entries)) == stored_entries
        return stored_entries if is_same_text else entries

    data = dataclasses.replace(
        config.data,
        classes=select_entries(config.data.classes, stored.data.classes),
        unscored=select_entries(config.data.unscored, stored.data.unscored),
    )
    hide = select_entries(config.attacks.hide, stored.attacks.hide)
    paths = [
        str(Path(part).absolute()) for part in split_commas_and_pluses(",".join(config.imported))
    ]
    return dataclasses.replace(
        config,
        data=data,
        attacks=dataclasses.replace(config.attacks, hide=hide),
        imported=stored.imported if tuple(paths) == stored.imported else config.imported,
    )
