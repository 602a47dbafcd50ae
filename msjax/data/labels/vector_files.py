"""Reads and validates the geometries and attribute columns of a vector file."""

import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyogrio
import shapely

from msjax.core.errors import UserError
from msjax.data.labels.geometry import find_non_finite

_log = logging.getLogger(__name__)

_MAX_LOGGED_WARNINGS = 3


class FeatureTable(NamedTuple):
    """The features of a vector file.

    Attributes:
        path: The file.
        shapes: The Shapely geometry [N] of each feature.
        columns: The values [N] of each attribute column, by name.
        crs: The CRS of `shapes`, if the file declares one.
    """

    path: Path
    shapes: np.ndarray
    columns: dict[str, np.ndarray]
    crs: str | None


def read_features(path: Path, reader_version: int) -> FeatureTable:
    """Reads a vector file with one layer.

    Raises:
        UserError: If the file or any geometry is unreadable. With the legacy
            `reader_version=1`, unreadable geometries are skipped instead.
    """
    with warnings.catch_warnings(record=True) as gdal_warnings:
        warnings.simplefilter("always", RuntimeWarning)
        table = _read_layer(path)
    gdal_messages = list(dict.fromkeys(str(warning.message) for warning in gdal_warnings))
    valid_mask = ~(shapely.is_missing(table.shapes) | shapely.is_empty(table.shapes))
    if reader_version > 1:
        _check_geometries(table, valid_mask, gdal_messages)
        _check_feature_count(path, len(table.shapes))
    for message in gdal_messages[:_MAX_LOGGED_WARNINGS]:
        _log.info("GDAL warning for %s: %s", path, message)
    return table._replace(
        shapes=table.shapes[valid_mask],
        columns={name: column[valid_mask] for name, column in table.columns.items()},
    )


def _read_layer(path: Path) -> FeatureTable:
    """Returns all features of the only layer with geometries, including null geometries."""
    try:
        layers = [name for name, geometry_type in pyogrio.list_layers(path) if geometry_type]
        if len(layers) > 1:
            raise UserError(
                f"{path} contains several layers: {', '.join(layers)}. Export the label layer to "
                "a separate file.",
                path=path,
            )
        metadata, _, wkb_geometries, columns = pyogrio.raw.read(
            path, layer=layers[0] if layers else 0, force_2d=True
        )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise UserError(
            f"Cannot read {path} as a vector file ({error}). Replace the file.", path=path
        ) from error
    except UnicodeError as error:
        raise UserError(
            f"The text in {path} is not in its declared encoding. Save it as UTF-8.", path=path
        ) from error
    if wkb_geometries is None:
        raise UserError(
            f"{path} contains a table without geometries. Provide polygons or a label raster.",
            path=path,
        )
    return FeatureTable(
        path=path,
        shapes=shapely.from_wkb(wkb_geometries, on_invalid="fix"),
        columns=dict(zip(metadata["fields"], columns, strict=True)),
        crs=metadata["crs"],
    )


def _check_geometries(
    table: FeatureTable, valid_mask: np.ndarray, gdal_messages: Sequence[str]
) -> None:
    invalid_indices = np.union1d(np.flatnonzero(~valid_mask), find_non_finite(table.shapes))
    if invalid_indices.size:
        raise UserError(
            f"{invalid_indices.size} of {len(table.shapes)} features in {table.path} have a null, "
            f"empty or unreadable geometry; the first is feature {invalid_indices[0] + 1}, "
            "counting from 1. Repair or delete them.",
            path=table.path,
        )
    # GDAL drops a ring or part with an invalid coordinate, and keeps the rest of the feature.
    for message in gdal_messages:
        if "Invalid coord" in message:
            raise UserError(
                f"{table.path} has an unreadable geometry ({message}) Repair or delete it.",
                path=table.path,
            )


def _check_feature_count(path: Path, read_count: int) -> None:
    """Rejects GeoJSON entries whose `type` is not `Feature`, which GDAL skips silently."""
    if path.suffix.lower() not in (".geojson", ".json"):
        return

    # As an `object_hook`, this reduces each JSON object to a count, which saves memory.
    def count_features(members: dict[str, object]) -> int | None:
        features = members.get("features")
        return len(features) if isinstance(features, list) else None

    try:
        listed_count = json.loads(path.read_bytes(), object_hook=count_features)
    except ValueError:  # GDAL also reads malformed JSON.
        return
    if isinstance(listed_count, int) and listed_count > read_count:
        raise UserError(
            f"Only {read_count} of {listed_count} features in {path} are readable. Each needs "
            '"type": "Feature" and a geometry. Repair or delete the others.',
            path=path,
        )
