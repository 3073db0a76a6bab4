"""A worker's use of the notes by which models' folders say that a journal holds them back."""

import asyncio
import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

from demur.bundle import journal_note
from demur.errors import DemurError
from demur.server.settings import Settings

if TYPE_CHECKING:
    from demur.server.recorder import Recorder

_POLL_S = 1


class JournalNotes:
    """Refuses a model whose note is another journal's, and keeps the notes of this one."""

    def __init__(self, settings: Settings, recorder: "Recorder | None") -> None:
        self._is_used = settings.uses_journal_notes
        self._port = settings.port
        self._recorder = recorder

    async def require_right_journal(self, version: Path) -> None:
        """Raises BundleError if the version would be served without its halts, stops or limits."""
        if not self._is_used:
            return
        folder = journal_note.folder_of(version)
        note = await asyncio.to_thread(journal_note.read, folder)
        if note is None or self._port not in note.ports:
            return
        if self._recorder:
            from demur.journal import folder_notes  # SQLAlchemy is slow to import

            if await self._recorder.run(folder_notes.knows, note):
                return
        raise journal_note.refusal(folder, note, has_journal=bool(self._recorder))

    async def keep(self) -> None:
        """Follows the journal until it is cancelled, since another machine may halt a model."""
        if not (self._is_used and self._recorder):
            return
        from demur.journal import folder_notes

        noted = None
        while True:
            with contextlib.suppress(DemurError):  # readiness tells of a journal that fails
                latest = await self._recorder.run(folder_notes.latest_event)
                if latest != noted:
                    await self._recorder.run(folder_notes.update_all)
                    noted = latest
            await asyncio.sleep(_POLL_S)
