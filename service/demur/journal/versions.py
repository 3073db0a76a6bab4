"""The bundles that a journal knows, and the lock that orders all writing for each."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import sqlalchemy as sa

from demur.bundle.manifest import Manifest
from demur.errors import NotFoundError, quoted
from demur.journal.feedback.watch import Watch
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import versions
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.inputs import input_of
from demur.pipeline.inputs.kind import InputKind
from demur.pipeline.tasks import task_of
from demur.pipeline.tasks.task import Task

_COUNTS = ("rows", "trades", "outcomes", "trades_judged", "reviews_open")
_COUNT = (
    versions.update()
    .where(versions.c.key == sa.bindparam("wanted"))
    .values({name: versions.c[name] + sa.bindparam(f"more_{name}") for name in _COUNTS})
    .returning(*versions.c[(*_COUNTS, "tripped_at", "widening", "watch")])
)


@dataclass(frozen=True)
class Version:
    key: int
    model: str
    version: str
    sha256: str
    manifest: Manifest
    adaptive: bool = False

    def is_of(self, ensemble: Ensemble) -> bool:
        return self.manifest.fingerprint == ensemble.manifest.fingerprint

    @cached_property
    def task(self) -> Task[Any]:
        return task_of(self.manifest)

    @cached_property
    def input(self) -> InputKind:
        return input_of(self.manifest.input_schema)


def register(
    database: Database, ensemble: Ensemble, live: bool, promoted: bool, adaptive: bool
) -> Version:
    """Finds or adds the bundle. Its manifest is kept, so the journal reads without it.

    Only a person ends a stop. So until it is `promoted`, a bundle that is new here takes over any
    stop of its model, or of itself under another name. One that becomes `live`, and so answers
    callers who name no version, takes over the stop of any that has been live since it last was.
    """
    with database.transaction() as connection:
        key = _known(connection, ensemble) or _add(database, connection, ensemble)
        state = lock(connection, key)
        watch, tripped_at = watch_of(state), state.tripped_at
        if live:
            since = _live_since(connection, ensemble.name, watch.live_turn)
            watch.live_turn = (watch_of(since[-1]) if since else watch).live_turn + 1
            stopped = [row for row in since if row.tripped_at]
            if stopped and not (tripped_at or promoted):
                watch.inherit(stopped[-1].model, stopped[-1].version)
                tripped_at = stopped[-1].tripped_at
        if promoted and watch.inherited:
            watch, tripped_at = watch.afresh(), None
        set_watch(connection, key, watch, tripped_at=tripped_at)
        version = version_at(connection, key)
    return replace(version, adaptive=adaptive and "interval" in version.task.fields)


def probe(database: Database, writing: bool) -> None:
    """Raises unless the journal can be read, and if `writing`, written."""
    with database.transaction() as connection:
        key = connection.scalar(sa.select(sa.func.max(versions.c.key)))
        if writing and key is not None:
            # SQLite doesn't write an update that changes nothing.
            for step in (1, -1):
                lock(connection, key, rows=step)


def set_watch(connection: sa.Connection, key: int, watch: Watch, **more: float | None) -> None:
    update = versions.update().filter_by(key=key)
    connection.execute(update.values(watch=msgspec.json.encode(watch), **more))


def watch_of(row: sa.Row[Any]) -> Watch:
    return msgspec.json.decode(row.watch, type=Watch)


def _live_since(connection: sa.Connection, model: str, turn: int) -> list[sa.Row[Any]]:
    """The latest last. Servers that share a journal may each have their own live version."""
    columns = versions.c["model", "version", "tripped_at", "watch"]
    rows = connection.execute(sa.select(*columns).filter_by(model=model))
    later = (row for row in rows if watch_of(row).live_turn > turn)
    return sorted(later, key=lambda row: watch_of(row).live_turn)


def _known(connection: sa.Connection, ensemble: Ensemble) -> int | None:
    """By content. An earlier release kept a row for each way of saving it, so a stop goes first."""
    query = sa.select(versions.c.key).filter_by(model=ensemble.name, version=ensemble.version)
    keys = connection.scalars(query.order_by(versions.c.tripped_at.is_(None), versions.c.key)).all()
    return next((key for key in keys if version_at(connection, key).is_of(ensemble)), None)


def _add(database: Database, connection: sa.Connection, ensemble: Ensemble) -> int:
    watch, tripped_at = Watch(), None
    stopped = sa.select(versions).where(versions.c.tripped_at.is_not(None)).order_by(versions.c.key)
    for row in connection.execute(stopped).all():
        if row.model == ensemble.name or version_at(connection, row.key).is_of(ensemble):
            watch.inherit(row.model, row.version)
            tripped_at = row.tripped_at
    identity = {"model": ensemble.name, "version": ensemble.version, "sha256": ensemble.sha256}
    content = {
        "manifest": ensemble.manifest.model_dump_json(by_alias=True).encode(),
        "watch": msgspec.json.encode(watch),
        "tripped_at": tripped_at,
    }
    connection.execute(database.insert(versions).on_conflict_do_nothing(), identity | content)
    key: int = connection.execute(sa.select(versions.c.key).filter_by(**identity)).scalar_one()
    return key


def versions_of(
    connection: sa.Connection, model: str, version: str | None = None
) -> dict[int, Version]:
    """By key, oldest first. A model that the journal has never seen is an error."""
    found = {}
    # Matched here, because PostgreSQL refuses some of the text that a URL can hold.
    for row in connection.execute(sa.select(*versions.c["key", "model", "version"])).all():
        if row.model == model and version in (None, row.version):
            found[row.key] = version_at(connection, row.key)
    if not found:
        which = f"version {quoted(version)} of " if version else ""
        raise NotFoundError(f"The journal has nothing from {which}the model {quoted(model)}.")
    return dict(sorted(found.items()))


def version_at(connection: sa.Connection, key: int) -> Version:
    row = connection.execute(sa.select(versions).filter_by(key=key)).one()
    manifest = Manifest.model_validate_json(row.manifest)
    return Version(key, row.model, row.version, row.sha256, manifest)


def lock(connection: sa.Connection, key: int, **more: int) -> sa.Row[Any]:
    """Holds the version until the transaction ends, adds to its counts, and returns its state."""
    counts = {f"more_{name}": more.get(name, 0) for name in _COUNTS}
    return connection.execute(_COUNT, {"wanted": key, **counts}).one()
