"""The CPU implementations (lowerings) of layers match XLA's operations in values and gradients."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msjax.models import layers
from msjax.runtime.cpu import chunking, convolution, fusion_barriers, im2col, stem, winograd
from tests.synthetic import compute_relative_error, create_random_model, sample_uniform


def assert_same_function(function, reference, *inputs, tolerance=2e-5):
    """Compares the outputs, and the gradients with respect to each input."""

    def compute_output_and_gradients(function, inputs):
        output, pullback = jax.vjp(function, *inputs)
        return output, *pullback(sample_uniform(*output.shape, seed=9) - 0.5)

    results = jax.jit(
        lambda inputs: [compute_output_and_gradients(f, inputs) for f in (function, reference)]
    )(inputs)
    for actual, expected in zip(*results, strict=True):
        assert actual.shape == expected.shape
        assert compute_relative_error(actual, expected) < tolerance


def assert_convolution_matches_xla(
    height, width, *, convolve=None, channel_count=3, kernel_size=3, stride=1, dilation=1
):
    assert_same_function(
        convolve or functools.partial(convolution.convolve_hwnc, stride=stride, dilation=dilation),
        functools.partial(layers.convolve_with_xla, stride=stride, dilation=dilation),
        sample_uniform(height, width, 2, channel_count) - 0.3,
        sample_uniform(kernel_size, kernel_size, channel_count, 2, seed=1) - 0.5,
    )


@pytest.mark.parametrize(
    ("height", "width", "options"),
    [
        (1, 1, {}),
        (2, 2, {"channel_count": 40}),
        (21, 20, {"channel_count": 1}),
        (3, 17, {"channel_count": 40}),
        (9, 8, {"stride": 2, "channel_count": 40}),
        (9, 8, {"stride": 2}),
        (1, 7, {"kernel_size": 1}),
        (7, 10, {"kernel_size": 1, "stride": 2}),
        (1, 5, {"kernel_size": 7}),
        (8, 13, {"dilation": 2}),
        (7, 21, {"dilation": 2}),
        (13, 5, {"dilation": 12}),
    ],
)
def test_convolution_matches_xla(height, width, options):
    assert_convolution_matches_xla(height, width, **options)


@pytest.mark.slow
@given(
    height=st.integers(1, 21),
    width=st.integers(1, 21),
    channel_count=st.sampled_from([1, 5, 40]),
    options=st.sampled_from(
        [
            {},
            {"stride": 2},
            {"kernel_size": 1},
            {"kernel_size": 1, "stride": 2},
            {"dilation": 2},
            {"dilation": 12},
        ]
    ),
)
def test_convolution_matches_xla_for_random_shapes(height, width, channel_count, options):
    assert_convolution_matches_xla(height, width, channel_count=channel_count, **options)


@pytest.mark.parametrize("tile_size", winograd.TILE_SIZES)
@pytest.mark.parametrize(
    ("height", "width", "dilation"), [(65, 2, 1), (7, 8, 1), (9, 13, 2), (16, 19, 4)]
)
def test_winograd_matches_xla(tile_size, height, width, dilation):
    assert_convolution_matches_xla(
        height,
        width,
        convolve=lambda x, kernel: winograd.convolve_hwnc(x, kernel, tile_size, dilation),
        dilation=dilation,
    )


@pytest.mark.parametrize("stride", [1, 2])
def test_im2col_matches_xla(stride):
    assert_convolution_matches_xla(
        5, 6, convolve=lambda x, kernel: im2col.convolve_hwnc(x, kernel, stride), stride=stride
    )


@pytest.mark.parametrize(("in_axes", "stride"), [((0, None), 1), ((None, 0), 1), ((0, 0), 2)])
def test_convolution_matches_xla_under_vmap(in_axes, stride):
    arrays = sample_uniform(3, 17, 9, 2, 16), sample_uniform(3, 3, 3, 16, 32) - 0.5
    inputs = [array if axis == 0 else array[0] for array, axis in zip(arrays, in_axes, strict=True)]
    function, reference = (
        jax.vmap(functools.partial(convolve, stride=stride, dilation=1), in_axes)
        for convolve in (convolution.convolve_hwnc, layers.convolve_with_xla)
    )
    assert_same_function(function, reference, *inputs)


@pytest.mark.parametrize("shape", [(2, 16, 16, 4), (1, 9, 14, 13), (2, 1, 3, 1)])
def test_stem_convolution_and_max_pool_match_xla(shape):
    x, kernel = sample_uniform(*shape), sample_uniform(7, 7, shape[-1], 3) - 0.5
    reference = functools.partial(layers.convolve_with_xla, stride=2, layout="NHWC")
    assert_same_function(stem.convolve_nhwc, reference, x, kernel)
    values_with_ties = np.round(3 * x)
    assert_same_function(
        layers.apply_max_pool,
        lambda x: nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))),
        values_with_ties,
    )


def test_conv_layer_matches_flax_in_nhwc():
    x, layer = sample_uniform(2, 5, 7, 3), layers.Conv(4, 3, stride=2, use_bias=True)
    variables = {"params": {"kernel": sample_uniform(3, 3, 3, 4) - 0.5, "bias": sample_uniform(4)}}
    assert_same_function(
        functools.partial(layer.apply, variables),
        functools.partial(nn.Conv(4, (3, 3), strides=2, padding=1).apply, variables),
        x,
    )


@pytest.mark.parametrize("batch_size", [6, 7, 8])
def test_chunk_size_need_not_divide_batch_size(batch_size):
    def apply_layer(weights, images):
        return jnp.sin(images @ weights)

    apply_in_chunks = functools.partial(chunking.map_chunks, apply_layer, max_pixels=3 * 16)
    weights, images = sample_uniform(2, 5), sample_uniform(batch_size, 4, 4, 2)
    assert_same_function(apply_in_chunks, apply_layer, weights, images)
    # Derivatives bypass the chunks, so the forward pass needs a separate check.
    actual = jax.jit(apply_in_chunks)(weights, images)
    np.testing.assert_allclose(actual, np.sin(images @ weights), atol=1e-6)


def test_add_relu_is_exact():
    x, y = (1e3 * (sample_uniform(999, seed=seed) - 0.5) ** 3 for seed in (0, 1))
    assert_same_function(
        fusion_barriers.add_relu, lambda x, y: nn.relu(x + y), x, y, tolerance=1e-30
    )


@pytest.mark.parametrize(
    ("backbone", "branches"),
    [
        ("resnet18", ((0, 1, 2, 3),)),
        pytest.param("resnet50", ((0, 1, 2), (3,)), marks=pytest.mark.slow),
    ],
)
def test_network_and_its_derivatives_match_accelerator_path(backbone, branches, monkeypatch):
    model = create_random_model(branches, backbone=backbone)
    images = sample_uniform(2, 37, 50, 4)

    def run_accelerator_path(images):
        with monkeypatch.context() as patch:
            patch.setattr(convolution, "is_cpu_backend", lambda: False)
            return model.metadata.build_network().apply(model.variables, images)

    assert_same_function(model, run_accelerator_path, images, tolerance=1e-4)
    actual, expected = jax.jit(
        lambda x: [jax.jvp(function, (x,), (x,))[1] for function in (model, run_accelerator_path)]
    )(images)
    assert compute_relative_error(actual, expected) < 1e-4
