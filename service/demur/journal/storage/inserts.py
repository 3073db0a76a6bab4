"""The inserts on every answer's path, in plain SQL.

PostgreSQL gets each column as one array. SQLite gets many rows in each statement.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from demur.journal.storage import driver, postgres
from demur.journal.storage.database import Database
from demur.journal.storage.postgres_pipeline import bytea_array
from demur.journal.storage.sql_tables import tallies
from demur.parts import in_parts

TALLY_SECONDS = (60, 3600)  # the lengths of the periods that are summed

_SHARED = ("model", "version_key", "time", "outcomes_seen", "tripped", "widening")
_SUMS = [column.name for column in tallies.c if not column.primary_key]
_ANSWERS = (
    f"INSERT INTO answers ({', '.join(_SHARED)}, id, inputs, reply, signals) "
    "SELECT {}, * FROM {} WHERE true ON CONFLICT (id, model) DO NOTHING RETURNING id, key"
)
_FROM_ARRAYS = _ANSWERS.format(
    "?::text, ?::int8, ?::float8, ?::int8, ?::bool, ?::float8",
    "unnest(?::bytea[], ?::bytea[], ?::bytea[], ?::bytea[])",
)
_CONTEXTS = "INSERT INTO contexts (answer, position, name, value, term, traded_in)"
_CONTEXT_ARRAYS = "unnest(%s::int8[], %s::int4[], %s::text[], %b::bytea[], %s::int8[], %s::int4[])"
_CASE_TERMS = "INSERT INTO case_terms (answer, position, term, resolved)"
_TERM_ARRAYS = "unnest(%b::int8[], %b::int4[], %b::int8[], %b::bool[])"
_CASES = "INSERT INTO reviews (answer, position, model)"
_CASE_ARRAYS = "unnest(%b::int8[], %b::int4[], %s::text[])"
_TALLY = f"({', '.join('?' * (3 + len(_SUMS)))})"
_TALLIES = (
    f"INSERT INTO tallies (version_key, seconds, start, {', '.join(_SUMS)}) "
    f"VALUES {', '.join([_TALLY] * len(TALLY_SECONDS))} "
    "ON CONFLICT (version_key, seconds, start) DO UPDATE SET "
    + ", ".join(f"{name} = tallies.{name} + excluded.{name}" for name in _SUMS)
)
_SQLITE_ROWS = 250  # each connection keeps its latest statements, at over 100 bytes for each value


def add_answers(
    database: Database,
    connection: sa.Connection,
    shared: dict[str, Any],
    rows: list[tuple[bytes, bytes, bytes, bytes]],
) -> dict[bytes, int]:
    """Inserts answers, and returns the keys of those whose ids were new, by id.

    Each row is (id, inputs, reply, signals). `shared` has the columns that they have in common.
    """
    shared_values = [shared[name] for name in _SHARED]
    if not database.sqlite:
        arrays = map(bytea_array, zip(*rows, strict=True))
        (new,) = postgres.run_prepared(connection, [(_FROM_ARRAYS, (*shared_values, *arrays))])
        return dict(new)
    keys: dict[bytes, int] = {}
    for part in in_parts(rows, _SQLITE_ROWS):
        values = ", ".join(["(?, ?, ?, ?)"] * len(part))
        statement = _ANSWERS.format("?, ?, ?, ?, ?, ?", f"(VALUES {values})")
        keys.update(driver.run(connection, statement, (*shared_values, *itertools.chain(*part))))
    return keys


def add_drafted_answer(connection: sa.Connection, row: dict[str, Any]) -> bool:
    """Inserts an answer under its draft's key, and says whether its id was new."""
    driver.note_size(connection, len(row["inputs"]) + len(row["reply"]))
    marks = ", ".join("?" * len(row))
    insert = f"INSERT INTO answers ({', '.join(row)}) VALUES ({marks})"
    statement = f"{insert} ON CONFLICT DO NOTHING RETURNING key"
    return bool(driver.run(connection, statement, list(row.values())))


def add_cases(database: Database, connection: sa.Connection, rows: list[tuple[Any, ...]]) -> None:
    """Inserts open cases. Each row is (answer, position, model)."""
    _add(database, connection, _CASES, _CASE_ARRAYS, rows)


def add_contexts(
    database: Database, connection: sa.Connection, rows: list[tuple[Any, ...]]
) -> None:
    """Inserts context. Each row is (answer, position, name, value, term, traded_in)."""
    _add(database, connection, _CONTEXTS, _CONTEXT_ARRAYS, rows)


def add_case_terms(
    database: Database, connection: sa.Connection, rows: list[tuple[Any, ...]]
) -> None:
    """Inserts cases' search terms. Each row is (answer, position, term, resolved)."""
    _add(database, connection, _CASE_TERMS, _TERM_ARRAYS, rows)


def _add(
    database: Database,
    connection: sa.Connection,
    insert: str,
    arrays: str,
    rows: list[tuple[Any, ...]],
) -> None:
    if not rows:
        return
    if database.sqlite:
        # Many to a statement, since after each one the thread may wait for the interpreter.
        marks = f"({', '.join('?' * len(rows[0]))})"
        for part in in_parts(rows, _SQLITE_ROWS):
            values = list(itertools.chain.from_iterable(part))
            driver.run(connection, f"{insert} VALUES {', '.join([marks] * len(part))}", values)
    else:
        columns = tuple(map(list, zip(*rows, strict=True)))
        connection.exec_driver_sql(f"{insert} SELECT * FROM {arrays}", columns)


def tallying(version_key: int, now: float, sums: Mapping[str, float]) -> driver.Statement:
    """Returns the statement that adds `sums` to the tallies of this minute and this hour."""
    amounts = [sums[name] for name in _SUMS]
    values: list[float] = []
    for seconds in TALLY_SECONDS:
        start = int(now // seconds * seconds)
        values += [version_key, seconds, start, *amounts]
    return _TALLIES, values
