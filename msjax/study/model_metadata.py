"""Creates the metadata of the models that a study trains.

The metadata includes the input contract: the units and pixel size of the training data, which
prediction checks its input against. A study with `data.reader_version=1` (the first version of the
rules for reading data) records no contract. With `data.patch`, the examples are classification
chips cut from labeled scenes.
"""

import dataclasses

import numpy as np

from msjax.data.contract import training
from msjax.data.contract.distribution import Distribution, compute_quantiles, summarize_quantiles
from msjax.data.contract.preprocessing import has_8_bit_output
from msjax.data.contract.schema import InputContract
from msjax.data.dataset import DecodedDataset
from msjax.data.dataset_index import DatasetIndex
from msjax.data.labels.class_map import ClassMap
from msjax.data.subsampling import sample_evenly
from msjax.models.metadata import ModelMetadata
from msjax.study.config import StudyConfig
from msjax.study.plan import Fusion
from msjax.study.targets import merge_band_groups

_MAX_MEASURED_EXAMPLES = 2048


def measure_training_split(dataset: DecodedDataset) -> Distribution:
    """Returns the distribution of the values that the models are trained on."""
    ids = sample_evenly(dataset.get_split("train", ()).ids, _MAX_MEASURED_EXAMPLES)
    quantiles = np.stack([compute_quantiles(dataset.values[example_id]) for example_id in ids])
    return summarize_quantiles(quantiles, is_8_bit=dataset.scaling.is_8_bit)


def create_base_metadata(
    config: StudyConfig, dataset: DecodedDataset, index: DatasetIndex
) -> ModelMetadata:
    """Returns the metadata of a model that reads every band, the input of `derive_metadata`."""
    class_map, first_example = dataset.class_map, index.examples[0]
    prepare_config = None
    if index.is_preprocessed:
        pan_name = first_example.pan.metadata.path.name if first_example.pan else None
        prepare_config = dataclasses.replace(config.prepare, pan=pan_name)
    metadata = ModelMetadata(
        settings=config.model,
        bands=dataset.bands,
        branches=(tuple(range(len(dataset.bands))),),
        classes=dataset.classes,
        scaling=dataset.scaling,
        file_bands=dataset.bands,
        file_descriptions=tuple(band.description for band in first_example.raster.metadata.bands),
        shape=dataset.image_shape,
        nodata=config.data.nodata,
        majority=int(dataset.count_labels("train").argmax()),
        codes=class_map.output_codes if class_map else None,
        colours=class_map.colors if class_map else (),
        tile=first_example.window.shape if dataset.task.is_segmentation else None,
        unscored=dataset.excluded_classes,
        prepare=prepare_config,
        reader_version=config.data.reader_version,
    )
    if config.data.reader_version == 1:  # New seeds must have the same metadata as stored seeds.
        return metadata
    metadata = dataclasses.replace(metadata, contract=_create_contract(config, dataset, index))
    if config.data.patch and first_example.label_source:
        patch_codes = _find_patch_codes(dataset, index)
        return dataclasses.replace(metadata, patch_size=config.data.patch, patch_codes=patch_codes)
    return metadata


def derive_metadata(base: ModelMetadata, fusion: Fusion) -> ModelMetadata:
    """Returns the metadata of a model whose branches read the band tuples in `fusion`."""
    bands = merge_band_groups(fusion)
    return dataclasses.replace(
        base,
        bands=bands,
        branches=tuple(tuple(map(bands.index, branch)) for branch in fusion),
        scaling=base.scaling.select_channels([base.bands.index(band) for band in bands]),
    )


def _create_contract(
    config: StudyConfig, dataset: DecodedDataset, index: DatasetIndex
) -> InputContract:
    rasters = index.calibrated_rasters
    distribution = None
    if has_8_bit_output(config.prepare):
        # New scenes are checked before their conversion to 8 bits, which would hide their units.
        distribution = training.measure_distribution(rasters)
    # The first raster with a calibration, or else the first raster.
    reference_raster = max(
        rasters, key=lambda raster: any(band.calibration for band in raster.metadata.bands)
    )
    return training.create_contract(
        index.examples,
        distribution or measure_training_split(dataset),
        reference_raster.metadata,
        has_unit_overrides=bool(config.data.scale or config.data.offset),
    )


def _find_patch_codes(dataset: DecodedDataset, index: DatasetIndex) -> tuple[int, ...]:
    """Returns each class's pixel value in the source labels; its index if two classes share one."""
    examples_by_class = {example.label: example for example in index.examples}
    class_codes = []
    for class_name in dataset.classes:
        example = examples_by_class[class_name]
        assert example.label_source
        class_names = example.label_source.metadata.class_names
        codes_by_name = {name: code for code, name in class_names.items()}
        codes, pixel_counts = np.unique_counts(example.read_label_codes())
        class_codes.append(codes_by_name.get(class_name, int(codes[pixel_counts.argmax()])))
    if len(set(class_codes)) < len(class_codes):
        class_codes = list(range(len(class_codes)))
    return ClassMap(dataset.classes, tuple(class_codes), (), "").output_codes
