"""Plain SQL, straight to the driver. SQLAlchemy's steps would cost more than a group's answers.

In either database, ? marks a value. Each statement gives the rows that it returns, if any.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import sqlalchemy as sa

from demur.journal.storage import write_lock

Statement: TypeAlias = tuple[str, Sequence[Any]]


def run(connection: sa.Connection, sql: str, values: Sequence[Any]) -> list[Any]:
    if connection.dialect.name == "sqlite":
        driver = driver_of(connection)
        if not sql.startswith("SELECT"):
            write_lock.take(driver)
        return list(driver.execute(sql, values))
    return rows_of(driver_of(connection).execute(sql.replace("?", "%s"), values))


def driver_of(connection: sa.Connection) -> Any:
    return connection.connection.driver_connection


def rows_of(cursor: Any) -> list[Any]:
    """Of PostgreSQL's."""
    return cursor.fetchall() if cursor.pgresult.nfields else []
