"""Takes SQLite's one lock for writing, in such a way that urgent writers go first.

SQLite keeps no queue. Left to itself, a writer tries less often the longer it has waited, and so
loses to every newcomer. Here an urgent one tries often, and a slice of large work seldom.
"""

import sqlite3
import time
from collections.abc import Callable

LOCK_SECONDS = 5

_URGENT_PAUSE_SECONDS = 0.0002  # well below the time for which a group of answers holds the lock
_SLICE_PAUSE_SECONDS = 0.02
_GAP_SECONDS = 0.004  # in which an urgent writer tries several times
_PATIENT_SECONDS = 2  # after which a slice is urgent too, so that it doesn't starve


def take(connection: sqlite3.Connection) -> None:
    """Takes the lock as an urgent writer, and holds it until the transaction ends."""
    if not connection.in_transaction:
        _keep_trying(connection, _URGENT_PAUSE_SECONDS, _begin)


def take_after_others(connection: sqlite3.Connection, *, checkpoint: bool) -> None:
    """Takes the lock for a slice of large work, after a pause that lets urgent writers in."""
    time.sleep(_GAP_SECONDS)
    _keep_trying(
        connection, _SLICE_PAUSE_SECONDS, _begin_after_checkpoint if checkpoint else _begin
    )


def _begin(connection: sqlite3.Connection) -> bool:
    """Tries once to take the lock, and says whether it could."""
    try:
        connection.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
            raise
        return False
    return True


def _begin_after_checkpoint(connection: sqlite3.Connection) -> bool:
    """Copies the log into the file, and then tries once to take the lock.

    The log only starts afresh if all of it was copied, so slices that overlap would swell it.
    """
    ((is_busy, _, _),) = connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
    return not is_busy and _begin(connection)


def _keep_trying(
    connection: sqlite3.Connection, pause: float, begin: Callable[[sqlite3.Connection], bool]
) -> None:
    began = time.monotonic()
    connection.execute("PRAGMA busy_timeout = 0")
    try:
        while not begin(connection):
            waited = time.monotonic() - began
            if waited > LOCK_SECONDS:
                raise sqlite3.OperationalError(
                    f"another process has kept it locked for {LOCK_SECONDS} seconds"
                )
            time.sleep(pause if waited < _PATIENT_SECONDS else _URGENT_PAUSE_SECONDS)
    finally:
        connection.execute(f"PRAGMA busy_timeout = {LOCK_SECONDS * 1000:.0f}")
