"""Chooses the units that are assigned to splits: entire scenes, or spatial blocks of them.

A source is the `ExampleSpec` of a full scene. A site is a set of rasters that are connected by
overlaps, such as several dates of one location. Sources with the same `group` stay in one split.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from msjax.data.config import DataConfig
from msjax.data.example_spec import ExampleSpec
from msjax.data.splits import version1
from msjax.data.splits.footprints import compute_footprints
from msjax.data.splits.overlap import (
    compute_coverage,
    find_connected_components,
    find_sites,
    group_indices_by_id,
)
from msjax.data.splits.placeholders import mark_placeholders
from msjax.data.splits.site_alignment import align_site

MIN_SCENE_COUNT = 5  # A dataset with fewer scenes is split by spatial blocks.
# A site counts as one scene unless its area is at least this multiple of its largest raster's area.
_MIN_MOSAIC_COVERAGE = 12


def uses_paper_split(config: DataConfig) -> bool:
    """Returns whether the dataset is split as in its paper: by acquisition, ignoring overlaps."""
    return config.dataset in ("rareplanes", "us3d")


def assign_split_units(sources: Sequence[ExampleSpec], config: DataConfig) -> list[ExampleSpec]:
    """Sets each source's `group`, or its `block_grid_origin` if the data is split by blocks.

    Rasters of one site, such as two dates, share a block grid, and are warped onto it if necessary.
    """
    if config.reader_version == 1 or uses_paper_split(config):
        return _assign_version_1_units(sources, config)
    sources = mark_placeholders(sources)
    footprints = compute_footprints(sources)
    site_ids = find_sites(footprints)
    if not (config.group or config.dataset or sources[0].split):
        sources = _clear_groups_if_too_few_units(sources, site_ids)
    sites = group_indices_by_id(site_ids)
    scene_count = sum(_count_scenes(footprints[indices]) for indices in sites)
    if not _should_use_blocks(sources, config, scene_count):
        return _set_default_groups(sources, [source.name for source in sources])
    aligned_by_index: dict[int, ExampleSpec] = {}
    for indices in sites:
        aligned = align_site([sources[index] for index in indices], footprints[indices])
        aligned_by_index.update(zip(indices.tolist(), aligned, strict=True))
    return [aligned_by_index[index] for index in range(len(sources))]


def _assign_version_1_units(
    sources: Sequence[ExampleSpec], config: DataConfig
) -> list[ExampleSpec]:
    """Groups only overlapping rasters that share a label file, as `data.reader_version=1` does."""
    origins = version1.find_block_grid_origins(sources)
    scene_names = [origin.name for origin in origins]
    if not _should_use_blocks(sources, config, len(set(scene_names))):
        return _set_default_groups(sources, scene_names)
    return [
        dataclasses.replace(source, block_grid_origin=origin)
        for source, origin in zip(sources, origins, strict=True)
    ]


def _count_scenes(site_footprints: np.ndarray) -> int:
    """Returns 1 for a small site, or else the site's area in multiples of its largest raster."""
    if len(site_footprints) == 1:
        return 1
    coverage = compute_coverage(site_footprints)
    return 1 if coverage < _MIN_MOSAIC_COVERAGE else int(coverage)


def _should_use_blocks(
    sources: Sequence[ExampleSpec], config: DataConfig, scene_count: int
) -> bool:
    groups = [source.group for source in sources if source.group]
    has_shared_group = len(set(groups)) < len(groups)
    if sources[0].split is not None or has_shared_group:
        return False
    return bool(config.block) or scene_count < MIN_SCENE_COUNT


def _set_default_groups(
    sources: Sequence[ExampleSpec], default_groups: Sequence[str]
) -> list[ExampleSpec]:
    return [
        dataclasses.replace(source, group=source.group or group)
        for source, group in zip(sources, default_groups, strict=True)
    ]


def _clear_groups_if_too_few_units(
    sources: Sequence[ExampleSpec], site_ids: np.ndarray
) -> Sequence[ExampleSpec]:
    """Clears the inferred groups if they and the sites together leave too few independent units.

    Groups are inferred from satellite product ids in file names. A user's groups are never cleared.
    """
    unit_ids = find_connected_components([source.group for source in sources], site_ids.tolist())
    has_explicit_groups = any(source.has_explicit_group for source in sources)
    if unit_ids.max() + 1 >= MIN_SCENE_COUNT or has_explicit_groups:
        return sources
    return [dataclasses.replace(source, group=None) for source in sources]
