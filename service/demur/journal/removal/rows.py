"""Removes rows with all that is kept about them. The totals and the breaker's state stay.

One answer may have a million records about its rows. So the work is planned without any lock, as
small steps, of which each transaction takes a few. Whatever is interrupted, a second run finishes.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from demur.journal import answers, versions
from demur.journal.storage import lookups
from demur.journal.storage import sql_tables as tables
from demur.journal.storage.database import Database
from demur.parts import by_weight

# Work is weighed in records. Each may have a page of an index to itself, which must be written.
MOST_AT_ONCE = 1500
_BYTES_A_RECORD = 4096
_A_STEP = 50  # for its statements

# Remarks come last, so that one made meanwhile for a verdict goes too.
_OF_A_ROW = (
    tables.reviews,
    tables.case_terms,
    tables.outcomes,
    tables.amendments,
    tables.contexts,
    tables.remarks,
)


class SizedAnswer(NamedTuple):
    """An answer, with the columns of `SIZED_COLUMNS`."""

    key: int
    version_key: int
    size: int  # of its inputs and its reply, in bytes


_SIZE = sa.func.length(tables.answers.c.inputs) + sa.func.length(tables.answers.c.reply)
SIZED_COLUMNS = (tables.answers.c.key, tables.answers.c.version_key, _SIZE)


class RemovalStep(NamedTuple):
    weight: int
    version_keys: set[int]  # that must be locked
    take: Callable[[sa.Connection], None]


def take(database: Database, steps: Iterable[RemovalStep]) -> None:
    for some in by_weight(steps, lambda step: step.weight, MOST_AT_ONCE):
        with database.slice() as connection:
            for key in sorted({key for step in some for key in step.version_keys}):
                versions.lock(connection, key)
            for step in some:
                step.take(connection)


def weights(connection: sa.Connection, stored: Collection[SizedAnswer]) -> dict[int, int]:
    """By key. Above the most that goes at once, they aren't exact."""
    counts = " + ".join(
        f"(SELECT count(*) FROM (SELECT 1 FROM {table.name} WHERE answer = wanted.answer "
        f"ORDER BY answer LIMIT {MOST_AT_ONCE}) counted)"
        for table in _OF_A_ROW
    )
    query, asked = f"SELECT answer, {counts} FROM wanted", [(answer.key,) for answer in stored]
    records = dict(lookups.for_each(connection, query, ["answer"], asked))
    return {own.key: 1 + records[own.key] + own.size // _BYTES_A_RECORD for own in stored}


def step_for_answers(stored: Collection[SizedAnswer]) -> RemovalStep:
    """For those that are light enough to go whole, and together."""
    keys, locked = {answer.key for answer in stored}, {answer.version_key for answer in stored}
    return RemovalStep(MOST_AT_ONCE, locked, partial(_remove_answers, keys))


def records_by_row(connection: sa.Connection, key: int, rows: Collection[int] = ()) -> Counter[int]:
    """Of these rows of an answer, or of all."""
    counts = Counter[int]()
    for table in _OF_A_ROW:
        query = sa.select(table.c.position, sa.func.count()).where(table.c.answer == key)
        if rows:
            query = query.where(table.c.position.between(min(rows), max(rows)))
        for row, count in connection.execute(query.group_by(table.c.position)):
            counts[row] += count
    return counts


def steps_for_rows(
    answer: SizedAnswer, rows: set[int], records: Counter[int], spare_open: bool
) -> Iterator[RemovalStep]:
    """The others keep their places. An answer goes with its last row."""
    removal, locked = _Removal(answer, rows, spare_open), {answer.version_key}
    yield RemovalStep(_A_STEP + 2 * answer.size // _BYTES_A_RECORD, locked, removal.blank)
    parts = list(by_weight(sorted(rows), lambda row: 1 + records[row], MOST_AT_ONCE - _A_STEP))
    for some in parts:
        weight = _A_STEP + sum(1 + records[row] for row in some)
        yield RemovalStep(weight, locked, partial(removal.clear, some, some is parts[-1]))


class _Removal:
    """Of some rows of one answer. They leave the answer first, so that nothing is added to them."""

    def __init__(self, answer: SizedAnswer, rows: set[int], spare_open: bool) -> None:
        self._answer, self._rows, self._spare_open = answer, rows, spare_open
        self._is_emptied = False

    def blank(self, connection: sa.Connection) -> None:
        key = self._answer.key
        query = sa.select(*tables.answers.c["inputs", "reply"]).filter_by(key=key)
        if (stored := connection.execute(query).first()) is None:
            return
        if self._spare_open:  # a retry may just have opened one
            self._rows = self._rows - open_rows(connection, key)
        rows, said = self._rows, answers.undecoded_rows(stored.reply)
        left = [answers.REMOVED if row in rows else own for row, own in enumerate(said)]
        self._is_emptied = all(own == answers.REMOVED for own in left)
        inputs = answers.undecoded_inputs(stored.inputs)
        reply = msgspec.json.decode(stored.reply, type=dict[str, msgspec.Raw])
        kept_inputs = [[] if row in rows else cells for row, cells in enumerate(inputs)]
        kept = {
            "inputs": msgspec.json.encode(kept_inputs),
            "reply": msgspec.json.encode({**reply, "predictions": left}),
        }
        connection.execute(tables.answers.update().filter_by(key=key).values(kept))

    def clear(self, some: list[int], is_last: bool, connection: sa.Connection) -> None:
        """A row's records go together, since its context is how a second run finds the others."""
        key, rows = self._answer.key, self._rows.intersection(some)
        if waiting := len(open_rows(connection, key, rows)):
            versions.lock(connection, self._answer.version_key, reviews_open=-waiting)
        for table in _OF_A_ROW:
            # Given only a long list, SQLite would rather read all of the answer's records.
            near = table.c.answer == key, table.c.position.between(some[0], some[-1])
            connection.execute(table.delete().where(*near, table.c.position.in_(rows)))
        if is_last and self._is_emptied:
            _remove_answers({key}, connection)


def _remove_answers(keys: set[int], connection: sa.Connection) -> None:
    """Apart from any that has an open case."""
    cases = sa.select(*tables.reviews.c["answer", "resolved_at"])
    found = connection.execute(cases.where(tables.reviews.c.answer.in_(keys)))
    going = keys - {key for key, resolved_at in found if resolved_at is None}
    for column in (*(table.c.answer for table in _OF_A_ROW), tables.answers.c.key):
        connection.execute(sa.delete(column.table).where(column.in_(going)))


def open_rows(
    connection: sa.Connection, key: int, among: Collection[int] | None = None
) -> set[int]:
    query = sa.select(*tables.reviews.c["position", "resolved_at"]).filter_by(answer=key)
    if among is not None:
        query = query.where(tables.reviews.c.position.in_(among))
    return {row for row, resolved_at in connection.execute(query) if resolved_at is None}
