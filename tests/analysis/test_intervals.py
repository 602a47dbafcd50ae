"""Confidence intervals against SciPy's, and their coverage in simulations.

Class counts [U, 3, K] are the true positives, support and predicted positives of K classes in U
scenes. `pytest -s` prints the measured coverage and width.
"""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from msjax.analysis import scoring, statistics
from msjax.analysis.evaluation import Evaluation
from msjax.analysis.intervals import PROPORTION_RANGE, estimate_difference, estimate_mean
from msjax.tasks import metrics
from msjax.tasks.factory import create_task
from tests import simulation

TRIAL_COUNTS = [120, pytest.param(1000, marks=pytest.mark.slow)]


def evaluate_counts(class_counts):
    return Evaluation(None, class_counts)


def create_counts(correct, support=1):
    """Returns class counts [U, 3, 2] in which every label is class 0."""
    correct = np.asarray(correct, int)
    support = np.broadcast_to(support, correct.shape)
    rows = [[correct, 0 * correct], [support, 0 * correct], [correct, support - correct]]
    return np.moveaxis(np.array(rows), -1, 0)


@pytest.mark.parametrize("count", [12, 30])
def test_accuracy_of_independent_examples_has_the_exact_binomial_interval(count):
    for correct_count in range(count + 1):
        actual = evaluate_counts(create_counts(np.arange(count) < correct_count)).accuracy
        expected = scipy.stats.binomtest(correct_count, count).proportion_ci()
        assert actual.interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("scene_count", "trial_count"),
    [
        (5, 120),
        (30, 120),
        *(pytest.param(count, 1000, marks=pytest.mark.slow) for count in (3, 5, 8, 30)),
    ],
)
def test_coverage_and_width_when_accuracy_varies_between_scenes(scene_count, trial_count):
    generator = np.random.default_rng(scene_count)
    tolerance = 0.05 if trial_count < 1000 else 0  # Two Monte Carlo standard errors.
    coverages = []
    for population in simulation.POPULATIONS:
        trials = population.sample_scene_counts(generator, (trial_count, scene_count))
        scene_scores = metrics.compute_accuracy(trials)
        student_width = np.mean(2 * scipy.stats.sem(scene_scores, 1)) * scipy.stats.t.ppf(
            0.975, scene_count - 1
        )
        for metric, true_value in population.true_scores.items():
            estimates = [getattr(evaluate_counts(class_counts), metric) for class_counts in trials]
            coverage, width = simulation.measure_coverage(estimates, true_value)
            print(scene_count, population, metric, f"{coverage:.3f} {width / student_width:.2f}")
            coverages.append(coverage)
            if metric == "accuracy" and population.effect != "none":
                assert width < (1.8 if population.size_sigma else 1.35) * student_width
    assert min(coverages) >= 0.9 - tolerance
    assert np.mean(coverages) >= 0.93


@pytest.mark.parametrize("trial_count", TRIAL_COUNTS)
@pytest.mark.parametrize("example_count", [12, 30])
def test_coverage_with_few_examples_and_accuracy_near_one(example_count, trial_count):
    generator = np.random.default_rng(example_count)
    for accuracy in (0.85, 0.92, 0.95, 0.98, 0.995):
        support = generator.multinomial(1, [1 / 3] * 3, (trial_count, example_count))
        results = list(
            map(evaluate_counts, simulation.sample_class_counts(generator, support, accuracy))
        )
        # With balanced classes and errors, each class has an IoU of accuracy / (2 - accuracy).
        for metric, true_value in {"accuracy": accuracy, "miou": accuracy / (2 - accuracy)}.items():
            estimates = [getattr(result, metric) for result in results]
            coverage, _ = simulation.measure_coverage(estimates, true_value)
            print(example_count, accuracy, metric, f"{coverage:.3f}")
            assert coverage >= 0.9


@pytest.mark.parametrize("trial_count", TRIAL_COUNTS)
@pytest.mark.parametrize("scene_count", [5, 30])
def test_coverage_with_a_class_in_one_scene(scene_count, trial_count):
    generator = np.random.default_rng(0)
    support = np.tile([150, 75, 0], (20_000, scene_count, 1))
    support[:, 0, 2] = 200
    trials = simulation.sample_class_counts(generator, support, generator.beta(4, 1, support.shape))
    # Class 2 is neither labeled nor predicted outside scene 0.
    trials[:, 1:, metrics.PREDICTED_POSITIVE, 2] = 0
    total = trials.sum((0, 1))
    for name, compute, true_value in [
        ("recall", lambda counts: scoring.compute_class_accuracy(counts)[2], 0.8),
        ("iou", lambda counts: scoring.compute_iou(counts)[2], metrics.compute_iou(total)[2]),
        ("miou", scoring.compute_miou, metrics.compute_miou(total)),
    ]:
        metric_range = scoring.get_score_range(create_task(is_segmentation=name != "recall"))
        estimates = [
            estimate_mean(compute(counts), metric_range) for counts in trials[:trial_count]
        ]
        coverage, width = simulation.measure_coverage(estimates, true_value)
        print(scene_count, name, f"{coverage:.3f} {width:.2f}")
        assert coverage >= 0.9


@given(seed=st.integers(0, 9999), scene_count=st.integers(1, 6), size=st.sampled_from([1, 3, 500]))
def test_intervals_need_three_scenes_and_have_positive_width_within_range(seed, scene_count, size):
    generator = np.random.default_rng(seed)
    support = generator.multinomial(size, [0.7, 0.3, 0], scene_count)
    class_counts = simulation.sample_class_counts(generator, support, generator.choice([0, 0.5, 1]))
    unlabeled = np.zeros((2, 3, 3), int)
    columns = scoring.compute_score_columns(
        np.concatenate([class_counts, unlabeled]), task=create_task(is_segmentation=bool(seed % 2))
    )
    for column in np.flatnonzero(~np.isnan(columns.value)):
        actual = estimate_mean(columns[column], PROPORTION_RANGE)
        difference = estimate_difference([columns[column]], [columns[column]])
        assert actual.has_interval == difference.has_interval == (scene_count >= 3)
        if actual.has_interval:
            assert 0 <= actual.low <= actual <= actual.high <= 1
            assert actual.low < actual.high
            assert -1 <= difference.low < 0 < difference.high <= 1


def test_difference_over_scenes_is_the_paired_t_interval():
    first, second = np.random.default_rng(0).integers(700_000, 800_000, (2, 8))
    scores = [
        [scoring.compute_accuracy(create_counts(correct, 10**6))] for correct in (first, second)
    ]
    expected = scipy.stats.ttest_rel(first / 1e6, second / 1e6).confidence_interval(0.995)
    actual = estimate_difference(*scores, comparison_count=10)
    assert actual.interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize("seed_count", [2, 3, 20])
@pytest.mark.parametrize("same_runs", [False, True])
def test_difference_over_seeds_is_the_welch_or_paired_interval(seed_count, same_runs):
    values = np.random.default_rng(0).integers(700_000, 710_000, (2, seed_count))
    scores = [
        [scoring.compute_accuracy(create_counts([correct] * 9, 10**6)) for correct in sample]
        for sample in values
    ]
    test = scipy.stats.ttest_ind(*values / 1e6, equal_var=False)
    if same_runs:
        test = scipy.stats.ttest_rel(*values / 1e6)
    actual = estimate_difference(*scores, same_runs=same_runs)
    assert actual.interval == pytest.approx(tuple(test.confidence_interval()), abs=1e-6)


def test_1000_scenes_are_assigned_evenly_to_256_clusters_without_splitting_a_scene():
    scenes = np.arange(3000) // 3
    cluster_ids = statistics.assign_clusters(scenes).reshape(-1, 3)
    assert (cluster_ids == cluster_ids[:, :1]).all()
    assert set(np.bincount(cluster_ids[:, 0])) == {3, 4}
