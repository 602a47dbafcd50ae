"""Inference in microbatches and with cached kernels matches a single pass of XLA's operations."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import msjax
from msjax.runtime import inference
from msjax.runtime.cpu import convolution, kernel_cache, matmul_backend, parallel_dispatch
from msjax.runtime.tracing import call_jitted
from tests.assertions import raises_user_error
from tests.synthetic import compute_relative_error, create_random_model, sample_uniform

KEY = jax.random.key(0)
IMAGES = sample_uniform(6, 16, 16, 4)


@pytest.fixture(autouse=True)
def _use_microbatches_of_three_and_empty_cache(monkeypatch):
    monkeypatch.setattr(parallel_dispatch, "MIN_MICROBATCH_PIXELS", 1)
    monkeypatch.setattr(parallel_dispatch, "MAX_MICROBATCH_PIXELS", 3 * 16 * 16)
    inference.clear_inference_cache()


@jax.jit
def compute_reference_logits(model, images):
    """Runs the GPU and TPU code path on the full batch."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convolution, "is_cpu_backend", lambda: False)
        return model.metadata.build_network().apply(model.variables, images)


def assert_matches_reference(logits, model, images):
    assert compute_relative_error(logits, compute_reference_logits(model, images)) < 1e-4


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"branches": ((0, 1, 2), (3,))}, (11, 16, 16, 4)),
        ({"head": "deeplabv3"}, (2, 104, 20, 4)),
        ({"head": "fcn8", "backbone": "vgg19"}, (3, 33, 20, 4)),
    ],
)
def test_logits_match_reference(options, shape):
    model, images = create_random_model(**options), sample_uniform(*shape)
    # Some layers are initialized to 0, which would hide a wrong kernel position.
    model = jax.tree.map(
        lambda array: jax.device_put(np.asarray(array) + sample_uniform(*array.shape) / 50), model
    )
    assert_matches_reference(model(images), model, images)
    assert kernel_cache.get_cache_bytes() > 0


@pytest.mark.parametrize("use_eigen", [False, True])
def test_both_matmul_backends_work_inside_and_outside_jit(use_eigen, monkeypatch):
    monkeypatch.setattr(matmul_backend, "IS_EIGEN_FASTER", use_eigen)
    model = create_random_model()
    assert_matches_reference(model(IMAGES), model, IMAGES)
    assert_matches_reference(call_jitted(model, IMAGES), model, IMAGES)


def test_large_host_array_is_transferred_in_blocks(monkeypatch):
    block_sizes, run_inference = [], inference.run_inference

    def record_block_size(predictor, images):
        block_sizes.append(len(images))
        return run_inference(predictor, images)

    monkeypatch.setattr(inference, "run_inference", record_block_size)
    monkeypatch.setattr(inference, "MAX_TRANSFER_BYTES", IMAGES.nbytes - 1)
    model = create_random_model()
    assert_matches_reference(model(IMAGES), model, IMAGES)
    assert block_sizes == [3, 3]


def test_microbatches_alternate_threads_unless_jax_config_is_thread_local():
    predictor, images = create_random_model().factorize(4), sample_uniform(9, 16, 16, 4)

    def is_main_thread(_, images):
        return np.full(len(images), threading.current_thread() is threading.main_thread())

    actual = inference.map_over_examples(is_main_thread, predictor, images)
    np.testing.assert_array_equal(actual, np.repeat([True, False, True], 3))
    with jax.default_matmul_precision("highest"):
        assert inference.map_over_examples(is_main_thread, predictor, images).all()


def test_attack_in_microbatches_matches_full_batch():
    model, images, labels = create_random_model(), sample_uniform(11, 16, 16, 4), np.arange(11) % 3

    def run_attack(model):
        return msjax.pgd(KEY, model, images, labels, epsilon=0.05, steps=4, adaptive=True)

    # A gradient near 0 can round to the other sign.
    assert np.mean(np.abs(run_attack(model) - jax.jit(run_attack)(model)) > 1e-6) < 0.01


def test_custom_head_receives_full_batch():
    head = jax.tree_util.Partial(lambda features: features[0] - features[0].mean(0))
    predictor = create_random_model().factorize(4).replace(head=head)
    actual = inference.map_over_examples(call_jitted, predictor, IMAGES)
    np.testing.assert_array_equal(actual, call_jitted(predictor, IMAGES))


def test_attack_rejects_example_ids_of_wrong_length():
    labels = np.zeros(len(IMAGES), int)
    with raises_user_error(9, key="ids"):
        msjax.pgd(KEY, create_random_model(), IMAGES, labels, epsilon=0.1, ids=np.arange(9))


def test_microbatches_run_after_executor_shutdown_and_under_transfer_guard(monkeypatch):
    model, images = create_random_model(), jax.device_put(IMAGES)
    expected = model(images)
    executor = ThreadPoolExecutor()
    executor.shutdown()
    monkeypatch.setattr(parallel_dispatch, "get_executor", lambda: executor)
    with jax.transfer_guard("disallow"):
        actual = model(images)
    np.testing.assert_array_equal(actual, expected)


def test_model_with_other_weights_does_not_recompile(caplog):
    images = sample_uniform(12, 16, 16, 4)
    first, second = (create_random_model(seed=seed, width=5) for seed in range(2))
    with jax.log_compiles():
        first(images)
        assert "Compiling" in caplog.text
        caplog.clear()
        second(images)
    assert "Compiling" not in caplog.text


def test_cached_kernels_are_evicted_with_their_weights():
    for seed in range(3):
        model = create_random_model(seed=seed)
        assert_matches_reference(model(IMAGES), model, IMAGES)
        assert kernel_cache.get_cache_bytes() > 0
        del model
        gc.collect()
        assert kernel_cache.get_cache_bytes() == 0


def test_forward_pass_reuses_kernels_cached_by_evaluate(monkeypatch):
    model, add_cached_kernels = create_random_model(), kernel_cache.add_cached_kernels
    msjax.evaluate(model, (IMAGES, np.zeros(len(IMAGES), int)))
    cache_bytes = kernel_cache.get_cache_bytes()

    def add_zero_kernels(encoder, variables, *args, **kwargs):
        extended = add_cached_kernels(encoder, variables, *args, **kwargs)
        return jax.tree.map(np.zeros_like, extended) | variables

    # Zeroed cache entries change the logits only if the forward pass reads them.
    monkeypatch.setattr(kernel_cache, "add_cached_kernels", add_zero_kernels)
    assert compute_relative_error(model(IMAGES), compute_reference_logits(model, IMAGES)) > 1e-2
    assert kernel_cache.get_cache_bytes() == cache_bytes > 0


@pytest.mark.parametrize("convert_array", [jax.device_put, np.array], ids=["jax", "numpy"])
def test_modified_weights_do_not_use_stale_kernels(convert_array):
    model = jax.tree.map(convert_array, create_random_model())
    original_logits = np.asarray(model(IMAGES))
    model.variables["params"]["encoders_0"]["backbone"]["layer1_0"]["conv1"]["kernel"] *= -1
    assert_matches_reference(model(IMAGES), model, IMAGES)
    assert compute_relative_error(model(IMAGES), original_logits) > 1e-2


@pytest.mark.parametrize("use_eigen", [False, True])
def test_full_cache_adds_nothing_and_gives_identical_logits(use_eigen, monkeypatch):
    monkeypatch.setattr(matmul_backend, "IS_EIGEN_FASTER", use_eigen)
    first, second = create_random_model(), create_random_model()
    expected = first(IMAGES)
    cache_bytes = kernel_cache.get_cache_bytes()
    monkeypatch.setattr(kernel_cache, "MAX_CACHE_BYTES", 1.5 * cache_bytes)
    np.testing.assert_array_equal(second(IMAGES), expected)
    assert kernel_cache.get_cache_bytes() == cache_bytes > 0


def test_nothing_is_cached_during_jax_tracing():
    model = create_random_model()
    jax.eval_shape(lambda: model(IMAGES))
    assert kernel_cache.get_cache_bytes() == 0
