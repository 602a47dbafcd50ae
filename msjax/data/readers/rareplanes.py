"""Reads the real, as opposed to synthetic, imagery of RarePlanes (Shermeyer et al. 2021)."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path

from msjax.core.errors import UserError
from msjax.data import csv_tables
from msjax.data.config import DataConfig
from msjax.data.example_spec import ExampleSpec
from msjax.data.labels.vector_labels import read_vector_labels
from msjax.data.raster.raster_file import RasterFile
from msjax.data.readers.file_discovery import RASTER_SUFFIXES, find_files

DOWNLOAD_HINT = (
    "Copy the MS, PAN and geojson_aircraft directories of real/train and real/test from the public "
    "bucket s3://rareplanes-public."
)
# The class code of each aircraft role. Godfrey et al. 2023, whose study this reproduces, drop the
# two other roles, which have only 6 and 15 aircraft.
_CODE_BY_ROLE = {
    "Small Civil Transport/Utility": 1,
    "Medium Civil Transport/Utility": 2,
    "Large Civil Transport/Utility": 3,
    "Military Transport/Utility/AWAC": 4,
    "Military Fighter/Interceptor/Attack": 6,
}
_METADATA_COLUMNS = ("weather", "off_nadir_max", "country")


def list_sources(root: Path, config: DataConfig) -> list[ExampleSpec]:
    """Returns each scene with its panchromatic image and aircraft polygons.

    The dataset's official train/test split is not used.

    Raises:
        UserError: If a scene in `MS/` has no file in `PAN/` or `geojson_aircraft/`.
    """
    files = find_files(root) if root.is_dir() else []
    image_paths = _index_by_stem(files, "MS", RASTER_SUFFIXES)
    pan_paths = _index_by_stem(files, "PAN", RASTER_SUFFIXES)
    label_paths = _index_by_stem(files, "geojson_aircraft", [".geojson"])
    for name, image_path in image_paths.items():
        for directory_name, paths in (("PAN", pan_paths), ("geojson_aircraft", label_paths)):
            if name not in paths:
                raise UserError(
                    f"{image_path} has no file of the same name in {directory_name}/. "
                    f"{DOWNLOAD_HINT}",
                    path=image_path,
                )
    metadata_by_scene = _read_scene_metadata(files)
    label_sources = read_vector_labels(
        [label_paths[name] for name in image_paths],
        dataclasses.replace(config, label_field=config.label_field or "role"),
        class_codes=_CODE_BY_ROLE,
    )
    return [
        ExampleSpec(
            name=name,
            raster=RasterFile(image_paths[name], config.read_options),
            label_source=label_source,
            # A scene's name starts with the id of its airfield.
            metadata={**metadata_by_scene.get(name, {}), "place": name.partition("_")[0]},
            pan=RasterFile(pan_paths[name], config.read_options),
        )
        for name, label_source in zip(image_paths, label_sources, strict=True)
    ]


def _index_by_stem(
    files: Sequence[Path], directory_name: str, suffixes: Collection[str]
) -> dict[str, Path]:
    """Returns the `files` with one of `suffixes` in directories named `directory_name`, by stem."""
    return {
        path.stem: path
        for path in files
        if path.parent.name.casefold() == directory_name.casefold()
        and path.suffix.lower() in suffixes
    }


def _read_scene_metadata(files: Sequence[Path]) -> dict[str, dict[str, str]]:
    return {
        row["image_id"]: {column: row.get(column, "") for column in _METADATA_COLUMNS}
        for path in files
        if path.name.casefold() == "rareplanes_public_metadata.csv"
        for _, row in csv_tables.read_rows(path, ["image_id"])
    }
