"""A command with conflicting settings does not overwrite a study's prepared tiles.

Prepared tiles are the examples after the preprocessing of the `prepare` config section, written to
the workdir's prepared/ directory. The archive contains a finished study of such tiles, with
`prepare.white=4000`.
"""

import shutil
import tarfile

from msjax.main import main
from tests.compatibility.archive import ARCHIVE_PATH


def test_rejected_settings_leave_the_tiles_of_a_study_unchanged(tmp_path, capsys):
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path, filter="data")
    workdir, data = tmp_path / "prepared", tmp_path / "data/tiles"

    def run_command(command, setting):
        flags = [f"--workdir={workdir}", f"--config.data.path={data}", f"--config.{setting}"]
        return main([command, *flags])

    def read_tiles():
        return {path: path.read_bytes() for path in workdir.glob("prepared/*/*.tif")}

    before = read_tiles()
    for command in ("study", "prepare"):
        assert run_command(command, "prepare.white=3000") == 2
        assert "prepare.white" in capsys.readouterr().err.splitlines()[-1]
    assert run_command("inspect", "prepare.white=3000") == 0
    assert read_tiles() == before
    data = shutil.copytree(data, tmp_path / "copy", copy_function=shutil.copyfile)
    assert run_command("prepare", "prepare.white=4000") == 0
    assert read_tiles().keys() == before.keys()
