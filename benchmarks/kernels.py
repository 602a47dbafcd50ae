"""Benchmarks in which msjax and peer libraries, such as PyTorch, compute the same operations."""

from functools import partial
from typing import NamedTuple, TypedDict, Unpack

import jax
import numpy as np
import torch

import msjax
from benchmarks import networks
from benchmarks.networks import CLASS_COUNT, DEVICE, ON_GPU
from benchmarks.timing import Benchmark, Workload
from msjax.training import step
from msjax.training.config import TrainConfig
from msjax.training.state import create_train_state

_ROUNDING_TOLERANCE = 2e-2 if ON_GPU else 3e-4  # A GPU multiplies at reduced precision.
_DROPOUT_TOLERANCE = 1e-2  # The two libraries sample different dropout masks.


class _NetworkOptions(TypedDict, total=False):
    is_segmentation: bool
    backbone: str


class _Inputs(NamedTuple):
    images: np.ndarray
    labels: np.ndarray
    network: networks.FusionNetwork
    model: msjax.Model


def _create_inputs(
    batch_size: int, side: int, band_count: int = 4, **options: Unpack[_NetworkOptions]
) -> _Inputs:
    images = networks.generate_images(batch_size, side, band_count)
    network, model = networks.build_model_pair((tuple(range(band_count)),), **options)
    label_shape = (batch_size, *model.task.get_label_shape((side, side)))
    labels = np.random.default_rng(0).integers(CLASS_COUNT, size=label_shape)
    return _Inputs(images, labels, network, model)


def build_inference_benchmark(
    *shape: int, with_compiled_peers: bool = False, **options: Unpack[_NetworkOptions]
) -> Benchmark:
    """Benchmarks a forward pass. `shape` is the batch size, the image side and the band count."""
    images, _, network, model = _create_inputs(*shape, **options)
    predictors = {"eager": networks.make_torch_predictor(network)}
    if with_compiled_peers:
        compiled_network = networks.compile_network(network, freezing=True)
        predictors["torch.compile"] = networks.make_torch_predictor(compiled_network)
        if not ON_GPU:
            predictors["ONNX Runtime"] = networks.make_onnx_predictor(network, images)
    peers = {name: partial(predictor, images) for name, predictor in predictors.items()}
    return Benchmark(partial(model, images), peers, _ROUNDING_TOLERANCE)


def _make_torch_step(network: torch.nn.Module, images: np.ndarray, labels: np.ndarray) -> Workload:
    optimizer = torch.optim.SGD(
        network.train().parameters(), lr=1e-3, momentum=0.9, weight_decay=1e-4, fused=ON_GPU
    )

    def run_step() -> float:
        optimizer.zero_grad()
        inputs, targets = networks.to_tensor(images), torch.from_numpy(labels).to(DEVICE)
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=ON_GPU):
            loss = torch.nn.functional.cross_entropy(network(inputs), targets)
        loss.backward()
        optimizer.step()
        return loss.item()

    return run_step


def build_training_benchmark(*shape: int, **options: Unpack[_NetworkOptions]) -> Benchmark:
    """Benchmarks an SGD step. On a GPU it uses bfloat16, and also times `torch.compile`."""
    images, labels, network, model = _create_inputs(*shape, **options)
    config = TrainConfig(optimizer="sgd", label_smoothing=0)
    state = create_train_state(model.variables, config)
    flax_network = model.metadata.build_network(dtype=config.get_compute_dtype())

    def run_msjax() -> jax.Array:
        nonlocal state
        state, loss = step.train_step(
            state, images, labels, 1e-3, network=flax_network, config=config
        )
        jax.block_until_ready((state, loss))
        return loss

    peers = {"eager": _make_torch_step(network, images, labels)}
    if ON_GPU:
        compiled_network = networks.compile_network(_create_inputs(*shape, **options).network)
        peers["torch.compile"] = _make_torch_step(compiled_network, images, labels)
    dropout_tolerance = _DROPOUT_TOLERANCE if model.task.is_segmentation else 0
    return Benchmark(run_msjax, peers, max(_ROUNDING_TOLERANCE, dropout_tolerance))


def build_pgd_benchmark(*shape: int, **options: Unpack[_NetworkOptions]) -> Benchmark:
    """Benchmarks 10 PGD steps, and compares the final losses. msjax runs one more forward pass."""
    import torchattacks

    images, labels, network, model = _create_inputs(*shape, **options)
    predictor = networks.make_torch_predictor(network.requires_grad_(False))
    targets = torch.from_numpy(labels)
    attack = torchattacks.PGD(network, eps=4 / 255, alpha=1 / 255, steps=10, random_start=False)

    def compute_loss(adversarial_images: np.ndarray) -> float:
        logits = torch.from_numpy(predictor(adversarial_images.copy()))
        return torch.nn.functional.cross_entropy(logits, targets).item()

    return Benchmark(
        partial(
            msjax.pgd, jax.random.key(0), model, images, labels, epsilon=4 / 255, random_start=False
        ),
        {"torchattacks": lambda: attack(networks.to_tensor(images), targets).movedim(1, -1).cpu()},
        tolerance=5e-2,  # The iterates diverge wherever a gradient near 0 rounds to the other sign.
        summarize=compute_loss,
    )
