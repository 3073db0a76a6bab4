"""Finds in the audit trail who began each stop that held a row, when and why, and who ended it.

The row's own reasons say that it was stopped. The trail only says by which event, so an answer
from any format is explained alike, and a request pays nothing for it.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import msgspec
import sqlalchemy as sa

from demur.core.confinement import Confinement
from demur.core.context import Context, key_in, key_of
from demur.core.replies import (
    BREAKER,
    DRAWDOWN,
    HALTED,
    NEEDS_EDGE,
    POSITION_LIMIT,
    SILENT,
    Prediction,
)
from demur.journal import audit, contexts, halts, versions
from demur.journal.audit import Action
from demur.journal.confined.events import Viewer
from demur.journal.storage.sql_tables import events
from demur.journal.versions import Version

_Test: TypeAlias = Callable[[dict[str, Any]], bool]  # of an event

_MOST_SHOWN = 5  # halts of one row. A row that lacks a key is held by every halt with that key.


class Deed(msgspec.Struct):
    """An event of the audit trail. Its `why` is None if it was erased, or may be another's."""

    number: int
    time: str
    who: str
    via: str
    why: str | None


class Cause(msgspec.Struct):
    """One stop that held a row."""

    code: str  # of the row's reason
    title: str
    began: Deed
    ended: Deed | None


class _Noted(NamedTuple):
    """An event, as the API shows it, with its time in seconds."""

    time: float
    event: dict[str, Any]

    def deed(self, with_why: bool = True) -> Deed:
        event = self.event
        return Deed(
            number=event["number"],
            time=event["time"],
            who=event["who"],
            via=event["via"],
            why=event["why"] if with_why else None,
        )


@dataclass
class _Spell:
    """The time for which one stop stood."""

    start: _Noted
    end: _Noted | None = None

    def seconds_from(self, time: float) -> float:
        """How far a time lies outside it."""
        return max(self.start.time - time, time - (self.end.time if self.end else math.inf), 0)

    def cause(self, code: str, title: str, with_why: bool = True) -> Cause:
        ended = self.end.deed(with_why) if self.end else None
        return Cause(code=code, title=title, began=self.start.deed(with_why), ended=ended)


class _StopKind(NamedTuple):
    """A stop that holds for all of a model's rows, until the next event that bears on it."""

    title: str
    actions: Sequence[Action]
    begins: _Test
    bears_on: _Test = lambda event: True


def _is_a(action: Action) -> _Test:
    return lambda event: event["action"] == action


def _ends_a_drawdown(event: dict[str, Any]) -> bool:
    return event.get("stop") == DRAWDOWN


_OF_ALL_ROWS = {
    SILENT: _StopKind(
        title="Promoted for a silent trial",
        actions=[Action.PROMOTE],
        begins=lambda event: bool(event.get("silent")),
    ),
    DRAWDOWN: _StopKind(
        title="Stopped by its drawdown",
        actions=[Action.DRAWDOWN, Action.RESET],
        begins=_is_a(Action.DRAWDOWN),
        bears_on=lambda event: event["action"] == Action.DRAWDOWN or _ends_a_drawdown(event),
    ),
    POSITION_LIMIT: _StopKind(
        title="Positions were limited",
        actions=[Action.LIMIT],
        begins=lambda event: event["position"] is not None,
        bears_on=lambda event: event["position"] != event["before"]["position"],
    ),
    NEEDS_EDGE: _StopKind(
        title="Limits were set",
        actions=[Action.LIMIT],
        begins=lambda event: event["position"] is not None or event["drawdown"] is not None,
    ),
}


class StopHistory:
    """The stops that one version has been under. It reads each kind only if a row needs it."""

    def __init__(
        self, connection: sa.Connection, version: Version, confinement: Confinement
    ) -> None:
        self._viewer = Viewer(connection, confinement)
        self._connection = connection
        self._version = version
        self._spells_by_code: dict[str, list[_Spell]] = {}

    def causes(self, prediction: Prediction, context: Context, time: float) -> list[Cause]:
        """Returns the stops behind a row's reasons. A stale row has none, since nobody stops it."""
        causes = []
        for reason in prediction.reasons:
            if reason.code == HALTED:
                causes += self._halts_of(context, time)
            elif reason.code == BREAKER:
                causes += self._trip_of(context, time)
            elif reason.code in _OF_ALL_ROWS:
                causes += self._of_all_rows(reason.code, time)
        return causes

    def _of_all_rows(self, code: str, time: float) -> list[Cause]:
        kind = _OF_ALL_ROWS[code]
        if code not in self._spells_by_code:
            noted = [step for step in self._events(*kind.actions) if kind.bears_on(step.event)]
            self._spells_by_code[code] = _spells(noted, kind.begins)
        return [spell.cause(code, kind.title) for spell in _at(time, self._spells_by_code[code])]

    # Halts

    def _halts_of(self, context: Context, time: float) -> list[Cause]:
        def covers(spell: _Spell) -> bool:
            return halts.covers(self._version, spell.start.event.get("where") or {}, context)

        def names_it(spell: _Spell) -> bool:
            return contexts.holds(context, spell.start.event.get("where") or {})

        known = [spell for spell in self._halts if not spell.start.event["redacted"]]
        in_force = [spell for spell in known if not spell.seconds_from(time) and covers(spell)]
        if not in_force:
            # Of a halt whose context was erased, nobody can say which rows it covered.
            in_force = _at(time, filter(covers, self._halts))
        in_force.sort(key=lambda spell: not names_it(spell))
        return [_halt_cause(spell, context) for spell in in_force[:_MOST_SHOWN]]

    @cached_property
    def _halts(self) -> list[_Spell]:
        def which(event: dict[str, Any]) -> Hashable:
            where = event.get("where") or dict.fromkeys(event["keys"], "")
            return frozenset((key.casefold(), key_of(value)) for key, value in where.items())

        return _spells(self._events(Action.HALT, Action.RESUME), _is_a(Action.HALT), which)

    # The breaker

    def _trip_of(self, context: Context, time: float) -> list[Cause]:
        subgroups = self._version.subgroups
        (own,) = subgroups.of([context], 1)

        def covers(spell: _Spell) -> bool:
            # A subgroup that this version doesn't know may be one of another column.
            return subgroups.number(spell.start.event["subgroup"] or "") in (0, own)

        latest = _at(time, filter(covers, self._trips))[-1:]
        return [spell.cause(BREAKER, self._trip_title(spell.start.event)) for spell in latest]

    def _trip_title(self, event: dict[str, Any]) -> str:
        if not self._viewer.may_know_why(event):
            return "The breaker tripped"
        within = f" in “{event['subgroup']}”" if event["subgroup"] else ""
        return f"The breaker tripped on {event['model']}/{event['version']}{within}"

    @cached_property
    def _trips(self) -> list[_Spell]:
        """Those of this model, and of any other that had these members."""
        noted = [reset for reset in self._events(Action.RESET) if not _ends_a_drawdown(reset.event)]
        noted += [
            trip
            for trip in self._events(Action.TRIP, of_any_model=True)
            if trip.event["model"] == self._version.model or self._shares_members(trip.event)
        ]
        return _spells(noted, _is_a(Action.TRIP), lambda event: key_of(event["subgroup"] or ""))

    def _shares_members(self, trip: dict[str, Any]) -> bool:
        tripped = versions.versions_of(self._connection, trip["model"], trip["version"]).values()
        members = self._version.manifest.member_marks
        return any(members & version.manifest.member_marks for version in tripped)

    def _events(self, *actions: Action, of_any_model: bool = False) -> list[_Noted]:
        query = audit.WITH_REMARKS.where(events.c.action.in_(action.value for action in actions))
        if not of_any_model:
            query = query.where(events.c.model == self._version.model)
        rows = self._connection.execute(query.order_by(events.c.key))
        noted = ((row.time, self._viewer.as_a_cause(row)) for row in rows)
        return [_Noted(time, event) for time, event in noted if event]


def _spells(
    noted: Sequence[_Noted],
    begins: _Test,
    which: Callable[[dict[str, Any]], Hashable] = lambda event: None,
) -> list[_Spell]:
    """Pairs each event that `begins` a stop with the next one about the same stop, oldest first."""
    spells = []
    standing: dict[Hashable, _Spell] = {}
    for step in sorted(noted, key=lambda step: step.event["number"]):
        identity = which(step.event)
        if before := standing.pop(identity, None):
            before.end = step
        if begins(step.event):
            standing[identity] = _Spell(step)
            spells.append(standing[identity])
    return spells


def _at(time: float, spells: Iterable[_Spell]) -> list[_Spell]:
    """Returns the spells that stood at this time, or else the nearest.

    A large answer has the time at which its storing began, and servers' clocks differ a little.
    """
    distances = [(spell.seconds_from(time), spell) for spell in spells]
    least = min((distance for distance, _ in distances), default=0)
    return [spell for distance, spell in distances if distance == least]


def _halt_cause(spell: _Spell, context: Context) -> Cause:
    event = spell.start.event
    if event["redacted"]:
        return spell.cause(HALTED, f"Halted by {' and '.join(event['keys'])}, since erased")
    if lacking := [key for key in event["keys"] if not key_in(context, key)]:
        # The halt may be about another patient, or another site.
        title = f"Halted for some {' and '.join(lacking)}, which this row didn't name"
        return spell.cause(HALTED, title, with_why=False)
    pairs = " and ".join(f"{key}={value}" for key, value in event["where"].items())
    return spell.cause(HALTED, f"Halted for rows with {pairs}" if pairs else "Halted for all rows")
