"""The overview that a confined key gets.

A site is shown only the fields that are listed here, so a new one stays hidden until it is added.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from demur.core.confinement import Confinement
from demur.journal import audit_search, states, stops
from demur.journal.confined import halts, rows
from demur.journal.confined.events import OF_ALL_SITES, OF_ANOTHER_MODEL
from demur.journal.feedback import drifts, status
from demur.journal.reviews import queue
from demur.journal.storage.database import Database
from demur.journal.times import timestamp
from demur.journal.versions import Version

# None of these comes from any site's rows.
_OF_THE_VERSION = (
    "model",
    "version",
    "claimed_coverage",
    "promised_error",
    "promised_sensitivity",
    "promised_specificity",
    "promise",
    "silent",
    "on_paper",
    "has_edge",
    "positive",
    "rule",
    "class_rates",
    "words",
    "by",
)
_OF_LIMITS = ("position", "drawdown", "stopped_at", "holding")
_OF_ANY_SUBGROUP = ("name", "may_trade")
_OF_ITS_OWN_SUBGROUP = (
    *_OF_ANY_SUBGROUP,
    "rows",
    "outcomes",
    "trades",
    "trades_judged",
    "live_coverage",
    "live_error",
    "live_sensitivity",
    "live_specificity",
    "money",
    "watched",
    "recovery",
    "history",
)


def overview(
    database: Database, served: Iterable[Version], hours: int, confinement: Confinement
) -> dict[str, Any]:
    """Does as `status.overview`, within what a key is confined to."""
    versions = [version for version in served if confinement.admits_model(version.model)]
    whole = status.overview(database, versions, hours)
    if not confinement.is_confined:
        return whole
    with database.transaction() as connection:
        described = [
            _View(connection, version, confinement).of(summary)
            for version, summary in zip(versions, whole["models"], strict=True)
        ]
        return {"models": described, "open": queue.count_open(connection, None, confinement)}


class _View:
    """Cuts one version's summary down to what a key may see."""

    def __init__(
        self, connection: sa.Connection, version: Version, confinement: Confinement
    ) -> None:
        self._connection = connection
        self._version = version
        self._confinement = confinement
        self._stopped = stops.by_subgroup(stops.read(connection).values(), version)

    def of(self, summary: dict[str, Any]) -> dict[str, Any]:
        shown = self._for_a_site(summary) if self._confinement.where else self._for_a_model(summary)
        events = audit_search.recent(self._connection, self._version.model, self._confinement)
        return shown | {"events": events}

    def _for_a_model(self, summary: dict[str, Any]) -> dict[str, Any]:
        """Keeps everything, but for what a stop tells of another model."""
        subgroups = [
            subgroup | self._stop(self._stopped.get(number), is_own=True)
            for number, subgroup in enumerate(summary["subgroups"], 1)
        ]
        latest = max(self._stopped.values(), key=lambda stop: stop.time, default=None)
        return summary | self._stop(latest, is_own=True) | {"subgroups": subgroups}

    def _for_a_site(self, summary: dict[str, Any]) -> dict[str, Any]:
        connection, model, site = self._connection, self._version.model, self._confinement
        own = site.own_subgroup(self._version.subgroups)
        subgroups = {
            number: _only(subgroup, _OF_ITS_OWN_SUBGROUP if number == own else _OF_ANY_SUBGROUP)
            | self._stop(self._stopped.get(number), is_own=number == own)
            | {"own": number == own}
            for number, subgroup in enumerate(summary["subgroups"], 1)
            if number == own or (number in self._stopped and self._has_rows_in(subgroup["name"]))
        }
        holding = self._stopped.keys() & {stops.WHOLE, *subgroups}
        latest = max(holding, key=lambda number: self._stopped[number].time, default=None)
        stop = None if latest is None else self._stopped[latest]
        return {
            **_only(summary, _OF_THE_VERSION),
            **self._stop(stop, is_own=latest == own),
            "wholly_stopped": stops.WHOLE in self._stopped,
            "halts": halts.shown(connection, model, summary["halts"], site),
            "limits": _limits(summary["limits"]),
            "subgroups": list(subgroups.values()),
            "drift": None if own is None else self._drift(own),
            "reviews_open": queue.count_open(connection, model, site),
        }

    def _has_rows_in(self, subgroup: str) -> bool:
        where = {str(self._version.manifest.by): subgroup}
        return self._confinement.lies_within(where) or rows.any_has(
            self._connection, self._version.model, where, self._confinement
        )

    def _stop(self, stop: stops.Stop | None, is_own: bool) -> dict[str, Any]:
        """Describes a stop. Its reason and evidence go only to those whose rows they are about."""
        why = trip = None
        if stop and not self._confinement.admits_model(stop.model):
            why = OF_ANOTHER_MODEL
        elif stop and not is_own:
            why = OF_ALL_SITES
        elif stop:
            why, trip = stop.why_for(self._version), stop.trip
        return {
            "breaker_tripped": stop is not None,
            "tripped_at": timestamp(stop.time) if stop else None,
            "why_tripped": why,
            "trip": trip,
        }

    def _drift(self, number: int) -> dict[str, Any] | None:
        state = states.read(self._connection, self._version.key, [number])[number]
        return drifts.facts(self._version, {number: state})


def _limits(limits: dict[str, Any] | None) -> dict[str, Any] | None:
    if limits is None:
        return None
    return _only(limits, _OF_LIMITS) | {"why_stopped": limits["stopped_at"] and OF_ALL_SITES}


def _only(fields: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: fields[name] for name in names if name in fields}
