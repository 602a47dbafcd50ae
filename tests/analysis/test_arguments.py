"""The arguments that all public analyses share."""

import jax
import numpy as np
import pytest

import msjax
from msjax.data.arrays import ArrayDataset
from tests import synthetic
from tests.assertions import raises_user_error

KEY, GROUPS = jax.random.key(0), {"first": (0,), "rest": (1, 2)}
IMAGES = synthetic.sample_uniform(24, 2, 2, 3)
LABELS = IMAGES[:, 0, 0, :2].argmax(-1)


def get_first_pixel(images):
    return images[:, 0, 0]


def run_evaluate(predict, data, **options):
    return msjax.evaluate(predict, data, **options).accuracy


def run_perceptual_score(predict, data, **options):
    return msjax.perceptual_score(KEY, predict, data, groups=GROUPS, **options)["first"].drop


def run_shapley_values(predict, data, **options):
    return msjax.shapley_values(KEY, predict, data, groups=GROUPS, **options)["first"].value


def run_attack_scores(predict, data, **options):
    result = msjax.attack_scores(
        KEY, predict, data, epsilons=[0.05], attacks=["fgsm"], checks=False, **options
    )
    return result.scores["fgsm"][0]


for_all_analyses = pytest.mark.parametrize(
    "analyze", [run_evaluate, run_perceptual_score, run_shapley_values, run_attack_scores]
)


@for_all_analyses
def test_scenes_change_only_the_interval(analyze):
    arguments = get_first_pixel, (IMAGES, LABELS)
    # Four scenes of six examples, grouped by channel 2 so that their accuracies differ.
    scenes = np.argsort(np.argsort(IMAGES[:, 0, 0, 2])) // 6
    independent, by_index = analyze(*arguments), analyze(*arguments, scenes=scenes)
    by_name = analyze(*arguments, scenes=[f"scene {scene}" for scene in scenes])
    two_scenes = analyze(*arguments, scenes=scenes // 2)
    assert [by_index, by_name, two_scenes] == pytest.approx([independent] * 3)
    assert by_name.interval == by_index.interval
    assert np.ptp(by_index.interval) > np.ptp(independent.interval)
    assert np.isnan(two_scenes.interval).all()


@for_all_analyses
@pytest.mark.parametrize(
    ("data", "options", "key"),
    [
        (IMAGES, {}, "data"),
        ((IMAGES,), {}, "data"),
        ("chips", {}, "data"),
        ({"images": IMAGES, "labels": LABELS}, {}, "data"),
        ((255 * IMAGES, LABELS), {}, "images"),
        (ArrayDataset(255 * IMAGES, LABELS), {}, "images"),
        ((IMAGES, LABELS), {"batch_size": 0}, "batch_size"),
        *(
            ((IMAGES, LABELS), {"scenes": scenes}, "scenes")
            for scenes in ([0] * 23, "a" * 24, [np.nan] * 24, [None] * 24, [1, "1"] * 12)
        ),
        *(
            ((IMAGES, LABELS), {"unscored": unscored}, "unscored")
            for unscored in (["water"], [3], [-1], [0.5], [0, 1, 2])
        ),
    ],
)
def test_error_names_the_invalid_argument(analyze, data, options, key):
    with raises_user_error(key=key):
        analyze(get_first_pixel, data, **options)


def test_unscored_accepts_names_indices_or_a_mask():
    """`unscored` selects the classes that mean IoU excludes."""

    def predict_identity(images):
        return images

    predict_identity.classes = ("crop", "forest", "water")
    data = IMAGES, IMAGES[..., :2].argmax(-1)
    expected = msjax.evaluate(predict_identity, data).iou[:2].mean()
    for unscored in (["water"], "water", [2], {2}, np.array([False, False, True])):
        actual = msjax.evaluate(predict_identity, data, unscored=unscored).miou
        assert actual == pytest.approx(expected)
    with raises_user_error("lake", key="unscored"):
        msjax.evaluate(predict_identity, data, unscored=["lake"])
