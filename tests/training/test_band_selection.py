"""The initialization of band reduction layers, and the discretization of a band selector.

The ILFS selector (Ortiz et al. 2018) is an input layer that learns fractional band positions.
Discretization replaces it with the nearest distinct bands.
"""

import dataclasses

import jax
import numpy as np
import pytest

from msjax.models.band_reduction import BandReductionConfig
from msjax.models.initialization import initialize_model
from msjax.training import band_selection
from tests.synthetic import compute_relative_error, create_model_metadata, sample_uniform


def create_ilfs_model(positions, **options):
    metadata = create_model_metadata((tuple(range(6)),), bands="abcdef", **options)
    metadata = dataclasses.replace(
        metadata,
        scaling=dataclasses.replace(metadata.scaling, mean=tuple(np.arange(6) / 6)),
        mixing=BandReductionConfig("ilfs", len(positions)),
    )
    # The parameter `places` stores the positions, divided by the last band index.
    values = {("params", "encoders_0", "mixer", "places"): np.float32(positions) / 5}
    return initialize_model(jax.random.key(0), metadata, values)


@pytest.mark.parametrize("options", [{}, {"backbone": "vgg19", "head": "fcn8", "width": 2}])
def test_discretization_preserves_logits_at_integer_positions(options):
    selector, images = create_ilfs_model([5, 0, 3], **options), sample_uniform(2, 16, 16, 6)
    discrete = band_selection.discretize_selector(selector)
    assert discrete.bands == ("a", "d", "f")
    assert compute_relative_error(discrete(images[..., [0, 3, 5]]), selector(images)) < 1e-5


def test_principal_components_have_identity_covariance_and_leading_axis_first():
    pixels = np.random.default_rng(0).normal(size=(999, 5)) @ sample_uniform(5, 5)
    components = band_selection.compute_principal_components(pixels, 2)
    np.testing.assert_allclose(np.cov(components @ pixels.T), np.eye(2), atol=1e-9)
    leading_axis = np.linalg.svd(pixels - pixels.mean(0))[2][0]
    assert abs(leading_axis @ components[0]) == pytest.approx(np.linalg.norm(components[0]))


def test_discriminant_analysis_skips_a_noisy_copy_of_a_selected_band():
    generator, labels = np.random.default_rng(0), np.arange(400) % 4
    bands = generator.normal(size=(400, 6))
    bands[:, 1] += 5 * (labels % 2)
    bands[:, 4] += labels // 2
    bands[:, 2] = bands[:, 1] + 0.3 * generator.normal(size=400)
    gains = band_selection.compute_discriminant_gains(bands[None], labels, 2)
    assert gains.argmax(1).tolist() == [1, 4]
    assert gains[0, 2] > 0.7 * gains[0, 1]
