"""Finds the stopped rows of a model that answers in the caller's own process."""

import weakref

from demur.bundle import rollout
from demur.core.batch import Batch
from demur.core.results import Stopped
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.stale import RecentRows, sightings_of, stopped_as_stale


class LocalGuard:
    """With a journal it obeys the stops and halts there, and shares its memory of recent rows."""

    def __init__(self, ensemble: Ensemble, journal: str | None) -> None:
        self._ensemble = ensemble
        # As of now, since a model that is loaded follows no later promotion.
        self._silent = rollout.in_silent_trial(ensemble.directory)
        self._database = None
        self._recent_rows = RecentRows() if ensemble.manifest.repeats and not journal else None
        if journal:
            # SQLAlchemy is slow to import.
            from demur.journal.stops import Guard
            from demur.journal.storage.database import Database
            from demur.journal.versions import Version

            self._database = Database.open(journal)
            self._guard = Guard(Version.unregistered(ensemble))
            weakref.finalize(self, self._database.close)

    def stopped(self, batch: Batch) -> Stopped:
        """Returns the rows that must abstain, and remembers the batch's rows."""
        if self._silent:
            return Stopped(silent=True)
        if self._database:
            sightings = sightings_of(self._ensemble.manifest, self._ensemble.input, batch)
            return self._guard.stopped(self._database, batch.contexts, batch.row_count, sightings)
        if self._recent_rows:
            return stopped_as_stale(self._recent_rows, self._ensemble, batch)
        return Stopped()
