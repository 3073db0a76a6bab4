"""Limits on a model's positions and on its drawdown. Like halts, they belong to its name."""

import logging
import math
import time
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import sqlalchemy as sa

from demur.core.maths.profit_curve import ProfitCurve, as_number
from demur.core.replies import DRAWDOWN, NEEDS_EDGE
from demur.errors import ConflictError, RequestError, quoted
from demur.journal import audit, models, profit_books, states, versions
from demur.journal.audit import Action, Event
from demur.journal.profit_books import ProfitBook
from demur.journal.storage import driver
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import events, limits
from demur.journal.times import timestamp
from demur.journal.versions import Version
from demur.people import DRAWDOWN_LIMIT, Person, checked_why

LimitName: TypeAlias = Literal["position", "drawdown"]

log = logging.getLogger("demur")


class Limits(NamedTuple):
    """The limits that hold for a model, and whether its drawdown has stopped it."""

    position: float | None = None
    drawdown: float | None = None
    stopped_at: float | None = None

    def holding(self, version: Version) -> list[str]:
        """Returns the reasons for which they make every row of this version abstain."""
        reasons = []
        if self.stopped_at is not None:
            reasons.append(DRAWDOWN)
        # Its callers would size their own trades, which no limit could see.
        if (self.position or self.drawdown) and not version.gives_positions:
            reasons.append(NEEDS_EDGE)
        return reasons


NO_LIMITS = Limits()


def asking(model: str) -> driver.Statement:
    """Returns the query for a model's limits, to be run along with others."""
    return 'SELECT "position", drawdown, stopped_at FROM limits WHERE model = ?', [model]


def standing_from(rows: list[Any]) -> Limits:
    """Reads the result of `asking`."""
    return Limits(*rows[0]) if rows else NO_LIMITS


def standing(connection: sa.Connection, model: str) -> Limits:
    return standing_from(driver.run(connection, *asking(model)))


def holding(database: Database, version: Version) -> list[str]:
    """Returns the reasons for which its model's limits make every row of a version abstain."""
    with database.transaction() as connection:
        return standing(connection, version.model).holding(version)


def change(
    database: Database,
    model: str,
    wanted: Mapping[LimitName, float | None],
    person: Person,
    why: str,
) -> None:
    """Sets these limits, or lifts those that are None. The others stay, and so does any stop."""
    why = checked_why(why)
    _require_usable(wanted)
    with database.transaction() as connection:
        models.names(connection, model)
        versions.lock_model(connection, model)
        if any(limit is not None for limit in wanted.values()):
            _require_positions(connection, model)
        before = standing(connection, model)
        after = {
            "position": wanted.get("position", before.position),
            "drawdown": wanted.get("drawdown", before.drawdown),
        }
        facts = after | {"before": {name: getattr(before, name) for name in after}, "why": why}
        (key,) = audit.append(database, connection, [Event(person, Action.LIMIT, model, facts)])
        content = after | {"event": key}
        insert = database.insert(limits).values(model=model, **content)
        connection.execute(insert.on_conflict_do_update(index_elements=["model"], set_=content))
        if wanted.get("drawdown") is not None:
            book = profit_books.read(connection, model)
            book.watched.excuse_history()
            audit.append(database, connection, stop_if_reached(connection, model, book))
            profit_books.save(database, connection, model, book)


def stop_if_reached(connection: sa.Connection, model: str, book: ProfitBook) -> list[Event]:
    """Stops a locked model whose drawdown has reached its limit, and returns the event, if any."""
    in_force = standing(connection, model)
    if in_force.drawdown is None or in_force.stopped_at is not None:
        return []
    fall = as_number(book.watched.deepest_unexcused)
    if fall < in_force.drawdown:
        return []
    why = f"Profit fell by {fall:g} from its peak, and the limit was {in_force.drawdown:g}."
    stopping = limits.update().filter_by(model=model)
    connection.execute(stopping.values(stopped_at=time.time(), why_stopped=why))
    log.error("The drawdown of %s has stopped it. %s", model, why)
    facts = {"drawdown": fall, "limit": in_force.drawdown, "why": why}
    return [Event(DRAWDOWN_LIMIT, Action.DRAWDOWN, model, facts)]


def end_stop(
    database: Database, connection: sa.Connection, model: str, seen_at: str | None
) -> float | None:
    """Ends a locked model's stop, and returns its profit, which is its new peak. None for no stop.

    `seen_at` is the time of the latest stop that the person saw. A newer one doesn't end.
    """
    row = connection.execute(sa.select(limits).filter_by(model=model)).first()
    if row is None or row.stopped_at is None:
        return None
    stopped_at = timestamp(row.stopped_at) or ""
    if seen_at is not None and stopped_at > seen_at:
        raise ConflictError(
            f"The drawdown stopped the model at {stopped_at}, so nothing was reset. "
            f"{row.why_stopped}"
        )
    ending = limits.update().filter_by(model=model)
    connection.execute(ending.values(stopped_at=None, why_stopped=None))
    book = profit_books.read(connection, model)
    book.since_reset = ProfitCurve()
    profit_books.save(database, connection, model, book)
    return as_number(book.sent.profit)


def described(connection: sa.Connection, version: Version) -> dict[str, Any] | None:
    """Describes the limits of a version's model and their stop, or returns None for neither."""
    row = connection.execute(sa.select(limits).filter_by(model=version.model)).first()
    if row is None:
        return None
    in_force = Limits(position=row.position, drawdown=row.drawdown, stopped_at=row.stopped_at)
    if in_force == NO_LIMITS:
        return None
    query = audit.WITH_REMARKS.where(events.c.key == row.event)
    event = audit.described(connection.execute(query).one())
    return {
        "position": row.position,
        "drawdown": row.drawdown,
        "time": event["time"],
        "who": event["who"],
        "why": event["why"],
        "holding": in_force.holding(version),
        "stopped_at": timestamp(row.stopped_at),
        "why_stopped": row.why_stopped,
    }


def _require_usable(wanted: Mapping[LimitName, float | None]) -> None:
    if not wanted:
        raise RequestError("Name a limit to set or to lift: the position, the drawdown or both.")
    for name, limit in wanted.items():
        if limit is not None and not 0 < limit < math.inf:
            raise RequestError(
                f"The limit on the {name} is {quoted(limit)}. Give a finite number above 0. "
                "To send no position at all, halt the model."
            )


def _require_positions(connection: sa.Connection, model: str) -> None:
    live = versions.version_at(connection, states.live_key(connection, model))
    if not live.gives_positions:
        raise RequestError(
            f"{model}/{live.version} has no edge, so it gives no position to limit. "
            "Calibrate it with an edge, and serve that version first."
        )
