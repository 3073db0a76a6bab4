"""Runs plain SQL on the driver, since SQLAlchemy's steps would cost more than storing answers.

In either database, ? marks a value.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import sqlalchemy as sa

from demur.journal.storage import write_lock

Statement: TypeAlias = tuple[str, Sequence[Any]]  # the SQL and its values

SWOLLEN = "swollen"  # in the `info` of a connection that must not be used again

_CHANGES = ("INSERT", "UPDATE", "DELETE")
_SWELLING_BYTES = 2**22


class PlannedAfresh(str):
    """Marks SQL that is never prepared, since a plan for a small table would outlive its use."""


def run(connection: sa.Connection, sql: str, values: Sequence[Any]) -> list[Any]:
    """Runs one statement, and returns its rows, if it has any."""
    if connection.dialect.name == "sqlite":
        driver = driver_of(connection)
        if sql.startswith(_CHANGES):
            write_lock.take(driver)
        return list(driver.execute(sql, values))
    return _rows_of(driver_of(connection).execute(sql.replace("?", "%s"), values))


def read_blobs(connection: sa.Connection, query: str, values: Sequence[Any]) -> list[Any]:
    """Runs a query for binary columns. PostgreSQL would otherwise send each byte as two letters."""
    if connection.dialect.name == "sqlite":
        return run(connection, query, values)
    return _rows_of(driver_of(connection).execute(query.replace("?", "%s"), values, binary=True))


def note_size(connection: sa.Connection, size: int) -> None:
    """Marks a connection that carries much, so that it is closed and not pooled.

    PostgreSQL's driver keeps, for each connection, room for the most that it ever carried.
    """
    if size > _SWELLING_BYTES and connection.dialect.name != "sqlite":
        connection.info[SWOLLEN] = True


def driver_of(connection: sa.Connection) -> Any:
    """Returns the sqlite3 or psycopg connection beneath SQLAlchemy's."""
    return connection.connection.driver_connection


def _rows_of(cursor: Any) -> list[Any]:
    """Returns a psycopg cursor's rows, or none if its statement has no result."""
    return cursor.fetchall() if cursor.pgresult.nfields else []
