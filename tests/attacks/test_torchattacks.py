"""Compares FGSM and PGD with torchattacks. The `peer` mark means that it needs that library."""

import functools

import jax
import numpy as np
import pytest

import msjax
from tests import synthetic

pytestmark = pytest.mark.peer


@pytest.fixture(scope="module")
def measure_agreement():
    """Returns a function for the fraction of equal values in both libraries' attacked images."""
    torch, torchattacks = map(pytest.importorskip, ("torch", "torchattacks"))
    from benchmarks import networks

    images, labels = 0.2 + 0.6 * synthetic.sample_uniform(4, 32, 32, 4), np.arange(4)
    network, model = networks.build_model_pair(networks.EARLY)  # An early-fusion ResNet-34.
    # In float32, rounding flips a few ReLUs, and the iterates then diverge.
    network, images = network.double(), images.astype(float)
    model = jax.tree.map(lambda leaf: np.asarray(leaf, float), model)
    # Makes the input contiguous, which `flatten` does by copying if necessary.
    network.register_forward_pre_hook(lambda _, inputs: inputs[0].flatten().view_as(inputs[0]))

    def compare_attacks(attack, reference_name, *args, **kwargs):
        reference_attack = getattr(torchattacks, reference_name)(network, *args, **kwargs)
        inputs = networks.to_tensor(images).contiguous(), torch.from_numpy(labels)
        expected = reference_attack(*inputs).movedim(1, -1).numpy()
        with jax.enable_x64():
            return np.isclose(attack(model, images, labels), expected, rtol=0, atol=1e-5).mean()

    return compare_attacks


def test_fgsm_equals_torchattacks(measure_agreement):
    assert measure_agreement(functools.partial(msjax.fgsm, epsilon=4 / 255), "FGSM", 4 / 255) == 1


@pytest.mark.parametrize(
    ("norm", "name", "epsilon"), [("linf", "PGD", 4 / 255), ("l2", "PGDL2", 0.5)]
)
def test_pgd_equals_torchattacks(measure_agreement, norm, name, epsilon):
    options = {"epsilon": epsilon, "norm": norm, "random_start": False, "keep_worst": False}
    attack = functools.partial(msjax.pgd, jax.random.key(0), **options)
    assert measure_agreement(attack, name, epsilon, epsilon / 4, 10, random_start=False) > 0.999
