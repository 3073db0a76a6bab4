"""How each version stands: its live figures, its recent decisions, and its breaker."""

import time
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from demur.bundle.promise_text import promise_text
from demur.errors import DataError
from demur.journal import versions
from demur.journal.answers import TALLY_COLUMNS
from demur.journal.feedback.watch import Counts, Watch
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.storage.inserts import TALLY_SECONDS
from demur.journal.versions import Version

_MOST_HOURS_BY_MINUTE = 3


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def of_version(database: Database, key: int) -> dict[str, Any]:
    """The figures that are metrics."""
    with database.transaction() as connection:
        state, watch = _state(connection, key)
        return _figures(state, watch) | _backlog(connection, state.model)


def is_tripped(database: Database, key: int) -> bool:
    return bool(of_version(database, key)["breaker_tripped"])


def summaries(database: Database) -> list[dict[str, Any]]:
    table = sql_tables.versions
    with database.transaction() as connection:
        keys = connection.scalars(sa.select(table.c.key).order_by(table.c.model, table.c.key)).all()
        return [_summary(connection, versions.version_at(connection, key)) for key in keys]


def _summary(connection: sa.Connection, version: Version) -> dict[str, Any]:
    state, watch = _state(connection, version.key)
    promise = version.manifest.promise
    misses = promise and promise.max_miss
    return {
        "model": version.model,
        "version": version.version,
        **_figures(state, watch),
        "claimed_coverage": version.task.coverage,
        "promised_error": promise and promise.max_error,
        "promise": promise and promise_text(promise.model_dump()),
        "tripped_at": timestamp(state.tripped_at),
        "why_tripped": watch.why_tripped,
        "missing_for_max_miss": round(max(Counts.of(state).missing, 0) * bool(misses)),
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


def reset(database: Database, version: Version) -> dict[str, Any]:
    """Lets a stopped version trade again, and starts its test afresh. Otherwise it does nothing."""
    with database.transaction() as connection:
        state = versions.lock(connection, version.key)
        if tripped := state.tripped_at is not None:
            watch = versions.watch_of(state)
            versions.set_watch(connection, version.key, watch.afresh(), tripped_at=None)
    return {"model": version.model, "version": version.version, "was_tripped": tripped}


def reset_model(database: Database, model: str, version: str | None) -> str | None:
    """The version that may trade again, if one had tripped."""
    with database.transaction() as connection:
        known = versions.versions_of(connection, model, version)
    stopped = [it for it in known.values() if is_tripped(database, it.key)]
    if len(names := sorted({it.version for it in stopped})) > 1:
        raise DataError(f"Versions {', '.join(names)} have tripped. Say which with --version.")
    for it in stopped:
        reset(database, it)
    return names[0] if names else None


def _state(connection: sa.Connection, key: int) -> tuple[sa.Row[Any], Watch]:
    state = connection.execute(sa.select(sql_tables.versions).filter_by(key=key)).one()
    return state, versions.watch_of(state)


def _figures(state: sa.Row[Any], watch: Watch) -> dict[str, Any]:
    counts = ("rows", "outcomes", "trades", "trades_judged", "reviews_open")
    return {name: getattr(state, name) for name in counts} | {
        "live_coverage": watch.coverage.value,
        "live_error": watch.error.value,
        "breaker_tripped": state.tripped_at is not None,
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
