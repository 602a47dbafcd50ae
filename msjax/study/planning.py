"""Validates the names in a config, and resolves them into a `Plan` for a dataset's bands.

A run is one model with one training seed. A target is a named set of bands: a group, a single band
or `all`. A `Fusion` lists the bands of each encoder branch of a model. A `ModelVariant`, such as
`ilfs3`, reduces all bands to k channels.
"""

import re
from collections.abc import Collection, Mapping, Sequence

from msjax.core.band_names import resolve_groups
from msjax.core.bands import Band, sort_by_wavelength
from msjax.core.errors import UserError, make_unknown_name_error
from msjax.core.sensors import DEFAULT_GROUPS
from msjax.study import model_import
from msjax.study.analyses import registry
from msjax.study.config import StudyConfig
from msjax.study.model_variant import SELECTORS, ModelVariant
from msjax.study.plan import FUSED_MODELS, Fusion, Plan, Run, get_source_run
from msjax.study.targets import GROUPS_HINT, BandTargets, merge_band_groups

_MAX_LISTED_BANDS = 16


def validate_config(config: StudyConfig, stored_analyses: Collection[str] = ()) -> None:
    """Validates what does not depend on the dataset.

    Args:
        config: The requested config.
        stored_analyses: The `analyses` of the workdir's study, which need not be registered.

    Raises:
        UserError: If a name or a combination of values is invalid.
    """
    analyses = registry.get_analyses()
    for name in config.analyses:
        if name not in analyses and name not in stored_analyses:
            raise make_unknown_name_error("analyses", "analysis", name, analyses)
    for analysis in analyses.values():
        analysis.validate_config(config.get_section(analysis))
    _validate_group_names(config.groups)


def _validate_group_names(names: Collection[str]) -> None:
    # A group's name becomes a directory name, and some file systems ignore case.
    folded_names = [name.casefold() for name in names]
    for name, folded_name in zip(names, folded_names, strict=True):
        if (
            folded_name in ("all", "other", *FUSED_MODELS)
            or ModelVariant.parse(folded_name)
            or not re.fullmatch(r"\w{1,40}", name)
            or folded_names.count(folded_name) > 1
        ):
            raise UserError(
                f"groups.{name}: invalid group name. Use up to 40 letters, digits and "
                "underscores, and not the name of another group or model.",
                key=f"groups.{name}",
            )


def create_plan(config: StudyConfig, bands: Sequence[Band]) -> Plan:
    """Resolves the groups and models of `config` against the dataset's `bands`.

    Raises:
        UserError: If a group, model or band target does not exist for these bands.
    """
    resolved = resolve_groups(config.groups, bands)
    group_names = [name for name in (*DEFAULT_GROUPS, *sorted(resolved)) if name in resolved]
    targets = BandTargets(tuple(bands), {name: resolved[name] for name in group_names})
    fusions = _list_fusions(targets)
    imported = _resolve_imported_names(config.imported, fusions)
    models = tuple(dict.fromkeys(config.models))
    if not models and not imported:
        models = _list_default_models(config, targets, fusions)
    _validate_models(models, fusions, bands)
    for analysis in registry.get_analyses().values():
        analysis.validate_targets(config.get_section(analysis), targets)

    analysis_models = {
        analysis.name: analysis.list_models(config.get_section(analysis), targets)
        for analysis in config.list_enabled_analyses()
        if analysis.defines_models
    }
    trained_models = [*models, *(name for roles in analysis_models.values() for name in roles)]
    requested_runs = [Run(model, seed) for model in trained_models for seed in range(config.seeds)]
    runs = dict.fromkeys(
        dependency for run in requested_runs for dependency in (get_source_run(run), run)
    )
    model_fusions = {run.model: fusions.get(run.model, fusions["all"]) for run in runs}
    for name, directory in imported.items():
        model_fusions[name] = model_import.match_branch_bands(directory, bands)
    return Plan(
        targets=targets,
        fusions=model_fusions,
        imported=imported,
        models=(*models, *imported),
        analysis_models=analysis_models,
        runs=(*runs, *(Run(name, 0) for name in imported)),
    )


def _list_fusions(targets: BandTargets) -> dict[str, Fusion]:
    """Returns the branches of every model that the groups allow, except the `ModelVariant`s."""
    groups = targets.groups
    fusions: dict[str, Fusion] = {name: (group,) for name, group in groups.items()}
    if len(groups) > 1:
        fusions |= {"early": (merge_band_groups(groups.values()),), "late": tuple(groups.values())}
    return fusions | {"all": (sort_by_wavelength(targets.bands),)}


def _list_default_models(
    config: StudyConfig, targets: BandTargets, fusions: Mapping[str, Fusion]
) -> tuple[str, ...]:
    analyses = registry.get_analyses()
    required = {name for name, analysis in analyses.items() if analysis.is_required}
    model_defining = {name for name, analysis in analyses.items() if analysis.defines_models}
    optional = set(config.analyses) - required
    if optional and optional <= model_defining:  # No optional analysis uses `config.models`.
        return ("all",)
    # `all` is added if some bands are in no group. With `data.reader_version=1` and two or more
    # groups it is omitted, as it was in that version, so that the original command resumes a study.
    if targets.ungrouped_bands and (len(targets.groups) < 2 or config.data.reader_version > 1):
        return tuple(fusions)
    return tuple(name for name in fusions if name != "all")


def _resolve_imported_names(
    directories: Sequence[str], fusions: Mapping[str, Fusion]
) -> dict[str, str]:
    """Returns the directory of each imported model, by model name."""
    used_names = {name.casefold() for name in (*fusions, *DEFAULT_GROUPS, *FUSED_MODELS)}
    imported = {}
    for directory in directories:
        name = model_import.get_model_name(directory)
        if name.casefold() in used_names or ModelVariant.parse(name.casefold()):
            raise UserError(
                f"The imported model {name!r} in {directory} has the name of another model or of a "
                "band group. Give it another name.",
                key="imported",
                path=directory,
            )
        used_names.add(name.casefold())
        imported[name] = directory
    return imported


def _validate_models(
    models: Sequence[str], fusions: Mapping[str, Fusion], bands: Sequence[Band]
) -> None:
    for name in models:
        if name in fusions:
            continue
        if name in (*DEFAULT_GROUPS, *FUSED_MODELS):
            requirement = "+".join(DEFAULT_GROUPS.get(name, ())) or "two or more groups"
            band_names = ", ".join(band.name for band in bands[:_MAX_LISTED_BANDS])
            raise UserError(
                f"models: {name!r} requires {requirement}, but the bands are {band_names}. "
                f"{GROUPS_HINT}",
                key="models",
            )
        variant = ModelVariant.parse(name)
        if variant is None:
            example_names = (ModelVariant(method, 3).name for method in SELECTORS)
            raise make_unknown_name_error("models", "model", name, [*fusions, *example_names])
        if variant.channel_count > len(bands):
            raise UserError(
                f"models: {name!r} requires more than the dataset's {len(bands)} bands. "
                "Lower its k.",
                key="models",
            )
