"""Stores an answer that is too large for one transaction, without holding up other writers.

Its contexts and case terms go into a draft, a slice at a time, and each slice is worked out before
its transaction begins. A last transaction checks that the stops haven't changed, and stores the
answer with its cases. Until then, nobody can find any of it.
"""

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import msgspec
import sqlalchemy as sa

from demur.core.replies import Reply, as_json
from demur.errors import BusyError
from demur.journal import answers, drafts, indexing, recent_rows, retries, stored_answers, versions
from demur.journal.answers import Answer, Stored
from demur.journal.drafts import Draft, Steps
from demur.journal.feedback.widening import widen
from demur.journal.stops import Guard, InForce
from demur.journal.storage import driver, inserts, sql_tables
from demur.journal.storage.database import SLICE_ROWS, Database
from demur.journal.storage.sql_tables import case_terms
from demur.pipeline.stops import Stopped

Storing: TypeAlias = Generator[None, None, Stored]  # steps, as those of a draft
_Insert: TypeAlias = Callable[[Database, sa.Connection, list[tuple[Any, ...]]], None]

_MOST_DECISIONS = 5


@dataclass
class _Decided:
    """A reply under the stops and the widening that held a moment ago."""

    reply: Reply
    in_force: InForce
    state: versions.Locked
    held: list[int]  # the rows that open a case


class _StopsChangedError(Exception):
    pass


class _IdTakenError(Exception):
    pass


def store(database: Database, guard: Guard, answer: Answer) -> Storing:
    """Steps that are never finished leave a draft, which is swept later."""
    with database.transaction() as connection:
        is_retry = retries.used_ids(connection, guard.version.model, [answer])
    if not is_retry:
        yield from drafts.sweep(database)
        draft = drafts.begin(database, guard.version)
        try:
            return (yield from _store_new(database, guard, answer, draft))
        except _IdTakenError:
            yield from drafts.discard(database, draft)
        except BusyError:
            yield from drafts.discard(database, draft)
            raise
    result = yield from retries.repeat(database, guard, answer)
    return Stored([result], [0] * len(answers.TALLY_COLUMNS), Counter())


def _store_new(database: Database, guard: Guard, answer: Answer, draft: Draft) -> Storing:
    version, stale = guard.version, set[int]()
    a_slice = partial(drafts.adding_to, database, draft)
    for some in recent_rows.stale_rows_by_slice(
        database, a_slice, version, answer.sightings, draft.time
    ):
        stale |= some
        yield
    answers.note_gate_decisions(answer.reply.predictions)
    Stopped(stale).hold_back(answer.reply.predictions)
    by_subgroup = indexing.BySubgroup()
    cells = indexing.context_rows(version, draft.answer, answer, by_subgroup)
    yield from _add(database, draft, inserts.add_contexts, cells)

    indexed = set[int]()
    for _ in range(_MOST_DECISIONS):
        decided = _decide(database, guard, answer)
        yield
        yield from _drop_case_terms(database, draft, answer, indexed.difference(decided.held))
        lacking = [row for row in decided.held if row not in indexed]
        found = indexing.case_term_rows(version.model, draft.answer, answer, lacking)
        yield from _add(database, draft, inserts.add_case_terms, found)
        indexed = set(decided.held)
        try:
            stored = _commit(database, guard, answer, draft, decided, by_subgroup)
        except _StopsChangedError:
            continue
        answer.reply = decided.reply
        return stored
    raise BusyError("The model's halts kept changing while this request was being stored. Retry.")


def _add(database: Database, draft: Draft, insert: _Insert, rows: Iterable[Any]) -> Steps:
    left = iter(rows)
    while some := list(itertools.islice(left, SLICE_ROWS)):
        with drafts.adding_to(database, draft) as connection:
            insert(database, connection, some)
        yield


def _drop_case_terms(
    database: Database, draft: Draft, answer: Answer, rows: Collection[int]
) -> Steps:
    own = case_terms.delete().filter_by(answer=draft.answer)
    for some in indexing.cases_by_slice(answer, rows):
        with drafts.adding_to(database, draft) as connection:
            connection.execute(own.where(case_terms.c.position.in_(some)))
        yield


def _decide(database: Database, guard: Guard, answer: Answer) -> _Decided:
    """On a copy, since a halt may end before the answer is stored."""
    version, table = guard.version, sql_tables.versions
    asking = sa.select(table.c.outcomes, table.c.widening).filter_by(key=version.key)
    with database.transaction() as connection:
        state = versions.Locked(*connection.execute(asking).one())
        in_force = guard.in_force(connection)
    predictions = list(map(copy.copy, answer.reply.predictions))
    reply = msgspec.structs.replace(answer.reply, predictions=predictions)
    answers.hold_back(reply, in_force, answer.contexts)
    widen(reply, state.widening if version.adaptive else None)
    return _Decided(reply, in_force, state, indexing.held_rows(version, reply))


def _commit(
    database: Database,
    guard: Guard,
    answer: Answer,
    draft: Draft,
    decided: _Decided,
    by_subgroup: indexing.BySubgroup,
) -> Stored:
    version, reply = guard.version, decided.reply
    counts = answers.counts_of(version, reply.predictions)
    sums = answers.sums_of(version, reply.predictions)
    row: dict[str, Any] = {
        "key": draft.answer,
        "id": reply.id.encode(),
        "inputs": answer.inputs,
        "reply": as_json(reply),
        **answers.circumstances(decided.in_force, decided.state, draft.time),
    }
    with (
        stored_answers.turn_to_carry(len(row["inputs"]) + len(row["reply"])),
        drafts.adding_to(database, draft) as connection,
    ):
        # The bulk comes first, while PostgreSQL can still let the version's other writers by.
        if not inserts.add_drafted_answer(connection, row):
            raise _IdTakenError
        inserts.add_cases(
            database, connection, [(draft.answer, held, version.model) for held in decided.held]
        )
        versions.lock(connection, version.key, **counts)
        if guard.in_force(connection) != decided.in_force:
            raise _StopsChangedError
        driver.run(connection, *inserts.tallying(version.key, draft.time, sums))
        by_subgroup.count(connection, version)
        drafts.end(connection, draft)
    return Stored([reply], answers.decisions_in(sums), answers.stops_in(reply.predictions))
