"""The benchmarks, one for each table row. `N x S` in a name is N images of S x S pixels.

`Late` is late fusion: one backbone for RGB and one for NIR. `SWEEP_ROWS` covers other input shapes.
"""

from collections.abc import Callable
from functools import partial

from benchmarks.analyses import (
    build_all_analyses_benchmark,
    build_perceptual_benchmark,
    build_scene_benchmark,
)
from benchmarks.kernels import (
    build_inference_benchmark,
    build_pgd_benchmark,
    build_training_benchmark,
)
from benchmarks.timing import Benchmark

type Rows = dict[str, Callable[[], Benchmark]]

CPU_ROWS: Rows = {
    "All analyses of four ResNet-34 models, 32 x 64": partial(build_all_analyses_benchmark, 32, 64),
    "Late ResNet-34 perceptual score, 128 x 64": partial(build_perceptual_benchmark, 128, 64),
    "Late DeepLabv3 perceptual score, 2 x 256": partial(
        build_perceptual_benchmark, 2, 256, is_segmentation=True
    ),
    "ResNet-34 inference, 64 x 64": partial(
        build_inference_benchmark, 64, 64, with_compiled_peers=True
    ),
    "ResNet-34 inference, 8 x 224": partial(
        build_inference_benchmark, 8, 224, with_compiled_peers=True
    ),
    "DeepLabv3 inference, 2 x 256": partial(
        build_inference_benchmark, 2, 256, is_segmentation=True, with_compiled_peers=True
    ),
    "ResNet-34 training step, 32 x 64": partial(build_training_benchmark, 32, 64),
    "DeepLabv3 training step, 2 x 256": partial(
        build_training_benchmark, 2, 256, is_segmentation=True
    ),
    "ResNet-34 PGD-10, 32 x 64": partial(build_pgd_benchmark, 32, 64),
    "DeepLabv3 scene prediction, 1 x 768": partial(build_scene_benchmark, 768),
}

# Batches that saturate a GPU.
GPU_ROWS: Rows = {
    "All analyses of four ResNet-34 models, 512 x 64": partial(
        build_all_analyses_benchmark, 512, 64
    ),
    "ResNet-34 training step, 128 x 64": partial(build_training_benchmark, 128, 64),
    "ResNet-34 training step, 128 x 224": partial(build_training_benchmark, 128, 224),
    "DeepLabv3 training step, 8 x 512": partial(
        build_training_benchmark, 8, 512, is_segmentation=True
    ),
    "Late ResNet-34 perceptual score, 2,048 x 64": partial(build_perceptual_benchmark, 2048, 64),
    "Late DeepLabv3 perceptual score, 16 x 256": partial(
        build_perceptual_benchmark, 16, 256, is_segmentation=True
    ),
    "ResNet-34 inference, 256 x 64": partial(
        build_inference_benchmark, 256, 64, with_compiled_peers=True
    ),
    "ResNet-34 PGD-10, 128 x 64": partial(build_pgd_benchmark, 128, 64),
    "DeepLabv3 scene prediction, 1 x 2,048": partial(build_scene_benchmark, 2048),
}

_BUILDERS = {
    "inference": build_inference_benchmark,
    "training": build_training_benchmark,
    "pgd": build_pgd_benchmark,
}
# For each workload and network: batch size, image side and band count.
_SWEEP_SHAPES = {
    ("inference", "resnet18"): [(1, 32, 1), (256, 32, 13), (7, 97, 6), (16, 64, 200), (1, 1024, 4)],
    ("inference", "resnet34"): [(1, 64, 4), (1, 224, 3), (5, 301, 8), (256, 33, 4), (2, 512, 13)],
    ("inference", "resnet50"): [(1, 224, 4), (32, 64, 13), (3, 255, 1), (128, 32, 4)],
    ("inference", "vgg19"): [(1, 224, 16), (32, 32, 4), (3, 131, 3)],
    ("inference", "deeplabv3"): [(8, 64, 4), (1, 333, 8), (1, 640, 4)],
    ("training", "resnet18"): [(128, 32, 13), (8, 128, 4), (16, 32, 200), (3, 225, 1)],
    ("training", "resnet50"): [(16, 64, 4), (4, 160, 8)],
    ("training", "vgg19"): [(4, 96, 16)],
    ("pgd", "resnet18"): [(1, 64, 13), (2, 224, 4)],
    ("pgd", "resnet50"): [(8, 48, 4)],
}


def _build_sweep_rows() -> Rows:
    rows: Rows = {}
    for (workload, network), shapes in _SWEEP_SHAPES.items():
        options = {"is_segmentation": True} if network == "deeplabv3" else {"backbone": network}
        for batch_size, side, band_count in shapes:
            name = f"{network} {workload}, {batch_size} x {side}, {band_count} bands"
            rows[name] = partial(_BUILDERS[workload], batch_size, side, band_count, **options)
    return rows


SWEEP_ROWS = _build_sweep_rows()
