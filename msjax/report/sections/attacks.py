"""The report section on adversarial attacks.

A condition is one attack on one band group at one perturbation budget (its `level`). The attack
`worst` is the per-example worst case over all attacks. The class-removal attack, named `dynamic`,
makes a segmentation model stop predicting one class; its stored metric `hidden` is the fraction of
that class's pixels that it removed.
"""

import functools
from statistics import fmean
from typing import NamedTuple

from msjax.analysis.attack_sweep import ATTACK_NAMES, FGSM_VARIANTS
from msjax.analysis.conditions import Condition
from msjax.analysis.gradient_masking import FAILURE_DESCRIPTIONS, MaskingCheck
from msjax.analysis.intervals import Estimate
from msjax.report import summary
from msjax.report.sections import attack_plots
from msjax.report.sections.base import FigureFactories
from msjax.report.sweep_plots import plot_sweep
from msjax.study.results import StudyScores
from msjax.study.scores import MetricKey
from msjax.study.workdir import Workdir


class CheckResult(NamedTuple):
    """A check for gradient masking on one seed of a model.

    `violation_margin` is the amount by which an accuracy exceeds its expected upper bound.
    """

    model: str
    seed: int
    description: str
    violation_margin: Estimate


class AttackSection:
    """Scores under attack, and the checks for gradient masking.

    Attributes:
        conditions: The attacks to report, excluding class removal and those used only by checks.
        class_removal_keys: The removed fraction in each condition of the class-removal attack.
        failed_checks: The checks that failed.
        inconclusive_checks: The checks whose violation is not significant.
        spectra_model: The model whose class mean spectra are plotted, if any.
    """

    anchor = "attacks"
    question = "How does it hold up under attack?"
    template = "attacks.html"

    def __init__(self, scores: StudyScores) -> None:
        """Selects the attack conditions and evaluates the checks."""
        self._scores = scores
        self.conditions = [
            condition
            for condition in scores.list_conditions("attacks")
            if condition.name in ATTACK_NAMES
        ]
        self.class_removal_keys = [
            key for key in scores.scores if (key.analysis, key.metric) == ("attacks", "hidden")
        ]
        self.failed_checks = self._find_checks("FAILED")
        self.inconclusive_checks = self._find_checks("inconclusive")
        self.spectra_model = attack_plots.find_spectra_model(scores)

    def _find_checks(self, verdict: str) -> list[CheckResult]:
        results = []
        for key, seeds in self._scores.scores.items():
            if (key.analysis, key.metric) != ("masking", "excess"):
                continue
            name = key.condition.name
            for seed in seeds:
                margin = self._scores.estimate_seed(key, seed)
                if MaskingCheck(name, margin).verdict == verdict:
                    results.append(CheckResult(key.model, seed, FAILURE_DESCRIPTIONS[name], margin))
        return results

    def list_skipped_checks(self) -> dict[str, list[str]]:
        """Returns the attacked models on which a check was not run, by check name."""
        scores = self._scores
        models_by_check: dict[str, list[str]] = {}
        for name in FAILURE_DESCRIPTIONS:
            for model in scores.models:
                key = MetricKey(model, "masking", Condition("", name), "failed")
                if scores.attack_counts[model] and key not in scores.scores:
                    models_by_check.setdefault(name, []).append(model)
        return models_by_check

    def summarize_results(self) -> summary.Summary:
        """Reports the score under the strongest attack at the smallest budget."""
        conditions = [condition for condition in self.conditions if condition.level]
        if not conditions:
            if self._scores.list_conditions("attacks"):
                return summary.Summary("Only the dynamic attack, or no budget, was measured.")
            return summary.summarize_missing_analysis("attacks")
        condition = min(conditions, key=self._get_sort_key)
        _, clause, ranking = summary.describe_degradation(self._scores, "attacks", condition)
        attack = "In the worst case" if condition.name == "worst" else f"Under {condition.name}"
        text = (
            f"{attack}, at a budget of {self._format_budget(condition.level)} on "
            f"{summary.describe_bands(condition)}, {clause}.{ranking.text}"
        )
        if models := _join_models(self.failed_checks):
            text += f" {models} failed a check for gradient masking, and may be less robust."
        if models := _join_models(self.inconclusive_checks):
            text += f" A check for gradient masking is inconclusive for {models}."
        return ranking._replace(text=text)

    def _get_sort_key(self, condition: Condition) -> tuple[bool, bool, float | None, float]:
        """Returns a sort key: all bands, the worst case, a small budget and a low score first."""
        scores = self._scores
        keys = (MetricKey(model, "attacks", condition, scores.metric) for model in scores.models)
        mean_score = fmean(scores.compute_mean(key) for key in keys if key in scores.scores)
        return condition.bands != "all", condition.name != "worst", condition.level, mean_score

    def _format_budget(self, level: float | None = None) -> str:
        """Returns a budget with its unit, or the unit alone if `level` is None."""
        config = self._scores.manifest.settings.attacks
        if config.units == "native":
            text = "the files' units" if level is None else f"{level:g} in the files' units"
        else:
            text = f"{1 if level is None else level:g} / 255"
        weights = ", ".join(config.band_weights)
        return f"{text} (weighted {weights})" if weights else text

    def list_figures(self, workdir: Workdir) -> FigureFactories:
        """Yields the budget curves, the adversarial examples and the class mean spectra."""
        scores = self._scores
        x_label = f"Budget ε, in {self._format_budget()}"
        plot_budgets = functools.partial(plot_sweep, scores, "attacks", x_label=x_label)
        if self.conditions:
            yield "attacks", functools.partial(plot_budgets, self.conditions)
        variants = [condition for condition in self.conditions if condition.name in FGSM_VARIANTS]
        if len({condition.name for condition in variants}) > 1:
            yield "attack_ratios", functools.partial(plot_budgets, variants, as_ratio=True)
        for name, is_class_removal in (("attack_examples", False), ("hiding", True)):
            if rows := attack_plots.list_examples(scores, is_class_removal=is_class_removal):
                yield name, functools.partial(attack_plots.plot_examples, scores, rows)
        if model := self.spectra_model:
            yield "signatures", functools.partial(attack_plots.plot_mean_spectra, scores, model)


def _join_models(checks: list[CheckResult]) -> str:
    return summary.join_names(list(dict.fromkeys(check.model for check in checks)))
