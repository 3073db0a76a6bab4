"""The audit trail: who did what, when and why. Events are only ever added.

What an event says about one row or one context is a remark beside it, which goes with that row.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import msgspec
import sqlalchemy as sa

from demur.journal import models
from demur.journal.storage.database import Database
from demur.journal.storage.lookups import walking
from demur.journal.storage.sql_tables import events, remarks
from demur.journal.times import timestamp
from demur.people import Person

_ORDER_LOCK = 0x6175646974
_RECENT = 10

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


_SERVICE_ACTIONS = (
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


def append(database: Database, connection: sa.Connection, new: Sequence[Event]) -> list[int]:
    """Adds events to the trail, and returns their keys.

    Lock no version after this, or two transactions could wait on each other.
    """
    if not new:
        return []
    take_turn(database, connection)
    insert = events.insert().returning(events.c.key, sort_by_parameter_order=True)
    keys = list(connection.scalars(insert, [_event_row(event) for event in new]))
    keyed = zip(keys, new, strict=True)
    remark_rows = [_remark_row(key, event) for key, event in keyed if event.remark]
    if remark_rows:
        connection.execute(remarks.insert(), remark_rows)
    return keys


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
    connection.execute(events.insert(), _event_row(event) | {"once": name})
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


def page(
    database: Database,
    model: str | None,
    actions: Collection[Action],
    limit: int,
    after: int | None = None,
    newest_first: bool = False,
) -> dict[str, Any]:
    """Returns a page of events. A model's events include those that are about all models."""
    with database.transaction() as connection:
        if model is not None:
            models.names(connection, model)
        rows = _first_events(connection, model, actions, limit + 1, after, newest_first)
    following = rows[limit - 1].key if len(rows) > limit else None
    return {"events": list(map(described, rows[:limit])), "next": following}


def recent(connection: sa.Connection, model: str) -> list[dict[str, Any]]:
    """Returns the events that last stopped, started or switched a model, newest first."""
    rows = _first_events(
        connection, model, _SERVICE_ACTIONS, _RECENT, after=None, newest_first=True
    )
    return list(map(described, rows))


def _event_row(event: Event) -> dict[str, Any]:
    facts = event.facts
    if event.remark:
        facts = facts | {"redacted": True}  # which `described` undoes while the remark is there
    return {
        "time": time.time(),
        "who": event.person.name,
        "via": event.person.via.value,
        "action": event.action.value,
        "model": event.model,
        "facts": _encode(facts),
    }


def _remark_row(key: int, event: Event) -> dict[str, Any]:
    answer, position = event.place
    return {"event": key, "answer": answer, "position": position, "content": _encode(event.remark)}


def _first_events(
    connection: sa.Connection,
    model: str | None,
    actions: Collection[Action],
    limit: int,
    after: int | None,
    newest_first: bool,
) -> Sequence[sa.Row[Any]]:
    """Finds the first events that fit.

    It merges the first few of each kind, so that no search passes over years of verdicts.
    """

    def in_order(*columns: Any) -> list[Any]:
        return [column.desc() if newest_first else column for column in columns]

    onward = sa.select(events.c.key).limit(limit)
    if after is not None:
        onward = onward.where(events.c.key < after if newest_first else events.c.key > after)
    walks = [
        sa.select(onward.where(*kind).order_by(*in_order(*leading, events.c.key)).subquery())
        for kind, leading in _index_ranges(connection, model, actions)
    ]
    # One statement sees one moment, so no event that commits meanwhile is skipped for a later one.
    keys = sorted(connection.scalars(sa.union_all(*walks)), reverse=newest_first)[:limit]
    remark = sa.select(remarks.c.content).where(remarks.c.event == events.c.key).label("content")
    query = sa.select(events, remark).where(events.c.key.in_(keys))
    return connection.execute(query.order_by(*in_order(events.c.key))).all()


def _index_ranges(
    connection: sa.Connection, model: str | None, actions: Collection[Action]
) -> Iterator[tuple[list[Any], list[Any]]]:
    """Yields the conditions for each part of an index that holds such events, and its order."""
    if model is None and not actions:
        yield [], []
        return
    for action in set(actions or Action):
        if model is None:
            yield [walking(connection, events.c.action, action.value)], [events.c.action]
            continue
        for whose in (walking(connection, events.c.model, model), events.c.model.is_(None)):
            yield [events.c.action == action.value, whose], [events.c.model]
