"""With the same weights, msjax and PyTorch give the same logits, gradients and updates."""

import dataclasses
import pickle

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import traverse_util

import msjax
from msjax.models.config import ModelConfig
from msjax.models.initialization import initialize_model
from msjax.models.pretrained.adaptation import adapt_pretrained_weights
from msjax.models.pretrained.download import load_pretrained_weights
from msjax.models.pretrained.torch_state_dict import convert_to_flax_layout, get_torch_name
from msjax.training import step
from msjax.training.config import TrainConfig
from msjax.training.optimizer import create_optimizer
from tests.assertions import raises_user_error
from tests.synthetic import compute_relative_error, create_model_metadata, sample_uniform

pytestmark = pytest.mark.peer
FULL_SIZE_RGB = {"bands": ("red", "green", "blue"), "width": 64, "depth": None}


@pytest.fixture(autouse=True)
def torch():
    """Imports PyTorch lazily, so that collecting the default tests does not."""
    pytest.importorskip("torchvision")
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


def build_torch_network(name, band_count=3, **options):
    """Returns a torchvision network whose BatchNorm layers are not the identity."""
    import torch
    import torchvision

    if "deeplab" in name:
        options["weights_backbone"] = None
    network = torchvision.models.get_model(name, weights=None, **options)
    if band_count != 3:
        backbone = getattr(network, "backbone", network)
        backbone.conv1 = torch.nn.Conv2d(band_count, 64, 7, 2, 3, bias=False)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data.uniform_(0.5, 1)
            module.running_var.uniform_(0.8, 1.5)
            module.bias.data.normal_(0, 0.2)
            module.running_mean.normal_(0, 0.1)
    return network.eval()


def run_torch_network(network, images, mean=0.5, std=0.25):
    """Returns a tensor of logits with the classes last."""
    import torch

    x = torch.tensor((images - np.float32(mean)) / np.float32(std)).permute(0, 3, 1, 2)
    output = network(x.to(next(network.parameters()).dtype))
    return (output["out"] if isinstance(output, dict) else output).movedim(1, -1)


def assert_matches_torch(actual, network, images, **standardization):
    expected = run_torch_network(network, images, **standardization).detach().numpy()
    assert compute_relative_error(actual, expected) < 1e-4


def get_state_arrays(network):
    return {name: tensor.numpy() for name, tensor in network.state_dict().items()}


def import_network(network, architecture, directory):
    path = directory / "network.safetensors"
    safetensors.numpy.save_file(get_state_arrays(network), path)
    return msjax.from_torch(path, architecture=architecture, mean=0.5, std=0.25)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("resnet18", [(2, 33, 47, 13)]),
        ("resnet34", [(3, 64, 64, 4), (1, 224, 224, 4)]),
        ("resnet50", [(2, 97, 64, 1)]),
        ("deeplabv3_resnet50", [(2, 128, 128, 4), (1, 321, 405, 4)]),
    ],
)
def test_logits_and_parameter_count_match_torch(tmp_path, name, shapes):
    network = build_torch_network(name, band_count=shapes[0][-1])
    model = import_network(network, name, tmp_path)
    assert model.parameter_count == sum(parameter.numel() for parameter in network.parameters())
    for shape in shapes:
        images = sample_uniform(*shape)
        assert_matches_torch(model(images), network, images)


@pytest.mark.parametrize("name", ["resnet18", "resnet34", "resnet50"])
def test_pretrained_logits_match_torch(torch, name):
    network, images = build_torch_network(name), sample_uniform(2, 224, 224, 3)
    weights = load_pretrained_weights(ModelConfig(backbone=name))
    network.load_state_dict({key: torch.tensor(array) for key, array in weights.items()})
    actual = msjax.pretrained(name)(images)
    assert_matches_torch(
        actual, network, images, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
    )


def compute_msjax_gradients(model, images, labels):
    """Returns the gradient of the training loss, without dropout, for each variable path."""
    network = model.metadata.build_network()
    if model.task.is_segmentation:
        network = network.clone(head=network.head.clone(dropout_rate=0))
    config = TrainConfig(label_smoothing=0)

    def compute_loss(params, variables):
        key = jax.random.key(0)
        return step.compute_loss_and_statistics(
            params, variables, images, labels, key, network, config
        )[0]

    with jax.enable_x64(images.dtype == np.float64):
        variables = jax.tree.map(lambda array: np.asarray(array, images.dtype), model.variables)
        gradients = jax.jit(jax.grad(compute_loss))(variables["params"], variables)
    return traverse_util.flatten_dict({"params": gradients})


def compute_torch_gradients(network, images, labels, dtype):
    """Returns the gradient of the training loss, without dropout, for each parameter name."""
    import torch

    network.to(dtype).train().zero_grad()
    for module in network.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    logits = run_torch_network(network, images).flatten(end_dim=-2)
    targets = torch.tensor(labels).ravel()
    torch.nn.functional.cross_entropy(logits, targets, ignore_index=-1).backward()
    return {
        name.removeprefix("backbone."): parameter.grad.numpy().copy()
        for name, parameter in network.named_parameters()
    }


@pytest.mark.parametrize("name", ["resnet18", "resnet34", "deeplabv3_resnet50"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_training_gradient_matches_torch(torch, tmp_path, name, dtype):
    network = build_torch_network(name, band_count=4, num_classes=5)
    model = import_network(network, name, tmp_path)
    images = sample_uniform(4, 64, 64, 4).astype(dtype)
    labels = np.random.default_rng(0).integers(-1, 5, (4, *model.task.get_label_shape((64, 64))))
    gradients = compute_msjax_gradients(model, images, labels)

    def flatten_torch_gradients(torch_dtype):
        by_name = compute_torch_gradients(network, images, labels, torch_dtype)
        arrays = (
            convert_to_flax_layout(
                by_name[get_torch_name(path, model.metadata.head_spec)], gradient.shape
            )
            for path, gradient in gradients.items()
        )
        return np.concatenate([array.ravel() for array in arrays])

    actual = np.concatenate([np.ravel(gradient) for gradient in gradients.values()])
    torch_float32, exact = map(flatten_torch_gradients, (torch.float32, torch.float64))
    error, torch_error = (
        np.linalg.norm(gradient - exact) / np.linalg.norm(exact)
        for gradient in (actual, torch_float32)
    )
    # In float32, a ReLU whose input rounds to the other side of 0 moves the gradient by about 1%.
    # PyTorch's float32 gradient has a similar error, so only float64 allows a tight tolerance.
    assert error < (1e-6 if dtype == "float64" else max(1e-4, 5 * torch_error))


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_optimizer_with_weight_decay_matches_torch(torch, name):
    optimizer = create_optimizer(TrainConfig(optimizer=name, weight_decay=0.1))
    params = {"kernel": sample_uniform(5)}
    state = optimizer.init(params)
    tensor = torch.tensor(params["kernel"])
    if name == "sgd":
        torch_optimizer = torch.optim.SGD([tensor], lr=0.1, momentum=0.9, weight_decay=0.1)
    else:
        torch_optimizer = torch.optim.Adam([tensor], lr=0.1, weight_decay=0.1)
    for gradient in sample_uniform(6, 5, seed=1) - 0.5:
        tensor.grad = torch.tensor(gradient)
        torch_optimizer.step()
        update, state = optimizer.update({"kernel": gradient}, state, params)
        params = {"kernel": params["kernel"] + 0.1 * update["kernel"]}
    np.testing.assert_allclose(params["kernel"], tensor.numpy(), atol=1e-5)


@pytest.fixture
def checkpoint_directory(torch, tmp_path, monkeypatch):
    """An empty `torch.hub` cache, with downloads disabled."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", None)
    directory = tmp_path / "hub" / "checkpoints"
    directory.mkdir(parents=True)
    return directory


def initialize_pretrained_model(branches, **options):
    metadata = create_model_metadata(branches, **FULL_SIZE_RGB, **options)
    values = adapt_pretrained_weights(metadata, load_pretrained_weights(metadata.settings))
    return initialize_model(jax.random.key(0), metadata, values)


def test_late_fusion_from_coco_weights_equals_rgb_network(torch, checkpoint_directory):
    network = build_torch_network("deeplabv3_resnet50", num_classes=3, aux_loss=True)
    torch.save(network.state_dict(), checkpoint_directory / "deeplabv3_resnet50_coco-cd0a2569.pth")
    model = initialize_pretrained_model(
        ((0, 1, 2), (0, 1, 2)), backbone="resnet50", head="deeplabv3", pretrained="coco"
    )
    logit_layer = get_state_arrays(network.classifier[4])
    model.variables["params"]["head"]["logits"].update(
        kernel=logit_layer["weight"].transpose(2, 3, 1, 0), bias=logit_layer["bias"]
    )
    images = sample_uniform(1, 120, 120, 3)
    assert_matches_torch(model(images), network, images)


def test_vgg19_weights_initialize_fcn8_through_fc7(torch, checkpoint_directory):
    network, images = build_torch_network("vgg19"), sample_uniform(1, 224, 224, 3)
    torch.save(network.state_dict(), checkpoint_directory / "vgg19-dcbb9e9d.pth")
    model = initialize_pretrained_model(
        ((0, 1, 2),), backbone="vgg19", head="fcn8", pretrained="imagenet"
    )
    fc6 = model.factorize(3).encoders[0](images).maps[-1][:, 3, 3]
    head = model.variables["params"]["head"]
    fc7 = np.maximum(fc6 + head["fc6"]["bias"], 0) @ head["fc7"]["kernel"] + head["fc7"]["bias"]
    network.classifier = network.classifier[:4]
    assert_matches_torch(fc7, network, images)


def test_training_checkpoint_loads_and_pickled_module_is_rejected(torch, tmp_path):
    network = build_torch_network("resnet18")
    options = {"architecture": "resnet18", "mean": 0.5, "std": 0.25}
    state_dict = {f"module.{name}": tensor for name, tensor in network.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": state_dict}, tmp_path / "epoch3.ckpt")
    actual = msjax.from_torch(tmp_path / "epoch3.ckpt", **options)
    expected = import_network(network, "resnet18", tmp_path)
    np.testing.assert_equal(*jax.device_get((actual.variables, expected.variables)))
    settings = actual.metadata.settings  # `pretrained` is the file name, which differs.
    assert actual.metadata == dataclasses.replace(expected.metadata, settings=settings)

    torch.save(network, tmp_path / "module.pth")
    with raises_user_error(path=tmp_path / "module.pth") as caught:
        msjax.from_torch(tmp_path / "module.pth", **options)
    assert isinstance(caught.value.__cause__, pickle.UnpicklingError)
