"""Reads and updates the manifest and the counts in a study's directory.

The manifest is config.json: the study's config and a summary of its dataset. Counts are the arrays
that an analysis stores, from which its scores are computed. A run is one model with one training
seed.
"""

import dataclasses
import logging
import shutil
from collections.abc import Collection
from typing import Any

from msjax.core.errors import UserError
from msjax.data.readers.file_discovery import OUTPUT_MARKER_FILE
from msjax.study import counts_format
from msjax.study.analyses import registry
from msjax.study.counts_format import CorruptCountsError, Counts
from msjax.study.counts_migration import migrate_version_1
from msjax.study.layout import WorkdirLayout
from msjax.study.manifest import StudyManifest, check_compatible, merge_manifests
from msjax.study.plan import Run

_log = logging.getLogger(__name__)

_OUTPUT_FILES = ("splits.csv", "results.csv", "summary.csv", "report.html")
_OUTPUT_DIRECTORIES = ("models", "checkpoints", "counts", "figures", "curves", "diverged")


@dataclasses.dataclass(frozen=True)
class Workdir(WorkdirLayout):
    """The directory of a study."""

    @property
    def has_manifest(self) -> bool:
        """Whether the directory contains config.json, which marks it as a study."""
        return self.manifest_path.exists()

    def read_manifest(self) -> StudyManifest:
        """Returns the content of config.json.

        Raises:
            UserError: If the file is missing or invalid.
        """
        if not self.has_manifest:
            raise UserError(
                f"`workdir={self.root}` does not contain config.json, so it is not a study. "
                "Check the path, or start a study there with a config.",
                key="workdir",
                path=self.root,
            )
        return StudyManifest.from_file(self.manifest_path)

    def read_config_dict(self) -> dict[str, Any]:
        """Returns the stored config as nested dicts, to resume the study with."""
        return self.read_manifest().settings.to_dict()

    def register_manifest(
        self, manifest: StudyManifest, active_runs: Collection[Run]
    ) -> StudyManifest:
        """Merges `manifest` with the stored one, and writes and returns the result.

        Args:
            manifest: The manifest of the current command.
            active_runs: The runs of concurrent jobs, which may store results at any time.

        Raises:
            UserError: If `manifest` is incompatible with stored models or results, or if a new
                study would overwrite existing files.
        """
        if self.has_manifest:
            manifest = self._merge_with_stored(manifest, active_runs)
        else:
            self._check_no_outputs()
        manifest.write_file(self.manifest_path)
        (self.root / OUTPUT_MARKER_FILE).touch()
        return manifest

    def _merge_with_stored(
        self, manifest: StudyManifest, active_runs: Collection[Run]
    ) -> StudyManifest:
        stored = self.read_manifest()
        models = {run.model for run in (*self.list_started_runs(), *active_runs)}
        if models:
            manifest = merge_manifests(stored, manifest, models)
        analysis_names = self.list_stored_analyses()
        if active_runs:
            analysis_names.update(stored.settings.analyses)
        check_compatible(stored, manifest, models, analysis_names)
        for analysis in registry.get_analyses().values():
            if analysis.name not in analysis_names:  # Its settings may have changed.
                for name in analysis.thumbnail_names:
                    self.get_thumbnails_path(name).unlink(missing_ok=True)
        return manifest

    def _check_no_outputs(self) -> None:
        for name in (*_OUTPUT_FILES, *_OUTPUT_DIRECTORIES):
            if (self.root / name).exists():
                raise UserError(
                    f"`workdir={self.root}` contains {name} but no config.json, so a study would "
                    "overwrite it. Use a new directory.",
                    key="workdir",
                    path=self.root / name,
                )

    def read_counts(self, run: Run, analysis_name: str) -> Counts:
        """Returns the stored counts of one analysis and run, migrated to the current format."""
        path = self.get_counts_path(run, analysis_name)
        if not path.exists():
            return {}
        counts, version = counts_format.read_counts(path)
        if version == 1:
            summary = self.read_manifest().data
            return migrate_version_1(counts, analysis_name, summary, self.splits_path)
        return counts

    def write_counts(self, run: Run, analysis_name: str, counts: Counts) -> None:
        """Replaces the stored counts of one analysis and run."""
        counts_format.write_counts(self.get_counts_path(run, analysis_name), counts)

    def delete_corrupt_counts(self, run: Run) -> None:
        """Deletes the unreadable counts of a run, so that they are recomputed."""
        for analysis_name in registry.get_analyses():
            path = self.get_counts_path(run, analysis_name)
            try:
                if path.exists():
                    counts_format.read_counts(path)
            except CorruptCountsError:
                _log.warning("Deleted the corrupt %s. Running its analysis recomputes it.", path)
                path.unlink(missing_ok=True)

    def delete_counts(self, run: Run) -> None:
        """Deletes all counts of a run, before a new model replaces the one that they describe."""
        shutil.rmtree(self.get_counts_directory(run), ignore_errors=True)

    def delete_checkpoints(self, run: Run) -> None:
        """Deletes the checkpoints of a finished run."""
        shutil.rmtree(self.get_checkpoint_directory(run), ignore_errors=True)
