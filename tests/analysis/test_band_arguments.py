"""Every public attack and analysis accepts band names wherever it accepts channel indices."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import msjax
from msjax.core.band_names import resolve_band_names
from tests import synthetic
from tests.assertions import raises_user_error

KEY = jax.random.key(0)
IMAGES = 0.4 + 0.2 * synthetic.sample_uniform(6, 4, 4, 3)
LABELS = IMAGES.argmax(-1)


class IdentityPredictor:
    """A segmentation model whose logits are its input. Equal instances share compiled programs."""

    def __init__(self, bands):
        if bands:
            self.bands = bands

    def __call__(self, images):
        return images

    def __eq__(self, other):
        return isinstance(other, IdentityPredictor)

    def __hash__(self):
        return 0


def create_sentinel2_predictor():
    """Returns an `IdentityPredictor` with the `.bands` of a real model."""
    names = ("B03", "B04", "B08")
    metadata = synthetic.create_model_metadata(((0, 1, 2),), bands=names)
    metadata = dataclasses.replace(metadata, bands=resolve_band_names(names, "sentinel2"))
    return IdentityPredictor(msjax.Model(metadata, None).bands)


SENTINEL2_MODEL = create_sentinel2_predictor()


def run_fgsm(predict, bands):
    return msjax.fgsm(predict, IMAGES, LABELS, epsilon=0.1, bands=bands)


def run_pgd(predict, bands):
    return msjax.pgd(KEY, predict, IMAGES, LABELS, epsilon=0.1, bands=bands)


def run_worst_case(predict, bands):
    return msjax.worst_case(KEY, predict, IMAGES, LABELS, epsilon=0.1, bands=bands)


def run_hide_class(predict, bands):
    return msjax.hide_class(predict, IMAGES, 2, epsilon=0.1, bands=bands)


def run_attack_scores(predict, bands):
    result = msjax.attack_scores(
        KEY, predict, (IMAGES, LABELS), epsilons=[0.1], attacks=["fgsm"], bands=bands, checks=False
    )
    return result.scores["fgsm"]


def run_perceptual_score(predict, bands):
    return msjax.perceptual_score(KEY, predict, (IMAGES, LABELS), groups={"a": bands})["a"].drop


def run_shapley_values(predict, bands):
    return msjax.shapley_values(KEY, predict, (IMAGES, LABELS), groups={"a": bands})["a"].value


# The `UserError.key` (the argument name) with which each function reports an invalid band.
ERROR_KEYS = {
    run_fgsm: "bands",
    run_pgd: "bands",
    run_worst_case: "bands",
    run_hide_class: "bands",
    run_attack_scores: "bands",
    run_perceptual_score: "groups['a']",
    run_shapley_values: "groups['a']",
}


@pytest.mark.parametrize("run", ERROR_KEYS)
def test_band_names_and_masks_equal_indices(run):
    expected = run(SENTINEL2_MODEL, (0, 2))
    assert not np.array_equal(run(SENTINEL2_MODEL, (0, 1)), expected)
    for bands in (("B03", "B08"), ["green", "NIR"], ("b8", 0), (True, False, True)):
        np.testing.assert_array_equal(run(SENTINEL2_MODEL, bands), expected)


@pytest.mark.parametrize(("run", "key"), ERROR_KEYS.items())
def test_unknown_band_name_is_rejected(run, key):
    with raises_user_error("B12", "B08", key=key):
        run(SENTINEL2_MODEL, ("B12",))


@pytest.mark.parametrize(("run", "key"), ERROR_KEYS.items())
def test_band_name_is_rejected_if_model_has_no_bands(run, key):
    with raises_user_error("B08", key=key):
        run(IdentityPredictor(None), ("B08",))


@pytest.mark.parametrize("convert", [list, np.array, jnp.array])
def test_boolean_mask_selects_channels(convert):
    attacked = run_fgsm(SENTINEL2_MODEL, convert([False, False, True]))
    assert (attacked != IMAGES).any((0, 1, 2)).tolist() == [False, False, True]
    with raises_user_error(key="bands"):
        run_fgsm(SENTINEL2_MODEL, convert([False, True]))
