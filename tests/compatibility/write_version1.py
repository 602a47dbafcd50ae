"""Writes version1.tar.xz, the stored files of format version 1. Run it at commit bfbe638.

    python write_version1.py NEW_DIRECTORY version1.tar.xz

The imagery is synthetic. It has properties that later versions read differently: offsets in tags
and in a Landsat MTL file, a band outside all groups, undeclared nodata at the dtype's maximum, a
column of class codes and the label -1. `commands.json` has each study's flags, with paths relative
to NEW_DIRECTORY.
"""

import json
import os
import shutil
import signal
import sys
import tarfile
from pathlib import Path

import numpy as np
import pyogrio
import rasterio
import safetensors.numpy
import shapely

import msjax
from msjax.main import main
from msjax.training import loop

GENERATOR = np.random.default_rng(0)
PRODUCT = "LC08_L2SP_008059_20191201_20200825_02_T1"
NETWORK = "model.backbone=resnet18 model.pretrained=none model.width=2 model.depth=1"
TRAINING = f"{NETWORK} train.epochs=8 train.batch_size=8 train.learning_rate=0.02"
ANALYSES = (
    "analyses=clean,perceptual,shapley,corruptions,attacks,selection perceptual.permutations=2 "
    "perceptual.band_permutations=1 shapley.permutations=2 corruptions.names=contrast,haze "
    "corruptions.severities=1,5 attacks.budgets=4 attacks.steps=2 attacks.strong_steps=2 "
    "selection.counts=2"
)
CHIPS = "data.path=data/chips data.sensor=sentinel2"
SCENE = "data.path=data/scene/*_SR_B*.TIF data.sensor=landsat8 data.labels=data/labels.geojson"
TILES = "data.path=data/tiles data.sensor=naip"
STUDIES = {
    "classifier": f"{CHIPS} {TRAINING} {ANALYSES} seeds=2 selection.controls=rgb,even",
    "segmenter": f"{SCENE} {TRAINING} {ANALYSES} data.tile=16 data.block=32 models=early "
    "selection.controls= attacks.names=worst,dynamic",
    "selector": f"{CHIPS} {TRAINING} models=ilfs2 seeds=1 analyses=clean",
    "imported": "data.path=data/pictures data.bands=red,green,blue imported=network analyses=clean",
    "prepared": f"{TILES} {TRAINING} prepare.white=4000 models=early analyses=clean",
    "interrupted": f"{CHIPS} {TRAINING} models=early seeds=1 analyses=clean",
}
PREDICTIONS = {
    "classifier.csv": ("classifier/models/late-seed0", "data/chips"),
    "selector.csv": ("selector/models/ilfs2-seed0", "data/chips"),
    "imported.csv": ("network", "data/pictures"),
    "segmenter.tif": ("segmenter/models/early-seed0", "data/scene/*_SR_B*.TIF"),
    "prepared.tif": ("prepared/models/early-seed0", "data/tiles/images/0.tif"),
}


def get_transform(column):
    return rasterio.Affine(10, 0, 500_000 + 10 * column, 0, -10, 5_000_000)


def write_raster(path, planes, column=0, descriptions=None, tags=None, **profile):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    count, height, width = planes.shape
    profile |= {"crs": "EPSG:32633", "transform": get_transform(column), "dtype": planes.dtype}
    with rasterio.open(path, "w", "GTiff", width, height, count, **profile) as dataset:
        dataset.write(planes)
        dataset.descriptions = descriptions or [None] * count
        dataset.update_tags(**tags or {})


def write_chips():
    bands, tags = ("B02", "B03", "B04", "B08", "B11"), {"BOA_ADD_OFFSET": "-1000"}
    for index in range(60):
        planes = GENERATOR.integers(1300, 2300, (5, 8, 8), np.uint16)
        planes[2:4] += 250 * (index % 3)
        name = ("crop", "forest", "water")[index % 3]
        write_raster(f"data/chips/{name}/{index}.tif", planes, 20 * index, bands, tags)
    for index in range(24):
        planes = GENERATOR.integers(1, 100, (3, 8, 8), np.uint8) + np.uint8(6 * index)
        write_raster(f"data/pictures/{'ab'[index // 12]}/{index}.tif", planes, 20 * index)


def write_scene():
    cells = GENERATOR.permutation(36).reshape(6, 6) % 3
    classes = cells.repeat(16, 0).repeat(16, 1)
    for band in range(2, 6):
        plane = 9000 + 100 * GENERATOR.integers(0, 16, classes.shape) + 400 * band * classes
        plane[:2] = 65535
        write_raster(f"data/scene/{PRODUCT}_SR_B{band}.TIF", plane[None].astype(np.uint16))
    entries = "".join(
        f"    REFLECTANCE_MULT_BAND_{band} = 2.75e-05\n    REFLECTANCE_ADD_BAND_{band} = -0.2\n"
        for band in range(1, 8)
    )
    group = "GROUP = LEVEL2_SURFACE_REFLECTANCE_PARAMETERS\n"
    Path(f"data/scene/{PRODUCT}_MTL.txt").write_text(
        f"GROUP = LANDSAT_METADATA_FILE\n  {group}{entries}  END_{group}"
        "END_GROUP = LANDSAT_METADATA_FILE\nEND\n"
    )
    transform = get_transform(0) @ rasterio.Affine.scale(16)
    shapes = [
        shapely.box(*transform @ (column, row), *transform @ (column + 1, row + 1))
        for row, column in np.ndindex(cells.shape)
    ]
    columns = [np.array(["water", "forest", "crop"], object)[cells.ravel()], 10 + cells.ravel()]
    pyogrio.raw.write(
        "data/labels.geojson",
        shapely.to_wkb(shapes),
        columns,
        ["class", "code"],
        geometry_type="Polygon",
        crs="EPSG:32633",
    )


def write_tiles():
    for index in range(12):
        mask = (GENERATOR.permutation(4).reshape(2, 2) % 2).repeat(8, 0).repeat(8, 1)
        planes = (GENERATOR.integers(500, 1500, (4, 16, 16)) + 1500 * mask).astype(np.int16)
        planes[3, :, 0], mask[-2:] = -9999, -1
        write_raster(f"data/tiles/images/{index}.tif", planes, 20 * index, nodata=-9999)
        write_raster(f"data/tiles/masks/{index}.tif", mask[None].astype(np.int16), 20 * index)


def write_state_dict():
    state = {}

    def add_layer(convolution, normalization, shape):
        state[f"{convolution}.weight"] = GENERATOR.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for name, value in {"weight": 1, "bias": 0.1, "running_mean": 0, "running_var": 1}.items():
            state[f"{normalization}.{name}"] = np.full(shape[0], value)

    add_layer("conv1", "bn1", (2, 3, 7, 7))
    input_channels = 2
    for stage, block in np.ndindex(4, 2):
        prefix, output_channels = f"layer{stage + 1}.{block}", 2 << stage
        add_layer(f"{prefix}.conv1", f"{prefix}.bn1", (output_channels, input_channels, 3, 3))
        add_layer(f"{prefix}.conv2", f"{prefix}.bn2", (output_channels, output_channels, 3, 3))
        if input_channels != output_channels:
            add_layer(
                f"{prefix}.downsample.0",
                f"{prefix}.downsample.1",
                (output_channels, input_channels, 1, 1),
            )
        input_channels = output_channels
    state |= {"fc.weight": GENERATOR.normal(size=(2, input_channels)), "fc.bias": np.zeros(2)}
    arrays = {name: array.astype(np.float32) for name, array in state.items()}
    safetensors.numpy.save_file(arrays, "network.safetensors")


def run_until_interrupted(arguments, epoch_count):
    validate, scores = loop.validate, []

    def validate_and_interrupt(*arguments):
        scores.append(validate(*arguments))
        if len(scores) == epoch_count:
            signal.raise_signal(signal.SIGTERM)
        return scores[-1]

    loop.validate = validate_and_interrupt
    assert main(arguments) == 128 + signal.SIGTERM
    loop.validate = validate


def write_outputs():
    commands = {
        name: ["--config=folder", *(f"--config.{setting}" for setting in settings.split())]
        for name, settings in STUDIES.items()
    }
    Path("commands.json").write_text(json.dumps({"studies": commands, "predictions": PREDICTIONS}))
    flags = "--weights=network.safetensors --architecture=resnet18 --mean=0.45 --std=0.22"
    assert main(["import", *flags.split(), "--output=network"]) == 0
    for name, flags in commands.items():
        workdir = "uninterrupted" if name == "interrupted" else name
        assert main([*flags, f"--workdir={workdir}"]) == 0
    run_until_interrupted([*commands["interrupted"], "--workdir=interrupted"], 3)
    for output, (model, source) in PREDICTIONS.items():
        flags = [f"--model={model}", f"--input={source}", f"--output=expected/{output}"]
        assert main(["predict", *flags]) == 0
    model = msjax.load("classifier/models/late-seed0")
    image, _ = model.read("data/chips/crop/0.tif")
    np.savez("expected/read.npz", image=image, logits=model(image))


def write_archive(directory, archive_path):
    directory.mkdir()
    os.chdir(directory)
    for write in (write_chips, write_scene, write_tiles, write_state_dict):
        write()
    for path in Path("data").rglob("*"):
        os.utime(path, (1_700_000_000, 1_700_000_000))  # tar preserves integer mtimes exactly.
    write_outputs()
    for path in Path().glob("*/figures"):  # `msjax report` derives these from the counts.
        shutil.rmtree(path)
        path.with_name("report.html").unlink()
    for path in list(Path().glob("*/curves")):  # Their file names contain the host name.
        shutil.rmtree(path)
    with tarfile.open(archive_path, "w:xz") as archive:
        archive.add(".")


if __name__ == "__main__":
    write_archive(*(Path(argument).absolute() for argument in sys.argv[1:]))
