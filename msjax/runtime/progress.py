"""Progress bars, which appear only on a terminal. Elsewhere, log lines report progress."""

from tqdm import tqdm

from msjax.runtime import distributed


def create_progress_bar(
    label: str, total: int, unit: str, *, initial: int = 0, enabled: bool = True
) -> tqdm:
    """Returns a bar that appears after one second, in the primary process, and clears on close."""
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        initial=initial,
        disable=None if enabled and distributed.is_primary_process() else True,
        leave=False,
        delay=1,
    )
