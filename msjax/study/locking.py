"""File locks that coordinate the msjax commands in one workdir.

A single command locks the workdir exclusively. The jobs of a job array (`--job=INDEX/COUNT`) share
it: each locks its runs, and locks the workdir only to write the manifest and the result tables. The
operating system releases a lock when its process ends.

A run is one model with one training seed. The manifest is config.json: the study's config and a
summary of its dataset.
"""

import contextlib
import errno
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import filelock

from msjax.core import file_io
from msjax.core.errors import UserError
from msjax.runtime import distributed
from msjax.study.manifest import StudyManifest
from msjax.study.plan import Run
from msjax.study.workdir import Workdir

# The directories of the two locks of each run. A job takes the first when it starts, and the second
# once its config is written to the manifest. Later jobs must then have a compatible config.
_ACTIVE_LOCKS, _REGISTERED_LOCKS = ".held", ".claimed"
_UNSUPPORTED_LOCK_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)
# Only the temporary files of these outputs are removed, since the workdir may also contain the
# user's files, other studies, and predictions that are being written.
_OUTPUT_STEMS = ("config", "splits", "results", "summary", "report")
_OUTPUT_DIRECTORIES = ("models", "checkpoints", "counts", "figures", "diverged")


def _create_lock(path: Path) -> filelock.BaseFileLock:
    # Without flock, filelock falls back to a marker file, which outlives a killed process.
    return filelock.FileLock(path, fallback_to_soft=False)


class WorkdirLock:
    """A context manager for the locks of one command, which its primary process holds.

    Attributes:
        is_shared: Whether the command is one job of an array.
        job: The index of the job and the number of jobs; (0, 1) for a single command.
        preparation_lock: Held while any process downloads or prepares files that all jobs share.
    """

    def __init__(self, workdir: Workdir, job: tuple[int, int] | None) -> None:
        """Creates the locks without acquiring them. `job` is None for a single command."""
        self.is_shared = job is not None
        self.job = job or (0, 1)
        self.preparation_lock = _create_lock(workdir.root / ".preparing")
        self._workdir = workdir
        self._workdir_lock = _create_lock(workdir.root / ".lock")
        self._run_locks: dict[tuple[str, Run], filelock.BaseFileLock] = {}
        self._is_new_workdir = False

    def __enter__(self) -> Self:
        """Creates the workdir, and locks it unless it is shared.

        Raises:
            UserError: If another command is using the workdir, or it cannot be written or locked.
        """
        distributed.run_on_primary_process(self._open_workdir)
        return self

    def __exit__(self, *_: object) -> None:
        """Releases all locks, and removes a new workdir that is still empty."""
        if not self.is_shared:
            self._remove_unused_workdir()
        for lock in (*self._run_locks.values(), self._workdir_lock):
            lock.release(force=True)

    def lock_runs(self, runs: Iterable[Run]) -> None:
        """Locks the `runs` of a job of an array until it exits.

        Raises:
            UserError: If another job has locked one of them.
        """
        self._acquire_run_locks(runs, _ACTIVE_LOCKS)

    def register_manifest(self, manifest: StudyManifest) -> StudyManifest:
        """Calls `Workdir.register_manifest`, with the runs of the jobs that have registered."""
        with self._workdir_lock:
            other_runs = self._list_locked_runs(_REGISTERED_LOCKS)
            manifest = self._workdir.register_manifest(manifest, other_runs)
            self._acquire_run_locks([run for _, run in self._run_locks], _REGISTERED_LOCKS)
        return manifest

    def acquire_exclusive_lock(self) -> list[str]:
        """Waits for the workdir lock and keeps it. Returns the runs that other jobs have locked."""
        self._workdir_lock.acquire()
        while self._run_locks:
            _, lock = self._run_locks.popitem()
            lock.release()
        return list(map(str, self._list_locked_runs(_ACTIVE_LOCKS)))

    def _open_workdir(self) -> None:
        root = self._workdir.root
        self._is_new_workdir = not root.exists()
        try:
            root.mkdir(parents=True, exist_ok=True)
            self._workdir_lock.acquire(timeout=0)
        except filelock.Timeout as error:
            if not self.is_shared:
                raise self._make_conflict_error() from error
        except OSError as error:
            if error.errno in _UNSUPPORTED_LOCK_ERRNOS:
                self._remove_unused_workdir()
                problem = (
                    f"is on a file system without flock ({error.strerror}), so concurrent commands "
                    "could corrupt the study. Use a directory on another file system, or mount "
                    "this one with file locking."
                )
            else:
                problem = f"is not writable ({error.strerror}). Use another directory."
            raise UserError(f"`workdir={root}` {problem}", key="workdir", path=root) from error
        if self.is_shared:  # A job only tests that locking works.
            self._workdir_lock.release()
        elif locked_runs := self._list_locked_runs(_ACTIVE_LOCKS):
            self._workdir_lock.release()
            raise self._make_conflict_error(locked_runs[0])
        elif self._workdir.has_manifest:
            self._remove_temporary_files()

    def _remove_temporary_files(self) -> None:
        for stem in _OUTPUT_STEMS:
            file_io.remove_temporary_files(self._workdir.root, f".{stem}.*")
        for name in _OUTPUT_DIRECTORIES:
            file_io.remove_temporary_files(self._workdir.root / name)

    def _remove_unused_workdir(self) -> None:
        if self._is_new_workdir and not self._workdir.has_manifest:
            with contextlib.suppress(OSError):
                for lock in (self._workdir_lock, self.preparation_lock):
                    Path(lock.lock_file).unlink(missing_ok=True)
                self._workdir.root.rmdir()

    def _make_conflict_error(self, run: Run | None = None) -> UserError:
        activity = f"working on {run}" if run else "running"
        return UserError(
            f"`workdir={self._workdir.root}` is locked: another msjax is {activity} there. Wait "
            "for it, or use another directory.",
            key="workdir",
            path=self._workdir.root,
        )

    def _create_run_lock(self, lock_directory: str, run: Run) -> filelock.BaseFileLock:
        return _create_lock(self._workdir.root / lock_directory / str(run))

    def _acquire_run_locks(self, runs: Iterable[Run], lock_directory: str) -> None:
        if not self.is_shared:
            return
        with self._workdir_lock:
            for run in runs:
                lock = self._create_run_lock(lock_directory, run)
                self._run_locks[lock_directory, run] = lock
                try:
                    lock.acquire(timeout=0)
                except filelock.Timeout as error:
                    raise self._make_conflict_error(run) from error

    def _list_locked_runs(self, lock_directory: str) -> list[Run]:
        """Returns the runs whose lock in `lock_directory` another job holds."""

        def is_locked(run: Run) -> bool:
            try:
                with self._create_run_lock(lock_directory, run).acquire(timeout=0):
                    return False
            except filelock.Timeout:
                return True

        return [
            run
            for run in self._workdir.list_runs(lock_directory)
            if (lock_directory, run) not in self._run_locks and is_locked(run)
        ]
