"""Notes of each stored row what the model said and whether an outcome came, and finds repeats.

It keeps a few numbers and the context of each row, and none of its features.
"""

import hashlib
import math
from array import array
from functools import cached_property

import msgspec
import numpy as np

from demur.arrays import Array, Bools, Ints
from demur.core.context import meaning_of
from demur.core.maths.dependence import labels_of
from demur.core.names import loose
from demur.core.replies import STALE
from demur.holdout.answered_table import Reporting
from demur.holdout.duplicates import chance_of_equal_rows
from demur.holdout.groups import labels_by_meaning
from demur.holdout.missing_outcomes import AnsweredRows, Said
from demur.journal.stored_rows import StoredRow

_SURVEYED_ROWS = 2000
_SURVEYED_CELLS = 200
_MET_BY_CHANCE = 0.01  # the share of rows that may be taken for repeats in error


class Census:
    """Add all rows, oldest first, before you ask anything. Places count the rows that were kept."""

    def __init__(self) -> None:
        self.faulty = 0
        self.ids: list[str] = []  # of the requests
        self.requests = array("q")
        self.positions = array("q")
        self.spellings: dict[str, str] = {}  # of each key of context, by its loose one
        self._context: dict[str, list[str]] = {}
        self._texts: dict[str, str] = {}  # so that equal ones are one object
        self._answers: list[str] = []
        self._numbers = array("d")
        self._hashes = array("q")
        self._survey: dict[int, list[float]] = {}  # the first different rows, by their hash
        self._last_answer: int | None = None

    def add(self, row: StoredRow) -> bool:
        """Notes a row, and says whether it is kept. One that was faulty or stale is no case."""
        if not row.cells or row.prediction.mean is None or row.prediction.has_reason(STALE):
            self.faulty += 1
            return False
        if row.answer.key != self._last_answer:
            self._last_answer = row.answer.key
            self.ids.append(row.answer.id.decode())
        self._add_context(row)
        self.requests.append(len(self.ids) - 1)
        self.positions.append(row.position)
        said, outcome = Said.of(row.prediction), row.reported
        self._answers.append(self._shared(said.answer))
        self._numbers.extend(
            (
                row.answer.time,
                outcome.time if outcome else math.nan,
                row.version.key,
                said.decision,
                said.forecast,
                said.variance,
            )
        )
        self._hashes.extend((self._hash_of_case(row), _hash(outcome.truth) if outcome else 0))
        return True

    def _add_context(self, row: StoredRow) -> None:
        sent = {loose(key): value for key, value in row.context.items()}
        for key in row.context:
            if loose(key) not in self._context:
                self.spellings[loose(key)] = key
                self._context[loose(key)] = [""] * len(self.requests)
        for key, cells in self._context.items():
            cells.append(self._shared(str(sent.get(key, ""))))

    def _shared(self, text: str) -> str:
        return self._texts.setdefault(text, text)

    def _hash_of_case(self, row: StoredRow) -> int:
        """Hashes a row's features and context, in whatever order and spelling they came."""
        named = row.version.input.named_cells(row.cells)
        context = _hash({loose(key): meaning_of(value) for key, value in row.context.items()})
        case = _hash([named, context])
        if len(self._survey) < _SURVEYED_ROWS:
            cells = [context, *(named[name] for name in sorted(named)[:_SURVEYED_CELLS])]
            self._survey[case] = [float(_hash(cell)) for cell in cells]
        return case

    @cached_property
    def has_outcome(self) -> Bools:
        _, outcome_at, *_ = self._columns
        return np.asarray(~np.isnan(outcome_at))

    @cached_property
    def context(self) -> dict[str, Array]:
        """Each row's value as text, by the loose spelling of the key."""
        return {key: np.array(self._context.pop(key), object) for key in list(self._context)}

    @cached_property
    def cases(self) -> Ints:
        """Gives each row a number that its repeats share.

        Those have the same features and context, and no other outcome. Where features are so
        coarse that different cases meet by chance, nothing tells a repeat, and none is assumed.
        """
        alike, truths = np.asarray(self._hashes).reshape(-1, 2).T
        places = np.arange(len(alike))
        if self._chance_of_equal_rows() * len(alike) > _MET_BY_CHANCE:
            return places
        _, firsts, alike = np.unique(alike, return_index=True, return_inverse=True)
        known = np.unique(np.column_stack([alike, truths])[self.has_outcome], axis=0)
        outcomes = np.bincount(known[:, 0], minlength=len(firsts))
        return np.where(outcomes[alike] > 1, places, firsts[alike])

    def _chance_of_equal_rows(self) -> float:
        width = min(map(len, self._survey.values()))
        rows = np.array([cells[:width] for cells in self._survey.values()])
        return chance_of_equal_rows(rows) if len(rows) > 1 else 1.0

    def reporting(self) -> tuple[Ints, Reporting]:
        """Returns the places of each version's first answer to each case, and how those stand.

        A case has its outcome under whichever id that came.
        """
        answered_at, outcome_at, keys, decisions, forecasts, variances = self._columns
        versions = labels_of(keys)
        first_outcome_at = np.full(len(keys), np.nan)
        np.fmin.at(first_outcome_at, self.cases, outcome_at)
        everything = AnsweredRows(
            answered_at=answered_at,
            outcome_at=first_outcome_at[self.cases],
            versions=versions,
            decisions=decisions.astype(int),
            answers=np.array(self._answers, object),
            forecasts=forecasts,
            variances=variances,
            groupings=[
                self.cases,
                np.asarray(self.requests),
                *map(labels_by_meaning, self.context.values()),
            ],
        )
        places = np.sort(np.unique(versions * len(keys) + self.cases, return_index=True)[1])
        return places, Reporting(everything, self.context).take(places)

    @property
    def _columns(self) -> Array:
        return np.asarray(self._numbers).reshape(len(self.requests), -1).T


def _hash(value: object) -> int:
    content = msgspec.json.encode(value, order="sorted")
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True)
