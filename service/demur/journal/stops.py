"""The breaker's stops, and which rows they, the halts and the limits hold for.

A stop holds for every version of its model until new members with a promise of their own are
promoted. It holds for the members that caused it, copies included, until a person resets it.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
import sqlalchemy as sa

from demur.core.context import Contexts
from demur.core.names import loose
from demur.core.results import Stopped
from demur.errors import quoted
from demur.journal import halts, limits, recent_rows
from demur.journal.storage import driver
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import stops
from demur.journal.stretches import Trip
from demur.journal.versions import Version
from demur.pipeline.stale import Sighting

WHOLE = 0  # in place of a subgroup's number

_KEYS: driver.Statement = ("SELECT key FROM stops ORDER BY key", ())


class Stop(msgspec.Struct, frozen=True):
    """A trip of the breaker that still stands."""

    model: str
    version: str  # whose outcomes tripped the breaker
    time: float
    why: str
    members: frozenset[str]  # by `Manifest.member_marks`
    by: str | None = None
    subgroup: str | None = None
    replaced: bool = False  # new members have been promoted since
    reset_for: frozenset[str] = frozenset()  # the names of copies that a person has freed
    # The name and fingerprint of each bundle that already served these members as another model.
    spared: frozenset[tuple[str, str]] = frozenset()
    trip: Trip | None = None  # which a stop from before format 5 lacks

    def number_in(self, version: Version) -> int | None:
        """Returns the subgroup that it stops in this version, or WHOLE, or None for no rows."""
        if not (self.covers_name(version.model) or self.covers_members(version)):
            return None
        if self.subgroup is None or loose(self.by or "") != loose(version.manifest.by or ""):
            return WHOLE  # a version with another column can't tell the subgroup's rows apart
        # Where the subgroup is unknown, it has no promise and never trades.
        return version.subgroups.number(self.subgroup) or None

    def covers_name(self, model: str) -> bool:
        return model == self.model and not self.replaced

    def covers_members(self, version: Version) -> bool:
        manifest = version.manifest
        if self.members.isdisjoint(manifest.member_marks) or version.model in self.reset_for:
            return False
        return (version.model, manifest.fingerprint) not in self.spared

    def why_for(self, version: Version) -> str:
        if (self.model, self.version) == (version.model, version.version):
            return self.why
        within = "" if self.subgroup is None else f" in {quoted(self.subgroup)}"
        stopped = f"{self.model}/{self.version} was stopped{within}"
        if self.covers_members(version):
            return f"{stopped}, and that holds for these members. {self.why}"
        return f"{stopped}, and no new members with a promise have been promoted. {self.why}"


def read(connection: sa.Connection) -> dict[int, Stop]:
    """Returns all of the journal's stops by key, oldest first."""
    rows = connection.execute(sa.select(stops).order_by(stops.c.key))
    return {row.key: _decoded(row.content) for row in rows}


@lru_cache(1024)
def _decoded(content: bytes) -> Stop:
    return msgspec.json.decode(content, type=Stop)


def by_subgroup(known: Collection[Stop], version: Version) -> dict[int, Stop]:
    """Returns the latest stop of each stopped subgroup, and under WHOLE that of the version."""
    numbered = ((stop.number_in(version), stop) for stop in sorted(known, key=attrgetter("time")))
    return {number: stop for number, stop in numbered if number is not None}


def add(connection: sa.Connection, stop: Stop) -> None:
    connection.execute(stops.insert().values(content=msgspec.json.encode(stop)))


def remove(connection: sa.Connection, key: int) -> None:
    connection.execute(stops.delete().filter_by(key=key))


def change(connection: sa.Connection, key: int, changed: Stop) -> None:
    """Stores a stop under a new key, so that the keys alone show a `Guard` any change."""
    remove(connection, key)
    add(connection, changed)


class Guard:
    """Says which rows of one version are stopped or halted. Every answer asks one."""

    def __init__(self, version: Version) -> None:
        self.version = version
        self._known: tuple[list[int], Collection[int]] = ([], ())  # keys, and what they stop

    @property
    def queries(self) -> tuple[driver.Statement, ...]:
        """The queries to send as a transaction begins. `in_force` takes their rows."""
        return _KEYS, halts.asking(self.version.model), limits.asking(self.version.model)

    def in_force(
        self, connection: sa.Connection, results: Sequence[list[Any]] | None = None
    ) -> "InForce":
        """Returns the stops, halts and limits of now. It runs `queries` unless given results."""
        results = results or [driver.run(connection, *query) for query in self.queries]
        stop_rows, halt_rows, limit_rows = results
        keys, numbers = self._known
        if [key for (key,) in stop_rows] != keys:
            known = read(connection)
            numbers = by_subgroup(known.values(), self.version).keys()
            self._known = list(known), numbers
        return InForce(
            version=self.version,
            subgroups=numbers,
            halted=halts.standing_from(halt_rows),
            limited=limits.standing_from(limit_rows),
        )

    def stopped(
        self, database: Database, contexts: Contexts, count: int, sightings: Sequence[Sighting]
    ) -> Stopped:
        """Finds the stopped rows of a batch whose answers won't be stored."""
        is_large = len(sightings) > recent_rows.SLICE_SIGHTINGS
        a_slice = database.slice if is_large else database.transaction
        stale = set[int]().union(
            *recent_rows.stale_rows_by_slice(database, a_slice, self.version, sightings, None)
        )
        with database.transaction_after(*self.queries) as (connection, results):
            in_force = self.in_force(connection, results)
        return in_force.rows(contexts, count, stale)


class InForce(msgspec.Struct, frozen=True):
    """The stops, halts and limits that hold for one version at one moment."""

    version: Version
    subgroups: Collection[int]  # that the breaker has stopped
    halted: halts.Standing
    limited: limits.Limits

    def __bool__(self) -> bool:
        return bool(self.subgroups or self.halted) or self.limited != limits.NO_LIMITS

    def rows(self, contexts: Contexts, count: int, stale: Collection[int] = ()) -> Stopped:
        """Finds which of `count` rows are stopped."""
        breaker: Collection[int] = ()
        if WHOLE in self.subgroups:
            breaker = range(count)
        elif self.subgroups:
            numbers = self.version.subgroups.of(contexts, count).tolist()
            breaker = [row for row, number in enumerate(numbers) if number in self.subgroups]
        halted = halts.rows_under(self.halted, self.version, contexts, count) if self.halted else ()
        return Stopped(
            stale=stale,
            breaker=breaker,
            halted=halted,
            by_limits=self.limited.holding(self.version),
            largest_position=self.limited.position,
        )
