"""Each day's errors and profit, by a model's name and by subgroup, so that a chart reads no answer.

They are those of the gate's own decisions, so they go on through a stop.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from functools import cache
from typing import Any

import msgspec
import sqlalchemy as sa

from demur.core.records import Bound
from demur.journal.feedback import evidence, row_days
from demur.journal.feedback.changes import OutcomeChange
from demur.journal.feedback.claims import Claim, ErrorClaim, ProfitClaim
from demur.journal.feedback.evidence import ALL_TRADES, PROFIT, Tally
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import daily_sums
from demur.journal.versions import Version
from demur.parts import in_parts

_DAYS_SHOWN = 250
_WHOLE_MODEL = 0  # in place of a subgroup's scope


class _DaySums(msgspec.Struct):
    tallies: dict[str, Tally] = {}  # by claim
    promised: dict[str, float] = {}  # by claim, as the latest version to answer had it
    acted_on: int = 0  # by the gate
    stopped: int = 0  # those of them that the breaker held back


def add(
    database: Database, connection: sa.Connection, model: str, changes: Sequence[OutcomeChange]
) -> None:
    """Adds outcomes to the sums of their days. Call it with the model locked."""
    by_key = {change.match.version.key: change.match.version for change in changes}
    charted = {key: _charted(version) for key, version in by_key.items()}
    limits = {key: _limits(version) for key, version in by_key.items()}
    scope_at = cache(lambda key, number: evidence.scope_of(by_key[key], number))
    by_place = defaultdict[tuple[int, int], list[OutcomeChange]](list)
    for change in changes:
        match = change.match
        # Rows that could never be acted on would only flatter the rate of a class.
        if match.version.may_act(match.subgroup):
            day = row_days.day_of(match)
            for scope in {_WHOLE_MODEL, scope_at(match.version.key, match.subgroup)}:
                by_place[scope, day].append(change)
    if not by_place:
        return

    stored = _stored(connection, model, list(by_place))
    rows = []
    for (scope, day), of_day in by_place.items():
        sums = stored.get((scope, day), _DaySums())
        for change in of_day:
            key = change.match.version.key
            _count(sums, change, charted[key])
            sums.promised |= limits[key]
        if sums.tallies:
            rows.append({"scope": scope, "day": day, "state": msgspec.json.encode(sums)})
    if rows:
        insert = database.insert(daily_sums).values(model=model, time=time.time())
        replaced = {name: insert.excluded[name] for name in ("time", "state")}
        keys = list(daily_sums.primary_key)
        connection.execute(insert.on_conflict_do_update(index_elements=keys, set_=replaced), rows)


def _charted(version: Version) -> list[Claim[Any]]:
    """Lists what is summed: each promised error, or else that among trades, and any profit."""
    bounds = version.manifest.bounds or [Bound(of_class=None, limit=1.0)]
    return [*(ErrorClaim(version, bound=bound) for bound in bounds), ProfitClaim(version)]


def _limits(version: Version) -> dict[str, float]:
    return {bound.of_class or ALL_TRADES: bound.limit for bound in version.manifest.bounds}


def _count(sums: _DaySums, change: OutcomeChange, claims: Sequence[Claim[Any]]) -> None:
    for claim in claims:
        old, new = claim.tally(change.judged_before), claim.tally(change.judged_after)
        if old.rows or new.rows:
            sums.tallies[claim.name] = sums.tallies.get(claim.name, Tally()).mended(new - old)
    if change.before is None:
        sums.acted_on += change.judged_after.acted_on
        sums.stopped += change.match.was_stopped


def _stored(
    connection: sa.Connection, model: str, places: Sequence[tuple[int, int]]
) -> dict[tuple[int, int], _DaySums]:
    """Reads the sums at these scopes and days, which are few, and perhaps some others."""
    scopes, days = map(set, zip(*places, strict=True))
    query = sa.select(*daily_sums.c["scope", "day", "state"]).filter_by(model=model)
    query = query.where(daily_sums.c.scope.in_(scopes), daily_sums.c.day.in_(days))
    return {
        (scope, day): msgspec.json.decode(state, type=_DaySums)
        for scope, day, state in connection.execute(query)
    }


def history(connection: sa.Connection, version: Version, number: int) -> list[dict[str, Any]]:
    """Returns a series of the latest days for each of this version's sums that has any.

    They are of the whole name, or of one subgroup in all its versions.
    """
    query = (
        sa.select(*daily_sums.c["day", "state"])
        .filter_by(model=version.model, scope=evidence.scope_of(version, number))
        .order_by(daily_sums.c.day.desc())
        .limit(_DAYS_SHOWN)
    )
    rows = reversed(connection.execute(query).all())
    by_day = {day: msgspec.json.decode(state, type=_DaySums) for day, state in rows}
    all_series = [
        {
            "about": claim.about,
            "of_class": claim.of_class,
            "title": claim.title(),
            "days": [
                _day(day, sums, claim.name)
                for day, sums in by_day.items()
                if sums.tallies.get(claim.name, Tally()).rows
            ],
        }
        for claim in _charted(version)
    ]
    return [series for series in all_series if series["days"]]


def _day(day: int, sums: _DaySums, claim: str) -> dict[str, Any]:
    tally = sums.tallies[claim]
    described = {
        "day": date.fromordinal(day).isoformat(),
        "rows": tally.rows,
        "stopped": sums.stopped > sums.acted_on / 2,
    }
    if claim == PROFIT:
        return described | {"profit": tally.profit}
    return described | {"errors": tally.errors, "promised": sums.promised.get(claim)}


def forget_before(database: Database, before: float) -> None:
    """Removes the days whose last outcome came before this time."""
    is_old = daily_sums.c.time < before
    with database.transaction() as connection:
        old = connection.execute(sa.select(*daily_sums.primary_key).where(is_old)).all()
    for part in in_parts(map(tuple, old)):
        with database.slice() as connection:
            is_listed = sa.tuple_(*daily_sums.primary_key).in_(part)
            connection.execute(daily_sums.delete().where(is_listed, is_old))
