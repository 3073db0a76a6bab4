"""Long work writes in short stretches, so that answers and halts get their turn between them."""

import contextlib
import time
from collections.abc import Iterator

import sqlalchemy as sa

from demur.journal.storage.database import Database

# SQLite keeps no queue of writers. One that waits tries again after about as long as it has
# waited so far, and at least this often. So a pause as long as the stretch lets it in.
_LONGEST_PAUSE_SECONDS = 0.1
_SPARE_SECONDS = 0.002


class Stretches:
    """The transactions of one piece of work."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._next_at = 0.0

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        time.sleep(max(self._next_at - time.monotonic(), 0))
        began = time.monotonic()
        with self.database.transaction() as connection:
            yield connection
        ended = time.monotonic()
        self._next_at = ended + min(ended - began, _LONGEST_PAUSE_SECONDS) + _SPARE_SECONDS
