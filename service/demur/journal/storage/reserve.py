"""Room that is kept for pruning on a full disk, since SQLite must write in order to delete.

It is a file beside the journal that holds nothing.
"""

import contextlib
import os
import shutil
import time
from pathlib import Path

_SMALLEST, _LARGEST = 2**20, 64 * 2**20
_LOOK_SECONDS = 1


class Reserve:
    def __init__(self, journal: str) -> None:
        self._journal = Path(os.path.realpath(journal))
        self._file, self._log = Path(f"{self._journal}-reserve"), Path(f"{self._journal}-wal")
        self._looked_at = float("-inf")

    def keep(self) -> None:
        """It grows with the journal, so a small one has none. Call it as often as you like."""
        if time.monotonic() < self._looked_at + _LOOK_SECONDS:
            return
        self._looked_at = time.monotonic()
        with contextlib.suppress(OSError):  # a journal works without it
            stored = self._journal.stat().st_size + self._log.stat().st_size
            wanted = min(2 * stored // _SMALLEST * _SMALLEST, _LARGEST)
            kept = self._file.stat().st_size if self._file.exists() else 0
            # Twice the room must be free, or a server would take back what `release` has freed.
            if kept < wanted and self._free() >= 2 * wanted:
                self._grow(kept, wanted)

    def release(self) -> None:
        """If the disk is nearly full."""
        with contextlib.suppress(OSError):
            if self._free() < self._file.stat().st_size:
                self._file.unlink()

    def _free(self) -> int:
        return shutil.disk_usage(self._journal.parent).free

    def _grow(self, kept: int, wanted: int) -> None:
        with self._file.open("ab") as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, wanted)
            else:  # macOS
                file.write(bytes(wanted - kept))
