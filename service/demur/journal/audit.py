"""The audit trail: who did what, when and why. Events are only ever added.

What an event says about one row or one context is a remark beside it, which goes with that row.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import msgspec
import sqlalchemy as sa

from demur.journal.storage import lookups
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import contexts, event_terms, events, remarks
from demur.journal.times import timestamp
from demur.people import Person

_ORDER_LOCK = 0x6175646974
_SECONDS_APART = 2e-6  # so that its time in microseconds tells each event from the next

_encode = msgspec.json.encode

WITH_REMARKS = sa.select(events, remarks.c.content).outerjoin(
    remarks, remarks.c.event == events.c.key
)


class Action(StrEnum):
    """The kinds of event in the audit trail."""

    HALT = "halt"
    RESUME = "resume"
    TRIP = "trip"
    RESET = "reset"
    RESET_DRIFT = "reset-drift"
    LIMIT = "limit"
    DRAWDOWN = "drawdown"
    PROMOTE = "promote"
    SHADOW = "shadow"
    VERDICT = "verdict"
    AMEND_VERDICT = "amend-verdict"
    AMEND_OUTCOME = "amend-outcome"
    READ_CASE = "read-case"
    ERASE = "erase"
    PRUNE = "prune"


# Those whose events are about stored rows.
ROW_ACTIONS = (Action.VERDICT, Action.AMEND_VERDICT, Action.AMEND_OUTCOME, Action.READ_CASE)
# Those that stop, start or switch a model.
SERVICE_ACTIONS = (
    Action.HALT,
    Action.RESUME,
    Action.TRIP,
    Action.RESET,
    Action.LIMIT,
    Action.DRAWDOWN,
    Action.PROMOTE,
)


@dataclass(frozen=True)
class Event:
    """An entry for the audit trail. Its `facts` stay for good, and its `remark` can be erased."""

    person: Person
    action: Action
    model: str | None
    facts: dict[str, Any]
    remark: dict[str, Any] = field(default_factory=dict)
    place: tuple[int | None, int | None] = (None, None)  # of the row that the remark is about
    rows: Sequence[int] = ()  # where it is about several of an answer's, and `place` names none

    @property
    def places(self) -> list[lookups.Place]:
        answer, position = self.place
        if answer is None:
            return []
        return [(answer, row) for row in (self.rows if position is None else [position])]


def append(database: Database, connection: sa.Connection, new: Sequence[Event]) -> list[int]:
    """Adds events to the trail, and returns their keys.

    Lock no version after this, or two transactions could wait on each other.
    """
    if not new:
        return []
    take_turn(database, connection)
    insert = events.insert().returning(events.c.key, sort_by_parameter_order=True)
    now = time.time()
    rows = [_event_row(event, now + index * _SECONDS_APART) for index, event in enumerate(new)]
    keys = list(connection.scalars(insert, rows))
    keyed = list(zip(keys, new, strict=True))
    remark_rows = [_remark_row(key, event) for key, event in keyed if event.remark]
    if remark_rows:
        connection.execute(remarks.insert(), remark_rows)
        _add_terms(connection, keyed)
    return keys


def _add_terms(connection: sa.Connection, keyed: Sequence[tuple[int, Event]]) -> None:
    """Indexes events by the context of their rows, so that a site finds its own."""
    places = [place for _, event in keyed for place in event.places]
    by_place = defaultdict(list)
    for answer, position, term in lookups.at_places(connection, contexts, ["term"], places):
        by_place[answer, position].append(term)
    rows = []
    for key, event in keyed:
        place_of = {term: place for place in event.places for term in by_place[place]}
        common = {"action": event.action.value, "event": key}
        rows += [
            common | {"term": term, "answer": answer, "position": position}
            for term, (answer, position) in place_of.items()
        ]
    if rows:
        connection.execute(event_terms.insert(), rows)


def take_turn(database: Database, connection: sa.Connection) -> None:
    """Locks the trail, so that keys follow the order of commits and a reader misses none."""
    database.take_turn(connection, _ORDER_LOCK)


def append_once(database: Database, connection: sa.Connection, event: Event, name: str) -> bool:
    """Adds an event that every worker reports, and says whether its `name` was new.

    Call it with the event's model locked.
    """
    take_turn(database, connection)
    if connection.scalar(sa.select(events.c.key).filter_by(once=name)) is not None:
        return False
    connection.execute(events.insert(), _event_row(event, time.time()) | {"once": name})
    return True


def record(database: Database, event: Event) -> None:
    """Adds one event, in a transaction of its own."""
    with database.transaction() as connection:
        append(database, connection, [event])


def described(row: sa.Row[Any]) -> dict[str, Any]:
    """Turns a row of `WITH_REMARKS` into the event that the API shows."""
    event = {
        "number": row.key,
        "time": timestamp(row.time),
        "who": row.who,
        "via": row.via,
        "action": row.action,
        "model": row.model,
        "why": None,
        "redacted": False,
    }
    event |= msgspec.json.decode(row.facts)
    if row.content:
        event |= msgspec.json.decode(row.content)
        event["redacted"] = False
    return event


def _event_row(event: Event, now: float) -> dict[str, Any]:
    facts = event.facts
    if event.remark:
        facts = facts | {"redacted": True}  # which `described` undoes while the remark is there
    return {
        "time": now,
        "who": event.person.name,
        "via": event.person.via.value,
        "action": event.action.value,
        "model": event.model,
        "facts": _encode(facts),
    }


def _remark_row(key: int, event: Event) -> dict[str, Any]:
    answer, position = event.place
    return {"event": key, "answer": answer, "position": position, "content": _encode(event.remark)}
