"""Calibration rows that are fitted together: all of them, or those of one subgroup."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur.arrays import Ints
from demur.calibration.dependence import Dependence, blanks, labels_by_meaning
from demur.calibration.request import Request
from demur.core.context import meaning_of
from demur.core.maths.anonymity import crowd
from demur.core.maths.conformal import rows_needed
from demur.core.subgroups import FEWEST_IN_A_SUBGROUP
from demur.errors import CalibrationError, quoted
from demur.files.column_names import names_people
from demur.files.labelled import Labelled

MAX_SUBGROUPS = 1000


@dataclass(frozen=True)
class Sample:
    name: str
    everything: Labelled
    places: Ints  # of its own rows, in their order
    dependence: Dependence
    pilot_share: float

    @classmethod
    def of(cls, name: str, everything: Labelled, places: Ints, request: Request) -> "Sample":
        dependence = Dependence.of(_rows_at(everything, places), request.gap)
        return cls(name, everything, places, dependence, request.pilot_share)

    @property
    def data(self) -> Labelled:
        """Made when asked, or the subgroups together would hold every row a second time."""
        return _rows_at(self.everything, self.places)

    @cached_property
    def split(self) -> tuple[Ints, Ints]:
        return self.dependence.split(self.data, self.pilot_share)

    @property
    def counted(self) -> str:
        rows, worth = self.dependence.rows, self.dependence.effective
        together = f"{worth} independent of {rows}, as rows of one group or time count together"
        return f"{rows}" if rows == worth else together

    def too_small(self, request: Request) -> str | None:
        """To be a subgroup."""
        needed = max(rows_needed(request.coverage), FEWEST_IN_A_SUBGROUP)
        if self.dependence.effective >= needed:
            return None
        return f"It is too small: a subgroup needs {needed} rows, and it has {self.counted}."


def _rows_at(everything: Labelled, places: Ints) -> Labelled:
    return everything if len(places) == len(everything) else everything.take(places)


def subgroups_of(data: Labelled, request: Request) -> list[Sample]:
    """A row with no value for --by is in none, nor is one whose value would point to it."""
    if request.by is None:
        return []
    cells = data.context[request.by]
    labels = labels_by_meaning(cells)
    _, firsts = np.unique(labels, return_index=True)
    named = [label for label, cell in enumerate(cells[firsts]) if meaning_of(cell)]
    if not 0 < (count := len(named)) <= MAX_SUBGROUPS:
        raise CalibrationError(
            f"--by {quoted(request.by)} gives {count:,} subgroups. Choose a column with 1 to "
            f"{MAX_SUBGROUPS:,} values, such as a site. For patients, use --group-column."
        )
    places = (np.flatnonzero(labels == label) for label in named)
    fewest = crowd(len(data))
    found = [
        Sample.of(min(cells[own].tolist()), data, own, request)
        for own in places
        if _people_among(data, own) >= fewest
    ]
    if not found:
        raise CalibrationError(
            f"--by {quoted(request.by)} gives no subgroup of even {fewest} people. For patients, "
            "use --group-column."
        )
    return found


def _people_among(data: Labelled, rows: Ints) -> int:
    """One patient's many visits are no crowd."""
    own = (cells[rows] for column, cells in data.groups.items() if names_people(column))
    return min(
        (len(np.unique(labels_by_meaning(cells)[~blanks(cells)])) for cells in own),
        default=len(rows),
    )
