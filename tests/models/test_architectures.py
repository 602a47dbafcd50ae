"""The shapes and parameter counts of the built-in networks. Nothing here is compiled."""

import jax
import pytest

import msjax
from msjax.models import registry
from msjax.models.fusion import get_variable_shapes
from msjax.models.specs import BackboneOptions
from tests.synthetic import create_model_metadata, sample_uniform


@pytest.mark.parametrize(
    ("options", "class_count", "expected"),
    [
        ({"backbone": "resnet18"}, 1000, 11_689_512),
        ({"backbone": "resnet34"}, 1000, 21_797_672),
        ({"backbone": "resnet50"}, 1000, 25_557_032),
        ({"backbone": "resnet50", "head": "deeplabv3"}, 21, 39_638_869),
    ],
)
def test_parameter_count_matches_torchvision(options, class_count, expected):
    metadata = create_model_metadata(
        ((0, 1, 2),),
        bands=("red", "green", "blue"),
        classes=tuple(map(str, range(class_count))),
        width=64,
        depth=None,
        **options,
    )
    assert msjax.Model(metadata, None).parameter_count == expected


@pytest.mark.parametrize(
    ("name", "output_stride"),
    [*((name, None) for name in registry.BACKBONES), ("resnet18", 8), ("resnet18", 16)],
)
def test_backbone_returns_nhwc_maps_at_its_declared_strides(name, output_stride):
    spec = registry.get_backbone(name)
    options = BackboneOptions(width=4, depth=1, bands=(), output_stride=output_stride, remat=False)
    maps, variables = jax.eval_shape(
        spec.build(options).init_with_output, jax.random.key(0), sample_uniform(3, 64, 96, 5)
    )
    strides = [stride for stride in spec.strides if stride <= (output_stride or stride)]
    expected_shapes = {stride: (3, 64 // stride, 96 // stride) for stride in strides}
    assert {stride: x.shape[:3] for stride, x in maps.items()} == expected_shapes
    layer_name, kernel_name = spec.input_kernel_path
    assert variables["params"][layer_name][kernel_name].shape[-2] == 5


@pytest.mark.parametrize(
    ("backbone", "head"), [("vgg19", "fcn8"), ("resnet50", "fcn8"), ("resnet34", "deeplabv3")]
)
@pytest.mark.parametrize("image_shape", [(1, 1), (33, 70)])
def test_segmentation_logits_have_the_image_shape(backbone, head, image_shape):
    metadata = create_model_metadata(((0, 1, 2), (3,)), backbone=backbone, head=head)
    model = msjax.Model(metadata, get_variable_shapes(metadata.build_network()))
    logits = jax.eval_shape(msjax.Model.__call__, model, sample_uniform(2, *image_shape, 4))
    assert logits.shape == (2, *image_shape, 3)
