import shutil

import pytest


@pytest.fixture
def study_copy(study, tmp_path):
    """A copy of the finished `study` that a test may change."""
    return shutil.copytree(study, tmp_path / "copy", ignore=shutil.ignore_patterns("figures"))
