"""The measurements behind docs/findings.md, from finished studies.

python examples/findings.py fusion WORKDIR    # With `early` and `late`, perceptual and corruptions.
python examples/findings.py elastic WORKDIR   # With `early`, of a segmentation.
python examples/findings.py ilfs WORKDIR      # From --config=selection, with rgb among its models.
"""

import itertools
import sys
from pathlib import Path

import jax

import msjax
from msjax.analysis import scoring
from msjax.analysis.conditions import Condition
from msjax.analysis.corruption_sweep import sweep_corruptions
from msjax.analysis.intervals import DIFFERENCE_RANGE, Estimate, estimate_difference, estimate_mean
from msjax.analysis.statistics import compute_mean
from msjax.report.summary import format_estimate
from msjax.study.analyses.corruptions import ALL_CORRUPTIONS, CORRUPTION_SUMMARY
from msjax.study.results import StudyScores
from msjax.study.scores import MetricKey
from msjax.study.workdir import Workdir

# The analysis, condition name and metric of a group's relative drop under each perturbation.
RELATIVE_DROPS = {
    "permuted": ("perceptual", "", "model_normalized"),
    "corrupted": (CORRUPTION_SUMMARY, ALL_CORRUPTIONS, "share_lost"),
}


def print_estimate(name: str, estimate: Estimate) -> None:
    """Prints `estimate` and its interval in percentage points."""
    print(f"{name}: {format_estimate(estimate, '')}")


def compare_fusions(workdir: Path) -> None:
    """Prints the RGB-minus-NIR reliance difference of early and of late fusion."""
    scores = StudyScores.from_workdir(Workdir(workdir))
    for perturbation, (analysis, name, metric) in RELATIVE_DROPS.items():
        differences = {}
        for model in ("early", "late"):
            rgb_drops, nir_drops = (
                scores.scores[MetricKey(model, analysis, Condition(group, name), metric)]
                for group in ("rgb", "nir")
            )
            differences[model] = [drop - nir_drops[seed] for seed, drop in rgb_drops.items()]
            mean = estimate_mean(differences[model], DIFFERENCE_RANGE)
            print_estimate(f"{perturbation}, {model}, RGB minus NIR", mean)
        difference = estimate_difference(differences["early"], differences["late"])
        print_estimate(f"{perturbation}, early minus late", difference)


def compare_elastic_variants(workdir: Path) -> None:
    """Prints mean IoU at each severity, for both severity tables, with fixed or warped labels."""
    models = list(map(msjax.load, sorted(workdir.glob("models/early-seed*"))))
    test_split, bands = msjax.load_examples(workdir, models[0]), models[0].metadata.bands
    conditions = [Condition("all", "elastic_transform", level) for level in range(1, 6)]
    for original_elastic, warp_labels in itertools.product((True, False), (False, True)):
        counts_by_seed = sweep_corruptions(
            jax.random.key(1),
            [model.factorize(len(bands)) for model in models],
            test_split,
            conditions,
            {"all": range(len(bands))},
            bands,
            original_elastic=original_elastic,
            warp_labels=warp_labels,
        )
        scores_by_seed = [
            [scoring.compute_miou(counts[condition]) for condition in conditions]
            for counts in counts_by_seed
        ]
        means = map(compute_mean, zip(*scores_by_seed, strict=True))
        print(
            f"{original_elastic=}, {warp_labels=}", *(f"{100 * mean.value:.1f}" for mean in means)
        )
        gains = [compute_mean(scores[2:]) - compute_mean(scores[:2]) for scores in scores_by_seed]
        print_estimate("  severities 3 to 5 minus 1 and 2", estimate_mean(gains, DIFFERENCE_RANGE))


def compare_selectors(workdir: Path) -> None:
    """Prints each selector's difference from all bands, in accuracy and in robustness."""
    scores = StudyScores.from_workdir(Workdir(workdir))
    for model, condition in sorted(scores.selected_bands):
        if model == "all" and condition.name in ("ilfs", "learned"):
            key = MetricKey(model, "selection", condition, scores.metric)
            difference = scores.estimate_difference(key, scores.get_clean_key("all"))
            print_estimate(f"{condition.name} {condition.level} minus all", difference)
    for attack in ("worst", "iterative"):
        for pair in (("ilfs3", "all"), ("ilfs3", "refit3"), ("all", "rgb")):
            first_key, second_key = (
                MetricKey(model, "attacks", Condition("all", attack, 2), f"{scores.metric}_ratio")
                for model in pair
            )
            difference = scores.estimate_difference(first_key, second_key)
            print_estimate(f"{attack} at 2, {' minus '.join(pair)}", difference)


if __name__ == "__main__":
    msjax.keep_freed_memory()
    commands = {
        "fusion": compare_fusions,
        "elastic": compare_elastic_variants,
        "ilfs": compare_selectors,
    }
    commands[sys.argv[1]](Path(sys.argv[2]))
