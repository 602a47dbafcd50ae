"""Builds the index of a dataset: its examples and bands, before the examples are decoded.

A source is the `ExampleSpec` of a full input raster. It is either a chip with one class, or a scene
that is then divided into examples. The split table is the user's splits.csv. Under
`data.reader_version=1`, which older studies use, units and pixel sizes are not harmonized.
"""

import collections
import dataclasses
import logging
from collections.abc import Sequence

from msjax.core.bands import Band
from msjax.core.errors import UserError, make_unknown_name_error
from msjax.core.types import Task
from msjax.data import example_extraction
from msjax.data.band_assignment import assign_bands
from msjax.data.config import DataConfig, PrepareConfig
from msjax.data.contract import training
from msjax.data.contract.calibration import (
    CONFIG_KEYS,
    apply_unit_overrides,
    select_override_values,
)
from msjax.data.example_spec import ExampleReader, ExampleSpec
from msjax.data.raster import io
from msjax.data.raster.band_stack import BandSubset
from msjax.data.raster.metadata import Raster
from msjax.data.raster.preprocessing import align_and_pansharpen, convert_to_8_bit
from msjax.data.readers import registry
from msjax.data.splits.grouping import assign_split_units
from msjax.data.splits.split_table import apply_table, find_table
from msjax.tasks.factory import create_task

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class DatasetIndex:
    """The examples of a dataset, not yet decoded.

    Attributes:
        examples: The specification of each example. The channels of its raster are `bands`.
        bands: The dataset's bands, in the channel order of a file without band descriptions.
        image_shape: The height and width that every example is resized to.
        label_alignments: The number of rasters for each method of aligning labels with imagery.
        is_preprocessed: Whether reading an example applies pansharpening or any `prepare` step.
        calibrated_rasters: The full rasters in their final units, before conversion to 8 bits.
        needs_unit_check: Whether decoding must verify that all files have the same radiometric
            units, such as reflectance or digital numbers.
    """

    examples: list[ExampleSpec]
    bands: tuple[Band, ...]
    image_shape: tuple[int, int]
    label_alignments: dict[str, int]
    is_preprocessed: bool
    calibrated_rasters: list[Raster]
    needs_unit_check: bool

    @property
    def task(self) -> Task:
        """The task that the labels define."""
        first = self.examples[0]
        return create_task(is_segmentation=first.label is None and first.label_source is not None)

    @property
    def readers(self) -> tuple[ExampleReader, ...]:
        """The functions that read an example's values and, for segmentation, its label codes."""
        if self.task.is_segmentation:
            return ExampleSpec.read_values, ExampleSpec.read_label_codes
        return (ExampleSpec.read_values,)


def build_dataset_index(config: DataConfig, prepare_config: PrepareConfig) -> DatasetIndex:
    """Lists the rasters, validates their bands and labels, and divides them into examples.

    Raises:
        UserError: If the files or the config are invalid or inconsistent.
    """
    _check_split_fractions(config)
    sources, table = registry.list_sources(config, prepare_config.pan), find_table(config)
    # With a single scene, the rows of the split table are tiles. Otherwise they are source rasters.
    table_lists_tiles = len(sources) == 1
    if table and not table_lists_tiles:
        sources = apply_table(sources, table)
    sources, bands = assign_bands(_apply_group_column(sources, config.group), config)

    calibrated_rasters = _calibrate_rasters(sources, bands, config, prepare_config)
    rasters = [convert_to_8_bit(raster, prepare_config) for raster in calibrated_rasters]
    label_alignments = collections.Counter(
        source.label_source.check_alignment(raster.metadata)
        for source, raster in zip(sources, rasters, strict=True)
        if source.label_source
    )
    rasters = _resample_scenes(rasters, config, are_chips=sources[0].label is not None)
    sources = [
        dataclasses.replace(source, raster=raster)
        for source, raster in zip(sources, rasters, strict=True)
    ]

    examples = _extract_examples(sources, config)
    if table and table_lists_tiles:
        examples = apply_table(examples, table)
    return DatasetIndex(
        examples=examples,
        bands=bands,
        image_shape=_choose_image_shape(examples, config, len(bands)),
        label_alignments=dict(label_alignments),
        is_preprocessed=prepare_config != PrepareConfig() or sources[0].pan is not None,
        calibrated_rasters=calibrated_rasters,
        needs_unit_check=config.reader_version > 1 and not (config.scale or config.offset),
    )


def _check_split_fractions(config: DataConfig) -> None:
    if config.val_fraction + config.test_fraction >= 1:
        raise UserError(
            f"data.test_fraction={config.test_fraction} and data.val_fraction="
            f"{config.val_fraction} leave no training data. Reduce their sum below 1.",
            key="data.test_fraction",
        )


def _apply_group_column(sources: list[ExampleSpec], column: str | None) -> list[ExampleSpec]:
    """Sets each source's group to its value in the metadata column `column`."""
    if column is None or column.casefold() == "group":
        return sources
    if column.casefold() not in sources[0].metadata:
        raise make_unknown_name_error("data.group", "column", column, sources[0].metadata)
    return [
        dataclasses.replace(source, group=source.metadata.get(column.casefold()) or None)
        for source in sources
    ]


def _calibrate_rasters(
    sources: Sequence[ExampleSpec],
    bands: Sequence[Band],
    config: DataConfig,
    prepare_config: PrepareConfig,
) -> list[Raster]:
    """Returns each source's raster co-registered, pansharpened, and in the dataset's units."""
    rasters = [
        align_and_pansharpen(source.raster, bands, source.pan, prepare_config) for source in sources
    ]
    if config.scale or config.offset:
        scales = _select_overrides(config.scale, CONFIG_KEYS.scale, sources[0], config)
        offsets = _select_overrides(config.offset, CONFIG_KEYS.offset, sources[0], config)
        for key, values in ((CONFIG_KEYS.scale, scales), (CONFIG_KEYS.offset, offsets)):
            if sources[0].pan and len(set(values)) > 1:
                raise UserError(
                    f"{key} differs between bands ({', '.join(map(str, values))}), but "
                    "pansharpened bands are all in the units of the pan band. Set one value.",
                    key=key,
                )
        return [apply_unit_overrides(raster, scales, offsets) for raster in rasters]
    if config.reader_version == 1:
        return rasters
    rasters = training.convert_to_common_units(rasters, bands)
    # After conversion to 8 bits, decoding can no longer detect mixed units, so check them here.
    if prepare_config.white and not prepare_config.clip:
        training.check_uniform_raster_units(rasters, bands)
    return rasters


def _select_overrides(
    values: Sequence[float], key: str, source: ExampleSpec, config: DataConfig
) -> tuple[float, ...]:
    """Returns the entries of `values` (`data.scale` or `data.offset`) for the dataset's bands.

    `values` may have a single entry, one for each of `data.bands`, or one for each file channel.
    """
    subset = source.raster
    assert isinstance(subset, BandSubset)
    band_count = len(subset.channels)
    if config.bands and len(values) == band_count:
        return select_override_values(values, key, range(band_count), band_count)
    return select_override_values(values, key, subset.channels, len(subset.raster.metadata.bands))


def _resample_scenes(rasters: list[Raster], config: DataConfig, *, are_chips: bool) -> list[Raster]:
    """Resamples scenes to a common pixel size. Classification chips are returned unchanged."""
    if are_chips:
        if config.pixel_size:
            raise UserError(
                f"data.pixel_size={config.pixel_size} applies only to scenes, but the data "
                "consists of classification chips. Set data.size instead.",
                key="data.pixel_size",
            )
        return rasters
    # A published dataset stays at each scene's native resolution, as its authors used it.
    if config.pixel_size or (config.reader_version > 1 and not config.dataset):
        return training.resample_to_common_pixel_size(rasters, config.pixel_size)
    return rasters


def _extract_examples(sources: list[ExampleSpec], config: DataConfig) -> list[ExampleSpec]:
    """Divides scenes into tiles, patches or object chips. Chips are returned unchanged."""
    if sources[0].label is not None:
        for field in ("tile", "patch", "stride", "block"):
            if value := getattr(config, field):
                raise UserError(
                    f"data.{field}={value} applies only to the tiling of scenes, but the data "
                    "consists of classification chips. Remove it.",
                    key=f"data.{field}",
                )
        return sources
    sources = assign_split_units(sources, config)
    if sources[0].label_source and config.objects:
        return example_extraction.extract_object_chips(sources, config)
    if sources[0].label_source and config.patch:
        return example_extraction.extract_patches(sources, config)
    return example_extraction.extract_tiles(sources, config)


def _choose_image_shape(
    examples: Sequence[ExampleSpec], config: DataConfig, band_count: int
) -> tuple[int, int]:
    """Returns the height and width that every example is resized to.

    This is `data.size` if it is set. Otherwise it is the median shape for object chips, and the
    most frequent shape for other examples.

    Raises:
        UserError: If that shape, or the largest example, exceeds the size limit of one read.
    """
    shape_counts = collections.Counter(example.window.shape for example in examples)
    if config.size:
        shape = (config.size, config.size)
    elif config.objects and not config.patch:
        shape = sorted(shape_counts.elements())[len(examples) // 2]
    else:
        shape = shape_counts.most_common(1)[0][0]
    largest = max(examples, key=lambda example: example.window.area)
    for read_shape in (largest.window.shape, shape):
        io.check_read_size(largest.raster.metadata.path, read_shape, band_count)
    if resized_count := len(examples) - shape_counts[shape]:
        _log.info("Resizing %d examples to %d x %d pixels.", resized_count, *shape)
    return shape
