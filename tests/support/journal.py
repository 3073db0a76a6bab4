"""A journal that is driven without a server, for many days in little time."""

import functools

from demur.bundle.rollout import Rollout
from demur.engine.choices import ON_CPU
from demur.journal import registration, small_answers
from demur.journal.feedback import outcomes, status
from demur.journal.feedback.matching import Outcome
from demur.journal.stops import Guard
from demur.journal.storage.database import Database
from demur.people import SERVER
from demur.pipeline.ensemble import Ensemble

from .entries import entry_of


@functools.cache
def _loaded(directory):
    return Ensemble(directory, ON_CPU)


class LocalJournal:
    def __init__(self, url, kind=Database):
        self.database = kind.open(url, create=True)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.database.close()

    def promote(self, directory):
        self.ensemble = _loaded(directory)
        self.version = registration.register(self.database, self.ensemble, True, True, False)
        registration.note_rollout(self.database, self.version, Rollout(int(directory.name)))

    def shadow(self, directory):
        """Starts a challenge of the live version, and returns its key."""
        shadow = registration.register(self.database, _loaded(directory), False, False, False)
        wanted = Rollout(int(self.version.version), shadow=int(directory.name))
        return registration.note_rollout(self.database, self.version, wanted, shadow)

    def ask(self, rows, contexts, id=None):
        entry = entry_of(self.ensemble, rows, contexts, id)
        return small_answers.store(self.database, Guard(self.version), [entry]).to_send[0]

    def tell(self, id, values):
        given = [Outcome(id, value, row) for row, value in enumerate(values)]
        outcomes.record(self.database, self.version.model, given, SERVER)

    def is_stopped(self):
        return status.is_tripped(self.database, self.version)
