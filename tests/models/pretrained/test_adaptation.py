"""Loads and adapts weights in torchvision's format. Needs neither PyTorch nor a download."""

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import traverse_util

import msjax
from msjax.models.config import ModelConfig
from msjax.models.fusion import get_variable_shapes
from msjax.models.initialization import initialize_model
from msjax.models.pretrained.adaptation import adapt_pretrained_weights
from msjax.models.pretrained.download import load_pretrained_weights
from tests.assertions import raises_user_error
from tests.synthetic import create_model_metadata, sample_uniform

RGB = {"branches": ((0, 1, 2),), "bands": ("red", "green", "blue")}
TENSOR_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


def create_state_dict(**options):
    """Returns random weights of an RGB backbone, with torchvision's names and layouts."""
    shapes = get_variable_shapes(create_model_metadata(**RGB, **options).build_network())
    generator, state_dict = np.random.default_rng(0), {}
    for collection in ("params", "batch_stats"):
        backbone_shapes = traverse_util.flatten_dict(shapes[collection]["encoders_0"]["backbone"])
        for (*modules, variable), leaf in backbone_shapes.items():
            name = ".".join(modules).replace("_", ".") + "." + TENSOR_NAMES.get(variable, variable)
            if leaf.ndim == 4:
                array = generator.normal(0, 0.1, leaf.shape).transpose(3, 2, 0, 1)
            else:
                array = generator.uniform(0.5, 1, leaf.shape)
            state_dict[name] = np.ascontiguousarray(array, np.float32)
    return state_dict


def initialize_from_state_dict(state_dict, metadata):
    values = adapt_pretrained_weights(metadata, state_dict)
    return initialize_model(jax.random.key(0), metadata, values)


def test_first_layer_filters_are_assigned_by_band_name():
    state_dict = create_state_dict()
    rgb_model = initialize_from_state_dict(state_dict, create_model_metadata(**RGB))
    bgrn_metadata = create_model_metadata(bands=("blue", "green", "red", "nir"))
    bgrn_model = initialize_from_state_dict(state_dict, bgrn_metadata)
    first_layer = bgrn_model.variables["params"]["encoders_0"]["backbone"]["conv1"]
    # NIR (channel 3) has the filter of red (channel 2). With it zeroed, the two models are equal.
    np.testing.assert_array_equal(first_layer["kernel"][:, :, 3], first_layer["kernel"][:, :, 2])
    first_layer["kernel"] = first_layer["kernel"].at[:, :, 3].set(0)
    images = sample_uniform(2, 8, 8, 4)
    np.testing.assert_allclose(bgrn_model(images), rgb_model(images[..., 2::-1]), atol=1e-5)


def test_weights_of_another_network_are_rejected():
    state_dict = create_state_dict(backbone="resnet34", depth=None)
    with raises_user_error("layer1.2", key="model.backbone"):
        adapt_pretrained_weights(create_model_metadata(depth=None), state_dict)
    with raises_user_error("model.width", key="model.pretrained"):
        adapt_pretrained_weights(create_model_metadata(width=8), state_dict)
    state_dict["conv1.weight"] = state_dict["conv1.weight"][:, :2]
    with raises_user_error("conv1.weight", 3, key="model.pretrained"):
        adapt_pretrained_weights(create_model_metadata(), state_dict)


@pytest.mark.parametrize(
    ("options", "key", "value"),
    [
        ({"pretrained": "imagenet", "width": 8}, "model.width", 64),
        ({"pretrained": "coco", "backbone": "resnet18"}, "model.pretrained", "resnet50"),
    ],
)
def test_unavailable_named_weights_are_rejected(options, key, value, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    with raises_user_error(value, key=key):
        load_pretrained_weights(ModelConfig(**options))


@pytest.fixture(scope="module")
def resnet18_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    head = {"fc.weight": sample_uniform(5, 32), "fc.bias": sample_uniform(5)}
    safetensors.numpy.save_file(create_state_dict(depth=None) | head, path)
    return path


def test_from_torch_reads_sizes_from_the_weights(resnet18_path):
    model = msjax.from_torch(resnet18_path, architecture="resnet18", mean=-0.5, std=0.25)
    assert model.bands == RGB["bands"]
    assert model.classes == tuple("01234")
    assert model.metadata.settings.width == 4


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("architecture", "resnet34"),
        ("architecture", "deeplabv3_resnet18"),
        ("architecture", "vgg19"),
        ("mean", (0.4, np.nan, 0.4)),
        ("std", 0),
        ("scale", (255, 255)),
        ("bands", ("red", "nir")),
        ("classes", ("a", "b")),
    ],
)
def test_from_torch_rejects_invalid_argument(resnet18_path, key, value):
    arguments = {"architecture": "resnet18", "mean": 0.5, "std": 0.25, key: value}
    with raises_user_error(key=key):
        msjax.from_torch(resnet18_path, **arguments)
