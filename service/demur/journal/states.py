"""The running counts and live figures of a version, and of each of its subgroups.

Only the holder of the version's lock may save them.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
import sqlalchemy as sa

from demur.journal.arrivals import Arrivals
from demur.journal.storage.sql_tables import subgroups, versions
from demur.pipeline.drift.signals import Drift

_STORED_FIELDS = ("rows", "trades", "outcomes", "trades_judged", "watch")
_ONE_SUBGROUP = (
    subgroups.c.version_key == sa.bindparam("own"),
    subgroups.c.number == sa.bindparam("which"),
)
_SAVE = subgroups.update().where(*_ONE_SUBGROUP)
_COUNT = _SAVE.values(
    {name: subgroups.c[name] + sa.bindparam(f"more_{name}") for name in ("rows", "trades")}
)

_MEMORY = 1000


class FadingRate(msgspec.Struct):
    """A running rate: the plain mean of the first thousand values, after which old ones fade."""

    count: int = 0
    value: float | None = None

    def forget(self, value: float) -> None:
        """Takes back a value that belongs to another rate."""
        known = self.value or 0.0
        self.count = max(self.count - 1, 0)
        step = (known - value) / min(self.count or 1, _MEMORY)
        self.value = min(max(known + step, 0.0), 1.0) if self.count else None

    def observe(self, value: float, instead_of: float | None = None) -> None:
        """Adds a value, or puts it in the place of an earlier one."""
        known = self.value or 0.0
        if instead_of is None:
            self.count += 1
            step = value - known
        else:
            step = value - instead_of
        self.value = min(max(known + step / min(self.count, _MEMORY), 0.0), 1.0)


class Watch(msgspec.Struct):
    """What live rows and outcomes have shown about a version, or about one of its subgroups."""

    coverage: FadingRate = msgspec.field(default_factory=FadingRate)
    error: FadingRate = msgspec.field(default_factory=FadingRate)
    # With a positive class: of its rows, the share that reached someone as positive or as a
    # case, and of the others, the share not acted on in error.
    sensitivity: FadingRate = msgspec.field(default_factory=FadingRate)
    specificity: FadingRate = msgspec.field(default_factory=FadingRate)
    arrivals: Arrivals = msgspec.field(default_factory=Arrivals)  # under a promise about a class
    drift: Drift = msgspec.field(default_factory=Drift)
    # Counts up each time that a server makes a version of the model its live one. 0 for never.
    live_turn: int = 0
    silent: bool = False  # whether it was in a silent trial in that turn
    folder: str | None = None  # of its model, where a server last made it live
    ports: tuple[int, ...] = ()  # of the servers that made it live


@dataclass
class VersionState:
    """The counts and live figures of a whole version, or of one of its subgroups."""

    version_key: int
    number: int  # of its subgroup, or 0 for the whole version
    rows: int
    trades: int
    outcomes: int
    trades_judged: int
    watch: Watch

    @property
    def missing(self) -> float:
        """How many more outcomes the rows held back need, to be as well known as the trades.

        It is below 0 if they are better known.
        """
        share = self.trades_judged / max(self.trades, 1)
        return share * (self.rows - self.trades) - (self.outcomes - self.trades_judged)


def read(
    connection: sa.Connection, key: int, numbers: Iterable[int] | None = None
) -> dict[int, VersionState]:
    """Reads states by number: the whole version's under 0, and those of these subgroups or all."""
    whole = sa.select(sa.literal(0), *versions.c[_STORED_FIELDS]).where(versions.c.key == key)
    rows = list(connection.execute(whole))
    parts = sa.select(*subgroups.c[("number", *_STORED_FIELDS)]).filter_by(version_key=key)
    if numbers is None:
        rows += connection.execute(parts.order_by("number"))
    elif wanted := set(numbers) - {0}:
        rows += connection.execute(parts.where(subgroups.c.number.in_(wanted)))
    return {
        number: VersionState(
            version_key=key,
            number=number,
            rows=rows,
            trades=trades,
            outcomes=outcomes,
            trades_judged=judged,
            watch=_decode_watch(watch),
        )
        for number, rows, trades, outcomes, judged, watch in rows
    }


def _decode_watch(stored: bytes) -> Watch:
    return msgspec.json.decode(stored, type=Watch)


def save(connection: sa.Connection, states: Iterable[VersionState]) -> None:
    parts = []
    for state in states:
        values = {name: getattr(state, name) for name in _STORED_FIELDS}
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
        {"own": key, "which": number, "more_rows": answered, "more_trades": trades.get(number, 0)}
        for number, answered in rows.items()
        if number
    ]
    if more:
        connection.execute(_COUNT, more)


def live_turns(connection: sa.Connection, model: str) -> dict[int, int]:
    """Returns each version's `live_turn` by its key.

    Servers that share a journal may each have their own live version.
    """
    query = sa.select(*versions.c["key", "watch"]).filter_by(model=model)
    return {key: _decode_watch(watch).live_turn for key, watch in connection.execute(query)}


def live_key(connection: sa.Connection, model: str) -> int:
    """Returns the key of the version that was last made live, or if none was, last loaded."""
    return max((turn, key) for key, turn in live_turns(connection, model).items())[1]
