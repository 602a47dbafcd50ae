"""Converts the results of the public analyses to rows, for printing or for a data frame."""

from collections.abc import Iterator, Mapping, Sequence

from msjax.analysis.attack_scores import AttackScores
from msjax.analysis.evaluation import Evaluation
from msjax.analysis.intervals import Estimate
from msjax.analysis.perceptual import PerceptualScore
from msjax.analysis.shapley import ShapleyValue
from msjax.core.errors import UserError
from msjax.core.text_table import format_table

type Row = dict[str, str | float]
type AnalysisResult = Evaluation | PerceptualScore | ShapleyValue | AttackScores
type NestedResults = AnalysisResult | Mapping[str, NestedResults] | Sequence[NestedResults]


class Table(list[Row]):
    """A list of dicts that prints in columns. `pandas.DataFrame` accepts it."""

    def __repr__(self) -> str:
        """Returns a header line and one line for each row."""
        if not self:
            return ""
        cells = [[_format_cell(value) for value in row.values()] for row in self]
        header = list(self[0])
        text = format_table(header, cells, text_column_count=len(header))
        return "\n".join(line.rstrip() for line in text.splitlines())


def _format_cell(value: str | float) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def table(result: NestedResults) -> Table:
    """Returns a row with `name`, `metric`, `value`, `low` and `high` for each number of a result.

    For a gradient-masking check, `value` is the amount by which an accuracy exceeds its bound.

    Args:
        result: The return value of `evaluate`, `perceptual_score`, `shapley_values` or
            `attack_scores`, or nested dicts and lists of those, such as a score's `per_class`.

    Raises:
        UserError: If `result` contains anything else.
    """
    return Table(_iterate_rows(result, ()))


def _iterate_rows(result: NestedResults, path: tuple[str, ...]) -> Iterator[Row]:
    """Yields the rows of `result`, which is nested under the keys and indices `path`."""
    if isinstance(result, Mapping | list | tuple):
        for name, child in result.items() if isinstance(result, Mapping) else enumerate(result):
            yield from _iterate_rows(child, (*path, str(name)))
        return
    for metric, estimate in _iterate_estimates(result):
        yield {
            "name": " / ".join(path),
            "metric": metric,
            "value": float(estimate),
            "low": estimate.low,
            "high": estimate.high,
        }


def _iterate_estimates(result: object) -> Iterator[tuple[str, Estimate]]:
    if isinstance(result, Evaluation):
        for metric, score in (("accuracy", result.accuracy), ("miou", result.miou)):
            yield metric, score if isinstance(score, Estimate) else Estimate(score)
    elif isinstance(result, AttackScores):
        yield "clean", result.clean
        for attack, scores in result.scores.items():
            for epsilon, score in zip(result.epsilons, scores, strict=True):
                yield f"{attack} at {epsilon:.4g}", score
        for check in result.checks:
            yield f"{check.name} check {check.verdict}", check.excess
    elif isinstance(result, PerceptualScore | ShapleyValue):
        for name, value in vars(result).items():
            if isinstance(value, Estimate):
                yield name, value
    else:
        raise UserError(
            f"`result` must be the return value of an analysis; got {type(result).__name__}.",
            key="result",
        )
