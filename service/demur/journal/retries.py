"""Answers a request whose id the journal already has."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from demur.core.answers import Answers
from demur.core.replies import SILENT
from demur.errors import ConflictError, DemurError, NotFoundError, quoted
from demur.journal import answers, contexts, indexing, stored_answers, versions
from demur.journal.answers import Entry
from demur.journal.stops import Guard
from demur.journal.storage import driver, inserts, sql_tables
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import reviews
from demur.journal.stored_answers import StoredAnswer
from demur.journal.versions import Version
from demur.parts import in_parts


def used_ids(connection: sa.Connection, model: str, group: Sequence[Entry]) -> set[bytes]:
    """Returns the ids of these entries that the journal already has."""
    used: set[bytes] = set()
    for ids in in_parts(entry.answers.id.encode() for entry in group):
        query = f"SELECT id FROM answers WHERE model = ? AND id IN ({', '.join('?' * len(ids))})"
        used.update(id for (id,) in driver.run(connection, query, [model, *ids]))
    return used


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
    stored = Answers.of_reply(earlier.layout, answers.decode_reply(before.reply))
    # What was kept from a caller stays so, also once the trial has ended.
    if entry.silent or stored.predictions[0].has_reason(SILENT):
        return stored.blanked()
    # The other version's members may be stopped alone.
    guards = [guard] if earlier is version else [guard, Guard(earlier)]
    with_a_case: set[int] = set()
    while True:  # until no time has gone on cases since the stops were read
        with database.transaction() as connection:
            standing = [asked.in_force(connection) for asked in guards]
        again = stored
        if not any(standing):
            return again
        for in_force in standing:
            again = answers.under_stops(again, in_force, entry.contexts)
        held = set(earlier.cases_among(again.predictions)) - with_a_case
        if not held:
            return again
        yield from _open_late_cases(database, earlier, before, entry, held)
        with_a_case |= held


def _require_same_rows(
    before: StoredAnswer, earlier: Version, entry: Entry, version: Version
) -> None:
    stored = answers.undecoded_rows(before.reply)
    if answers.REMOVED in stored:
        raise _partly_removed(entry)
    if earlier is version or len(stored) != len(entry.answers.predictions):
        same = before.inputs == entry.inputs
    else:
        # The other version may take the same features in another order.
        pairs = zip(
            _named_rows(earlier, before.inputs), _named_rows(version, entry.inputs), strict=True
        )
        same = all(then == now for then, now in pairs)
    if not same:
        raise ConflictError(f"The id {quoted(entry.answers.id)} was already used for other rows.")


def _named_rows(version: Version, inputs: bytes) -> Iterator[dict[str, Any]]:
    for row in answers.undecoded_inputs(inputs):
        yield version.input.named_cells(answers.decode_cells(row))


def _require_same_contexts(
    database: Database, before: StoredAnswer, entry: Entry
) -> Iterator[None]:
    for rows in in_parts(range(len(entry.answers.predictions))):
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


def _open_late_cases(
    database: Database, version: Version, before: StoredAnswer, entry: Entry, held: set[int]
) -> Iterator[None]:
    """Opens cases for rows that only the retry holds back, since the first reply may be lost."""
    key, size, unerased = before.key, len(before.reply), held
    stored = sa.select(sql_tables.answers.c.reply).filter_by(key=key)
    stored_size = sa.select(sa.func.length(sql_tables.answers.c.reply)).filter_by(key=key)
    with_a_case = sa.select(reviews.c.position).filter_by(answer=key)
    with database.transaction() as connection:
        lacking = held.difference(connection.scalars(with_a_case))
    for some in indexing.cases_by_slice(entry, lacking):
        terms = list(indexing.case_term_rows(version.model, key, entry, some))
        with database.slice() as connection:
            versions.lock(connection, version.key)
            if connection.scalar(stored_size) != size:  # since some of its rows were removed
                if (reply := connection.scalar(stored)) is None:
                    return
                size, unerased = len(reply), set(answers.remaining(reply))
            opened = connection.scalars(with_a_case.where(reviews.c.position.in_(some)))
            rows = unerased.intersection(some).difference(opened)
            inserts.add_cases(database, connection, [(key, row, version.model) for row in rows])
            new_terms = [record for record in terms if record[1] in rows]
            inserts.add_case_terms(database, connection, new_terms)
            versions.lock(connection, version.key, reviews_open=len(rows))
        yield
