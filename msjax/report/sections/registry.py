"""The sections of the report, in order."""

from collections.abc import Callable, Sequence

from matplotlib.figure import Figure

from msjax.report import dataset_plots
from msjax.report.sections.attacks import AttackSection
from msjax.report.sections.band_selection import BandSelectionSection
from msjax.report.sections.base import Section
from msjax.report.sections.clean import CleanSection
from msjax.report.sections.corruptions import CorruptionSection
from msjax.report.sections.reliance import RelianceSection
from msjax.study.results import StudyScores
from msjax.study.workdir import Workdir

SECTION_TYPES: tuple[type[Section], ...] = (
    CleanSection,
    RelianceSection,
    CorruptionSection,
    AttackSection,
    BandSelectionSection,
)


def create_sections(scores: StudyScores) -> list[Section]:
    """Returns every section of a study's report."""
    return [section_type(scores) for section_type in SECTION_TYPES]


def collect_figures(
    sections: Sequence[Section], scores: StudyScores, workdir: Workdir
) -> dict[str, Callable[[], Figure]]:
    """Returns the function that draws each figure of `sections` and of the dataset, by name."""
    factories = dict(factory for section in sections for factory in section.list_figures(workdir))
    contact_sheet = workdir.read_thumbnails("contact_sheet")
    return factories | dict(dataset_plots.list_figures(scores.manifest.data, contact_sheet))
