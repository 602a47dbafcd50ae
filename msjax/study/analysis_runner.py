"""Computes the missing conditions of a study's runs, and stores their counts.

A run is one model with one training seed. A condition is one (bands, name, level) combination that
a model is scored under. Counts are the arrays that an analysis stores, from which its scores are
computed.
"""

import collections
import functools
import itertools
import logging
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msjax.analysis.conditions import Condition
from msjax.models import serialization
from msjax.runtime import distributed, sharding
from msjax.study.analyses import registry
from msjax.study.analyses.base import Analysis, AnalysisContext, StudyContext
from msjax.study.config import StudyConfig
from msjax.study.counts_format import Counts
from msjax.study.plan import Run
from msjax.study.targets import merge_band_groups
from msjax.study.workdir import Workdir

_log = logging.getLogger(__name__)

# The limit on the total size of the models in one `AnalysisContext`.
_MAX_WEIGHT_BYTES = 2**31


class AnalysisRequest(NamedTuple):
    """An enabled analysis, its config section, and the conditions that each run must have."""

    analysis: Analysis
    config: object
    conditions: tuple[Condition, ...]


def list_requests(config: StudyConfig, study: StudyContext) -> list[AnalysisRequest]:
    """Validates all sections against the dataset, and returns the enabled analyses in order.

    Raises:
        UserError: If the section of any registered analysis does not fit the dataset.
    """
    for analysis in registry.get_analyses().values():
        analysis.validate_dataset(config.get_section(analysis), study)
    requests = []
    for analysis in config.list_enabled_analyses():
        section = config.get_section(analysis)
        conditions = tuple(dict.fromkeys(analysis.list_conditions(section, study)))
        requests.append(AnalysisRequest(analysis, section, conditions))
    return requests


def run_analyses(
    requests: Sequence[AnalysisRequest], study: StudyContext, workdir: Workdir
) -> None:
    """Computes the missing counts of the runs in `study.plan`, and stores each as it completes."""
    distributed.run_on_primary_process(
        functools.partial(_delete_corrupt_counts, study.plan.runs, workdir)
    )
    for request in requests:
        analysis, section, conditions = request
        _compute_missing_counts(request, study.plan.list_runs(analysis.name), study, workdir)
        distributed.run_on_primary_process(
            functools.partial(analysis.write_thumbnails, section, conditions, study)
        )


def retry_cross_run_conditions(
    requests: Sequence[AnalysisRequest], study: StudyContext, workdir: Workdir
) -> None:
    """Computes the conditions that were skipped because they need another job's model."""
    for request in requests:
        name = request.analysis.name
        if conditions := tuple(filter(request.analysis.is_cross_run, request.conditions)):
            runs = [run for run in study.plan.list_runs(name) if workdir.read_counts(run, name)]
            _compute_missing_counts(request._replace(conditions=conditions), runs, study, workdir)


def _delete_corrupt_counts(runs: Sequence[Run], workdir: Workdir) -> None:
    for run in runs:
        workdir.delete_corrupt_counts(run)


def _compute_missing_counts(
    request: AnalysisRequest, runs: Sequence[Run], study: StudyContext, workdir: Workdir
) -> None:
    analysis = request.analysis
    batches: dict[tuple[Hashable, tuple[Condition, ...]], list[Run]] = collections.defaultdict(list)
    for run in runs:
        if conditions := _list_missing_conditions(request, run, study, workdir):
            metadata = serialization.read_metadata(workdir.get_model_directory(run))
            batches[analysis.get_batching_key(run, metadata), conditions].append(run)

    for (_, conditions), batch_runs in batches.items():
        for chunk_runs in _split_by_weight_size(batch_runs, workdir):
            _log.info("Analysis %s: %s.", analysis.name, ", ".join(map(str, chunk_runs)))
            with sharding.translate_out_of_memory("analysis_batch_size", "Set it lower."):
                _run_batch(request._replace(conditions=conditions), chunk_runs, study, workdir)


def _list_missing_conditions(
    request: AnalysisRequest, run: Run, study: StudyContext, workdir: Workdir
) -> tuple[Condition, ...]:
    analysis = request.analysis
    stored = workdir.read_counts(run, analysis.name)
    missing = [
        condition
        for condition in request.conditions
        if condition not in stored or not analysis.has_interval_arrays(stored[condition])
    ]
    return tuple(analysis.filter_conditions(missing, run, study)) if missing else ()


def _split_by_weight_size(runs: Sequence[Run], workdir: Workdir) -> Iterator[Sequence[Run]]:
    """Splits `runs` into chunks whose models fit in `_MAX_WEIGHT_BYTES` together."""
    max_model_bytes = max(
        sum(path.stat().st_size for path in workdir.get_model_directory(run).iterdir())
        for run in runs
    )
    chunk_size = max(1, _MAX_WEIGHT_BYTES // max(max_model_bytes, 1))
    return itertools.batched(runs, chunk_size, strict=False)


def _run_batch(
    request: AnalysisRequest, runs: Sequence[Run], study: StudyContext, workdir: Workdir
) -> None:
    """Computes `request.conditions` for all `runs`, and frees their models on return."""
    context = _create_context(request, runs, study)
    for counts_by_run in request.analysis.compute_counts(context, request.conditions):
        distributed.run_on_primary_process(
            functools.partial(_store_counts, request.analysis, counts_by_run, workdir)
        )


def _create_context(
    request: AnalysisRequest, runs: Sequence[Run], study: StudyContext
) -> AnalysisContext:
    """Loads the models, and remaps their input channels to one common set of bands."""
    models = [serialization.load(study.workdir.get_model_directory(run)) for run in runs]
    extra_bands = request.analysis.list_extra_bands(study.dataset.bands)
    bands = merge_band_groups([*(model.metadata.bands for model in models), extra_bands])
    fused_models = [
        model.factorize(len(model.bands)).remap_channels(
            [bands.index(band) for band in model.metadata.bands]
        )
        for model in models
    ]
    return AnalysisContext(
        config=request.config,
        study=study,
        runs=runs,
        models=sharding.replicate_for_inference(fused_models),
        bands=bands,
        test_split=study.dataset.get_split("test", bands),
        target_channels=study.plan.targets.get_channels(bands),
    )


def _store_counts(
    analysis: Analysis, counts_by_run: Mapping[Run, Counts], workdir: Workdir
) -> None:
    """Merges new counts into the stored counts of each run."""
    for run, new_counts in counts_by_run.items():
        counts = workdir.read_counts(run, analysis.name)
        for condition, new_arrays in new_counts.items():
            old_arrays = counts.get(condition, {})
            counts[condition] = old_arrays | new_arrays
            if not analysis.has_interval_arrays(old_arrays):
                # This was recomputed only for its confidence interval. Keep the stored arrays, so
                # that rounding on different hardware does not change the score.
                counts[condition] |= {
                    name: array
                    for name, array in old_arrays.items()
                    if array.shape == new_arrays[name].shape
                }
        workdir.write_counts(run, analysis.name, counts)
