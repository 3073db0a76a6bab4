"""Answers a request whose id the journal already has."""

import time
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from demur.core.answers import Answers
from demur.core.replies import SILENT, Prediction
from demur.errors import ConflictError, DemurError, NotFoundError, quoted
from demur.journal import (
    answers,
    contexts,
    held_retries,
    indexing,
    stored_answers,
    stored_forms,
    versions,
)
from demur.journal.answers import Entry
from demur.journal.stops import Guard
from demur.journal.storage import driver, inserts, sql_tables
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import reviews
from demur.journal.stored_answers import StoredAnswer
from demur.journal.stored_forms import StoredInputs, StoredReply
from demur.journal.versions import Version
from demur.parts import in_parts


def asking(model: str, group: Sequence[Entry]) -> list[driver.Statement]:
    """Returns the queries for those ids of these entries that the journal already has."""
    queries: list[driver.Statement] = []
    for ids in in_parts(entry.answers.id.encode() for entry in group if entry.may_be_retry):
        query = f"SELECT id FROM answers WHERE model = ? AND id IN ({', '.join('?' * len(ids))})"
        queries.append((driver.PlannedAfresh(query), [model, *ids]))
    return queries


def used_among(results: Iterable[list[Any]]) -> set[bytes]:
    """Reads the results of `asking`."""
    return {id for rows in results for (id,) in rows}


def is_retry(connection: sa.Connection, model: str, entry: Entry) -> bool:
    return any(driver.run(connection, *query) for query in asking(model, [entry]))


def repeat(
    database: Database, guard: Guard, entry: Entry
) -> Generator[None, None, Answers | DemurError]:
    """Returns the stored answers under today's stops, if the rows and context are the same.

    It compares them under no lock, and pauses between transactions as the steps of a draft do.
    """
    version = earlier = guard.version
    try:
        with (
            database.transaction() as connection,
            stored_answers.with_id(connection, version.model, entry.answers.id) as before,
        ):
            if before.version_key != version.key:
                earlier = versions.version_at(connection, before.version_key)
        _require_same_rows(before, earlier, entry, version)
        yield from _require_same_contexts(database, before, entry)
    except NotFoundError:
        return _partly_removed(entry)
    except ConflictError as error:
        return error.with_traceback(None)  # whose frames would keep the stored entry
    stored = stored_forms.answers_of(before.reply, earlier.layout)
    # What was kept from a caller stays so, also once the trial has ended.
    if stored.predictions[0].has_reason(SILENT):
        return stored.blanked()
    if entry.silent:
        silenced = answers.under_silence(stored, silent=True)
        yield from _note_held(database, earlier, before, dict(enumerate(silenced.predictions)))
        return stored.blanked()
    # The other version's members may be stopped alone.
    guards = [guard] if earlier is version else [guard, Guard(earlier)]
    noted: dict[int, Prediction] = {}
    while True:  # until no time has gone on writing since the stops were read
        with database.transaction() as connection:
            standing = [asked.in_force(connection) for asked in guards]
        again = stored
        for in_force in standing:
            again = answers.under_stops(again, in_force, entry.contexts)
        pairs = enumerate(zip(stored.predictions, again.predictions, strict=True))
        changed = {
            row: sent
            for row, (first, sent) in pairs
            if sent.reasons not in (first.reasons, noted.get(row, first).reasons)
        }
        if not changed:
            return again
        yield from _note_held(database, earlier, before, changed)
        if held := changed.keys() & earlier.cases_among(again):
            yield from _open_late_cases(database, earlier, before, entry, held)
        noted |= changed


def _require_same_rows(
    before: StoredAnswer, earlier: Version, entry: Entry, version: Version
) -> None:
    stored = StoredReply(before.reply)
    if stored.removed:
        raise _partly_removed(entry)
    if earlier is version or stored.row_count != entry.answers.row_count:
        same = stored_forms.are_same_inputs(before.inputs, entry.inputs)
    else:
        # The other version may take the same features in another order.
        pairs = zip(
            _named_rows(earlier, before.inputs), _named_rows(version, entry.inputs), strict=True
        )
        same = all(then == now for then, now in pairs)
    if not same:
        raise ConflictError(f"The id {quoted(entry.answers.id)} was already used for other rows.")


def _named_rows(version: Version, inputs: bytes) -> Iterator[dict[str, Any]]:
    return map(version.input.named_cells, StoredInputs(inputs))


def _require_same_contexts(
    database: Database, before: StoredAnswer, entry: Entry
) -> Iterator[None]:
    for rows in in_parts(range(entry.answers.row_count)):
        places = [(before.key, row) for row in rows]
        with database.transaction() as connection:
            stored = contexts.at(connection, places)
        for key, row in places:
            if stored[key, row] != (entry.contexts[row] if entry.contexts else {}):
                id = quoted(entry.answers.id)
                raise ConflictError(f"The id {id} was already used for another context.")
        yield


def _partly_removed(entry: Entry) -> ConflictError:
    return ConflictError(
        f"The id {quoted(entry.answers.id)} was already used, and some of that answer's rows "
        "were since erased or pruned."
    )


class _Unremoved:
    """Knows which rows of an answer are still there, so that nothing is added to one that went."""

    def __init__(self, before: StoredAnswer) -> None:
        self._key = before.key
        self._size: int | None = len(before.reply)
        self._remaining: Collection[int] | None = None  # until some are removed

    def among(self, connection: sa.Connection, rows: Iterable[int]) -> set[int]:
        """Call it with the answer's version locked."""
        reply = sql_tables.answers.c.reply
        size = connection.scalar(sa.select(sa.func.length(reply)).filter_by(key=self._key))
        if size != self._size:
            stored = connection.scalar(sa.select(reply).filter_by(key=self._key))
            self._size = size
            self._remaining = StoredReply(stored).remaining() if stored else ()
        return set(rows) if self._remaining is None else set(rows).intersection(self._remaining)


def _note_held(
    database: Database, version: Version, before: StoredAnswer, sent: Mapping[int, Prediction]
) -> Iterator[None]:
    """Keeps what the retry got in these rows, since the first reply may be lost."""
    now, unremoved = time.time(), _Unremoved(before)
    for some in in_parts(sent):
        with database.slice() as connection:
            versions.lock(connection, version.key)
            left = {row: sent[row] for row in unremoved.among(connection, some)}
            held_retries.add(database, connection, before.key, left, now)
        yield


def _open_late_cases(
    database: Database, version: Version, before: StoredAnswer, entry: Entry, held: set[int]
) -> Iterator[None]:
    """Opens cases for rows that only the retry holds back."""
    key, unremoved = before.key, _Unremoved(before)
    with_a_case = sa.select(reviews.c.position).filter_by(answer=key)
    with database.transaction() as connection:
        lacking = held.difference(connection.scalars(with_a_case))
    for some in indexing.cases_by_slice(entry, lacking):
        terms = list(indexing.case_term_rows(version.model, key, entry, some))
        with database.slice() as connection:
            versions.lock(connection, version.key)
            opened = connection.scalars(with_a_case.where(reviews.c.position.in_(some))).all()
            rows = unremoved.among(connection, some).difference(opened)
            inserts.CASES.add(database, connection, [(key, row, version.model) for row in rows])
            new_terms = [record for record in terms if record[1] in rows]
            inserts.CASE_TERMS.add(database, connection, new_terms)
            versions.lock(connection, version.key, reviews_open=len(rows))
        yield
