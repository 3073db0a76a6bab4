"""How each version stands: its live figures, its recent decisions, its breaker and its drift."""

import time
from typing import Any

import sqlalchemy as sa

from demur.bundle.promises import promise_of
from demur.journal import audit_search, halts, models, states, stops, versions
from demur.journal.answers import TALLY_COLUMNS
from demur.journal.feedback import daily_sums, drifts, money
from demur.journal.feedback.breaker_status import BreakerStatus
from demur.journal.shadows import reports
from demur.journal.states import VersionState
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.storage.inserts import TALLY_SECONDS
from demur.journal.times import timestamp
from demur.journal.versions import Version

_MOST_HOURS_BY_MINUTE = 3


def of_version(database: Database, version: Version) -> dict[str, Any]:
    """Describes one version, with the open cases of its whole model."""
    with database.transaction() as connection:
        return _summary(connection, version) | _backlog(connection, version.model)


def is_tripped(database: Database, version: Version) -> bool:
    """Says whether the breaker has stopped a version, or any of its subgroups."""
    with database.transaction() as connection:
        return bool(stops.by_subgroup(stops.read(connection).values(), version))


def summaries(database: Database) -> list[dict[str, Any]]:
    """Describes every version in the journal, each with its own open cases."""
    table = sql_tables.versions
    with database.transaction() as connection:
        query = sa.select(table.c.key, table.c.reviews_open).order_by(table.c.model, table.c.key)
        described = [
            _summary(connection, versions.version_at(connection, key)) | {"reviews_open": waiting}
            for key, waiting in connection.execute(query).all()
        ]
    return sorted(described, key=lambda summary: (summary["model"], int(summary["version"])))


def _summary(connection: sa.Connection, version: Version) -> dict[str, Any]:
    """Describes a version. Its breaker counts as tripped if that of any subgroup has."""
    promise = version.manifest.promise
    by_subgroup = states.read(connection, version.key)
    whole, *parts = by_subgroup.values()
    breaker = BreakerStatus(connection, version)
    money_status = money.MoneyStatus(connection, version)
    is_live = version.key == states.live_key(connection, version.model)
    missing = 0.0
    if version.has_class_promise:
        missing = sum(max(state.missing, 0) for state in parts or [whole])
    return {
        "model": version.model,
        "version": version.version,
        "live": is_live,
        **_figures(whole),
        **breaker.described(stops.WHOLE),
        "wholly_stopped": stops.WHOLE in breaker.stopped,
        "halts": halts.described(connection, version.model),
        **money_status.of_model(),
        "claimed_coverage": version.head.coverage,
        "promised_error": promise.max_error if promise else None,
        "promised_sensitivity": promise.sensitivity if promise else None,
        "promised_specificity": promise.specificity if promise else None,
        "promise": promise_of(version.manifest),
        "silent": is_live and whole.watch.silent,
        "on_paper": version.manifest.on_paper,
        "change": version.change,
        "missing_for_max_miss": round(missing),
        "positive": version.rule.described().get("positive"),
        "rule": version.rule.name,
        "class_rates": [
            {"name": rate.name, "title": rate.title, "meaning": rate.meaning}
            for rate in version.rule.class_rates
        ],
        "words": version.manifest.words,
        "by": version.manifest.by,
        "subgroups": [
            {
                "name": subgroup.name,
                "may_trade": bool(subgroup.gate),
                **_figures(state),
                **breaker.described(state.number),
                **money_status.of_subgroup(state.number),
            }
            for subgroup, state in zip(version.manifest.subgroups, parts, strict=True)
        ],
        "challenge": reports.running(connection, version.key),
        "drift": drifts.facts(version, by_subgroup),
    }


def overview(database: Database, served: list[Version], hours: int) -> dict[str, Any]:
    """Describes the served versions, with their decisions in the last `hours` and latest events."""
    minute, hour = TALLY_SECONDS
    seconds = hour if hours > _MOST_HOURS_BY_MINUTE else minute
    last = int(time.time() // seconds * seconds)
    starts = range(last - hours * 3600 + seconds, last + 1, seconds)
    with database.transaction() as connection:
        described = [
            _with_history(connection, version, _summary(connection, version))
            | _backlog(connection, version.model)
            | {"periods": _periods(connection, version.model, starts)}
            | {"profit_curve": money.curve(connection, version.model)}
            | {"events": audit_search.recent(connection, version.model)}
            for version in served
        ]
        return {"models": described, "open": models.open_cases(connection, None)}


def _with_history(
    connection: sa.Connection, version: Version, summary: dict[str, Any]
) -> dict[str, Any]:
    """Adds the errors by day to a summary, and to each of its subgroups that is stopped."""
    for number, subgroup in enumerate(summary["subgroups"], start=1):
        if subgroup["breaker_tripped"]:
            subgroup["history"] = daily_sums.history(connection, version, number)
    return summary | {"history": daily_sums.history(connection, version, stops.WHOLE)}


def _figures(state: VersionState) -> dict[str, Any]:
    return {
        "rows": state.rows,
        "outcomes": state.outcomes,
        "trades": state.trades,
        "trades_judged": state.trades_judged,
        "live_coverage": state.watch.coverage.value,
        "live_error": state.watch.error.value,
        "live_sensitivity": state.watch.sensitivity.value,
        "live_specificity": state.watch.specificity.value,
    }


def _backlog(connection: sa.Connection, model: str) -> dict[str, int]:
    return {"reviews_open": models.open_cases(connection, model)}


def _periods(connection: sa.Connection, model: str, starts: range) -> list[dict[str, Any]]:
    """Sums the decisions of all a model's versions in each period, the quiet ones too."""
    tallies = sql_tables.tallies
    summed = [*TALLY_COLUMNS.values(), "measured", "disagreement"]
    version_keys = sa.select(sql_tables.versions.c.key).filter_by(model=model)
    query = (
        sa.select(tallies.c.start, *(sa.func.sum(tallies.c[name]) for name in summed))
        .where(tallies.c.version_key.in_(version_keys))
        .where(tallies.c.seconds == starts.step, tallies.c.start >= starts.start)
        .group_by(tallies.c.start)
    )
    by_start = {start: sums for start, *sums in connection.execute(query)}
    periods = []
    for start in starts:
        *decisions, measured, disagreement = by_start.get(start, [0] * len(summed))
        counts = dict(zip(TALLY_COLUMNS, map(int, decisions), strict=True))
        mean = disagreement / int(measured) if measured else None
        periods.append({"start": timestamp(start), "decisions": counts, "disagreement": mean})
    return periods
