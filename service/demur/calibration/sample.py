"""Calibration rows that are fitted together: all of them, or those of one subgroup."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur.arrays import Ints
from demur.core.calibration_request import CalibrationRequest
from demur.core.context import meaning_of
from demur.core.maths.anonymity import crowd
from demur.core.maths.conformal import rows_needed
from demur.core.maths.dependence import Dependence
from demur.core.maths.fingerprints import row_hashes
from demur.core.subgroups import FEWEST_IN_A_SUBGROUP
from demur.errors import CalibrationError, quoted
from demur.files.column_names import names_people
from demur.files.labelled import Labelled
from demur.holdout.groups import MAX_SUBGROUPS, blanks, dependence_of, labels_by_meaning


@dataclass(frozen=True)
class Sample:
    """Some of the calibration rows, with how they depend on each other."""

    name: str
    everything: Labelled
    places: Ints  # of its own rows among everything, in their order
    dependence: Dependence
    pilot_share: float

    @classmethod
    def of(
        cls, name: str, everything: Labelled, places: Ints, request: CalibrationRequest
    ) -> "Sample":
        dependence = dependence_of(_rows_at(everything, places), request.gap)
        return cls(name, everything, places, dependence, pilot_share=request.pilot_share)

    @property
    def data(self) -> Labelled:
        """Its rows. They are made when asked for, or subgroups would hold every row twice."""
        return _rows_at(self.everything, self.places)

    def turns(self) -> Ints:
        """Gives each row the place of its group in an order: by time, or else at random."""
        data, groupings = self.data, self.dependence.groupings
        labels = groupings[0].labels if groupings else np.arange(len(data))
        count = labels.max() + 1
        # Seeded by the rows, so that no place in their order is always the pilot's.
        order = np.random.default_rng(int(row_hashes(data.identities).sum())).permutation(count)
        if data.times is not None:
            starts = np.full(count, np.inf)
            np.minimum.at(starts, labels, data.times)
            order = order[np.argsort(starts[order], kind="stable")]
        return np.argsort(order)[labels]

    @cached_property
    def split(self) -> tuple[Ints, Ints]:
        """The pilot rows, which propose a promise, and those that test it.

        Each part has whole groups, and the earliest rows propose.
        """
        turns, groupings = self.turns(), self.dependence.groupings
        gap = groupings[0].gap if groupings else 0
        proposing = max(1, round(self.pilot_share * (turns.max() + 1)))
        return np.flatnonzero(turns < proposing), np.flatnonzero(turns >= proposing + gap)

    @property
    def size_in_words(self) -> str:
        rows, worth = self.dependence.rows, self.dependence.effective
        if rows == worth:
            return f"{rows}"
        return f"{worth} independent of {rows}, as rows of one group or time count together"

    def too_small(self, request: CalibrationRequest) -> str | None:
        """Says why it is too small to be a subgroup, if it is."""
        needed = max(rows_needed(request.coverage), FEWEST_IN_A_SUBGROUP)
        if self.dependence.effective >= needed:
            return None
        return f"It is too small: a subgroup needs {needed} rows, and it has {self.size_in_words}."


def _rows_at(everything: Labelled, places: Ints) -> Labelled:
    return everything if len(places) == len(everything) else everything.take(places)


def subgroups_of(data: Labelled, request: CalibrationRequest) -> list[Sample]:
    """Divides the rows by the column `by`.

    A row with no value is in no subgroup, nor is one whose value is so rare as to point to it.
    """
    if request.by is None:
        return []
    cells = data.context[request.by]
    labels = labels_by_meaning(cells)
    _, firsts = np.unique(labels, return_index=True)
    named = [label for label, cell in enumerate(cells[firsts]) if meaning_of(cell)]
    if not 0 < len(named) <= MAX_SUBGROUPS:
        raise CalibrationError(
            f"`by=` {quoted(request.by)} gives {len(named):,} subgroups. Choose a column with 1 to "
            f"{MAX_SUBGROUPS:,} values, such as a site. For patients, use `group_column=`."
        )
    fewest = crowd(len(data))
    samples = []
    for label in named:
        places = np.flatnonzero(labels == label)
        if _people_among(data, places) >= fewest:
            samples.append(Sample.of(min(cells[places].tolist()), data, places, request))
    if not samples:
        raise CalibrationError(
            f"`by=` {quoted(request.by)} gives no subgroup of even {fewest} people. For patients, "
            "use `group_column=`."
        )
    return samples


def _people_among(data: Labelled, rows: Ints) -> int:
    """Counts people and not rows, since one patient's many visits are no crowd."""
    ids = (cells[rows] for column, cells in data.groups.items() if names_people(column))
    return min(
        (len(np.unique(labels_by_meaning(cells)[~blanks(cells)])) for cells in ids),
        default=len(rows),
    )
