"""A journal in PostgreSQL, reached directly or through a pooler."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from demur.errors import JournalError, cause
from demur.journal.storage.driver import Statement, driver_of, rows_of

_CONNECT_SECONDS = 5
# Before a firewall forgets an idle connection. A ping before each use would cost a round trip.
_RECYCLE_SECONDS = 120
_LOOK_SECONDS = 0.25
# Said anew for each transaction, since a pooler shares out connections and takes no `options`.
# The lock on a version needs READ COMMITTED, and a frozen replica must not keep it for ever.
_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '5s'; "
    "SET LOCAL idle_in_transaction_session_timeout = '30s'"
)
# VACUUM keeps a deleted row for as long as any of these may see it. Each query takes an xid.
_OLDER_READERS = {
    "An older transaction, such as a backup,": (
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
        "AND greatest(age(backend_xmin), age(backend_xid)) >= age(%s::xid)"
    ),
    "A query on a standby with hot_standby_feedback": (
        "SELECT count(*) FROM pg_stat_activity WHERE datname IS NULL "
        "AND age(backend_xmin) >= age(%s::xid)"
    ),
    "A replication slot, such as that of a standby with hot_standby_feedback,": (
        "SELECT count(*) FROM pg_replication_slots "
        "WHERE greatest(age(xmin), age(catalog_xmin)) >= age(%s::xid)"
    ),
    "A prepared transaction": (
        "SELECT count(*) FROM pg_prepared_xacts WHERE database = current_database() "
        "AND age(transaction) >= age(%s::xid)"
    ),
}
# VACUUM FULL freezes a table up to the oldest xid that it had to keep rows for.
_WRITTEN_SINCE = "SELECT age(relfrozenxid) < age(%s::xid) FROM pg_class WHERE oid = %s::regclass"
_STATISTICS = "pg_statistic"
_OLDER_SECONDS = 20


def engine(address: sa.URL) -> sa.Engine:
    patience = {
        "connect_timeout": str(_CONNECT_SECONDS),
        "tcp_user_timeout": str(_CONNECT_SECONDS * 2000),
    }
    try:
        return sa.create_engine(
            address.set(drivername="postgresql+psycopg", query={**patience, **address.query}),
            # The driver sends no BEGIN of its own, and prepares nothing that a pooler would lose.
            connect_args={"autocommit": True, "prepare_threshold": None},
            use_native_hstore=False,
            pool_recycle=_RECYCLE_SECONDS,
            pool_timeout=_CONNECT_SECONDS,
            hide_parameters=True,
        )
    except ImportError as error:
        raise JournalError("PostgreSQL needs the extra: pip install 'demur[postgres]'.") from error


def begin(connection: sa.Connection, statements: Sequence[Statement] = ()) -> list[list[Any]]:
    """The driver spells the statements' values out, so keep them short."""
    from psycopg import ClientCursor

    sql = "; ".join([_BEGIN, *(sql for sql, _ in statements)]).replace("?", "%s")
    cursor = ClientCursor(driver_of(connection))
    cursor.execute(sql, [it for _, values in statements for it in values])
    found = [rows_of(cursor) for _ in iter(cursor.nextset, None)]
    return found[len(found) - len(statements) :]


def compact(connection: sa.Connection, tables: Sequence[sa.Table]) -> None:
    for table in tables:
        # The planner's statistics quote rows. This drops them, and fails for any but the owner.
        blobs = [it.name for it in table.c if isinstance(it.type, sa.LargeBinary)]
        with connection.begin():
            begin(connection)
            for name in blobs:
                connection.exec_driver_sql(f"ALTER TABLE {table.name} ALTER {name} TYPE bytea")
            now = connection.exec_driver_sql("SELECT pg_current_xact_id()::xid::text").scalar()
    # VACUUM runs outside a transaction, and so past SQLAlchemy, which would begin one.
    driver = driver_of(connection)
    try:
        _await_older_readers(driver, now)
        for name in [*(table.name for table in tables), _STATISTICS]:
            driver.execute(f"VACUUM (FULL, ANALYZE) {name}")
            # It succeeds even where it skips a table, or copies the deleted rows.
            if not driver.execute(_WRITTEN_SINCE, [now, name]).fetchone()[0]:
                raise JournalError(
                    f"PostgreSQL didn't clear the table {name}, which may still quote deleted "
                    "rows. Only the database's owner or a superuser can."
                )
    except connection.dialect.loaded_dbapi.Error as error:
        raise JournalError(f"The journal can't be compacted: {cause(error)}.") from error


def _await_older_readers(driver: Any, xid: str | None) -> None:
    deadline = time.monotonic() + _OLDER_SECONDS
    for reader, query in _OLDER_READERS.items():
        while driver.execute(query, [xid]).fetchone()[0]:
            if time.monotonic() > deadline:
                raise JournalError(f"{reader} still sees the rows.")
            time.sleep(_LOOK_SECONDS)


class Watchdog:
    """Cuts a connection whose transaction takes too long, which makes the pool drop them all.

    A frozen backend enforces no timeout, and its kernel goes on acknowledging what it is sent.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds, self._lock = seconds, threading.Lock()
        self._deadlines: dict[socket.socket, float] = {}
        threading.Thread(target=self._watch, name="journal-watchdog", daemon=True).start()

    @contextlib.contextmanager
    def watching(self, connection: sa.Connection) -> Iterator[None]:
        # A descriptor of our own, since the driver's number may be closed and used again.
        with socket.socket(fileno=socket.dup(driver_of(connection).fileno())) as own:
            with self._lock:
                self._deadlines[own] = time.monotonic() + self._seconds
            try:
                yield
            finally:
                with self._lock:
                    del self._deadlines[own]

    def _watch(self) -> None:
        while True:
            time.sleep(_LOOK_SECONDS)
            with self._lock:
                for own, deadline in self._deadlines.items():
                    if deadline < time.monotonic():
                        with contextlib.suppress(OSError):
                            own.shutdown(socket.SHUT_RDWR)
