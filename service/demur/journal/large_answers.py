"""Stores an answer that is too large for one transaction, without holding up other writers.

Its contexts and case terms go into a draft, a slice at a time, and each slice is worked out before
its transaction begins. A last transaction checks that the stops haven't changed, and stores the
answer with its cases. Until then, nobody can find any of it.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import sqlalchemy as sa

from demur.core.answers import Answers
from demur.core.results import Stopped
from demur.errors import BusyError
from demur.journal import (
    answers,
    drafts,
    indexing,
    recent_rows,
    retries,
    stored_answers,
    stored_forms,
    versions,
)
from demur.journal.answers import Entry, Stored
from demur.journal.drafts import Draft, Instalments
from demur.journal.stops import Guard, InForce
from demur.journal.storage import driver, inserts, sql_tables
from demur.journal.storage.database import SLICE_ROWS, Database
from demur.journal.storage.sql_tables import case_terms

Storing: TypeAlias = Generator[None, None, Stored]  # steps, as those of a draft
_Insert: TypeAlias = Callable[[Database, sa.Connection, list[tuple[Any, ...]]], None]

_MOST_DECISIONS = 5


@dataclass
class _Decided:
    """An entry's answers under the stops and the widening that held a moment ago."""

    answers: Answers
    in_force: InForce
    state: versions.Locked
    held: list[int]  # the rows that open a case


class _StopsChangedError(Exception):
    pass


class _IdTakenError(Exception):
    pass


def store(database: Database, guard: Guard, entry: Entry) -> Storing:
    """Stores an entry in steps. If they are never finished, its draft is swept later."""
    with database.transaction() as connection:
        is_retry = retries.is_retry(connection, guard.version.model, entry)
    if not is_retry:
        yield from drafts.sweep(database)
        draft = drafts.begin(database, guard.version)
        try:
            return (yield from _store_new(database, guard, entry, draft))
        except _IdTakenError:
            yield from drafts.discard(database, draft)
        except BusyError:
            yield from drafts.discard(database, draft)
            raise
    result = yield from retries.repeat(database, guard, entry)
    return Stored(to_send=[result], decisions=[0] * len(answers.TALLY_COLUMNS), stops=Counter())


def _store_new(database: Database, guard: Guard, entry: Entry, draft: Draft) -> Storing:
    version, stale = guard.version, set[int]()
    a_slice = partial(drafts.adding_to, database, draft)
    for some in recent_rows.stale_rows_by_slice(
        database, a_slice, version, entry.sightings, draft.time
    ):
        stale |= some
        yield
    entry.answers = entry.answers.held_back(Stopped(stale=stale))
    by_subgroup = indexing.BySubgroup()
    cells = indexing.context_rows(version, draft.answer, entry, by_subgroup)
    yield from _add(database, draft, inserts.CONTEXTS.add, cells)

    indexed = set[int]()
    for _ in range(_MOST_DECISIONS):
        decided = _decide(database, guard, entry)
        yield
        yield from _drop_case_terms(database, draft, entry, indexed.difference(decided.held))
        lacking = [row for row in decided.held if row not in indexed]
        terms = indexing.case_term_rows(version.model, draft.answer, entry, lacking)
        yield from _add(database, draft, inserts.CASE_TERMS.add, terms)
        indexed = set(decided.held)
        try:
            stored = _commit(database, guard, entry, draft, decided, by_subgroup)
        except _StopsChangedError:
            continue
        entry.answers = decided.answers
        return stored
    raise BusyError("The model's halts kept changing while this request was being stored. Retry.")


def _add(database: Database, draft: Draft, insert: _Insert, rows: Iterable[Any]) -> Instalments:
    left = iter(rows)
    while some := list(itertools.islice(left, SLICE_ROWS)):
        with drafts.adding_to(database, draft) as connection:
            insert(database, connection, some)
        yield


def _drop_case_terms(
    database: Database, draft: Draft, entry: Entry, rows: Collection[int]
) -> Instalments:
    deleting = case_terms.delete().filter_by(answer=draft.answer)
    for some in indexing.cases_by_slice(entry, rows):
        with drafts.adding_to(database, draft) as connection:
            connection.execute(deleting.where(case_terms.c.position.in_(some)))
        yield


def _decide(database: Database, guard: Guard, entry: Entry) -> _Decided:
    """Applies today's stops. The entry stays as it is, since a halt may end before the commit."""
    version, table = guard.version, sql_tables.versions
    asking = sa.select(table.c.outcomes, table.c.widening).filter_by(key=version.key)
    with database.transaction() as connection:
        state = versions.Locked(*connection.execute(asking).one())
        in_force = guard.in_force(connection)
    final = answers.under_stops(entry.answers, in_force, entry.contexts)
    final = answers.under_silence(final, entry.silent)
    final = answers.with_widening(final, state.widening if version.adaptive else None)
    held = version.cases_among(final)
    return _Decided(answers=final, in_force=in_force, state=state, held=held)


def _commit(
    database: Database,
    guard: Guard,
    entry: Entry,
    draft: Draft,
    decided: _Decided,
    by_subgroup: indexing.BySubgroup,
) -> Stored:
    version, final = guard.version, decided.answers
    totals = answers.totals_of(version, [final])
    gate_answers = indexing.gate_answers(version, entry)
    row: dict[str, Any] = {
        "key": draft.answer,
        "id": final.id.encode(),
        "inputs": entry.inputs,
        "reply": stored_forms.encode_reply(final),
        "signals": entry.signals,
        **answers.circumstances(decided.in_force, decided.state, draft.time),
    }
    with (
        stored_answers.turn_to_carry(len(row["inputs"]) + len(row["reply"])),
        drafts.adding_to(database, draft) as connection,
    ):
        # The bulk comes first, while PostgreSQL can still let the version's other writers by.
        if not inserts.add_drafted_answer(connection, row):
            raise _IdTakenError
        inserts.CASES.add(
            database, connection, [(draft.answer, held, version.model) for held in decided.held]
        )
        versions.lock(connection, version.key, **totals.counts)
        if guard.in_force(connection) != decided.in_force:
            raise _StopsChangedError
        driver.run(connection, *inserts.tallying(version.key, draft.time, totals.sums))
        by_subgroup.count(connection, version)
        indexing.count_gate_answers(connection, version, gate_answers, draft.time)
        drafts.end(connection, draft)
    stops = answers.stops_in(version, [final])
    return Stored(to_send=[final], decisions=totals.decisions, stops=stops)
