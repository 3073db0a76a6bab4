"""What the commands share that may begin or end a halt, a stop or a limit."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from demur.cli.options import open_journal
from demur.errors import JournalError

if TYPE_CHECKING:
    from demur.journal.storage.database import Database


@contextlib.contextmanager
def changing_stops(url: str) -> Iterator["Database"]:
    """Opens a journal, and afterwards updates its models' notes, since no server may be running."""
    from demur.journal import folder_notes

    with open_journal(url) as database:
        try:
            yield database
        finally:  # a file of outcomes may trip the breaker, and then fail
            with contextlib.suppress(JournalError):
                folder_notes.update_all(database)
