"""Makes room on a full disk for SQLite to delete in, and gives the disk what deletion has freed."""

import contextlib

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError

from demur.journal.storage import driver
from demur.journal.storage.database import Database
from demur.journal.storage.reserve import Reserve

_PAGES_AT_ONCE = 500
_INCREMENTAL = 2  # as `PRAGMA auto_vacuum` says it


def make(url: str) -> None:
    """Before the journal is opened, since even that needs some."""
    with contextlib.suppress(ArgumentError, ValueError):  # which opening it will put into words
        address = sa.make_url(url)
        if address.get_backend_name() == "sqlite" and address.database:
            Reserve(address.database).release()


def give_back(database: Database) -> None:
    """A file that an earlier release began only reuses its room, until it has been compacted."""
    if not database.sqlite:
        return
    with database.transaction() as connection:
        mode = connection.exec_driver_sql("PRAGMA auto_vacuum").scalar_one()
        free_pages = connection.exec_driver_sql("PRAGMA freelist_count").scalar_one()
    if mode != _INCREMENTAL:
        return
    for _ in range(0, free_pages, _PAGES_AT_ONCE):
        with database.slice() as connection:
            # As a script, since the driver would otherwise stop after the first page.
            driver.driver_of(connection).executescript(
                f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})"
            )
