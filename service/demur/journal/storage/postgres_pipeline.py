"""Sends PostgreSQL several statements in one round trip, and prepares each where that is safe.

To parse and plan the statements that store a group of answers takes about as long as to run them.
This uses libpq's own interface, since psycopg's cursors would add a cost for each statement.
"""

import itertools
import re
import selectors
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from demur.journal.storage.driver import PlannedAfresh, Statement

_TEXT, _BINARY = 0, 1  # the formats of a value
_BYTEA = 17  # the number of that type
_UNIQUE_VIOLATION = b"23505"
# Windows has no poll, and elsewhere select refuses a descriptor over 1,023.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class _Encoded(NamedTuple):
    values: Sequence[Any]
    formats: list[int]


class Pipeline:
    """Runs statements on one psycopg connection, which keeps each that it `may_prepare`."""

    def __init__(self, driver: Any, *, may_prepare: bool) -> None:
        from psycopg.adapt import PyFormat, Transformer

        self._libpq = driver.pgconn
        self._driver = driver
        self._dumped_as = {_TEXT: PyFormat.TEXT, _BINARY: PyFormat.BINARY}
        self._transformer = Transformer(driver)
        self._may_prepare = may_prepare
        self._prepared: dict[str, bytes] = {}  # the name of each statement, by its SQL
        self._new_names = (b"demur_%d" % number for number in itertools.count())

    def run(self, statements: Sequence[Statement]) -> list[list[Any]]:
        """Returns the rows of each statement. If one fails, the later ones don't run."""
        # First, so that a value that is refused leaves the connection as it was.
        encoded = [(sql, self._encoded(values)) for sql, values in statements]
        self._libpq.enter_pipeline_mode()
        new_names = [self._send(sql, values) for sql, values in encoded]
        self._libpq.pipeline_sync()
        results = iter(self._receive(len(statements) + sum(map(bool, new_names))))
        self._libpq.exit_pipeline_mode()

        rows = []
        for (sql, _), new_name in zip(statements, new_names, strict=True):
            if new_name:
                self._rows_of(next(results))  # which raises unless it was prepared
                self._prepared[sql] = new_name
            rows.append(self._rows_of(next(results)))
        return rows

    def _encoded(self, values: Sequence[Any]) -> _Encoded:
        formats = [_BINARY if isinstance(value, bytes) else _TEXT for value in values]
        dumped_as = [self._dumped_as[form] for form in formats]
        return _Encoded(self._transformer.dump_sequence(values, dumped_as), formats)

    def _send(self, sql: str, encoded: _Encoded) -> bytes | None:
        """Queues a statement. If it has to be prepared first, this returns its new name."""
        values, formats = encoded
        if not self._may_prepare or isinstance(sql, PlannedAfresh):
            self._libpq.send_query_params(_numbered(sql), values, None, formats, _BINARY)
            return None
        name, new_name = self._prepared.get(sql), None
        if name is None:
            name = new_name = next(self._new_names)
            self._libpq.send_prepare(name, _numbered(sql))
        self._libpq.send_query_prepared(name, values, formats, _BINARY)
        return new_name

    def _receive(self, count: int) -> list[Any]:
        """Sends what is queued, and waits for the results of so many commands."""
        while self._libpq.flush():
            self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE)
        results = []
        for _ in range(count):
            results.append(self._next_result())
            self._next_result()  # a None ends each command's results
        self._next_result()  # and a last result ends the pipeline's
        return results

    def _next_result(self) -> Any:
        while self._libpq.is_busy():
            self._wait(selectors.EVENT_READ)
        return self._libpq.get_result()

    def _wait(self, events: int) -> None:
        with _Selector() as selector:
            selector.register(self._libpq.socket, events)
            selector.select()
        self._libpq.consume_input()

    def _rows_of(self, result: Any) -> list[Any]:
        if result is None:
            raise self._driver.OperationalError("the connection is lost")
        if result.error_message:
            raise self._error_of(result)
        if not result.ntuples:
            return []
        self._transformer.set_pgresult(result)
        return self._transformer.load_rows(0, result.ntuples, tuple)

    def _error_of(self, result: Any) -> Exception:
        from psycopg.pq import DiagnosticField

        message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        is_duplicate = result.error_field(DiagnosticField.SQLSTATE) == _UNIQUE_VIOLATION
        kind = self._driver.IntegrityError if is_duplicate else self._driver.OperationalError
        error: Exception = kind(message.decode(errors="replace"))
        return error


def as_array(kind: str, items: Sequence[Any]) -> Any:
    """Returns the value for an array of this type. Only text is left to psycopg, which is slow."""
    if kind == "text":
        return list(items)
    if kind == "bytea":
        return _bytea_array(items)
    return "{" + ",".join(["NULL" if item is None else str(item) for item in items]) + "}"


def _bytea_array(items: Sequence[bytes]) -> bytes:
    # Its dimensions, whether it has nulls, its items' type, their count and the first one's index.
    parts = [struct.pack("!5i", 1, False, _BYTEA, len(items), 1)]
    for item in items:
        parts += len(item).to_bytes(4), item
    return b"".join(parts)


@lru_cache(64)
def _numbered(sql: str) -> bytes:
    """Turns each ? into $1, $2 and so on."""
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()
