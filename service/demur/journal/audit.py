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
    HALT = "halt"
    RESUME = "resume"
    TRIP = "trip"
    RESET = "reset"
    RESET_DRIFT = "reset-drift"
    PROMOTE = "promote"
    SHADOW = "shadow"
    VERDICT = "verdict"
    AMEND_VERDICT = "amend-verdict"
    AMEND_OUTCOME = "amend-outcome"
    ERASE = "erase"
    PRUNE = "prune"


_OF_SERVICE = (Action.HALT, Action.RESUME, Action.TRIP, Action.RESET, Action.PROMOTE)


@dataclass(frozen=True)
class Event:
    person: Person
    action: Action
    model: str | None
    facts: dict[str, Any]
    remark: dict[str, Any] = field(default_factory=dict)
    place: tuple[int | None, int | None] = (None, None)  # of the row that the remark is about


def append(database: Database, connection: sa.Connection, new: Sequence[Event]) -> list[int]:
    """Their keys. Lock no version after it, or two transactions could wait on each other."""
    if not new:
        return []
    take_turn(database, connection)
    insert = events.insert().returning(events.c.key, sort_by_parameter_order=True)
    keys = list(connection.scalars(insert, [_row(it) for it in new]))
    said = [
        dict(zip(remarks.c.keys(), (key, *it.place, _encode(it.remark)), strict=True))
        for key, it in zip(keys, new, strict=True)
        if it.remark
    ]
    if said:
        connection.execute(remarks.insert(), said)
    return keys


def take_turn(database: Database, connection: sa.Connection) -> None:
    """Keys then follow the order of commits, so that a reader who follows them misses none."""
    database.take_turn(connection, _ORDER_LOCK)


def append_once(database: Database, connection: sa.Connection, event: Event, name: str) -> bool:
    """For an event that every worker reports, with its model locked. Says whether it was new."""
    take_turn(database, connection)
    if connection.scalar(sa.select(events.c.key).filter_by(once=name)) is not None:
        return False
    connection.execute(events.insert(), _row(event) | {"once": name})
    return True


def record(database: Database, event: Event) -> None:
    with database.transaction() as connection:
        append(database, connection, [event])


def described(row: sa.Row[Any]) -> dict[str, Any]:
    """Of a row of `WITH_REMARKS`."""
    event = {"number": row.key, "time": timestamp(row.time), "who": row.who, "via": row.via}
    event |= {"action": row.action, "model": row.model, "why": None, "redacted": False}
    event |= msgspec.json.decode(row.facts)
    return event | msgspec.json.decode(row.content) | {"redacted": False} if row.content else event


def page(
    database: Database,
    model: str | None,
    actions: Collection[Action],
    limit: int,
    after: int | None = None,
    newest_first: bool = False,
) -> dict[str, Any]:
    """A model's events include those that are about all models."""
    with database.transaction() as connection:
        if model is not None:
            models.names(connection, model)
        found = _first(connection, model, actions, limit + 1, after, newest_first)
    following = found[limit - 1].key if len(found) > limit else None
    return {"events": list(map(described, found[:limit])), "next": following}


def recent(connection: sa.Connection, model: str) -> list[dict[str, Any]]:
    """What last stopped, started or switched the model, newest first."""
    found = _first(connection, model, _OF_SERVICE, _RECENT, after=None, newest_first=True)
    return list(map(described, found))


def _row(event: Event) -> dict[str, Any]:
    facts = event.facts | ({"redacted": True} if event.remark else {})  # unless the remark is there
    return {
        "time": time.time(),
        "who": event.person.name,
        "via": event.person.via.value,
        "action": event.action.value,
        "model": event.model,
        "facts": _encode(facts),
    }


def _first(
    connection: sa.Connection,
    model: str | None,
    actions: Collection[Action],
    limit: int,
    after: int | None,
    newest_first: bool,
) -> Sequence[sa.Row[Any]]:
    """The first of each kind are merged, so that no search passes over years of verdicts."""

    def in_order(*columns: Any) -> list[Any]:
        return [column.desc() if newest_first else column for column in columns]

    onward = sa.select(events.c.key).limit(limit)
    if after is not None:
        onward = onward.where(events.c.key < after if newest_first else events.c.key > after)
    walks = [
        sa.select(onward.where(*kind).order_by(*in_order(*leading, events.c.key)).subquery())
        for kind, leading in _kinds(connection, model, actions)
    ]
    # One statement sees one moment, so no event that commits meanwhile is skipped for a later one.
    keys = sorted(connection.scalars(sa.union_all(*walks)), reverse=newest_first)[:limit]
    remark = sa.select(remarks.c.content).where(remarks.c.event == events.c.key).label("content")
    query = sa.select(events, remark).where(events.c.key.in_(keys))
    return connection.execute(query.order_by(*in_order(events.c.key))).all()


def _kinds(
    connection: sa.Connection, model: str | None, actions: Collection[Action]
) -> Iterator[tuple[list[Any], list[Any]]]:
    """The conditions for each part of an index that holds such events, and what orders it."""
    if model is None and not actions:
        yield [], []
        return
    for action in set(actions or Action):
        if model is None:
            yield [walking(connection, events.c.action, action.value)], [events.c.action]
            continue
        for whose in (walking(connection, events.c.model, model), events.c.model.is_(None)):
            yield [events.c.action == action.value, whose], [events.c.model]
