"""Keeps the note in each model's folder true to the journal, and checks a journal against one.

It reads no manifest unless the breaker has tripped, so that `demur halt` ends quickly.
"""

import logging
from collections import defaultdict
from functools import cache
from pathlib import Path

import msgspec
import sqlalchemy as sa

from demur.bundle import journal_note
from demur.bundle.journal_note import JournalNote, Restraint
from demur.errors import BundleError, cause
from demur.journal.audit import Action
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import events

log = logging.getLogger("demur")

_OWN_ACTIONS = (Action.HALT.value, Action.LIMIT.value, Action.DRAWDOWN.value)


class _Served(msgspec.Struct):
    """The part of a version's `Watch` that says where it was served from."""

    folder: str | None = None
    ports: tuple[int, ...] = ()


def knows(database: Database, note: JournalNote) -> bool:
    """Says whether this is the journal that wrote a note, or a copy from since then."""
    with database.transaction() as connection:
        time = connection.scalar(sa.select(events.c.time).filter_by(key=note.event))
    return bool(time == note.event_time)


def latest_event(database: Database) -> int | None:
    """Returns a number that changes with every halt, stop and limit, and with each one's end."""
    with database.transaction() as connection:
        key: int | None = connection.scalar(sa.select(sa.func.max(events.c.key)))
    return key


def update_all(database: Database) -> None:
    """Updates the notes in those of the servers' folders that this machine has."""
    with database.transaction() as connection:
        rows = connection.execute(sa.select(*sql_tables.versions.c["model", "watch"])).all()
    ports: defaultdict[tuple[str, Path], set[int]] = defaultdict(set)
    for model, watch in rows:
        served = msgspec.json.decode(watch, type=_Served)
        if served.folder:
            ports[model, Path(served.folder)].update(served.ports)
    for (model, folder), of_folder in ports.items():
        try:
            if folder.is_dir():
                _update(database, model, folder, tuple(sorted(of_folder)))
        except (OSError, BundleError) as error:
            _warn_once(model, folder, getattr(error, "strerror", None) or cause(error))


def _update(database: Database, model: str, folder: Path, ports: tuple[int, ...]) -> None:
    written = journal_note.read(folder)
    if written and not knows(database, written):
        return  # it is another journal's
    wanted = None
    with database.transaction() as connection:
        if in_force := _in_force(connection, model):
            event, event_time = _latest_restraint(connection, model)
            wanted = JournalNote(
                in_force=in_force,
                journal=database.location,
                event=event,
                event_time=event_time,
                folder=str(folder),
                ports=ports,
            )
    if wanted != written:
        journal_note.write(folder, wanted)


def _in_force(connection: sa.Connection, model: str) -> tuple[Restraint, ...]:
    limits = connection.execute(sa.select(sql_tables.limits).filter_by(model=model)).first()
    in_force: list[Restraint] = []
    if connection.scalar(sa.select(sa.exists().where(sql_tables.halts.c.model == model))):
        in_force.append("halt")
    if (limits and limits.stopped_at) or _is_tripped(connection, model):
        in_force.append("stop")
    if limits and (limits.position or limits.drawdown):
        in_force.append("limit")
    return tuple(in_force)


def _is_tripped(connection: sa.Connection, model: str) -> bool:
    if not connection.scalar(sa.select(sa.exists(sql_tables.stops.select()))):
        return False
    from demur.journal import states, stops, versions  # NumPy is slow to import

    live = versions.version_at(connection, states.live_key(connection, model))
    return bool(stops.by_subgroup(stops.read(connection).values(), live))


def _latest_restraint(connection: sa.Connection, model: str) -> tuple[int, float]:
    """Returns that event's key and time. A trip may be of another model with the same members."""
    is_own = events.c.action.in_(_OWN_ACTIONS) & (events.c.model == model)
    is_trip = events.c.action == Action.TRIP.value
    query = sa.select(events.c.key, events.c.time).where(is_own | is_trip)
    event = connection.execute(query.order_by(events.c.key.desc()).limit(1)).one()
    return event.key, event.time


@cache
def _warn_once(model: str, folder: Path, why: str) -> None:
    log.warning(
        "Can't note in %s what this journal has in force for %s: %s. So nothing would refuse a "
        "start with another journal, or with none.",
        folder,
        model,
        why,
    )
