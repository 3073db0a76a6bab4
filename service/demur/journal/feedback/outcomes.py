"""Takes in what rows turned out to be: for the first time, in further parts, or as corrections."""

import contextlib
import time
from collections.abc import Sequence
from itertools import groupby
from typing import TypeAlias

import msgspec
import sqlalchemy as sa

from demur.errors import ConflictError, JournalError, quoted
from demur.journal import audit, versions
from demur.journal.audit import Action, Event
from demur.journal.contexts import Place
from demur.journal.feedback import learning, matching
from demur.journal.feedback.breaker import Breaker
from demur.journal.feedback.changes import Change
from demur.journal.feedback.matching import Match, Outcome, Turn
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.parts import in_parts
from demur.people import Person
from demur.pipeline.tasks.task import Truth, shown

Seen: TypeAlias = dict[Place, Truth]

_HOW_TO_AMEND = 'To correct it, add "amend": true and a "why", or for a file --amend and --why.'


def record(
    database: Database, model: str, given: Sequence[Outcome], person: Person
) -> dict[str, int]:
    """All or none. An error's `row` is the place of the outcome at fault."""
    with database.transaction() as connection:
        known = versions.versions_of(connection, model)
        matches = matching.match(connection, known, model, given)
    every = []
    matches.sort(key=lambda it: it.version.key)
    with database.transaction() as connection:
        versions.lock_model(connection, model)
        breaker = Breaker(connection, model, known)
        for key, own in groupby(matches, lambda it: it.version.key):
            widening = versions.lock(connection, key).widening
            if changes := _changes(connection, list(own), {}):
                _store(database, connection, changes)
                learning.learn(connection, breaker, changes, widening)
                every += changes
        trips = breaker.conclude(database)
        amendments = [_amendment(it, person) for it in every if it.amends]
        audit.append(database, connection, amendments + trips)
    if trips:
        # So that the stop is in any copy of the file, even one taken after a crash.
        with contextlib.suppress(JournalError):
            database.checkpoint()
    amended = len(amendments)
    counts = {"recorded": len(every) - amended, "repeated": len(given) - len(every)}
    return counts | ({"amended": amended} if any(it.amend for it in given) else {})


def check(database: Database, model: str, given: Sequence[Outcome], seen: Seen) -> list[Turn]:
    """Raises what `record` would, and writes nothing. `seen` gathers what earlier calls checked."""
    with database.transaction() as connection:
        matches = matching.match(connection, versions.versions_of(connection, model), model, given)
        _changes(connection, matches, seen)
    return [match.turn for match in matches]


def _changes(connection: sa.Connection, matches: list[Match], seen: Seen) -> list[Change]:
    """Without repeats, and each in its turn, so that no sorted list can sway the test."""
    table, stored = sql_tables.outcomes, dict[Place, bytes]()
    for some in in_parts({match.answer for match in matches}):
        rows = connection.execute(sa.select(table).where(table.c.answer.in_(some)))
        stored |= {(row.answer, row.position): row.value for row in rows}
    changes = []
    for match in sorted(matches, key=lambda it: it.turn):
        before = seen.get(match.place)
        if before is None and match.place in stored:
            before = msgspec.json.decode(stored[match.place])
        change = Change.of(match, before)
        # Two amendments of one row would have no order.
        if change.amends and (not match.outcome.amend or match.place in seen):
            row, value = match.name, quoted(shown(before))
            advice = "Send one correction for it." if match.outcome.amend else _HOW_TO_AMEND
            conflict = ConflictError(f"{row} already has the outcome {value}. {advice}")
            raise matching.about(match.index, conflict)
        if change.after != before:
            seen[match.place] = change.after
            changes.append(change)
    return changes


def _amendment(change: Change, person: Person) -> Event:
    it = change.match
    facts, remark = (
        {"version": it.version.version, "row": it.position},
        {"id": it.id} | change.record,
    )
    return Event(person, Action.AMEND_OUTCOME, it.version.model, facts, remark, it.place)


def _store(database: Database, connection: sa.Connection, changes: list[Change]) -> None:
    now, encode = time.time(), msgspec.json.encode

    def row(it: Change, **more: bytes) -> dict[str, object]:
        return {"answer": it.match.answer, "position": it.match.position, "time": now, **more}

    latest = {it.match.place: row(it, value=encode(it.after)) for it in changes}
    insert = database.insert(sql_tables.outcomes)
    upsert = insert.on_conflict_do_update(
        index_elements=["answer", "position"], set_={"value": insert.excluded.value}
    )
    connection.execute(upsert, list(latest.values()))
    if amended := [row(it, change=encode(it.record)) for it in changes if it.amends]:
        connection.execute(sql_tables.amendments.insert(), amended)
