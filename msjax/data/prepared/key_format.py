"""The frozen text format of the values in a cache key.

Stored cache keys are hashes of a `repr`. The functions here emit the type and field names of the
stored format, so that renaming a Python class or field does not invalidate prepared data.
"""

from pathlib import Path

from msjax.core.bands import Band
from msjax.data.config import PrepareConfig
from msjax.data.labels.label_source import LabelMetadata
from msjax.data.raster.metadata import BandMetadata


class Verbatim(str):
    """A string whose `repr` has no quotes, for embedding in the `repr` of a container."""

    __slots__ = ()

    def __repr__(self) -> str:
        """Returns the text unchanged."""
        return self[:]


def format_prepare_config(config: PrepareConfig) -> Verbatim:
    """Formats `config` without `pan`, which is a path. The pan file's stat is hashed instead."""
    return _format_record(
        "PrepareSettings",
        align=config.align,
        pan=None,
        weights=config.weights,
        white=config.white,
        gamma=config.gamma,
        clip=config.clip,
    )


def format_band(band: Band) -> Verbatim:
    """Formats a band of the dataset."""
    return _format_record("Band", name=band.name, wavelength=band.wavelength, alias=band.alias)


def format_band_metadata(band: BandMetadata) -> Verbatim:
    """Formats a band of a raster, without the directory of its file."""
    calibration, tags = band.calibration, band.tags
    return _format_record(
        "Layer",
        path=Path(band.path.name),
        description=band.description,
        dtype=band.dtype,
        scale=band.scale,
        offset=band.offset,
        nodata=band.nodata,
        coarseness=band.relative_pixel_size,
        calibration=calibration
        and _format_record("Calibration", scale=calibration.scale, offset=calibration.offset),
        is_physical=band.is_physical,
        zero_value=band.zero_value,
        is_offset_removed=band.is_offset_removed,
        tags=_format_record(
            "BandTags", names=tags.names, wavelength=tags.wavelength, color=tags.color
        ),
        role=Verbatim(f"<Role.{band.role.name}: {band.role.value}>"),
    )


def format_label_metadata(metadata: LabelMetadata) -> Verbatim:
    """Formats the metadata of a label source."""
    return _format_record(
        "Key",
        unlabelled=metadata.unlabeled_code,
        names=metadata.class_names,
        colours=metadata.colors,
    )


def _format_record(type_name: str, **fields: object) -> Verbatim:
    arguments = ", ".join(f"{name}={value!r}" for name, value in fields.items())
    return Verbatim(f"{type_name}({arguments})")
