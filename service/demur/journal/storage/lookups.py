"""Index lookups whose cost stays the same however large the table, whatever the planner guesses."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeAlias

import sqlalchemy as sa

from demur.journal.storage import driver
from demur.parts import in_parts

Place: TypeAlias = tuple[int, int]  # an answer's key, and a row's position in that answer


def is_sqlite(connection: sa.Connection) -> bool:
    return connection.dialect.name == "sqlite"


def walking(connection: sa.Connection, column: sa.Column[Any], value: Any) -> Any:
    """Returns the condition `column == value`, for a query that is ordered by that column first.

    PostgreSQL drops a constant from the order, and may then walk the primary key instead, past
    years of other rows. A range leaves it only the index that begins with this column.
    """
    return column == value if is_sqlite(connection) else column.between(value, value)


def for_each(
    connection: sa.Connection, query: str, names: Sequence[str], wanted: Iterable[Sequence[int]]
) -> Iterator[Any]:
    """Runs a query that reads a table called `wanted`, and yields its rows.

    That table is made of the `wanted` rows of whole numbers, and its columns have these `names`.
    """
    for part in in_parts(wanted):
        if is_sqlite(connection):
            source = "VALUES " + ", ".join([f"({', '.join('?' * len(names))})"] * len(part))
            values: list[Any] = list(chain.from_iterable(part))
        else:
            source = f"SELECT * FROM unnest({', '.join(['?::int8[]'] * len(names))})"
            values = [f"{{{','.join(map(str, column))}}}" for column in zip(*part, strict=True)]
        statement = f"WITH wanted ({', '.join(names)}) AS ({source}) {query}"
        yield from driver.run(connection, statement, values)


def at_places(
    connection: sa.Connection, table: sa.Table, columns: Sequence[str], places: Iterable[Place]
) -> Iterator[Any]:
    """Yields (answer, position, *columns) for each record that a table has at these places."""
    selected = ", ".join(f"own.{name}" for name in ("answer", "position", *columns))
    within = "own.answer = wanted.answer AND own.position BETWEEN wanted.low AND wanted.high"
    # Each is its database's way to say that the index is searched once for each run of rows.
    if is_sqlite(connection):
        source = f"{table.name} own WHERE {within}"
    else:
        source = f"LATERAL (SELECT * FROM {table.name} own WHERE {within} OFFSET 0) own"
    query = f"SELECT {selected} FROM wanted CROSS JOIN {source}"
    return for_each(connection, query, ("answer", "low", "high"), _runs(places))


def _runs(places: Iterable[Place]) -> list[list[int]]:
    """Joins neighbouring rows into runs, each as [answer, first position, last position]."""
    runs: list[list[int]] = []
    for answer, position in sorted(set(places)):
        if runs and runs[-1][0] == answer and runs[-1][2] == position - 1:
            runs[-1][2] = position
        else:
            runs.append([answer, position, position])
    return runs
