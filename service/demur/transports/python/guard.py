"""Finds the stopped rows of a model that answers in the caller's own process."""

import weakref
from collections.abc import Container

from demur.arrays import Floats
from demur.core.context import Contexts
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.stale import LocalMemory, sightings_of, stopped_as_stale
from demur.pipeline.stops import Stopped


class LocalGuard:
    """With a journal it obeys the stops and halts there, and shares its memory of rows."""

    def __init__(self, ensemble: Ensemble, journal: str | None) -> None:
        self._ensemble, self._database = ensemble, None
        self._memory = LocalMemory() if ensemble.manifest.repeats and not journal else None
        if journal:
            # SQLAlchemy is slow to import.
            from demur.journal.stops import Guard
            from demur.journal.storage.database import Database
            from demur.journal.versions import Version

            self._database = Database.open(journal)
            self._guard = Guard(Version.unregistered(ensemble))
            weakref.finalize(self, self._database.close)

    def __call__(self, rows: Floats, contexts: Contexts, bad: Container[int]) -> Stopped:
        if self._database:
            sightings = sightings_of(self._ensemble.manifest, rows, contexts, bad)
            return self._guard.stopped(self._database, contexts, len(rows), sightings)
        if self._memory:
            return stopped_as_stale(self._memory, self._ensemble, rows, contexts, bad)
        return Stopped()
