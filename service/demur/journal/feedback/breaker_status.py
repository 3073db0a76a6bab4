"""How a version's breaker stands: what tripped it, how it recovers, or how near it is to a trip."""

from typing import Any

import msgspec
import sqlalchemy as sa

from demur.journal import stops
from demur.journal.feedback import evidence, readings, recovery
from demur.journal.feedback.claims import claims_of
from demur.journal.feedback.readings import BreakerReading
from demur.journal.times import timestamp
from demur.journal.versions import Version


class BreakerStatus:
    """Describes the breaker of one version, for a subgroup's number or for WHOLE."""

    def __init__(self, connection: sa.Connection, version: Version) -> None:
        self._version = version
        self._readings = readings.read(connection, version.model)
        self.stopped = stops.by_subgroup(stops.read(connection).values(), version)

    def described(self, number: int) -> dict[str, Any]:
        """The whole version counts as tripped if any subgroup has, and shows the latest stop."""
        version = self._version
        stop = self.stopped.get(number)
        numbers = [number]
        if number == stops.WHOLE:
            stop = max(self.stopped.values(), key=lambda each: each.time, default=None)
            numbers = list(range(len(version.subgroups.names)))
        watched = [each for each in numbers if claims_of(version, each)]
        return {
            "watched": bool(watched),
            "breaker_tripped": stop is not None,
            "tripped_at": timestamp(stop.time) if stop else None,
            "why_tripped": stop.why_for(version) if stop else None,
            "trip": msgspec.to_builtins(stop.trip) if stop else None,
            "recovery": self.recovery(number),
            "nearest_trip": self._nearest(watched),
        }

    def recovery(self, number: int) -> dict[str, Any] | None:
        return recovery.described(self._version, number, self.stopped, self._readings)

    def _nearest(self, numbers: list[int]) -> dict[str, Any] | None:
        """Describes the running test that has the most evidence, in any of these subgroups."""
        version = self._version
        running: list[dict[str, Any]] = []
        for number in numbers:
            reading = self._readings.get(evidence.scope_of(version, number), BreakerReading())
            if reading.nearest and not recovery.stop_of(self.stopped, number):
                subgroup = {"subgroup": version.subgroups.names[number]}
                running.append(msgspec.structs.asdict(reading.nearest) | subgroup)
        return max(running, key=lambda test: test["evidence"], default=None)
