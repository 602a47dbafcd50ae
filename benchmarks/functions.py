"""Times the first and second call of each public function: `python -m benchmarks.functions`."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

import msjax
from benchmarks import networks


class _InputSize(NamedTuple):
    band_count: int
    chip_count: int  # The number of images for the ResNet-18 classifier.
    chip_side: int
    tile_side: int  # The height and width of the single DeepLabv3 input.


_INPUT_SIZES = {
    "small": _InputSize(band_count=3, chip_count=2, chip_side=33, tile_side=33),
    "large": _InputSize(band_count=13, chip_count=48, chip_side=75, tile_side=200),
}


def _build_calls(size: _InputSize) -> dict[str, Callable[[], object]]:
    key, channels = jax.random.key(0), tuple(range(size.band_count))
    images = networks.generate_images(size.chip_count, size.chip_side, size.band_count)
    tiles = networks.generate_images(1, size.tile_side, size.band_count)
    _, model = networks.build_model_pair((channels,), backbone="resnet18")
    _, segmenter = networks.build_model_pair((channels,), is_segmentation=True)
    labels, masks = np.arange(len(images)) % 2, np.zeros(tiles.shape[:3], np.int32)
    logits = np.random.default_rng(0).normal(size=(2, *masks.shape, 3)).astype(np.float32)
    data, groups = (images, labels), {"first": channels[:2], "rest": channels[2:]}
    return {
        "Model": partial(model, images),
        "evaluate": lambda: msjax.evaluate(model, data).accuracy,
        "perceptual_score": partial(msjax.perceptual_score, key, model, data, groups=groups),
        "shapley_values": partial(msjax.shapley_values, key, model, data, groups=groups),
        "select_bands": partial(msjax.select_bands, images, (0.5, 1.5)),
        "corrupt": partial(msjax.corrupt, key, images, "motion_blur", severity=3),
        "corrupt_labels": partial(
            msjax.corrupt_labels, key, masks, "elastic_transform", severity=3
        ),
        "fgsm": partial(msjax.fgsm, model, *data, epsilon=1 / 255),
        "pgd": partial(msjax.pgd, key, model, *data, epsilon=1 / 255),
        "worst_case": partial(msjax.worst_case, key, model, *data, epsilon=1 / 255),
        "attack_scores": partial(msjax.attack_scores, key, model, data, epsilons=[1 / 255]),
        "hide_class": partial(msjax.hide_class, segmenter, tiles, 0, epsilon=1 / 255, steps=5),
        "hiding_shares": partial(msjax.hiding_shares, *logits, 0),
    }


def _measure_milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(call())
    return 1e3 * (time.perf_counter() - start)


def main() -> None:
    """Prints a Markdown table with a column for each input size."""
    print("| First / second call, ms |", " | ".join(_INPUT_SIZES), "|\n|---|--:|--:|")
    columns = [_build_calls(size) for size in _INPUT_SIZES.values()]
    for name in columns[0]:
        jax.clear_caches()
        times = ([_measure_milliseconds(calls[name]) for _ in range(2)] for calls in columns)
        cells = (f"{cold:,.0f} / {warm:,.1f} |" for cold, warm in times)
        print(f"| `{name}` |", *cells, flush=True)


if __name__ == "__main__":
    main()
