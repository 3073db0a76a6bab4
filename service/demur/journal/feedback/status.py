"""How each version stands: its live figures, its recent decisions, its breaker and its drift."""

import time
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from demur.bundle.promise_text import promise_text
from demur.bundle.words import Words
from demur.errors import DataError, NotFoundError, quoted
from demur.journal import states, versions
from demur.journal.answers import TALLY_COLUMNS
from demur.journal.feedback import drifts
from demur.journal.states import State
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.storage.inserts import TALLY_SECONDS
from demur.journal.versions import Version

_MOST_HOURS_BY_MINUTE = 3


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def of_version(database: Database, version: Version) -> dict[str, Any]:
    with database.transaction() as connection:
        return _summary(connection, version) | _backlog(connection, version.model)


def is_tripped(database: Database, version: Version) -> bool:
    return bool(of_version(database, version)["breaker_tripped"])


def summaries(database: Database) -> list[dict[str, Any]]:
    table = sql_tables.versions
    with database.transaction() as connection:
        query = sa.select(table.c.key, table.c.reviews_open).order_by(table.c.model, table.c.key)
        return [
            _summary(connection, versions.version_at(connection, key)) | {"reviews_open": waiting}
            for key, waiting in connection.execute(query).all()
        ]


def _summary(connection: sa.Connection, version: Version) -> dict[str, Any]:
    """Its breaker counts as tripped if that of any subgroup has."""
    own, promise = states.read(connection, version.key), version.manifest.promise
    whole, *parts = own.values()
    stopped = next((it for it in own.values() if it.tripped_at), whole)
    missing = sum(max(it.missing, 0) for it in parts or [whole])
    return {
        "model": version.model,
        "version": version.version,
        **_figures(whole),
        **_stop(stopped),
        "wholly_stopped": bool(whole.tripped_at),
        "claimed_coverage": version.task.coverage,
        "promised_error": promise and promise.max_error,
        "promised_sensitivity": promise and promise.sensitivity,
        "promised_specificity": promise and promise.specificity,
        "promise": promise and promise_text(promise.model_dump(), Words(version.manifest.words)),
        "missing_for_max_miss": round(missing * any(it.of_class for it in version.manifest.bounds)),
        "positive": version.manifest.positive,
        "words": version.manifest.words,
        "by": version.manifest.by,
        "subgroups": [
            {"name": it.name, "may_trade": bool(it.gate), **_figures(state), **_stop(state)}
            for it, state in zip(version.manifest.subgroups, parts, strict=True)
        ],
        "drift": drifts.facts(version, own),
    }


def overview(database: Database, served: list[Version], hours: int) -> list[dict[str, Any]]:
    seconds = TALLY_SECONDS[hours > _MOST_HOURS_BY_MINUTE]
    last = int(time.time() // seconds * seconds)
    starts = range(last - hours * 3600 + seconds, last + 1, seconds)
    with database.transaction() as connection:
        return [
            _summary(connection, version)
            | _backlog(connection, version.model)
            | {"periods": _periods(connection, version.model, starts)}
            for version in served
        ]


def reset(database: Database, version: Version, subgroup: str | None = None) -> dict[str, Any]:
    """Ends the version's stops, or one subgroup's, and starts those tests afresh."""
    if subgroup is not None and not version.subgroups.number(subgroup):
        raise NotFoundError(f"Version {version.version} has no subgroup {quoted(subgroup)}.")
    with database.transaction() as connection:
        versions.lock(connection, version.key)
        own = states.read(connection, version.key)
        meant = own.values() if subgroup is None else [own[version.subgroups.number(subgroup)]]
        for state in (stopped := [it for it in meant if it.tripped_at]):
            states.end_stop(connection, state)
        states.save(connection, stopped)
    return {"model": version.model, "version": version.version, "was_tripped": bool(stopped)}


def reset_model(
    database: Database, model: str, version: str | None, subgroup: str | None = None
) -> str | None:
    """The version whose stop it ended, if there was one."""
    with database.transaction() as connection:
        known = versions.versions_of(connection, model, version)
    stopped = [it for it in known.values() if is_tripped(database, it)]
    if len(names := sorted({it.version for it in stopped})) > 1:
        raise DataError(f"Versions {', '.join(names)} have tripped. Say which with --version.")
    ended = [reset(database, it, subgroup)["was_tripped"] for it in stopped]
    return names[0] if any(ended) else None


def _figures(state: State) -> dict[str, Any]:
    counts = {
        name: getattr(state, name) for name in ("rows", "outcomes", "trades", "trades_judged")
    }
    return counts | {
        "live_coverage": state.watch.coverage.value,
        "live_error": state.watch.error.value,
        "live_sensitivity": state.watch.sensitivity.value,
        "live_specificity": state.watch.specificity.value,
    }


def _stop(state: State) -> dict[str, Any]:
    return {
        "breaker_tripped": state.tripped_at is not None,
        "tripped_at": timestamp(state.tripped_at),
        "why_tripped": state.watch.why_tripped,
    }


def _backlog(connection: sa.Connection, model: str) -> dict[str, int]:
    """Over all of the model's versions, since a promotion resolves no case."""
    table = sql_tables.versions
    counts = connection.scalars(sa.select(table.c.reviews_open).filter_by(model=model))
    return {"reviews_open": sum(counts)}


def _periods(connection: sa.Connection, model: str, starts: range) -> list[dict[str, Any]]:
    """Over all of the model's versions, with the quiet periods too."""
    tallies = sql_tables.tallies
    summed = [*TALLY_COLUMNS.values(), "measured", "disagreement"]
    own = sa.select(sql_tables.versions.c.key).filter_by(model=model)
    query = (
        sa.select(tallies.c.start, *(sa.func.sum(tallies.c[name]) for name in summed))
        .where(tallies.c.version_key.in_(own))
        .where(tallies.c.seconds == starts.step, tallies.c.start >= starts.start)
        .group_by(tallies.c.start)
    )
    found = {start: sums for start, *sums in connection.execute(query)}
    periods = []
    for start in starts:
        *decisions, measured, disagreement = found.get(start, [0] * len(summed))
        counts = dict(zip(TALLY_COLUMNS, map(int, decisions), strict=True))
        mean = disagreement / int(measured) if measured else None
        periods.append({"start": timestamp(start), "decisions": counts, "disagreement": mean})
    return periods
