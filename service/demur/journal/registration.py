"""Enters a loaded bundle in the journal, and the promotion that made it live."""

from dataclasses import replace
from pathlib import Path

import msgspec
import sqlalchemy as sa

from demur.bundle import journal_note
from demur.bundle.rollout import Rollout
from demur.journal import audit, states, stops, versions
from demur.journal.audit import Action, Event
from demur.journal.shadows import challenges
from demur.journal.states import Watch
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.versions import Version, version_at
from demur.people import SERVER, Person, Via
from demur.pipeline.ensemble import Ensemble

_TABLE = sql_tables.versions
_UNCHOSEN = "A server started on this version, which nobody had promoted."


def register(
    database: Database,
    ensemble: Ensemble,
    live: bool,
    promoted: bool,
    adaptive: bool,
    silent: bool = False,
    port: int | None = None,
) -> Version:
    """Finds or adds the bundle. Its manifest is kept, so the journal reads without it.

    A version is `live` if it answers callers who name none. With the `port` of its server, the
    model's folder gets a note whenever the journal holds it back.
    """
    with database.transaction() as connection:
        key = _find_key(connection, ensemble)
        if key is None:
            key = _add(database, connection, ensemble)
        version = version_at(connection, key)
        takes_over = _make_live(connection, version, silent) if live else False
        if live and port:
            _note_server(connection, version, journal_note.folder_of(ensemble.directory), port)
        if takes_over and not promoted:
            facts = {"version": version.version, "why": _UNCHOSEN, "change": version.change}
            event = Event(SERVER, Action.PROMOTE, version.model, facts)
            audit.append(database, connection, [event])
    return replace(version, adaptive=adaptive and "interval" in version.head.fields)


def note_rollout(
    database: Database, live: Version, wanted: Rollout, shadow: Version | None = None
) -> int | None:
    """Records a promotion or the start of a shadow, and returns the key of that one's challenge.

    Every worker reports it, at each start. It takes effect once, so it ends no later stop.
    """
    facts = {
        "version": str(wanted.shadow or wanted.version),
        "why": wanted.why,
        "change": None if wanted.shadow else live.change,
        "dropped_promises": wanted.dropped,
        "silent": wanted.silent,
    }
    action = Action.SHADOW if wanted.shadow else Action.PROMOTE
    event = Event(Person(wanted.who, Via.COMMAND), action, live.model, facts)
    is_chosen = wanted.promotes and not wanted.shadow and wanted.is_of(live.manifest.fingerprint)
    with database.transaction() as connection:
        versions.lock_model(connection, live.model)
        is_new = audit.append_once(database, connection, event, f"{live.model}/{wanted.request}")
        # A silent version has yet to be trusted, so the stop waits for its promotion aloud.
        if is_new and is_chosen and not wanted.silent:
            _replace_stopped_members(connection, live)
        return challenges.follow_rollout(connection, live, shadow, is_new)


def _replace_stopped_members(connection: sa.Connection, promoted: Version) -> None:
    """Lifts the stops on a model's name, if new members with a sound promise were promoted.

    For a stop that was about money, it is enough that they passed the test of their profit.
    """
    promise = promoted.manifest.promise
    if promise and promise.on_training_rows:
        return
    has_skill = any(map(promoted.has_skill, range(len(promoted.subgroups.names))))
    for key, stop in stops.read(connection).items():
        was_about_money = stop.trip is not None and stop.trip.about == "profit"
        is_proven = promise is not None or (was_about_money and has_skill)
        if is_proven and stop.covers_name(promoted.model) and not stop.covers_members(promoted):
            stops.change(connection, key, msgspec.structs.replace(stop, replaced=True))


def _note_server(connection: sa.Connection, version: Version, folder: Path, port: int) -> None:
    state = states.read(connection, version.key, ())[0]
    state.watch.folder = str(folder)
    state.watch.ports = tuple(sorted({*state.watch.ports, port}))
    states.save(connection, [state])


def _make_live(connection: sa.Connection, version: Version, silent: bool) -> bool:
    """Marks a version as the live one, and says whether it takes the place of another."""
    versions.lock(connection, version.key)
    turns = states.live_turns(connection, version.model)
    state = states.read(connection, version.key, ())[0]
    state.watch.live_turn = max(turns.values()) + 1
    state.watch.silent = silent
    states.save(connection, [state])
    return turns[version.key] < max(turns.values())


def _find_key(connection: sa.Connection, ensemble: Ensemble) -> int | None:
    """Finds a bundle's key by its content, however its manifest was saved."""
    query = sa.select(_TABLE.c.key).filter_by(model=ensemble.name, version=ensemble.version)
    keys = connection.scalars(query.order_by(_TABLE.c.key)).all()
    return next((key for key in keys if version_at(connection, key).is_of(ensemble)), None)


def _add(database: Database, connection: sa.Connection, ensemble: Ensemble) -> int:
    identity = {"model": ensemble.name, "version": ensemble.version, "sha256": ensemble.sha256}
    watch = {"watch": msgspec.json.encode(Watch())}
    content = watch | {"manifest": ensemble.manifest.model_dump_json(by_alias=True).encode()}
    insert = database.insert(_TABLE).on_conflict_do_nothing().returning(_TABLE.c.key)
    key: int | None = connection.scalar(insert, identity | content)
    if key is None:  # another worker was first
        return int(connection.execute(sa.select(_TABLE.c.key).filter_by(**identity)).scalar_one())
    if numbers := range(1, len(ensemble.manifest.subgroups) + 1):
        parts = [watch | {"version_key": key, "number": number} for number in numbers]
        connection.execute(sql_tables.subgroups.insert(), parts)
    return key
