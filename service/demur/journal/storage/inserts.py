"""The inserts on every answer's path, in plain SQL.

PostgreSQL gets each column as one array. SQLite gets many rows in each statement, since after each
statement the thread may have to wait for the interpreter.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from demur.journal.storage import driver
from demur.journal.storage.database import Database
from demur.journal.storage.driver import Statement
from demur.journal.storage.postgres_pipeline import as_array
from demur.journal.storage.sql_tables import tallies
from demur.parts import in_parts

TALLY_SECONDS = (60, 3600)  # the lengths of the periods that are summed

_SUMS = [column.name for column in tallies.c if not column.primary_key]
_TALLY = f"({', '.join('?' * (3 + len(_SUMS)))})"
_TALLIES = (
    f"INSERT INTO tallies (version_key, seconds, start, {', '.join(_SUMS)}) "
    f"VALUES {', '.join([_TALLY] * len(TALLY_SECONDS))} "
    "ON CONFLICT (version_key, seconds, start) DO UPDATE SET "
    + ", ".join(f"{name} = tallies.{name} + excluded.{name}" for name in _SUMS)
)
_SQLITE_ROWS = 250  # each connection keeps its latest statements, at over 100 bytes for each value


class BulkInsert:
    """Inserts many rows into one table. Each column is given with its type in PostgreSQL."""

    def __init__(
        self, table: str, own: Mapping[str, str], shared: Mapping[str, str] | None = None
    ) -> None:
        """Each row has its `own` columns, in that order. The `shared` ones are the same in all."""
        self._own = own
        self._shared = shared or {}
        self._insert = f"INSERT INTO {table} ({', '.join([*self._shared, *own])})"
        selected = ", ".join([*(f"?::{kind}" for kind in self._shared.values()), "*"])
        arrays = ", ".join(f"?::{kind}[]" for kind in own.values())
        self._from_arrays = f"{self._insert} SELECT {selected} FROM unnest({arrays})"

    def add(
        self, database: Database, connection: sa.Connection, rows: Sequence[tuple[Any, ...]]
    ) -> None:
        database.run_together(connection, self.statements(database, rows))

    def statements(
        self,
        database: Database,
        rows: Sequence[tuple[Any, ...]],
        shared: Mapping[str, Any] | None = None,
        returning: str | None = None,
    ) -> list[Statement]:
        """Returns the statements that insert these rows."""
        if not rows:
            return []
        shared_values = [shared[name] for name in self._shared] if shared else []
        ending = f" RETURNING {returning}" if returning else ""
        if database.sqlite:
            return [
                (self._from_values(len(part)) + ending, [*shared_values, *itertools.chain(*part)])
                for part in in_parts(rows, _SQLITE_ROWS)
            ]
        arrays = map(as_array, self._own.values(), zip(*rows, strict=True))
        return [(self._from_arrays + ending, [*shared_values, *arrays])]

    def _from_values(self, row_count: int) -> str:
        selected = ", ".join("?" * len(self._shared) + "*")
        row = f"({', '.join('?' * len(self._own))})"
        return f"{self._insert} SELECT {selected} FROM (VALUES {', '.join([row] * row_count)})"


_PLACE = {"answer": "int8", "position": "int4"}

ANSWERS = BulkInsert(
    "answers",
    own={"id": "bytea", "inputs": "bytea", "reply": "bytea", "signals": "bytea"},
    shared={
        "model": "text",
        "version_key": "int8",
        "time": "float8",
        "outcomes_seen": "int8",
        "tripped": "bool",
        "widening": "float8",
    },
)
CASES = BulkInsert("reviews", _PLACE | {"model": "text"})
CASE_TERMS = BulkInsert("case_terms", _PLACE | {"term": "int8", "resolved": "bool"})
CONTEXTS = BulkInsert(
    "contexts", _PLACE | {"name": "text", "value": "bytea", "term": "int8", "traded_in": "int4"}
)


def add_drafted_answer(connection: sa.Connection, row: dict[str, Any]) -> bool:
    """Inserts an answer under its draft's key, and says whether its id was new."""
    driver.note_size(connection, len(row["inputs"]) + len(row["reply"]))
    marks = ", ".join("?" * len(row))
    insert = f"INSERT INTO answers ({', '.join(row)}) VALUES ({marks})"
    statement = f"{insert} ON CONFLICT DO NOTHING RETURNING key"
    return bool(driver.run(connection, statement, list(row.values())))


def tallying(version_key: int, now: float, sums: Mapping[str, float]) -> Statement:
    """Returns the statement that adds `sums` to the tallies of this minute and this hour."""
    amounts = [sums[name] for name in _SUMS]
    values: list[float] = []
    for seconds in TALLY_SECONDS:
        start = int(now // seconds * seconds)
        values += [version_key, seconds, start, *amounts]
    return _TALLIES, values
