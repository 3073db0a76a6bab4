"""How a version and each of its subgroups stand. Only the holder of its lock may save them."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
import sqlalchemy as sa

from demur.journal.feedback.watch import Watch
from demur.journal.storage.sql_tables import subgroups, versions

_KEPT = ("rows", "trades", "outcomes", "trades_judged", "watch")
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
        number: State(key, number, rows, trades, outcomes, judged, _watch(watch))
        for number, rows, trades, outcomes, judged, watch in rows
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


def live_turns(connection: sa.Connection, model: str) -> dict[int, int]:
    """By version's key. Servers that share a journal may each have their own live version."""
    query = sa.select(*versions.c["key", "watch"]).filter_by(model=model)
    return {key: _watch(watch).live_turn for key, watch in connection.execute(query)}


def live_key(connection: sa.Connection, model: str) -> int:
    """Of the version that was last made live, or where that is unknown, last loaded."""
    return max((turn, key) for key, turn in live_turns(connection, model).items())[1]
