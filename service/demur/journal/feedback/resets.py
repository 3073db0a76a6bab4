"""Resets a tripped circuit breaker, and a stop by the limit on the drawdown."""

from dataclasses import dataclass
from typing import Any

import msgspec

from demur.errors import ConflictError, NotFoundError, quoted
from demur.journal import audit, limits, models, states, stops, versions
from demur.journal.audit import Action, Event
from demur.journal.feedback.breaker_status import BreakerStatus
from demur.journal.storage.database import Database
from demur.journal.times import timestamp
from demur.journal.versions import Version
from demur.people import Person


@dataclass(frozen=True)
class ResetRequest:
    """Who resets a breaker and why, and which of its stops they mean."""

    person: Person
    why: str
    subgroup: str | None = None
    tripped_at: str | None = None  # of the latest stop that the person saw


@dataclass(frozen=True)
class ResetResult:
    """What a reset changed, and what is still stopped."""

    version: str
    ended: bool
    drawdown_ended: bool
    drawdown_holds: bool  # as it does after the reset of one subgroup
    freed: list[str]  # each NAME/VERSION for which a stop ended, copies included
    still_stopped: list[str]  # the model's versions, in whole or in part
    recoveries: list[dict[str, Any]]  # what the would-be trades had shown, for each stop that ended


def reset(database: Database, version: Version, request: ResetRequest) -> list[Event]:
    """Ends the stops that hold for this version or its subgroup, and returns an event for each.

    A stop by the drawdown holds for the whole name, so only a reset of no subgroup ends it.
    """
    wanted = None if request.subgroup is None else version.subgroups.number(request.subgroup)
    if wanted == stops.WHOLE:
        raise NotFoundError(
            f"Version {version.version} has no subgroup {quoted(request.subgroup)}."
        )
    with database.transaction() as connection:
        versions.lock_model(connection, version.model)
        audit.take_turn(database, connection)  # a stop may be another model's too
        events = []
        breaker = BreakerStatus(connection, version)
        for key, stop in stops.read(connection).items():
            number = stop.number_in(version)
            if number is None or wanted not in (None, number):
                continue
            _require_seen(stop, request, version.model)
            if stop.model == version.model:
                stops.remove(connection, key)
            else:
                names = stop.reset_for | {version.model}
                stops.change(connection, key, msgspec.structs.replace(stop, reset_for=names))
            facts = version.facts(number, request.why) | {"recovery": breaker.recovery(number)}
            events.append(Event(request.person, Action.RESET, version.model, facts))
        if wanted is None:
            peak = limits.end_stop(database, connection, version.model, request.tripped_at)
            if peak is not None:
                facts = version.facts(stops.WHOLE, request.why) | {"stop": "drawdown", "peak": peak}
                events.append(Event(request.person, Action.RESET, version.model, facts))
        audit.append(database, connection, events)
    return events


def reset_model(
    database: Database, model: str, number: str | None, request: ResetRequest
) -> ResetResult:
    """Resets the breaker for the version with this number, or else for the live one."""
    with database.transaction() as connection:
        if number is None:
            models.names(connection, model)  # which refuses an unknown one
            meant = [versions.version_at(connection, states.live_key(connection, model))]
        else:  # several bundles may have had this number
            meant = list(versions.versions_of(connection, model, number).values())
    before = _stopped(database)
    drawdown_held = _drawdown_holds(database, model)
    events = [event for version in meant for event in reset(database, version, request)]
    after = _stopped(database)
    drawdown_holds = _drawdown_holds(database, model)
    freed = sorted({(name, version) for name, version, _ in before - after})
    left = sorted({version for name, version, _ in after if name == model})
    return ResetResult(
        version=meant[0].version,
        ended=bool(events),
        drawdown_ended=drawdown_held and not drawdown_holds,
        drawdown_holds=drawdown_holds,
        freed=[f"{name}/{version}" for name, version in freed],
        still_stopped=list(map(str, left)),
        recoveries=[event.facts["recovery"] for event in events if event.facts.get("recovery")],
    )


def _drawdown_holds(database: Database, model: str) -> bool:
    with database.transaction() as connection:
        return limits.standing(connection, model).stopped_at is not None


def _stopped(database: Database) -> set[tuple[str, int, int]]:
    """Returns the model, version and subgroup of all that is stopped."""
    with database.transaction() as connection:
        known = stops.read(connection).values()
        if not known:
            return set()
        return {
            (name, int(version.version), number)
            for name in models.names(connection)
            for version in versions.versions_of(connection, name).values()
            for number in stops.by_subgroup(known, version)
        }


def _require_seen(stop: stops.Stop, request: ResetRequest, model: str) -> None:
    """Refuses to end a stop that is newer than the one that the person saw."""
    tripped_at = timestamp(stop.time) or ""
    if request.tripped_at is not None and tripped_at > request.tripped_at:
        # The caller's key may be confined to this model.
        why = stop.why if stop.model == model else "It did so in a model with the same members."
        raise ConflictError(
            f"The breaker tripped again at {tripped_at}, so nothing was reset. {why}"
        )
