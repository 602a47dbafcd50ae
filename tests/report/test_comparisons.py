"""Error rates and power of the significance tests, in simulated studies.

`pytest -s` prints the measured rates. Class counts [M, S, U, 3, K] are the true positives, support
and predicted positives of M models, S seeds, U scenes and K classes.
"""

import dataclasses
import tarfile

import numpy as np
import pytest

from msjax.analysis import scoring
from msjax.analysis.conditions import Condition
from msjax.report import comparisons
from msjax.report.sections.band_selection import BandSelectionSection
from msjax.report.sections.clean import CleanSection
from msjax.study.analyses.band_selection import LEARNED
from msjax.study.results import StudyScores
from msjax.study.scores import MetricKey
from msjax.study.selected_bands import SelectedBands
from msjax.study.workdir import Workdir
from tests import simulation
from tests.compatibility.archive import ARCHIVE_PATH

TRIAL_COUNTS = [100, pytest.param(1000, marks=pytest.mark.slow)]
POPULATION = simulation.Population("normal", size_sigma=0.5)


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manifest")
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extract("./classifier/config.json", directory, filter="data")
    return Workdir(directory / "classifier").read_manifest()


def add_scores(scores, key, class_counts):
    scores.scores[key] = dict(enumerate(map(scoring.compute_accuracy, class_counts)))


def create_scores(manifest, class_counts):
    """Returns scores with the class counts [M, S, U, 3, K], and the key of each model."""
    scores = StudyScores(manifest, confusion_matrices=dict.fromkeys("abcde"[: len(class_counts)]))
    keys = {model: scores.get_clean_key(model) for model in scores.models}
    for key, model_counts in zip(keys.values(), class_counts, strict=True):
        add_scores(scores, key, model_counts)
    return scores, keys


@pytest.mark.parametrize("trial_count", TRIAL_COUNTS)
@pytest.mark.parametrize(
    ("scene_count", "seed_count", "seed_sigma"), [(3, 3, 0.1), (5, 3, 0), (8, 5, 0.1), (30, 2, 0.4)]
)
def test_false_positive_rate_for_equal_models(
    manifest, scene_count, seed_count, seed_sigma, trial_count
):
    generator, outcomes = np.random.default_rng(0), []
    for _ in range(trial_count):
        class_counts = POPULATION.draw_models(
            generator, scene_count, seed_count, [0] * 5, seed_sigma
        )
        scores, keys = create_scores(manifest, class_counts)
        difference = scores.estimate_difference(keys["a"], keys["b"])
        pairs = comparisons.compare_all_pairs(scores, keys)
        outcomes.append(
            [not difference.low <= 0 <= difference.high, any(p.is_significant for p in pairs)]
        )
    pair_rate, family_rate = np.mean(outcomes, 0)
    print(scene_count, seed_count, f"two models {pair_rate:.3f}, five models {family_rate:.3f}")
    assert pair_rate <= 0.07
    assert family_rate <= 0.05


@pytest.mark.parametrize("trial_count", [300, pytest.param(2000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("scene_count", [3, 5, 30])
def test_difference_interval_coverage_with_one_seed(manifest, scene_count, trial_count):
    generator, differences = np.random.default_rng(0), []
    for _ in range(trial_count):
        class_counts = POPULATION.draw_models(generator, scene_count, 1, [0, 0], 0)
        scores, keys = create_scores(manifest, class_counts)
        differences.append(scores.estimate_difference(*keys.values()))
    coverage, _ = simulation.measure_coverage(differences, 0)
    print(scene_count, f"{1 - coverage:.3f}")
    assert 0.93 <= coverage < 0.995


@pytest.mark.parametrize("trial_count", TRIAL_COUNTS)
@pytest.mark.parametrize(
    ("scene_count", "seed_count", "model_count", "min_power"),
    [(5, 3, 2, 0.4), (30, 3, 2, 0.9), (30, 3, 5, 0.4), (30, 5, 5, 0.9)],
)
def test_a_better_model_is_detected(
    manifest, scene_count, seed_count, model_count, min_power, trial_count
):
    """A logit offset of 0.7 adds about 10 accuracy points; seeds vary by 1.6 points (std)."""
    generator, detections = np.random.default_rng(0), []
    offsets = [0.7] + [0] * (model_count - 1)
    for _ in range(trial_count):
        class_counts = POPULATION.draw_models(generator, scene_count, seed_count, offsets)
        pairs = comparisons.compare_all_pairs(*create_scores(manifest, class_counts))
        detections.append(any(p.is_significant and p[:2] == ("a", "b") for p in pairs))
    print(scene_count, seed_count, model_count, f"power {np.mean(detections):.3f}")
    assert np.mean(detections) >= min_power


@pytest.mark.parametrize("trial_count", TRIAL_COUNTS)
@pytest.mark.parametrize("seed_count", [1, 3])
def test_false_positive_rate_for_the_largest_of_five_equal_scores(
    manifest, seed_count, trial_count
):
    generator, false_positives = np.random.default_rng(0), []
    keys = {name: MetricKey("a", "perceptual", Condition(name), "drop") for name in "vwxyz"}
    for _ in range(trial_count):
        scores = StudyScores(manifest)
        class_counts = POPULATION.draw_models(generator, 8, seed_count, [0] * 5, 0)
        for key, group_counts in zip(keys.values(), class_counts, strict=True):
            add_scores(scores, key, group_counts)
        false_positives.append(not comparisons.find_tied_with_largest(scores, keys))
    print(seed_count, f"{np.mean(false_positives):.3f}")
    assert np.mean(false_positives) <= 0.05


@pytest.mark.parametrize(
    ("scene_count", "seed_count", "is_conclusive"), [(30, 5, True), (30, 1, False), (2, 5, False)]
)
def test_significance_requires_several_seeds_and_scenes(
    manifest, scene_count, seed_count, is_conclusive
):
    class_counts = POPULATION.draw_models(np.random.default_rng(0), scene_count, seed_count, [0, 3])
    summary = CleanSection(create_scores(manifest, class_counts)[0]).summarize_results()
    assert [pair.is_significant for pair in summary.comparisons] == [is_conclusive]
    assert ("inconclusive" in summary.text) != is_conclusive
    assert "nan" not in summary.text


def simulate_selection(manifest, generator, example_count, accuracies, seed_count=3):
    """Returns simulated band-selection scores. `accuracies` is keyed by (method, band count)."""
    data = dataclasses.replace(manifest.data, examples={"val": example_count})
    scores = StudyScores(dataclasses.replace(manifest, data=data), confusion_matrices={"all": None})
    difficulty = generator.random(example_count)
    scene_ids = np.arange(example_count) % 256  # At most 256 independent scenes.
    for (method, count), accuracy in accuracies.items():
        # 90% of examples have the same difficulty for all models, so their errors are correlated.
        noise = generator.random((2, seed_count, example_count))
        correct = np.where(noise[0] < 0.1, noise[1], difficulty) < accuracy
        support = np.bincount(scene_ids)
        correct_counts = [np.bincount(scene_ids, seed_correct) for seed_correct in correct]
        class_counts = [
            np.stack([counts, support, support], 1)[..., None] for counts in correct_counts
        ]
        condition = Condition("", method, count)
        for metric in ("accuracy", "val_accuracy"):
            add_scores(scores, MetricKey("all", "selection", condition, metric), class_counts)
        arrays = {"bands": np.array([f"band{band}" for band in range(count)])}
        scores.selected_bands["all", condition] = SelectedBands(
            dict.fromkeys(range(seed_count), arrays)
        )
    scores.scores[scores.get_clean_key("all")] = scores.scores[
        MetricKey("all", "selection", Condition("", "all", 13), "accuracy")
    ]
    return scores


def get_accuracies(*learned):
    """Returns the accuracy of all 13 bands, and the `learned` accuracies for k = 1, 2, ..."""
    return {("all", 13): 0.95} | {(LEARNED, k): score for k, score in enumerate(learned, 1)}


@pytest.mark.parametrize("trial_count", [20, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("example_count", [6, 15, 40, 400, 3000])
@pytest.mark.parametrize("seed_count", [1, 3])
def test_recommended_k_is_within_the_tolerance(manifest, example_count, seed_count, trial_count):
    generator = np.random.default_rng(0)
    accuracies = get_accuracies(0.8, 0.92, 0.929, 0.929, 0.95, 0.95, 0.95)
    recommended = [
        simulate_selection(
            manifest, generator, example_count, accuracies, seed_count
        ).minimal_band_subset
        for _ in range(trial_count)
    ]
    # Only k >= 5 is truly within the default tolerance, 0.02, of the accuracy of all bands.
    error_rate = np.mean([subset is not None and subset.level < 5 for subset in recommended])
    recommendation_rate = np.mean([subset is not None for subset in recommended])
    print(
        example_count, seed_count, f"recommended {recommendation_rate:.3f}, wrong {error_rate:.3f}"
    )
    assert error_rate <= 0.05
    if example_count <= 40:
        assert recommendation_rate <= 0.02
    if example_count >= 3000:
        assert recommendation_rate >= 0.9


def test_selection_summary_names_a_matching_control_or_is_inconclusive(manifest):
    accuracies = get_accuracies(0.5, 0.95) | {("even", 2): 0.96, ("random", 2): 0.6}
    generator = np.random.default_rng(0)
    scores = simulate_selection(manifest, generator, 5000, accuracies)
    summary = BandSelectionSection(scores).summarize_results()
    assert summary.subjects == ("band0", "band1")
    pairs = {pair.second: pair for pair in summary.comparisons}
    assert pairs["even"].difference <= 0
    assert pairs["random"].is_significant
    assert all(name in summary.text for name in ("band0", "band1", "even", "random"))
    scores = simulate_selection(manifest, generator, 20, accuracies)
    summary = BandSelectionSection(scores).summarize_results()
    assert not summary.subjects
    assert "band0" not in summary.text
