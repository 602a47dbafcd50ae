import json
import tarfile
from pathlib import Path

import pytest

from tests.compatibility.archive import ARCHIVE_PATH


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """Extracts the archive into the working directory, and returns its commands.json.

    That file has the flags that created each study, and the model and input of each prediction.
    """
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("commands.json").read_text())
