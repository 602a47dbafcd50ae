"""Loads the examples of a study, for use in Python."""

import os

from msjax.core.errors import UserError, make_unknown_name_error
from msjax.core.paths import parse_local_path
from msjax.core.types import Dataset
from msjax.models.model import Model


def load_examples(workdir: str | os.PathLike[str], model: Model, split: str = "test") -> Dataset:
    """Returns one split of a study's data, with the model's bands and scaling.

    Every analysis function accepts it as `data`. It includes each example's scene, so confidence
    intervals are clustered by scene, as in the study.
    `examples.take(indices)` returns a batch: `images`, `valid`, `labels` and `ids`.

    Args:
        workdir: The study's directory.
        model: One of the study's models.
        split: `train`, `val` or `test`.

    Raises:
        UserError: If the data has changed since the study ran, or `model` is from another study.
    """
    from msjax.data.example_spec import SPLITS  # These load GDAL, which notebooks may not need.
    from msjax.study.preparation import load_study_dataset
    from msjax.study.workdir import Workdir

    if split not in SPLITS:
        raise make_unknown_name_error("`split`", "split", split, SPLITS)
    study_directory = Workdir(parse_local_path("`workdir`", workdir))
    manifest = study_directory.read_manifest()
    dataset, _ = load_study_dataset(manifest.settings, study_directory)
    if dataset.fingerprint != manifest.data.fingerprint:
        data_path = manifest.settings.data.path
        raise UserError(
            f"data.path: {data_path} has changed since the study ran. Restore it.",
            key="data.path",
            path=data_path,
        )
    if set(model.metadata.bands) <= set(dataset.bands):
        examples = dataset.get_split(split, model.metadata.bands)
        if examples.scaling == model.metadata.scaling:
            return examples
    raise UserError(
        f"`model` has other bands or another scaling than the study in {workdir}. Load one of "
        "that study's models.",
        key="model",
    )
