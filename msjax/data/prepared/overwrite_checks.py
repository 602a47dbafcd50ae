"""Checks that an export destroys neither its input, another input's tiles, nor a user's files."""

from pathlib import Path

from msjax.core.errors import UserError
from msjax.data import thread_pool
from msjax.data.prepared import cache_keys, manifest, tiles, version1
from msjax.data.prepared.export_plan import ExportPlan
from msjax.data.readers.file_discovery import OUTPUT_MARKER_FILE


def check_directory(plan: ExportPlan) -> None:
    """Raises `UserError` if msjax did not create the directory, or it contains the input."""
    directory = plan.directory
    is_in_use = directory.exists() and (not directory.is_dir() or any(directory.iterdir()))
    if is_in_use and not (directory / OUTPUT_MARKER_FILE).exists():
        raise UserError(
            f"{directory} contains files that msjax did not write. Use another `workdir`.",
            key="workdir",
            path=directory,
        )
    input_paths = {
        path for example in plan.examples for path in cache_keys.list_input_files(example)
    }
    resolved_directory = directory.resolve()
    if any(path.resolve().is_relative_to(resolved_directory) for path in input_paths):
        raise UserError(
            f"The output directory {directory} contains input files, which preparing would "
            "overwrite. Use another `workdir`.",
            key="workdir",
            path=directory,
        )


def check_same_input(plan: ExportPlan) -> None:
    """Raises `UserError` if the stored tiles were generated from other rasters."""
    if not plan.stored_paths:
        return
    if plan.stored_manifest:
        if manifest.is_same_input(plan.stored_manifest, plan.new_manifest):
            return
        origin = f"other rasters, such as {plan.stored_manifest.sources[0].path}"
    else:
        expected_keys = cache_keys.compute_version_1_cache_keys(
            plan.dataset_index, plan.data_config, plan.prepare_config
        )
        if version1.is_same_input(sorted(plan.stored_paths), plan.dataset_index, expected_keys):
            return
        origin = "other rasters"
    raise UserError(
        f"{plan.directory} contains tiles of {origin}, which preparing "
        f"data.path={plan.data_config.path} would replace. Use another `workdir`, or delete "
        f"{plan.directory} first.",
        key="workdir",
        path=plan.directory,
    )


def check_user_files(plan: ExportPlan) -> None:
    """Raises `UserError` if another program wrote or edited a file to be replaced or deleted."""

    def is_user_file(path: Path) -> bool:
        return path.exists() and tiles.is_user_file(path, is_listed=path in plan.stored_paths)

    paths = plan.list_output_paths(plan.stale_cache_keys) + sorted(plan.obsolete_paths)
    user_file_flags = thread_pool.map_in_threads(is_user_file, paths)
    for path, flag in zip(paths, user_file_flags, strict=True):
        if flag:
            raise UserError(
                f"{path} was written or edited by another program, and preparing would replace or "
                "delete it. Move it, or use another `workdir`.",
                key="workdir",
                path=path,
            )


def should_write_table(plan: ExportPlan) -> bool:
    """Returns False if splits.csv is up to date, or if the user edited it and it still applies.

    Raises:
        UserError: If the user edited it, and the list of tiles changes.
    """
    stored_table, new_table = plan.stored_table, plan.new_table
    if stored_table is None:
        return True
    if stored_table.digest == new_table.digest:
        return False
    if plan.stored_manifest:
        generated_digests = plan.stored_manifest.table_digests
        if stored_table.digest in generated_digests:
            return True  # The user has not edited the table.
        if new_table.digest in generated_digests:
            return False  # The user edited a table that would be generated again.
    elif not plan.changes_tiles:  # Format version 1, which has no manifest.
        return False
    elif not version1.is_table_edited(stored_table, new_table):
        return True
    if stored_table.ids == new_table.ids:
        return False
    raise UserError(
        f"{plan.table_path} was edited, and the current config and sources produce different tiles "
        "than it lists. Move it, or use another `workdir`.",
        key="workdir",
        path=plan.table_path,
    )
