"""Plain SQL, straight to the driver. SQLAlchemy's steps would cost more than a group's answers.

In either database, ? marks a value. Each statement gives the rows that it returns, if any.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import sqlalchemy as sa

from demur.journal.storage import write_lock

Statement: TypeAlias = tuple[str, Sequence[Any]]

SWOLLEN = "swollen"  # in the `info` of a connection that must not be used again

_CHANGES = ("INSERT", "UPDATE", "DELETE")
_SWELLING_BYTES = 2**22


def run(connection: sa.Connection, sql: str, values: Sequence[Any]) -> list[Any]:
    if connection.dialect.name == "sqlite":
        driver = driver_of(connection)
        if sql.startswith(_CHANGES):
            write_lock.take(driver)
        return list(driver.execute(sql, values))
    return rows_of(driver_of(connection).execute(sql.replace("?", "%s"), values))


def read_blobs(connection: sa.Connection, query: str, values: Sequence[Any]) -> list[Any]:
    """As `run`. PostgreSQL would otherwise send each byte as two letters."""
    if connection.dialect.name == "sqlite":
        return run(connection, query, values)
    return rows_of(driver_of(connection).execute(query.replace("?", "%s"), values, binary=True))


def note_size(connection: sa.Connection, size: int) -> None:
    """PostgreSQL's driver keeps, for each connection, room for the most that it ever carried."""
    if size > _SWELLING_BYTES and connection.dialect.name != "sqlite":
        connection.info[SWOLLEN] = True


def driver_of(connection: sa.Connection) -> Any:
    return connection.connection.driver_connection


def rows_of(cursor: Any) -> list[Any]:
    """Of PostgreSQL's."""
    return cursor.fetchall() if cursor.pgresult.nfields else []
