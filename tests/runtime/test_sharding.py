"""Tests that one device, several devices and two processes give the same results."""

import json
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from msjax.main import main
from msjax.runtime import sharding
from tests import processes, synthetic
from tests.assertions import raises_user_error
from tests.runtime import data_parallel_program

TOPOLOGIES = {"4 devices": {"devices": 4}, "2 processes": {"processes": 2}}


def start_program(*arguments, devices=1):
    command = [sys.executable, "-m", data_parallel_program.__name__, *arguments]
    return processes.start_process(*command, devices=devices)


def wait_for_all(subprocesses):
    try:
        for process in subprocesses:
            processes.wait_for_exit(process)
    finally:
        for process in subprocesses:
            process.kill()


def run_msjax(arguments, **topology):
    return processes.wait_for_exit(processes.start_msjax(arguments, **topology))


def prepare_reevaluation(data, study, workdir, **settings):
    """Copies `study` to `workdir` without its results, and returns the command to evaluate it."""
    # An odd number of test examples ensures that sharded batches need padding.
    assert len(synthetic.read_csv_rows(study / "splits.csv", split="test")) % 2
    shutil.copytree(study, workdir, ignore=shutil.ignore_patterns("counts", "results.csv"))
    return synthetic.build_arguments(data, workdir, "evaluate", **settings)


def assert_early_fusion_results_equal(workdir, study):
    # Corruption errors are relative to a reference model, which differs between the two studies.
    actual, expected = (
        [
            row
            for row in synthetic.read_csv_rows(directory / "results.csv", model="early")
            if "corruption_error" not in row["metric"]
        ]
        for directory in (workdir, study)
    )
    assert {row["analysis"] for row in actual} >= {
        "perceptual",
        "shapley",
        "corruptions",
        "attacks",
    }
    assert actual == expected


def read_predicted_classes(path):
    return [(row["file"], row["class"]) for row in synthetic.read_csv_rows(path)]


@pytest.mark.parametrize(
    ("process_count", "device_count"),
    [
        (1, 4),
        pytest.param(1, 8, marks=pytest.mark.slow),
        pytest.param(2, 2, marks=pytest.mark.slow),
    ],
)
def test_loss_update_and_confusion_match_one_device(tmp_path, process_count, device_count):
    path = tmp_path / "results.npz"
    if process_count == 1:
        wait_for_all([start_program("step", path, devices=device_count)])
    else:
        address = processes.find_free_loopback_address()
        wait_for_all([start_program("step", path, address, index) for index in ("0", "1")])
    actual, expected = np.load(path), data_parallel_program.compute_step_and_confusion()
    assert actual["device_count"] == device_count
    assert actual["confusion"].sum() == data_parallel_program.EXAMPLE_COUNT
    np.testing.assert_allclose(actual["loss"], expected["loss"], rtol=1e-5)
    assert synthetic.compute_relative_error(actual["update"], expected["update"]) < 1e-3
    np.testing.assert_array_equal(actual["confusion"], expected["confusion"])


def test_analyses_and_predictions_of_two_processes_match_one_process(chips, study, tmp_path):
    evaluate = prepare_reevaluation(chips, study, tmp_path / "copy", models="early", seeds=2)
    predict = ["predict", f"--model={study}/models/early-seed0", f"--input={chips}"]
    cluster_flags = [f"--coordinator={processes.find_free_loopback_address()}", "--processes=2"]

    def start_process(index):
        command_lines = [
            [*evaluate, *cluster_flags, f"--process={index}"],
            [*predict, f"--output={tmp_path}/actual.csv"],
        ]
        return start_program("commands", json.dumps(command_lines))

    wait_for_all([start_process(0), start_process(1)])
    assert_early_fusion_results_equal(tmp_path / "copy", study)
    assert main([*predict, f"--output={tmp_path}/expected.csv"]) == 0
    actual, expected = (tmp_path / "actual.csv", tmp_path / "expected.csv")
    assert read_predicted_classes(actual) == read_predicted_classes(expected)


@pytest.mark.slow
def test_analyses_on_four_devices_match_one_device(chips, study, tmp_path):
    arguments = prepare_reevaluation(chips, study, tmp_path / "copy", models="early", seeds=2)
    run_msjax(arguments, devices=4)
    assert_early_fusion_results_equal(tmp_path / "copy", study)


@pytest.mark.slow
@pytest.mark.parametrize("topology", TOPOLOGIES.values(), ids=TOPOLOGIES)
def test_segmentation_analyses_and_map_match_one_device(tmp_path, topology):
    data = synthetic.write_tiles(tmp_path / "data", count=23, side=32)
    settings = {
        "models": "late",
        "train__epochs": 4,
        "analyses": "perceptual,shapley,corruptions,attacks,selection",
        "corruptions__names": "elastic_transform,jpeg_compression,spatter",
        "attacks__names": "worst,dynamic",
        "attacks__budgets": 8,
        "selection__counts": 1,
        "selection__controls": "",
    }
    study, copy = tmp_path / "study", tmp_path / "copy"
    run_msjax(synthetic.build_arguments(data, study, **settings))
    run_msjax(prepare_reevaluation(data, study, copy, **settings), **topology)
    actual_rows, expected_rows = (
        synthetic.read_csv_rows(directory / "results.csv") for directory in (copy, study)
    )
    for row, expected_row in zip(actual_rows, expected_rows, strict=True):
        # A gradient near 0 may round to either sign, and the later attack steps then differ.
        tolerance = 0.03 if row["analysis"] in ("attacks", "masking") else 1e-3
        actual, expected = float(row["value"] or "nan"), float(expected_row["value"] or "nan")
        assert actual == pytest.approx(expected, abs=tolerance, rel=tolerance, nan_ok=True), row

    scene = synthetic.write_raster(tmp_path / "scene.tif", synthetic.generate_scene(100, 150)[0])
    predict = ["predict", f"--model={study}/models/late-seed0", f"--input={scene}"]
    run_msjax([*predict, f"--output={tmp_path}/expected.tif"])
    run_msjax([*predict, f"--output={tmp_path}/actual.tif"], **topology)
    np.testing.assert_array_equal(
        synthetic.read_raster(tmp_path / "actual.tif"),
        synthetic.read_raster(tmp_path / "expected.tif"),
    )


@pytest.mark.slow
def test_two_processes_save_on_sigterm_and_four_devices_resume(chips, tmp_path):
    arguments = synthetic.build_arguments(chips, tmp_path, "train", models="nir", train__epochs=60)
    launcher = processes.start_msjax(arguments, processes=2)
    while launcher.poll() is None and not any(tmp_path.glob("curves/nir-seed0/events.*")):
        time.sleep(0.05)
    launcher.send_signal(signal.SIGTERM)
    processes.wait_for_exit(launcher, 128 + signal.SIGTERM)
    (checkpoint_path,) = tmp_path.glob("checkpoints/nir-seed0/steps/[0-9]*")
    assert f"step {checkpoint_path.name} " in run_msjax(arguments, devices=4)
    history = synthetic.read_csv_rows(tmp_path / "models/nir-seed0/history.csv")
    assert float(history[0]["train_loss"]) > float(history[-1]["train_loss"]) > 0
    hardware = json.loads((tmp_path / "config.json").read_text())["hardware"]
    assert [description[:12] for description in hardware] == ["2 x cpu in 2", "4 x cpu in 1"]


@pytest.mark.slow
def test_training_step_communication_is_dominated_by_gradient_all_reduce():
    command = [sys.executable, "-m", "benchmarks.step_memory"]
    report = json.loads(subprocess.check_output(command, cwd=processes.ROOT))
    value_counts = report["values exchanged"]
    assert value_counts.pop("all-reduce") == pytest.approx(report["parameters"], rel=0.01)
    assert sum(value_counts.values()) < 10_000


def test_only_out_of_memory_errors_are_translated():
    with (
        raises_user_error(512, key="tile"),
        sharding.translate_out_of_memory("`tile`", "", value=512),
    ):
        raise MemoryError
    with (
        pytest.raises(ValueError, match=r"^other$"),
        sharding.translate_out_of_memory("`tile`", ""),
    ):
        raise ValueError("other")
