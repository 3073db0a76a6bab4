"""Enters a loaded bundle in the journal, with any stop that it must take over."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec
import sqlalchemy as sa

from demur.bundle.rollout import Rollout
from demur.journal import audit, states, versions
from demur.journal.audit import Action, Event
from demur.journal.feedback.watch import Watch
from demur.journal.states import State
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.versions import Version, version_at
from demur.people import BREAKER, SERVER, Person, Via
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.names import loose

_TABLE = sql_tables.versions
_UNCHOSEN = "A server started on this version, which nobody had promoted."


def register(
    database: Database, ensemble: Ensemble, live: bool, promoted: bool, adaptive: bool
) -> Version:
    """Finds or adds the bundle. Its manifest is kept, so the journal reads without it.

    Only a person ends a stop. So until it is `promoted`, a bundle that is new here takes over any
    stop of its model, or of itself under another name. One that becomes `live`, and so answers
    callers who name no version, takes over the stop of any that has been live since it last was.
    """
    with database.transaction() as connection:
        known = _known(connection, ensemble)
        key, is_new = (known, False) if known else _add(database, connection, ensemble)
        versions.lock(connection, key)
        version, own = version_at(connection, key), states.read(connection, key)
        sources = _stopped_kin(connection, ensemble) if is_new else []
        events = []
        if live:
            turns = _live_turns(connection, ensemble.name)
            since = [it for it in sorted(turns, key=turns.__getitem__) if turns[it] > turns[key]]
            own[0].watch.live_turn = max(turns.values()) + 1
            if since and not promoted:
                sources += [version_at(connection, it) for it in since]
                facts = {"version": version.version, "why": _UNCHOSEN, "change": version.change}
                events.append(Event(SERVER, Action.PROMOTE, version.model, facts))
        for source in reversed(sources):
            events += _inherit(connection, source, version, own)
        for state in own.values():
            if promoted and state.watch.inherited:
                states.end_stop(connection, state)
        states.save(connection, own.values())
        audit.append(database, connection, events)
    return replace(version, adaptive=adaptive and "interval" in version.task.fields)


def note_rollout(database: Database, live: Version, wanted: Rollout) -> None:
    """Every worker reports it, at each start, and it is recorded once."""
    facts = {
        "version": str(wanted.shadow or wanted.version),
        "why": wanted.why,
        "change": None if wanted.shadow else live.change,
    }
    action = Action.SHADOW if wanted.shadow else Action.PROMOTE
    event = Event(Person(wanted.who, Via.COMMAND), action, live.model, facts)
    audit.record(database, event, once=f"{live.model}/{wanted.request}")


def _inherit(
    connection: sa.Connection, source: Version, heir: Version, own: dict[int, State]
) -> Iterator[Event]:
    """A subgroup's stop becomes one of the whole version, if that can't tell its rows apart."""
    same_column = loose(source.manifest.by or "") == loose(heir.manifest.by or "")
    for stopped in states.read(connection, source.key).values():
        name, number = source.subgroups.names[stopped.number], 0
        if name and same_column and not (number := heir.subgroups.number(name)):
            continue  # it has no promise here, and never trades
        if stopped.tripped_at and not (state := own[number]).tripped_at:
            what = f"{source.model}/{source.version}{source.within(stopped.number)}"
            state.tripped_at, state.watch.inherited = stopped.tripped_at, True
            state.watch.why_tripped = f"{what} was stopped, and nobody has promoted this version."
            yield Event(
                BREAKER, Action.TRIP, heir.model, heir.facts(number, state.watch.why_tripped)
            )


def _live_turns(connection: sa.Connection, model: str) -> dict[int, int]:
    """Servers that share a journal may each have their own live version."""
    keys = connection.scalars(sa.select(_TABLE.c.key).filter_by(model=model)).all()
    return {key: states.read(connection, key, ())[0].watch.live_turn for key in keys}


def _stopped_kin(connection: sa.Connection, ensemble: Ensemble) -> list[Version]:
    parts = sql_tables.subgroups
    in_part = sa.select(parts.c.version_key).where(parts.c.tripped_at.is_not(None))
    stopped = _TABLE.c.tripped_at.is_not(None) | _TABLE.c.key.in_(in_part)
    keys = connection.scalars(sa.select(_TABLE.c.key).where(stopped).order_by(_TABLE.c.key)).all()
    found = (version_at(connection, key) for key in keys)
    return [it for it in found if it.model == ensemble.name or it.is_of(ensemble)]


def _known(connection: sa.Connection, ensemble: Ensemble) -> int | None:
    """By content. An earlier release kept a row for each way of saving it, so a stop goes first."""
    query = sa.select(_TABLE.c.key).filter_by(model=ensemble.name, version=ensemble.version)
    keys = connection.scalars(query.order_by(_TABLE.c.tripped_at.is_(None), _TABLE.c.key)).all()
    return next((key for key in keys if version_at(connection, key).is_of(ensemble)), None)


def _add(database: Database, connection: sa.Connection, ensemble: Ensemble) -> tuple[int, bool]:
    """Its key, and whether another worker wasn't first."""
    identity = {"model": ensemble.name, "version": ensemble.version, "sha256": ensemble.sha256}
    watch = {"watch": msgspec.json.encode(Watch())}
    content = watch | {"manifest": ensemble.manifest.model_dump_json(by_alias=True).encode()}
    insert = database.insert(_TABLE).on_conflict_do_nothing().returning(_TABLE.c.key)
    if (key := connection.scalar(insert, identity | content)) is None:
        return connection.execute(sa.select(_TABLE.c.key).filter_by(**identity)).scalar_one(), False
    if numbers := range(1, len(ensemble.manifest.subgroups) + 1):
        parts = [watch | {"version_key": key, "number": number} for number in numbers]
        connection.execute(sql_tables.subgroups.insert(), parts)
    return key, True
