"""Benchmarks of complete analyses, in msjax and as equivalent PyTorch scripts.

Unlike in kernels.py, the work differs: msjax skips forward passes whose inputs are unchanged. The
perceptual score is the drop in a model's score when some bands are permuted across examples.
"""

import itertools
import multiprocessing
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np
import rasterio
import torch

import msjax
from benchmarks import networks
from benchmarks.networks import CLASS_COUNT, DEVICE, EARLY, LATE, ON_GPU, FusionNetwork
from benchmarks.timing import Benchmark
from msjax.analysis.conditions import Condition
from msjax.analysis.corruption_sweep import sweep_corruptions
from msjax.corruptions.registry import CORRUPTION_SETS
from msjax.data.arrays import ArrayDataset
from msjax.prediction.api import PredictionRequest, run_prediction
from msjax.tasks import metrics

_KEY = jax.random.key(0)
_PERMUTATION_COUNT = 10
_GROUPS = dict(zip(("rgb", "nir"), LATE, strict=True))
_CORRUPTED_GROUPS = _GROUPS | {"all": EARLY[0]}
_CORRUPTIONS, _SEVERITY = CORRUPTION_SETS["imagenet_c"], 3

type ScoreFunction = Callable[[torch.Tensor], float]


@torch.inference_mode()
def _predict_labels(network: FusionNetwork, images: torch.Tensor) -> torch.Tensor:
    batch_size = (2 if network.is_segmentation else 64) * (8 if ON_GPU else 1)
    return torch.cat([network(batch).argmax(1) for batch in images.split(batch_size)])


def _compute_score(network: FusionNetwork, labels: torch.Tensor, images: torch.Tensor) -> float:
    """Returns the mean IoU or the accuracy."""
    cells = labels * CLASS_COUNT + _predict_labels(network, images)
    counts = torch.bincount(cells.ravel(), minlength=CLASS_COUNT**2)
    confusion = counts.reshape(CLASS_COUNT, CLASS_COUNT).cpu().numpy()
    true_positives = confusion.diagonal()
    if not network.is_segmentation:
        return true_positives.sum() / len(images)
    union = confusion.sum(0) + confusion.sum(1) - true_positives
    return (true_positives[union > 0] / union[union > 0]).mean()


def _replace_channels(
    images: torch.Tensor, replacements: torch.Tensor, channels: Iterable[int]
) -> torch.Tensor:
    mask = torch.from_numpy(np.isin(range(4), list(channels))).to(DEVICE)
    return torch.where(mask, replacements.movedim(1, -1), images.movedim(1, -1)).movedim(-1, 1)


def _compute_permuted_score(
    score: ScoreFunction, images: torch.Tensor, channels: Sequence[int]
) -> float:
    """Returns the mean score over permutations. Each runs the full model, as in the paper."""
    keys = (jax.random.fold_in(_KEY, index) for index in range(_PERMUTATION_COUNT))
    permutations = (np.array(jax.random.permutation(key, len(images))) for key in keys)
    return np.mean(
        [score(_replace_channels(images, images[indices], channels)) for indices in permutations]
    )


def build_perceptual_benchmark(
    example_count: int, side: int, *, is_segmentation: bool = False
) -> Benchmark:
    """Benchmarks the perceptual score of a late-fusion model, using its predictions as labels."""
    images = networks.generate_images(example_count, side)
    network, model = networks.build_model_pair(LATE, is_segmentation=is_segmentation)
    label_tensor = _predict_labels(network, networks.to_tensor(images))
    labels, score = label_tensor.cpu().numpy(), partial(_compute_score, network, label_tensor)

    def run_msjax() -> list[float]:
        results = msjax.perceptual_score(_KEY, model, (images, labels), groups=_GROUPS)
        return [results["rgb"].clean, *(result.shuffled for result in results.values())]

    def run_torch() -> list[float]:
        inputs = networks.to_tensor(images)
        permuted = (_compute_permuted_score(score, inputs, group) for group in _GROUPS.values())
        return [score(inputs), *permuted]

    # Nearly tied logits can give either class.
    return Benchmark(run_msjax, {"eager": run_torch}, tolerance=5e-3)


@torch.inference_mode()
def _compute_accuracy(network: FusionNetwork, labels: np.ndarray, images: torch.Tensor) -> float:
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=ON_GPU):
        return np.mean(network(images).argmax(1).cpu().numpy() == labels)


def _run_torch_analyses(
    torch_networks: Sequence[FusionNetwork],
    uint8_images: np.ndarray,
    images: np.ndarray,
    labels: np.ndarray,
    map_images: Callable[..., Iterator[np.ndarray]],
) -> list[float]:
    """Returns the mean accuracy under permutation, and under corruption."""
    import imagecorruptions

    rgb_and_nir = [*uint8_images[..., :3], *uint8_images[..., [3, 3, 3]]]
    # All corruptions are submitted at once, so that the workers run ahead of the GPU.
    corrupted_sets = [
        map_images(
            partial(imagecorruptions.corrupt, severity=_SEVERITY, corruption_name=name), rgb_and_nir
        )
        for name in _CORRUPTIONS
    ]
    inputs, evaluators = networks.to_tensor(images), []
    for network in torch_networks:
        score = partial(_compute_accuracy, network, labels)
        evaluators.append((score, set(itertools.chain(*network.branches)), score(inputs)))
    permuted_scores = [
        _compute_permuted_score(score, inputs, group) if channels & set(group) else clean_score
        for score, channels, clean_score in evaluators
        for group in _GROUPS.values()
    ]
    corrupted_scores = []
    for corrupted_set in corrupted_sets:
        rgb, nir = np.split(np.stack(list(corrupted_set)), 2)
        corrupted = networks.to_tensor(np.concatenate([rgb, nir[..., :1]], -1)) / 255
        for score, channels, clean_score in evaluators:
            cache = {frozenset(): clean_score}
            for group in _CORRUPTED_GROUPS.values():
                perturbed_channels = frozenset(channels & set(group))
                if perturbed_channels not in cache:
                    perturbed = _replace_channels(inputs, corrupted, perturbed_channels)
                    cache[perturbed_channels] = score(perturbed)
                corrupted_scores.append(cache[perturbed_channels])
    return [np.mean(permuted_scores), np.mean(corrupted_scores)]


def build_all_analyses_benchmark(example_count: int, side: int) -> Benchmark:
    """Benchmarks perceptual scores, and 19 corruptions of RGB, NIR and both, for four models.

    The PyTorch script corrupts each image once, and skips the bands that a model does not read.
    With a GPU, it corrupts on every core, and its networks compute in bfloat16.
    """
    uint8_images = np.rint(255 * networks.generate_images(example_count, side)).astype(np.uint8)
    images = uint8_images / np.float32(255)
    conditions = [
        Condition(group, name, _SEVERITY) for name in _CORRUPTIONS for group in _CORRUPTED_GROUPS
    ]
    pairs = map(networks.build_model_pair, (LATE[:1], LATE[1:], EARLY, LATE))
    torch_networks, models = zip(*pairs, strict=True)
    predictors = [model.factorize(len(model.bands)) for model in models]
    labels = _predict_labels(torch_networks[-1], networks.to_tensor(images)).cpu().numpy()

    def run_msjax() -> list[float]:
        dataset, bands = ArrayDataset(images, labels), models[-1].metadata.bands
        permuted_scores = [
            result.shuffled
            for predictor in predictors
            for result in msjax.perceptual_score(_KEY, predictor, dataset, groups=_GROUPS).values()
        ]
        sweeps = sweep_corruptions(_KEY, predictors, dataset, conditions, _CORRUPTED_GROUPS, bands)
        corrupted_scores = [
            metrics.compute_accuracy(counts.sum(0)) for sweep in sweeps for counts in sweep.values()
        ]
        return [np.mean(permuted_scores), np.mean(corrupted_scores)]

    executor = ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))
    run_torch = partial(
        _run_torch_analyses,
        uint8_images=uint8_images,
        images=images,
        labels=labels,
        map_images=partial(executor.map, chunksize=16) if ON_GPU else map,
    )
    peers = {"eager": partial(run_torch, torch_networks)}
    if ON_GPU:
        compiled_networks = [networks.compile_network(network) for network in torch_networks]
        peers["torch.compile"] = partial(run_torch, compiled_networks)
    return Benchmark(run_msjax, peers, tolerance=0.1)  # The libraries sample different noise.


def build_scene_benchmark(side: int, tile_size: int = 256) -> Benchmark:
    """Benchmarks GeoTIFF-to-GeoTIFF segmentation, without tile overlap so that outputs match."""
    directory = tempfile.TemporaryDirectory()  # The closures below keep it alive.
    network, model = networks.build_model_pair(EARLY, is_segmentation=True)
    profile = {
        "driver": "GTiff",
        "width": side,
        "height": side,
        "dtype": "uint8",
        "tiled": True,
        "compress": "deflate",
        "crs": "EPSG:32633",
        "transform": rasterio.Affine.scale(2, -2),
    }

    def get_path(name: str) -> Path:
        return Path(directory.name, f"{name}.tif")

    def read_labels(name: str) -> np.ndarray:
        with rasterio.open(get_path(name)) as file:
            return file.read(1)

    scene_path = get_path("scene")
    with rasterio.open(scene_path, "w", count=4, photometric="minisblack", **profile) as file:
        file.write(np.uint8(255 * networks.generate_images(1, side)[0].transpose(2, 0, 1)))

    def run_msjax() -> np.ndarray:
        request = PredictionRequest(scene_path, get_path("msjax"), tile=tile_size, overlap=0)
        run_prediction(model, request)
        return read_labels("msjax")

    @torch.inference_mode()
    def run_torch() -> np.ndarray:
        with (
            rasterio.open(scene_path) as source,
            rasterio.open(get_path("torch"), "w", count=1, **profile) as target,
        ):
            for top in range(0, side, tile_size):
                window = rasterio.windows.Window(0, top, side, tile_size)
                strip = source.read(window=window).transpose(1, 2, 0) / np.float32(255)
                tiles = np.stack(np.split(strip, side // tile_size, 1))
                labels = network(networks.to_tensor(tiles)).argmax(1)
                target.write(np.hstack(labels.byte().cpu().numpy()), 1, window=window)
        return read_labels("torch")

    return Benchmark(
        run_msjax,
        {"eager": run_torch},
        tolerance=1e-3,
        summarize=lambda labels: np.bincount(labels.ravel(), minlength=CLASS_COUNT),
    )
