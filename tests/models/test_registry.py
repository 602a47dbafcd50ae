"""A user can register a custom backbone and head that consist of plain Flax layers."""

import dataclasses
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import msjax
from msjax import config
from msjax.models import registry
from msjax.models.heads.features import upsample_bilinear
from msjax.models.initialization import initialize_model
from msjax.models.pretrained.adaptation import adapt_pretrained_weights
from msjax.models.pretrained.download import load_pretrained_weights
from msjax.models.registry import BackboneSpec, HeadSpec
from msjax.models.specs import HubWeights
from msjax.tasks.classification import Classification
from msjax.tasks.segmentation import Segmentation
from tests import synthetic
from tests.assertions import raises_user_error


class ToyBackbone(nn.Module):
    width: int
    band_names: tuple[str, ...]

    @nn.compact
    def __call__(self, images, *, train=False):
        x = nn.relu(nn.Conv(self.width, (3, 3), padding="VALID", name="stem")(images))
        y = nn.relu(nn.Conv(self.width, (3, 3), strides=2, padding="VALID", name="down")(x))
        # Its shape depends on the image size, as a transformer's position embedding does.
        return {1: x, 2: y + self.param("embedding", nn.initializers.zeros, y.shape[1:])}


class ToyHead(nn.Module):
    class_count: int

    @nn.compact
    def __call__(self, branches, *, train=False):
        maps = [
            upsample_bilinear(x, branch.image_shape) for branch in branches for x in branch.maps
        ]
        return nn.Dense(self.class_count, name="logits")(jnp.concatenate(maps, -1))


TOY_BACKBONE = BackboneSpec(
    build=lambda options: ToyBackbone(options.width, tuple(band.name for band in options.bands)),
    strides=(1, 2),
    input_kernel_path=("stem", "kernel"),
    pretrained={"toy_rgb": HubWeights("example/toy", width=4)},
)
TOY_HEAD = HeadSpec(
    tasks=frozenset({"segmentation"}),
    build_head=lambda options: ToyHead(options.class_count),
    required_strides=(1, 2),
)


@pytest.fixture(autouse=True)
def _register_toy_modules():
    with mock.patch.dict(registry.BACKBONES), mock.patch.dict(registry.HEADS):
        registry.register_backbone("toy", TOY_BACKBONE)
        registry.register_head("toy", TOY_HEAD)
        yield


def create_toy_metadata(*args, **options):
    metadata = synthetic.create_model_metadata(*args, backbone="toy", **options)
    return dataclasses.replace(metadata, shape=(8, 8))


def test_registered_backbone_trains_in_a_study(chips, tmp_path):
    options = {
        "models": "early",
        "analyses": "clean",
        "model__backbone": "toy",
        "train__epochs": 20,
    }
    for stage in ("train", "evaluate"):
        assert synthetic.run_command(chips, tmp_path, stage, **options) == 0
    (row,) = synthetic.read_csv_rows(tmp_path / "results.csv", model="early", metric="accuracy")
    assert float(row["value"]) > 0.9
    assert msjax.load(tmp_path / "models/early-seed0").metadata.architecture == "toy"


def test_each_backbone_receives_the_bands_of_its_branch():
    network = create_toy_metadata(((2, 0), (3,))).build_network()
    band_names = [encoder.backbone.band_names for encoder in network.encoders]
    assert band_names == [("blue", "red"), ("nir",)]


def test_registered_head_without_neck_receives_its_required_strides():
    metadata = create_toy_metadata(((0, 1, 2), (3,)), head="toy")
    model = initialize_model(jax.random.key(0), metadata, {})
    assert metadata.architecture == "toy_toy"
    assert model.variables["params"]["head"]["logits"]["kernel"].shape == (2 * 2 * 4, 3)
    assert model(synthetic.sample_uniform(2, 8, 8, 4)).shape == (2, 8, 8, 3)


def test_registered_classification_head_replaces_the_default():
    spec = dataclasses.replace(TOY_HEAD, tasks=frozenset({"classification"}))
    registry.register_head("toy", spec, overwrite=True)
    assert registry.get_head("toy", Classification()) is spec
    assert not registry.is_compatible("toy", "toy", Segmentation())


def test_registered_pretrained_weights_are_adapted_to_the_bands(tmp_path, monkeypatch):
    shapes = {"stem.weight": (4, 3, 3, 3), "stem.bias": (4,), "down.weight": (4, 4, 3, 3)}
    shapes |= {"down.bias": (4,), "embedding": (4, 2, 2)}
    weights = {name: synthetic.sample_uniform(*shape) for name, shape in shapes.items()}
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    download = mock.Mock(return_value=tmp_path / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)

    metadata = create_toy_metadata(((2, 3),), pretrained="toy_rgb")
    values = adapt_pretrained_weights(metadata, load_pretrained_weights(metadata.settings))

    download.assert_called_once_with("example/toy", "model.safetensors")
    blue_and_red_filters = weights["stem.weight"][:, [2, 0]].transpose(2, 3, 1, 0)
    actual = values["params", "encoders_0", "backbone", "stem", "kernel"]
    np.testing.assert_array_equal(actual, blue_and_red_filters)


@pytest.mark.parametrize(
    ("backbone", "head", "expected"),
    [
        ("resnet18", "deeplabv3", True),
        ("vgg19", "fcn8", True),
        ("vgg19", "deeplabv3", False),
        ("toy", "deeplabv3", True),
        ("toy", "fcn8", False),
        ("resnet18", "toy", False),
    ],
)
def test_compatibility_depends_on_strides_and_task(backbone, head, expected):
    assert registry.is_compatible(backbone, head, Segmentation()) == expected
    assert registry.is_compatible(backbone, head, Classification())


def test_incompatible_head_error_names_the_compatible_one():
    with raises_user_error("vgg19", "deeplabv3", "fcn8", key="model.head"):
        registry.check_compatible("vgg19", "deeplabv3", Segmentation())


@pytest.mark.parametrize("key", ["model.backbone", "model.head"])
def test_config_rejects_unregistered_name(key):
    with raises_user_error("unet", "toy", key=key):
        config.build_config({}, {key: "unet"})


def test_duplicate_name_is_rejected():
    with raises_user_error("resnet18", key="name"):
        registry.register_backbone("resnet18", TOY_BACKBONE)
