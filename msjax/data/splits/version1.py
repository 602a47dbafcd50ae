"""Reproduces the split of an older study, which was created with `data.reader_version=1`.

A block grid is the pixel grid on which overlapping rasters are divided into the same square blocks,
each of which is assigned to one split.
"""

import collections
import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from msjax.core.file_io import unescape_cell
from msjax.data.example_spec import SPLITS, BlockGridOrigin, ExampleSpec
from msjax.data.raster import resampling
from msjax.data.raster.metadata import RasterMetadata
from msjax.data.splits.overlap import compute_footprint
from msjax.data.splits.stratification import Assignment


def find_block_grid_origins(sources: Sequence[ExampleSpec]) -> list[BlockGridOrigin]:
    """Returns the position of each source raster on its block grid.

    A source uses the grid of the first earlier source that has the same label file and mostly
    overlaps it. If there is none, it defines a new grid.
    """
    indices_by_label_source = collections.defaultdict(list)
    for index, source in enumerate(sources):
        indices_by_label_source[source.label_source or index].append(index)
    origins = [BlockGridOrigin(source.name, top=0, left=0) for source in sources]
    for indices in indices_by_label_source.values():
        if len(indices) == 1:
            continue
        all_metadata = [sources[index].raster.metadata for index in indices]
        references = _find_reference_indices(all_metadata)
        for index, metadata, reference in zip(indices, all_metadata, references, strict=True):
            top, left, _, _ = resampling.project_window_bounds(
                all_metadata[reference], metadata, metadata.full_window
            )
            name = sources[indices[reference]].name
            origins[index] = BlockGridOrigin(name, round(top), round(left))
    return origins


def _find_reference_indices(all_metadata: Sequence[RasterMetadata]) -> list[int]:
    """Returns, for each raster, the index of the raster whose grid it uses."""
    footprints = [compute_footprint(metadata, metadata.full_window) for metadata in all_metadata]
    tree = shapely.STRtree(footprints)
    references = list(range(len(all_metadata)))
    for index, metadata in enumerate(all_metadata):
        for neighbor in np.sort(tree.query(footprints[index])):
            if neighbor < index and _has_majority_overlap(all_metadata[neighbor], metadata):
                references[index] = references[neighbor]
                break
    return references


def _has_majority_overlap(first: RasterMetadata, second: RasterMetadata) -> bool:
    """Returns whether two rasters overlap in more than half of the smaller one's area."""
    top, left, bottom, right = resampling.project_window_bounds(first, second, second.full_window)
    overlap = resampling.find_covering_window(first, second, second.full_window)
    min_area = min((bottom - top) * (right - left), first.full_window.area)
    return overlap is not None and 2 * overlap.area > min_area


def read_stored_split(path: Path, examples: Sequence[ExampleSpec]) -> Assignment | None:
    """Reads each example's scene id and split from a study's splits.csv.

    Returns:
        None if the table does not list every example, or contradicts their splits or groups.
    """
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            row_by_id = {
                unescape_cell(row["id"]): (int(row["group"]), SPLITS.index(row["split"]))
                for row in csv.DictReader(file)
            }
        scene_ids, splits = np.array([row_by_id[example.name] for example in examples]).T
    except KeyError, TypeError, ValueError, csv.Error:
        return None
    # If the user assigned no validation examples, they were sampled from the training split.
    is_val_generated = all(example.split != "val" for example in examples)
    scene_id_by_group: dict[str, int] = {}
    for example, scene_id, split in zip(examples, scene_ids, splits, strict=True):
        is_moved_to_val = is_val_generated and example.split == "train" and SPLITS[split] == "val"
        if example.split not in (None, SPLITS[split]) and not is_moved_to_val:
            return None
        if example.group and scene_id_by_group.setdefault(example.group, scene_id) != scene_id:
            return None
    return Assignment(np.arange(len(examples)), scene_ids, splits)
