"""Keeps a journal in SQLite able to prune itself on a disk that is nearly full.

SQLite must write in order to delete. So its write-ahead log stays short where room is scarce, and
a reserve file holds some room that pruning can free.
"""

import contextlib
import math
import os
import shutil
import time
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError

from demur.journal.storage.driver import driver_of

_SHORT_LOG_PAGES = 1000
_LONG_LOG_PAGES = 8000
LONG_LOG_BYTES = _LONG_LOG_PAGES * 4096

_ROOM_BYTES = 4 * LONG_LOG_BYTES  # that must be free for a long log
_RESERVE_STEP_BYTES = 2**20
_LARGEST_RESERVE_BYTES = 64 * 2**20
_LOOK_SECONDS = 1  # between two looks at the disk


class LogLength:
    """Decides how long the write-ahead log may grow before SQLite copies it into the file.

    In an old journal, each day changes a page of the index for every symbol. A log that holds
    several days copies each such page once. Copying takes room, so on a nearly full disk the log
    stays short.
    """

    def __init__(self, log: Path) -> None:
        self._log = log
        self._has_room = False
        self._looked_at = -math.inf

    def apply_to(self, connection: sa.Connection) -> None:
        """Sets the connection's limit on the log. Call it before each transaction."""
        if time.monotonic() > self._looked_at + _LOOK_SECONDS:
            self._looked_at = time.monotonic()
            self._has_room = shutil.disk_usage(self._log.parent).free > _ROOM_BYTES
        pages = _LONG_LOG_PAGES if self._has_room else _SHORT_LOG_PAGES
        if connection.info.get("log_pages") != pages:
            driver_of(connection).execute(f"PRAGMA wal_autocheckpoint={pages}")
            connection.info["log_pages"] = pages

    def may_grow(self) -> bool:
        with contextlib.suppress(OSError):
            return self._has_room and self._log.stat().st_size <= LONG_LOG_BYTES
        return False


class Reserve:
    """A file beside the journal that holds nothing, and only takes up room."""

    def __init__(self, journal: str) -> None:
        self._journal = Path(os.path.realpath(journal))
        self._file = Path(f"{self._journal}-reserve")
        self._log = Path(f"{self._journal}-wal")
        self._looked_at = -math.inf

    def keep(self) -> None:
        """Grows the reserve with the journal, so a small one has none. It is cheap to call."""
        if time.monotonic() < self._looked_at + _LOOK_SECONDS:
            return
        self._looked_at = time.monotonic()
        with contextlib.suppress(OSError):  # a journal works without it
            stored = self._journal.stat().st_size + self._log.stat().st_size
            steps = 2 * stored // _RESERVE_STEP_BYTES
            wanted = min(steps * _RESERVE_STEP_BYTES, _LARGEST_RESERVE_BYTES)
            kept = self._file.stat().st_size if self._file.exists() else 0
            # Twice the room must be free, or a server would take back what `release` has freed.
            if kept < wanted and self._free_bytes() >= 2 * wanted:
                self._grow(kept, wanted)

    def release(self) -> None:
        """Deletes the reserve if the disk is nearly full."""
        with contextlib.suppress(OSError):
            if self._free_bytes() < self._file.stat().st_size:
                self._file.unlink()

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._journal.parent).free

    def _grow(self, kept: int, wanted: int) -> None:
        with self._file.open("ab") as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, wanted)
            else:  # macOS
                file.write(bytes(wanted - kept))


def release_reserve(url: str) -> None:
    """Makes room on a full disk. Call it before opening the journal, since even that needs some."""
    with contextlib.suppress(ArgumentError, ValueError):  # opening it will report a bad URL
        address = sa.make_url(url)
        if address.get_backend_name() == "sqlite" and address.database:
            Reserve(address.database).release()
