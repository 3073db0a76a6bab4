"""The inserts on every answer's path, in plain SQL."""

import itertools
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from demur.journal.storage import driver
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import tallies
from demur.parts import in_parts

TALLY_SECONDS = (60, 3600)

_SHARED = ("model", "version_key", "time", "outcomes_seen", "tripped", "widening")
_SUMS = [column.name for column in tallies.c if not column.primary_key]
_ANSWERS = (
    f"INSERT INTO answers ({', '.join(_SHARED)}, id, inputs, reply) SELECT {{}}, * FROM {{}} "
    "WHERE true ON CONFLICT DO NOTHING RETURNING id, key"
)
_FROM_ARRAYS = _ANSWERS.format(
    "%s, %s, %s, %s, %s, %s::float8", "unnest(%b::bytea[], %b::bytea[], %b::bytea[])"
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
    rows: list[tuple[bytes, bytes, bytes]],
) -> dict[bytes, int]:
    """A row is an id, inputs and a reply. Returns the keys of those whose ids were new."""
    first = [shared[name] for name in _SHARED]
    if not database.sqlite:
        arrays = map(list, zip(*rows, strict=True))
        return dict(driver.run(connection, _FROM_ARRAYS, (*first, *arrays)))
    keys: dict[bytes, int] = {}
    for start in range(0, len(rows), _SQLITE_ROWS):
        some = rows[start : start + _SQLITE_ROWS]
        values = ", ".join(["(?, ?, ?)"] * len(some))
        statement = _ANSWERS.format("?, ?, ?, ?, ?, ?", f"(VALUES {values})")
        keys.update(driver.run(connection, statement, (*first, *itertools.chain(*some))))
    return keys


def add_drafted_answer(connection: sa.Connection, row: dict[str, Any]) -> bool:
    """Under the key that it holds. Says whether its id was new."""
    driver.note_size(connection, len(row["inputs"]) + len(row["reply"]))
    marks = ", ".join("?" * len(row))
    insert = f"INSERT INTO answers ({', '.join(row)}) VALUES ({marks})"
    statement = f"{insert} ON CONFLICT DO NOTHING RETURNING key"
    return bool(driver.run(connection, statement, list(row.values())))


def add_cases(database: Database, connection: sa.Connection, rows: list[tuple[Any, ...]]) -> None:
    """Each row has the columns of `_CASES`."""
    _add(database, connection, _CASES, _CASE_ARRAYS, rows)


def add_contexts(
    database: Database, connection: sa.Connection, rows: list[tuple[Any, ...]]
) -> None:
    """Each row has the columns of `_CONTEXTS`."""
    _add(database, connection, _CONTEXTS, _CONTEXT_ARRAYS, rows)


def add_case_terms(
    database: Database, connection: sa.Connection, rows: list[tuple[Any, ...]]
) -> None:
    """Each row has the columns of `_CASE_TERMS`."""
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
        for some in in_parts(rows, _SQLITE_ROWS):
            values = list(itertools.chain.from_iterable(some))
            driver.run(connection, f"{insert} VALUES {', '.join([marks] * len(some))}", values)
    else:
        columns = tuple(map(list, zip(*rows, strict=True)))
        connection.exec_driver_sql(f"{insert} SELECT * FROM {arrays}", columns)


def tallying(version_key: int, now: float, sums: Mapping[str, float]) -> driver.Statement:
    own = [sums[name] for name in _SUMS]
    rows = ((version_key, it, int(now // it * it), *own) for it in TALLY_SECONDS)
    return _TALLIES, list(itertools.chain(*rows))
