"""Removes rows with all that is kept about them. The totals and the breaker's state stay.

One answer may have a million records about its rows. So the work is planned without any lock, as
small steps, of which each transaction takes a few. Whatever is interrupted, a second run finishes.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from demur.journal import stored_forms, stored_signals, versions
from demur.journal.shadows import challenges, shadow_answers
from demur.journal.storage import lookups
from demur.journal.storage import sql_tables as tables
from demur.journal.storage.database import Database
from demur.journal.stored_forms import StoredReply
from demur.parts import by_weight

# Work is weighed in records. Each may have a page of an index to itself, which must be written.
MOST_AT_ONCE = 1500
_BYTES_A_RECORD = 4096
_STEP_WEIGHT = 50  # for its statements

# Remarks come last, so that one made meanwhile for a verdict goes too.
_ROW_TABLES = (
    tables.reviews,
    tables.case_terms,
    tables.outcomes,
    tables.amendments,
    tables.held_retries,
    tables.contexts,
    tables.event_terms,
    tables.remarks,
)


class SizedAnswer(NamedTuple):
    """An answer's keys and size, as `SIZED_COLUMNS` selects them."""

    key: int
    version_key: int
    size: int  # of its inputs and its reply, in bytes

    @classmethod
    def from_row(cls, row: Any) -> "SizedAnswer":
        return cls(key=row.key, version_key=row.version_key, size=row.size)


SIZED_COLUMNS = (
    tables.answers.c.key,
    tables.answers.c.version_key,
    tables.ANSWER_BYTES.label("size"),
)


class RemovalStep(NamedTuple):
    """A small piece of a removal, which one transaction can take along with a few others."""

    weight: int
    version_keys: set[int]  # that must be locked
    take: Callable[[sa.Connection], None]


def take(database: Database, steps: Iterable[RemovalStep]) -> None:
    """Takes the steps in order, as many in each transaction as its weight allows."""
    for part in by_weight(steps, lambda step: step.weight, MOST_AT_ONCE):
        with database.slice() as connection:
            for key in sorted({key for step in part for key in step.version_keys}):
                versions.lock(connection, key)
                challenges.note_removal(connection, key)
            for step in part:
                step.take(connection)


def weights(connection: sa.Connection, stored: Collection[SizedAnswer]) -> dict[int, int]:
    """Weighs the removal of each answer, by key. Weights above `MOST_AT_ONCE` aren't exact."""
    counts = " + ".join(
        f"(SELECT count(*) FROM (SELECT 1 FROM {table.name} WHERE answer = wanted.answer "
        f"ORDER BY answer LIMIT {MOST_AT_ONCE}) counted)"
        for table in _ROW_TABLES
    )
    query = f"SELECT answer, {counts} FROM wanted"
    asked = [(answer.key,) for answer in stored]
    records = dict(lookups.for_each(connection, query, ["answer"], asked))
    return {
        answer.key: 1 + records[answer.key] + answer.size // _BYTES_A_RECORD for answer in stored
    }


def step_for_answers(stored: Collection[SizedAnswer]) -> RemovalStep:
    """Plans the removal of answers that are light enough to go whole, and together."""
    keys = {answer.key for answer in stored}
    locked = {answer.version_key for answer in stored}
    return RemovalStep(MOST_AT_ONCE, locked, partial(_remove_answers, keys))


def records_by_row(connection: sa.Connection, key: int, rows: Collection[int] = ()) -> Counter[int]:
    """Counts the records about each of these rows of an answer, or about each of all its rows."""
    counts = Counter[int]()
    for table in _ROW_TABLES:
        query = sa.select(table.c.position, sa.func.count()).where(table.c.answer == key)
        if rows:
            query = query.where(table.c.position.between(min(rows), max(rows)))
        for row, count in connection.execute(query.group_by(table.c.position)):
            counts[row] += count
    return counts


def steps_for_rows(
    answer: SizedAnswer, rows: set[int], records: Counter[int], spare_open: bool
) -> Iterator[RemovalStep]:
    """Plans the removal of some rows. The others keep their places, and the answer goes last."""
    removal = _Removal(answer, rows, spare_open)
    locked = {answer.version_key}
    yield RemovalStep(_STEP_WEIGHT + 2 * answer.size // _BYTES_A_RECORD, locked, removal.blank)
    parts = list(by_weight(sorted(rows), lambda row: 1 + records[row], MOST_AT_ONCE - _STEP_WEIGHT))
    for part in parts:
        weight = _STEP_WEIGHT + sum(1 + records[row] for row in part)
        yield RemovalStep(weight, locked, partial(removal.clear, part, part is parts[-1]))


class _Removal:
    """Removes some rows of one answer. They are blanked first, so nothing is added to them."""

    def __init__(self, answer: SizedAnswer, rows: set[int], spare_open: bool) -> None:
        self._answer = answer
        self._rows = rows
        self._spare_open = spare_open
        self._is_emptied = False

    def blank(self, connection: sa.Connection) -> None:
        """Takes the rows' inputs, predictions and signals out of the stored answer."""
        key = self._answer.key
        query = sa.select(*tables.answers.c["inputs", "reply", "signals"]).filter_by(key=key)
        stored = connection.execute(query).first()
        if stored is None:
            return
        if self._spare_open:  # a retry may just have opened one
            self._rows = self._rows - open_rows(connection, key)
        reply = StoredReply(stored.reply)
        self._is_emptied = reply.remaining() <= self._rows
        blanked = {
            "inputs": stored_forms.inputs_without(stored.inputs, self._rows),
            "reply": stored_forms.reply_without(stored.reply, self._rows),
            "signals": stored_signals.without(stored.signals, reply.row_count, self._rows),
        }
        connection.execute(tables.answers.update().filter_by(key=key).values(blanked))
        shadow_answers.blank(connection, key, self._rows)

    def clear(self, part: list[int], is_last: bool, connection: sa.Connection) -> None:
        """Deletes rows' records, all at once, since a second run finds them by their context."""
        key = self._answer.key
        rows = self._rows.intersection(part)
        waiting = len(open_rows(connection, key, rows))
        if waiting:
            versions.lock(connection, self._answer.version_key, reviews_open=-waiting)
        for table in _ROW_TABLES:
            # Given only a long list, SQLite would rather read all of the answer's records.
            near = table.c.answer == key, table.c.position.between(part[0], part[-1])
            connection.execute(table.delete().where(*near, table.c.position.in_(rows)))
        if is_last and self._is_emptied:
            _remove_answers({key}, connection)


def _remove_answers(keys: set[int], connection: sa.Connection) -> None:
    """Deletes answers with all their records, apart from any that has an open case."""
    cases = sa.select(*tables.reviews.c["answer", "resolved_at"])
    rows = connection.execute(cases.where(tables.reviews.c.answer.in_(keys)))
    going = keys - {key for key, resolved_at in rows if resolved_at is None}
    about_answers = [table.c.answer for table in (*_ROW_TABLES, tables.shadow_answers)]
    for column in (*about_answers, tables.answers.c.key):
        connection.execute(sa.delete(column.table).where(column.in_(going)))


def open_rows(
    connection: sa.Connection, key: int, among: Collection[int] | None = None
) -> set[int]:
    """Returns the rows of an answer that have an open case."""
    query = sa.select(*tables.reviews.c["position", "resolved_at"]).filter_by(answer=key)
    if among is not None:
        query = query.where(tables.reviews.c.position.in_(among))
    return {row for row, resolved_at in connection.execute(query) if resolved_at is None}
