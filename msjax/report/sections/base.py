"""The interface of a report section."""

from collections.abc import Callable, Iterator
from typing import Protocol

from matplotlib.figure import Figure

from msjax.report.summary import Summary
from msjax.study.results import StudyScores
from msjax.study.workdir import Workdir

# The name of each figure, and a function that draws it.
type FigureFactories = Iterator[tuple[str, Callable[[], Figure]]]


class Section(Protocol):
    """A report section, which answers one question. Its template receives it as `section`.

    Attributes:
        anchor: The id of its heading in the page.
        question: Its heading.
        template: The name of its file in report/templates/.
    """

    anchor: str
    question: str
    template: str

    def __init__(self, scores: StudyScores) -> None:
        """Selects the section's results from `scores`."""

    def summarize_results(self) -> Summary:
        """Returns the answer to `question`."""

    def list_figures(self, workdir: Workdir) -> FigureFactories:
        """Yields each figure whose results exist. Thumbnails are read from `workdir`."""
