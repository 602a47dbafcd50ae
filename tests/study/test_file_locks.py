"""The workdir lock: unsupported `flock`, killed lock holders and stale temporary files."""

import errno
import fcntl
import os
import subprocess
import sys
from unittest import mock

import pytest

from msjax.main import main
from msjax.study.locking import WorkdirLock
from msjax.study.workdir import Workdir
from tests import synthetic
from tests.assertions import raises_user_error


@pytest.mark.parametrize("flags", [(), ("--job=0/2",)])
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_file_system_without_flock_is_rejected(chips, tmp_path, monkeypatch, capsys, code, flags):
    monkeypatch.setattr(fcntl, "flock", mock.Mock(side_effect=OSError(code, os.strerror(code))))
    assert main([*synthetic.build_arguments(chips, tmp_path / "run"), *flags]) == 2
    assert "flock" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_killed_lock_holder_does_not_block(tmp_path):
    program = (
        "import fcntl; f = open('.lock', 'w'); fcntl.flock(f, fcntl.LOCK_EX); print(); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", program], cwd=tmp_path, **pipes) as holder:
        holder.stdout.readline()
        with raises_user_error(tmp_path), WorkdirLock(Workdir(tmp_path), None):
            pass
        holder.kill()
    with WorkdirLock(Workdir(tmp_path), None):
        pass


def test_lock_removes_only_temporary_files_of_its_study(tmp_path):
    stale_paths = (".results.0123abcd.partial.csv", "counts/a-seed0/.clean.0123abcd.partial.npz")
    unrelated = (
        "config.json",
        ".map.0123abcd.partial.tif",
        "other_study/.results.0123abcd.partial.csv",
        "counts/.notes.partial",
    )
    for name in (*stale_paths, *unrelated):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    with WorkdirLock(Workdir(tmp_path), None):
        assert not any((tmp_path / name).exists() for name in stale_paths)
        assert all((tmp_path / name).exists() for name in unrelated)
