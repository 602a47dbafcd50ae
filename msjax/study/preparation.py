"""Prepares and decodes a study's examples, without changing tiles that its models depend on.

Prepared tiles are the examples after the preprocessing of the `prepare` config section, written to
the workdir's prepared/ directory. A version 1 study has `data.reader_version=1`: it keeps the first
version of the rules for reading units, nodata, labels and splits.
"""

import dataclasses

from msjax.data import export
from msjax.data.config import PrepareConfig
from msjax.data.dataset import DecodedDataset, load_dataset
from msjax.data.dataset_index import DatasetIndex, build_dataset_index
from msjax.study.config import StudyConfig
from msjax.study.manifest import check_compatible
from msjax.study.workdir import Workdir

_SPLIT_FIELDS = ("test_fraction", "val_fraction", "split_seed", "balance", "group", "block")


def decode_dataset(index: DatasetIndex, config: StudyConfig, workdir: Workdir) -> DecodedDataset:
    """Decodes and splits the examples. A version 1 study reuses its splits.csv."""
    splits_path = workdir.splits_path if _uses_stored_splits(config, workdir) else None
    return load_dataset(index, config.data, workdir.root, splits_path)


def _uses_stored_splits(config: StudyConfig, workdir: Workdir) -> bool:
    if config.data.reader_version > 1 or not (
        workdir.has_manifest and workdir.splits_path.exists()
    ):
        return False
    stored = workdir.read_manifest().settings.data
    return all(getattr(config.data, name) == getattr(stored, name) for name in _SPLIT_FIELDS)


def load_study_dataset(
    config: StudyConfig, workdir: Workdir
) -> tuple[DecodedDataset, DatasetIndex]:
    """Returns the decoded examples and the index of their source files.

    It writes prepared tiles only if no model of the workdir depends on them.
    """
    index = prepared_index = build_dataset_index(config.data, config.prepare)
    if index.is_preprocessed:
        dataset_export = _create_export(index, config, workdir)
        is_read_only = bool(_list_dependent_models(index, workdir))
        prepared_index = dataset_export.preview() if is_read_only else dataset_export.apply()
    return decode_dataset(prepared_index, config, workdir), index


def prepare_examples(index: DatasetIndex, config: StudyConfig, workdir: Workdir) -> DatasetIndex:
    """Updates `workdir.prepared_directory`, and returns the index of its files.

    Raises:
        UserError: If the new tiles would differ from the examples that the study ran on.
    """
    dataset_export = _create_export(index, config, workdir)
    if (models := _list_dependent_models(index, workdir)) and dataset_export.changes_tiles:
        stored = workdir.read_manifest()
        fingerprint = decode_dataset(dataset_export.preview(), config, workdir).fingerprint
        requested = dataclasses.replace(
            stored,
            settings=dataclasses.replace(stored.settings, data=config.data, prepare=config.prepare),
            data=dataclasses.replace(stored.data, fingerprint=fingerprint),
        )
        check_compatible(stored, requested, models, analysis_names=())
    return dataset_export.apply()


def _create_export(
    index: DatasetIndex, config: StudyConfig, workdir: Workdir
) -> export.DatasetExport:
    return export.DatasetExport(index, config.data, config.prepare, workdir.prepared_directory)


def _list_dependent_models(index: DatasetIndex, workdir: Workdir) -> set[str]:
    """Returns the models of the workdir that were trained or evaluated on prepared tiles."""
    if not workdir.has_manifest:
        return set()
    stored_config = workdir.read_manifest().settings
    # A named dataset with a panchromatic band is pansharpened even without `prepare` settings.
    has_dataset_pan = stored_config.data.dataset and index.examples[0].pan
    if stored_config.prepare == PrepareConfig() and not has_dataset_pan:
        return set()
    return {run.model for run in workdir.list_started_runs()}
