"""Times complete commands on synthetic files: `python -m benchmarks.commands`.

Each command runs in a new process, first with an empty compilation cache and then with a warm one.
The network is small, so that startup, I/O and compilation dominate.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile

_CHIP_SIDE, _CLASS_COUNT = 32, 4
_OVERRIDES = {
    "data.sensor": "naip",
    "models": "early",
    "model.backbone": "resnet18",
    "model.pretrained": "none",
    "model.width": 8,
    "model.depth": 1,
    "train.epochs": 2,
}


class _ResourceUsage(NamedTuple):
    seconds: float
    peak_megabytes: float


def _write_chips(directory: Path, file_count: int) -> None:
    generator = np.random.default_rng(0)
    for index in range(file_count):
        label = index % _CLASS_COUNT
        values = generator.integers(500, 1500, (_CHIP_SIDE, _CHIP_SIDE, 4), np.uint16)
        values[..., label] += 30  # Each class is slightly brighter in one band.
        path = directory / str(label) / f"{index}.tif"
        path.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(path, values, photometric="minisblack", planarconfig="contig")


def _run_command(arguments: list[str], cache_directory: Path) -> _ResourceUsage:
    environment = os.environ | {"XDG_CACHE_HOME": str(cache_directory)}
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "msjax", *arguments]
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    return _ResourceUsage(time.perf_counter() - start, usage.ru_maxrss / 1024)


def _time_commands(directory: Path, file_count: int, seed_count: int, names: list[str]) -> None:
    """Prints a table row for each command in `names`, or for all commands if it is empty."""
    chips, outputs = directory / "chips", directory / "outputs"
    _write_chips(chips, file_count)
    overrides = _OVERRIDES | {"data.path": chips, "seeds": seed_count}
    config = ["--config=folder", *(f"--config.{key}={value}" for key, value in overrides.items())]
    model, study = outputs / "train/models/early-seed0", f"--workdir={outputs / 'study'}"
    commands = {
        "help": ["--help"],
        "inspect": ["inspect", *config, f"--workdir={outputs / 'inspect'}"],
        "prepare": ["prepare", *config, f"--workdir={outputs / 'prepare'}"],
        "train": ["train", *config, f"--workdir={outputs / 'train'}"],
        "study": [*config, study],
        "again": [*config, study],  # Resumes the finished study.
        "report": ["report", study],
        "predict": [
            "predict",
            f"--model={model}",
            f"--input={chips}",
            f"--output={outputs}/out.csv",
        ],
    }
    selected_names = [name for name in commands if not names or name in names]
    passes = []
    for _ in ("cold", "warm"):
        shutil.rmtree(outputs, ignore_errors=True)
        passes.append([_run_command(commands[name], directory / name) for name in selected_names])
    for name, cold, warm in zip(selected_names, *passes, strict=True):
        print(
            f"| {name} | {file_count:,} | {seed_count} | {cold.seconds:.1f} | {warm.seconds:.1f} | "
            f"{cold.peak_megabytes:,.0f} | {warm.peak_megabytes:,.0f} |",
            flush=True,
        )


def main() -> None:
    """Prints a Markdown table of durations and peak memory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help="the commands to time; `predict` requires `train`, and `report` requires `study`",
    )
    parser.add_argument("--files", nargs="+", type=int, default=[300, 3000, 30000])
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    print("| Command | Files | Seeds | Cold, s | Warm, s | Cold, MB | Warm, MB |")
    print("|---|" + "--:|" * 6)
    for file_count in options.files:
        with tempfile.TemporaryDirectory() as directory:
            _time_commands(Path(directory), file_count, options.seeds, options.names)


if __name__ == "__main__":
    main()
