"""Answers a request whose id the journal already has."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from demur.core.replies import Reply
from demur.errors import ConflictError, DemurError, NotFoundError, quoted
from demur.journal import answers, contexts, indexing, stored_answers, versions
from demur.journal.answers import Answer
from demur.journal.stops import Guard
from demur.journal.storage import driver, inserts, sql_tables
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import reviews
from demur.journal.stored_answers import StoredAnswer
from demur.journal.versions import Version
from demur.parts import in_parts


def used_ids(connection: sa.Connection, model: str, group: Sequence[Answer]) -> set[bytes]:
    used: set[bytes] = set()
    for ids in in_parts(answer.reply.id.encode() for answer in group):
        query = f"SELECT id FROM answers WHERE model = ? AND id IN ({', '.join('?' * len(ids))})"
        used.update(id for (id,) in driver.run(connection, query, [model, *ids]))
    return used


def repeat(
    database: Database, guard: Guard, answer: Answer
) -> Generator[None, None, Reply | DemurError]:
    """The stored reply, under today's stops, if the id was used for the same rows and context.

    It compares them under no lock, and pauses between transactions as the steps of a draft do.
    """
    version = earlier = guard.version
    try:
        with (
            database.transaction() as connection,
            stored_answers.with_id(connection, version.model, answer.reply.id) as before,
        ):
            if before.version_key != version.key:
                earlier = versions.version_at(connection, before.version_key)
        _require_same_rows(before, earlier, answer, version)
        yield from _require_same_contexts(database, before, answer)
    except NotFoundError:
        return _partly_removed(answer)
    except ConflictError as error:
        return error.with_traceback(None)  # whose frames would keep the stored answer
    # The other version's members may be stopped alone.
    guards = [guard] if earlier is version else [guard, Guard(earlier)]
    with_a_case: set[int] = set()
    while True:  # until no time has gone on cases since the stops were read
        with database.transaction() as connection:
            standing = [own.in_force(connection) for own in guards]
        reply = answers.decode_reply(before.reply)
        for in_force in standing:
            answers.hold_back(reply, in_force, answer.contexts)
        held = set(indexing.held_rows(earlier, reply)) - with_a_case if any(standing) else set()
        if not held:
            return reply
        yield from _open_late_cases(database, earlier, before, answer, held)
        with_a_case |= held


def _require_same_rows(
    before: StoredAnswer, earlier: Version, answer: Answer, version: Version
) -> None:
    stored = answers.undecoded_rows(before.reply)
    if answers.REMOVED in stored:
        raise _partly_removed(answer)
    if earlier is version or len(stored) != len(answer.reply.predictions):
        same = before.inputs == answer.inputs
    else:
        # The other version may take the same features in another order.
        pairs = zip(_shown(earlier, before.inputs), _shown(version, answer.inputs), strict=True)
        same = all(then == now for then, now in pairs)
    if not same:
        raise ConflictError(f"The id {quoted(answer.reply.id)} was already used for other rows.")


def _shown(version: Version, inputs: bytes) -> Iterator[dict[str, Any]]:
    for row in answers.undecoded_inputs(inputs):
        yield version.input.shown(answers.decode_cells(row))


def _require_same_contexts(
    database: Database, before: StoredAnswer, answer: Answer
) -> Iterator[None]:
    for rows in in_parts(range(len(answer.reply.predictions))):
        places = [(before.key, row) for row in rows]
        with database.transaction() as connection:
            stored = contexts.at(connection, places)
        for key, row in places:
            if stored[key, row] != (answer.contexts[row] if answer.contexts else {}):
                id = quoted(answer.reply.id)
                raise ConflictError(f"The id {id} was already used for another context.")
        yield


def _partly_removed(answer: Answer) -> ConflictError:
    return ConflictError(
        f"The id {quoted(answer.reply.id)} was already used, and some of that answer's rows "
        "were since erased or pruned."
    )


def _open_late_cases(
    database: Database, version: Version, before: StoredAnswer, answer: Answer, held: set[int]
) -> Iterator[None]:
    """The first reply may have been lost, and then this one is what holds the patient back."""
    key, size, unerased = before.key, len(before.reply), held
    stored = sa.select(sql_tables.answers.c.reply).filter_by(key=key)
    stored_size = sa.select(sa.func.length(sql_tables.answers.c.reply)).filter_by(key=key)
    with_a_case = sa.select(reviews.c.position).filter_by(answer=key)
    with database.transaction() as connection:
        lacking = held.difference(connection.scalars(with_a_case))
    for some in indexing.cases_by_slice(answer, lacking):
        found = list(indexing.case_term_rows(version.model, key, answer, some))
        with database.slice() as connection:
            versions.lock(connection, version.key)
            if connection.scalar(stored_size) != size:  # since some of its rows were removed
                if (reply := connection.scalar(stored)) is None:
                    return
                size, unerased = len(reply), set(answers.remaining(reply))
            opened = connection.scalars(with_a_case.where(reviews.c.position.in_(some)))
            rows = unerased.intersection(some).difference(opened)
            inserts.add_cases(database, connection, [(key, row, version.model) for row in rows])
            inserts.add_case_terms(database, connection, [own for own in found if own[1] in rows])
            versions.lock(connection, version.key, reviews_open=len(rows))
        yield
