"""How long SQLite's log may grow before it is copied into the file.

In an old journal, each day changes a page of the index for every symbol. A log that holds several
days copies each such page once. Copying takes room, so on a nearly full disk it stays short.
"""

import contextlib
import math
import shutil
import time
from pathlib import Path

import sqlalchemy as sa

from demur.journal.storage.driver import driver_of

_SHORT_PAGES, _LONG_PAGES = 1000, 8000
LONG_LOG_BYTES = _LONG_PAGES * 4096

_ROOM_BYTES = 4 * LONG_LOG_BYTES
_LOOK_SECONDS = 1


class LogLength:
    def __init__(self, log: Path) -> None:
        self._log = log
        self._has_room, self._looked_at = False, -math.inf

    def tell(self, connection: sa.Connection) -> None:
        """Before each of its transactions."""
        if time.monotonic() > self._looked_at + _LOOK_SECONDS:
            self._looked_at = time.monotonic()
            self._has_room = shutil.disk_usage(self._log.parent).free > _ROOM_BYTES
        pages = _LONG_PAGES if self._has_room else _SHORT_PAGES
        if connection.info.get("log_pages") != pages:
            driver_of(connection).execute(f"PRAGMA wal_autocheckpoint={pages}")
            connection.info["log_pages"] = pages

    def may_grow(self) -> bool:
        with contextlib.suppress(OSError):
            return self._has_room and self._log.stat().st_size <= LONG_LOG_BYTES
        return False
