"""The scripts in launch/, with stubs for `srun`, `gcloud` and Python."""

import os
import subprocess

import pytest

from tests.processes import ROOT

STUBS = {
    "srun": 'exec "$@"',
    "gcloud": 'last=${*: -1}; eval "${last#--command=}"',
    "print_arguments": 'printf "%s\\n" "$@"',
    # local.sh first runs `python -c` to find a free port.
    "print_device": 'if [[ $1 == -c ]]; then echo 1234; else echo "$CUDA_VISIBLE_DEVICES $*"; fi',
}


@pytest.fixture
def run_script(tmp_path):
    """A function that runs a script with the stubs, and returns the lines of its output."""
    for name, body in STUBS.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def run_script(script, *arguments, **variables):
        environment = {"PATH": f"{tmp_path}:{os.defpath}", **variables}
        command = ["bash", ROOT / "launch" / script, *arguments]
        return subprocess.check_output(command, env=environment, text=True).splitlines()

    return run_script


@pytest.mark.parametrize(
    ("script", "script_arguments", "added_flag"),
    [
        ("slurm.sh", [], "--distributed"),
        ("slurm_array.sh", [], "--job=2/5"),
        ("tpu_pod.sh", ["pod", "zone"], "--distributed"),
    ],
)
def test_flags_are_forwarded_verbatim(run_script, script, script_arguments, added_flag):
    flag = "--config.data.path=it's $(a); b*"
    actual = run_script(
        script,
        *script_arguments,
        flag,
        PYTHON="print_arguments",
        SLURM_ARRAY_TASK_ID="2",
        SLURM_ARRAY_TASK_COUNT="5",
    )
    assert actual == ["-m", "msjax.main", flag, added_flag]


def test_local_script_assigns_one_gpu_and_index_to_each_process(run_script):
    actual = run_script("local.sh", "2", "train", PYTHON="print_device", CUDA_VISIBLE_DEVICES="5,7")
    assert sorted(actual) == [
        f"{gpu} -m msjax.main train --coordinator=127.0.0.1:1234 --processes=2 --process={index}"
        for index, gpu in enumerate((5, 7))
    ]
