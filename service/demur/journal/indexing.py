"""Works out what is stored beside an answer, so that its rows and cases can be found."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import sqlalchemy as sa

from demur.journal import contexts, states
from demur.journal.answers import Entry
from demur.journal.arrivals import GateAnswer
from demur.journal.storage import terms
from demur.journal.storage.database import SLICE_ROWS
from demur.journal.versions import Version
from demur.parts import in_parts

GateAnswers: TypeAlias = Counter[tuple[int, GateAnswer]]  # rows, by subgroup and answer


@dataclass
class BySubgroup:
    """The subgroup's number of each row, and of each that the gate traded."""

    rows: list[int] = field(default_factory=list)
    trades: list[int] = field(default_factory=list)

    def add(self, other: "BySubgroup") -> None:
        self.rows += other.rows
        self.trades += other.trades

    def count(self, connection: sa.Connection, version: Version) -> None:
        states.count(connection, version.key, Counter(self.rows), Counter(self.trades))


def gate_answers(version: Version, entry: Entry) -> GateAnswers:
    """Counts the rows by subgroup and by what the gate said, if a promise is about a class."""
    if not version.has_class_promise:
        return Counter()
    answers = entry.answers
    numbers = version.subgroups.of(entry.contexts, answers.row_count).tolist()
    said = map(GateAnswer, answers.gate_decisions(), answers.labels())
    return Counter(zip(numbers, said, strict=True))


def count_gate_answers(
    connection: sa.Connection,
    version: Version,
    counted: GateAnswers,
    answered_at: float,
) -> None:
    """Adds what `gate_answers` gave to the states of a version, which is locked."""
    if not counted:
        return
    numbers = {number for number, _ in counted}
    by_subgroup = states.read(connection, version.key, numbers)
    for (number, answer), rows in counted.items():
        by_subgroup[number].watch.arrivals.add_rows(answer, rows, answered_at)
    states.save(connection, [by_subgroup[number] for number in numbers])


def rows_to_write(version: Version, entry: Entry) -> int:
    """Bounds the records that storing an answer writes, in all tables and under any stops."""
    decisions = entry.answers.decisions()
    row_contexts = entry.contexts
    rows = len(decisions) + len(entry.sightings) + sum(map(len, row_contexts))
    # A stop makes a row abstain, which opens a case only where every abstention does.
    all_may_be_held = "abstain" in version.for_a_person
    for row, decision in enumerate(decisions):
        if all_may_be_held or decision in version.for_a_person:
            rows += _rows_of_a_case(len(row_contexts[row]) if row_contexts else 0)
    return rows


def _rows_of_a_case(keys: int) -> int:
    """Bounds one case's records. It is found by its id, and by each value of its context."""
    return 1 + (1 + keys) * terms.MOST_OF_A_VALUE


def context_rows(
    version: Version, key: int, entry: Entry, by_subgroup: BySubgroup
) -> Iterable[tuple[Any, ...]]:
    """Returns the rows for `inserts.CONTEXTS`, and adds the answer to `by_subgroup`."""
    if not entry.contexts:
        return ()
    decisions = entry.answers.gate_decisions()
    numbers = version.subgroups.of(entry.contexts, len(decisions)).tolist()
    traded_in = [
        number if decision == "trade" else None
        for number, decision in zip(numbers, decisions, strict=True)
    ]
    by_subgroup.rows += numbers
    by_subgroup.trades += filter(None, traded_in)
    return contexts.as_rows(version.model, key, entry.contexts, traded_in)


def case_term_rows(
    model: str, key: int, entry: Entry, rows: Iterable[int]
) -> Iterator[tuple[Any, ...]]:
    """Yields the rows for `inserts.CASE_TERMS`."""
    for row in rows:
        context = entry.contexts[row] if entry.contexts else {}
        for term in terms.of_case(model, entry.answers.id, context):
            yield key, row, term, False


def cases_by_slice(entry: Entry, rows: Iterable[int]) -> Iterator[list[int]]:
    """Cuts rows into groups whose cases fit in one slice."""
    most_keys = max(map(len, entry.contexts), default=0)
    return in_parts(sorted(rows), SLICE_ROWS // _rows_of_a_case(most_keys))
