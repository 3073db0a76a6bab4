"""How a version and each of its subgroups stand. Only the holder of its lock may save them."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
import sqlalchemy as sa

from demur.journal.feedback.watch import Watch
from demur.journal.storage.sql_tables import bets, subgroups, versions

_KEPT = ("rows", "trades", "outcomes", "trades_judged", "tripped_at", "watch")
_OWN = subgroups.c.version_key == sa.bindparam("own"), subgroups.c.number == sa.bindparam("which")
_SAVE = subgroups.update().where(*_OWN)
_COUNT = _SAVE.values(
    {name: subgroups.c[name] + sa.bindparam(f"more_{name}") for name in ("rows", "trades")}
)


@dataclass
class State:
    version_key: int
    number: int  # of its subgroup, or 0 for the whole version
    rows: int
    trades: int
    outcomes: int
    trades_judged: int
    tripped_at: float | None
    watch: Watch

    @property
    def missing(self) -> float:
        """The outcomes that rows held back lack, to be as well known as trades. Below 0: ahead."""
        share = self.trades_judged / max(self.trades, 1)
        return share * (self.rows - self.trades) - (self.outcomes - self.trades_judged)


def read(
    connection: sa.Connection, key: int, numbers: Iterable[int] | None = None
) -> dict[int, State]:
    """By number: the whole version's, and those of these subgroups, or of all."""
    whole = sa.select(sa.literal(0), *versions.c[_KEPT]).where(versions.c.key == key)
    rows = list(connection.execute(whole))
    parts = sa.select(*subgroups.c[("number", *_KEPT)]).filter_by(version_key=key)
    if numbers is None:
        rows += connection.execute(parts.order_by("number"))
    elif wanted := set(numbers) - {0}:
        rows += connection.execute(parts.where(subgroups.c.number.in_(wanted)))
    return {
        number: State(key, number, rows, trades, outcomes, judged, tripped_at, _watch(watch))
        for number, rows, trades, outcomes, judged, tripped_at, watch in rows
    }


def _watch(stored: bytes) -> Watch:
    return msgspec.json.decode(stored, type=Watch)


def save(connection: sa.Connection, states: Iterable[State]) -> None:
    parts = []
    for state in states:
        values = {name: getattr(state, name) for name in _KEPT}
        values["watch"] = msgspec.json.encode(state.watch)
        if state.number:
            parts.append(values | {"own": state.version_key, "which": state.number})
        else:
            connection.execute(versions.update().filter_by(key=state.version_key).values(values))
    if parts:
        connection.execute(_SAVE, parts)


def count(
    connection: sa.Connection, key: int, rows: dict[int, int], trades: dict[int, int]
) -> None:
    """Adds answered rows and trades, by subgroup."""
    more = [
        {"own": key, "which": number, "more_rows": own, "more_trades": trades.get(number, 0)}
        for number, own in rows.items()
        if number
    ]
    if more:
        connection.execute(_COUNT, more)


def stopped_subgroups(connection: sa.Connection, key: int) -> set[int]:
    query = sa.select(subgroups.c.number).filter_by(version_key=key)
    return set(connection.scalars(query.where(subgroups.c.tripped_at.is_not(None))))


def end_stop(connection: sa.Connection, state: State) -> None:
    """Its breaker starts afresh. The state still has to be saved."""
    state.tripped_at = state.watch.why_tripped = None
    state.watch.inherited, state.watch.reset_at = False, time.time()
    connection.execute(bets.delete().filter_by(version_key=state.version_key, number=state.number))
