"""A journal in SQLite: one file, and a log beside it that holds the latest commits."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import sqlalchemy as sa

from demur.errors import JournalError
from demur.journal.storage import driver, write_lock
from demur.journal.storage.disk_space import LONG_LOG_BYTES, LogLength, Reserve

# The inode of the file, and that of its log.
Identity: TypeAlias = tuple[int, int]

_OLDEST = (3, 35)  # for RETURNING
# So that pruning can give room back. It takes effect in a new file, or at the next VACUUM.
_SHRINKABLE = "PRAGMA auto_vacuum=INCREMENTAL"
_INCREMENTAL = 2  # as `PRAGMA auto_vacuum` reports that mode
_CHECKPOINT_TRIES = 4
_CHECKPOINT_PAUSE_SECONDS = 0.5
_CHECKPOINT_WAIT_MS = 100
_SETTINGS = (
    "journal_mode=WAL",  # readers don't hold up the writer
    "synchronous=FULL",  # a commit is on the disk
    "secure_delete=ON",  # pruned rows are erased
    "cache_size=-6000",  # in KiB, for the pages that a day of a thousand symbols changes
    f"journal_size_limit={LONG_LOG_BYTES}",
)


def engine(address: sa.URL) -> sa.Engine:
    if sqlite3.sqlite_version_info < _OLDEST:
        raise JournalError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and a journal needs "
            f"{_OLDEST[0]}.{_OLDEST[1]} or later. Use a newer Python build, or PostgreSQL."
        )
    if not address.database or address.database == ":memory:":
        raise JournalError("A journal in SQLite needs a file, such as sqlite:///journal.db.")
    patience = {"timeout": write_lock.LOCK_SECONDS}
    # The connection that was used last is the one whose cache is still good.
    new_engine = sa.create_engine(
        address, connect_args=patience, hide_parameters=True, pool_use_lifo=True
    )

    @sa.event.listens_for(new_engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        if not connection.execute("PRAGMA page_count").fetchone()[0]:
            connection.execute(_SHRINKABLE)
        for setting in _SETTINGS:
            connection.execute(f"PRAGMA {setting}")

    return new_engine


def commit_lazily(lazy_engine: sa.Engine) -> None:
    @sa.event.listens_for(lazy_engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA synchronous=NORMAL")


def run_together(
    connection: sa.Connection, statements: Sequence[driver.Statement]
) -> list[list[Any]]:
    """Runs statements, and returns the rows of each.

    A transaction only begins at its first change, so that reading takes no lock.
    """
    return [driver.run(connection, sql, values) for sql, values in statements]


def checkpoint(connection: sa.Connection) -> None:
    """Copies the log into the file, and empties it unless a reader is in the way.

    Writers wait for as long as this waits for a reader, such as a backup, so it soon gives up.
    """
    connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()  # which holds nobody up
    usual_timeout = connection.exec_driver_sql("PRAGMA busy_timeout").scalar()
    connection.exec_driver_sql(f"PRAGMA busy_timeout = {_CHECKPOINT_WAIT_MS}")
    try:
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {usual_timeout}")


def compact(connection: sa.Connection) -> None:
    """Rewrites the file and empties the log, so that no deleted row is left in either."""
    connection.exec_driver_sql(_SHRINKABLE)
    connection.exec_driver_sql("VACUUM")
    for _ in range(_CHECKPOINT_TRIES):
        if not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
            return
        time.sleep(_CHECKPOINT_PAUSE_SECONDS)
    raise JournalError("Another program is reading the journal, so its log can't be emptied.")


def releasable_pages(connection: sa.Connection) -> int:
    """Counts the free pages that can be given back to the disk.

    A file that an earlier release began only reuses its room, until it has been compacted.
    """
    mode = connection.exec_driver_sql("PRAGMA auto_vacuum").scalar_one()
    free_pages: int = connection.exec_driver_sql("PRAGMA freelist_count").scalar_one()
    return free_pages if mode == _INCREMENTAL else 0


def release_pages(connection: sa.Connection, count: int) -> None:
    # As a script, since the driver would otherwise stop after the first page.
    driver.driver_of(connection).executescript(f"PRAGMA incremental_vacuum({count})")


class Files:
    """The journal's file and its log, which must stay in place while they are in use.

    SQLite would go on committing to a deleted file, and would start afresh beside its log.
    """

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._log = Path(f"{os.path.realpath(path)}-wal")
        self.reserve = Reserve(path)
        self.log_length = LogLength(self._log)

    def require(self, create: bool) -> None:
        """Raises unless the file exists, or with `create` can safely be made."""
        if os.path.exists(self._path):  # noqa: PTH110, which would raise in a closed folder
            return
        if not create:
            raise JournalError(f"There is no journal at {self._path}.")
        try:
            if self._log.exists():
                raise JournalError(
                    f"{self._path} was moved or deleted while in use, and a new journal would "
                    f"forget its answers and any stop. Put it back, or to start afresh delete "
                    f"{self._log.name} too."
                )
            # It holds users' rows, so only its owner may read it.
            os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
        except OSError as error:
            raise JournalError(
                f"Can't create the journal {self._path}: {error.strerror}."
            ) from error

    def identity(self) -> Identity | None:
        """Returns the inodes of the file and the log, or None if either is missing."""
        with contextlib.suppress(OSError):
            return self._path.stat().st_ino, self._log.stat().st_ino
        return None
