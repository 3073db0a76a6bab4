"""Finds the stopped rows of a model that answers in the caller's own process."""

import weakref

from demur.bundle import journal_note, rollout
from demur.core.batch import Batch
from demur.core.results import Stopped
from demur.errors import BundleError
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.stale import RecentRows, sightings_of, stopped_as_stale


class LocalGuard:
    """With a journal it obeys the stops and halts there, and shares its memory of recent rows."""

    def __init__(self, ensemble: Ensemble, journal: str | None) -> None:
        self._ensemble = ensemble
        is_off = journal == "off"
        if is_off:
            journal = None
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
        # Kept for the first answer, since describing the model does no harm.
        self._refusal = None if is_off else self._lack_of_journal()

    def _lack_of_journal(self) -> BundleError | None:
        """Returns the error for a model that another journal than this one holds back."""
        folder = journal_note.folder_of(self._ensemble.directory)
        note = journal_note.read(folder)
        if note is None:
            return None
        if self._database:
            from demur.journal import folder_notes

            if folder_notes.knows(self._database, note):
                return None
        elif note.in_force == ("limit",):
            return None  # limits stand for years, and must not end all work offline
        return journal_note.refusal(folder, note, has_journal=bool(self._database))

    def stopped(self, batch: Batch) -> Stopped:
        """Returns the rows that must abstain, and remembers the batch's rows."""
        if self._silent:
            return Stopped(silent=True)
        if self._refusal:
            raise self._refusal.with_traceback(None)
        if self._database:
            sightings = sightings_of(self._ensemble.manifest, self._ensemble.input, batch)
            return self._guard.stopped(self._database, batch.contexts, batch.row_count, sightings)
        if self._recent_rows:
            return stopped_as_stale(self._recent_rows, self._ensemble, batch)
        return Stopped()
