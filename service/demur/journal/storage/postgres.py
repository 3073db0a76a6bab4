"""A journal in PostgreSQL, reached directly or through a pooler."""

import contextlib
import logging
import math
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from demur.errors import JournalError, cause
from demur.journal.storage.driver import Statement, driver_of
from demur.journal.storage.postgres_pipeline import Pipeline

_CONNECT_SECONDS = 5
# Before a firewall forgets an idle connection. A ping before each use would cost a round trip.
_RECYCLE_SECONDS = 120
_LOOK_SECONDS = 0.25
_FINISH_SECONDS = 2
# Said anew for each transaction, since a pooler shares out connections and takes no `options`.
# The lock on a version needs READ COMMITTED.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_SETTINGS = {
    "lock_timeout": "5s",
    "idle_in_transaction_session_timeout": "30s",  # for where `_EVICT` has no right
    # The planner's guesses grow with a table, until it spends half a second preparing a lookup.
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
}
# The usual method takes longer over a batch's reply than all the rest of its request does.
_QUICK_COMPRESSION = {"default_toast_compression": "lz4"}
_ABOUT_THE_SESSION = (
    "SELECT pg_backend_pid(), EXISTS (SELECT FROM pg_settings "
    "WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals))"
)
_OUR_NAME = "demur"
_SUSPECT_SECONDS = 1  # after which a transaction may be waiting for a frozen replica
_SILENT_SECONDS = 2  # after which a replica that holds a lock counts as frozen
# Ends our connections that hold up another while their own process says nothing. PostgreSQL's
# timeout on idle transactions can't serve for this. It would also end a long reader that is in
# nobody's way, and it stands still while a client is in the middle of a statement.
_EVICT = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE application_name = %s AND wait_event_type = 'Client'
AND state_change < clock_timestamp() - make_interval(secs => %s)
AND pid IN (
    SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity
    WHERE datname = current_database() AND wait_event_type = 'Lock'
)
"""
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

log = logging.getLogger("demur")


def engine(address: sa.URL) -> sa.Engine:
    defaults = {
        "connect_timeout": str(_CONNECT_SECONDS),
        "tcp_user_timeout": str(_CONNECT_SECONDS * 2000),
        "application_name": _OUR_NAME,
    }
    try:
        return sa.create_engine(
            address.set(drivername="postgresql+psycopg", query={**defaults, **address.query}),
            # The driver sends no BEGIN of its own, and prepares nothing that a pooler would lose.
            connect_args={"autocommit": True, "prepare_threshold": None},
            use_native_hstore=False,
            pool_recycle=_RECYCLE_SECONDS,
            pool_timeout=_CONNECT_SECONDS,
            hide_parameters=True,
        )
    except ImportError as error:
        raise JournalError("PostgreSQL needs the extra: pip install 'demur[postgres]'.") from error


class _Session(NamedTuple):
    """What is kept with a connection for as long as it lasts."""

    pipeline: Pipeline
    configuring: Statement  # which makes a transaction's settings


def begin(connection: sa.Connection, statements: Sequence[Statement] = ()) -> list[list[Any]]:
    """Begins a transaction and runs `statements` in one round trip. Returns the rows of each."""
    configuring = _session(connection).configuring
    _, _, *results = run_together(connection, [(_BEGIN, ()), configuring, *statements])
    return results


def run_together(connection: sa.Connection, statements: Sequence[Statement]) -> list[list[Any]]:
    """Runs statements in one round trip, and returns the rows of each."""
    try:
        return _session(connection).pipeline.run(statements)
    except connection.dialect.loaded_dbapi.Error:
        raise
    except BaseException:  # such as Ctrl-C, after which results are still on their way
        connection.invalidate()
        raise


def _session(connection: sa.Connection) -> _Session:
    session: _Session | None = connection.info.get("session")
    if session is None:
        driver = driver_of(connection)
        backend_pid, has_lz4 = driver.execute(_ABOUT_THE_SESSION).fetchone()
        # A pooler would lose what we prepare. It gives itself away by greeting with a made-up id.
        is_direct = backend_pid == driver.info.backend_pid
        settings = _SETTINGS | _QUICK_COMPRESSION if has_lz4 else _SETTINGS
        calls = [f"set_config('{name}', '{value}', true)" for name, value in settings.items()]
        session = connection.info["session"] = _Session(
            pipeline=Pipeline(driver, may_prepare=is_direct),
            configuring=(f"SELECT {', '.join(calls)}", ()),
        )
    return session


def take_as_long_as_needed(connection: sa.Connection) -> None:
    """Renames this transaction, so that no replica that waits for it takes it for frozen."""
    connection.exec_driver_sql(f"SET LOCAL application_name = '{_OUR_NAME} migration'")


def compact(connection: sa.Connection, tables: Sequence[sa.Table]) -> None:
    """Rewrites the tables and the planner's statistics, so that no deleted row is left in them."""
    for table in tables:
        # The planner's statistics quote rows. This drops them, and fails for any but the owner.
        blobs = [column.name for column in table.c if isinstance(column.type, sa.LargeBinary)]
        with connection.begin():
            begin(connection)
            for name in blobs:
                connection.exec_driver_sql(f"ALTER TABLE {table.name} ALTER {name} TYPE bytea")
            xid = connection.exec_driver_sql("SELECT pg_current_xact_id()::xid::text").scalar()
    # VACUUM runs outside a transaction, and so past SQLAlchemy, which would begin one.
    driver = driver_of(connection)
    try:
        _await_older_readers(driver, xid)
        for name in [*(table.name for table in tables), _STATISTICS]:
            driver.execute(f"VACUUM (FULL, ANALYZE) {name}")
            # It succeeds even where it skips a table, or copies the deleted rows.
            if not driver.execute(_WRITTEN_SINCE, [xid, name]).fetchone()[0]:
                raise JournalError(
                    f"PostgreSQL didn't clear the table {name}, which may still quote deleted "
                    "rows. Only the database's owner or a superuser can."
                )
    except connection.dialect.loaded_dbapi.Error as error:
        raise JournalError(f"The journal can't be compacted: {cause(error)}.") from error


def _await_older_readers(driver: Any, xid: str | None) -> None:
    """Waits until nothing that began before the transaction `xid` can still see deleted rows."""
    deadline = time.monotonic() + _OLDER_SECONDS
    for reader, query in _OLDER_READERS.items():
        while driver.execute(query, [xid]).fetchone()[0]:
            if time.monotonic() > deadline:
                raise JournalError(f"{reader} still sees the rows.")
            time.sleep(_LOOK_SECONDS)


class Watchdog:
    """Looks into transactions that last long, in case something is frozen.

    If that is another replica, which holds a lock, PostgreSQL is told to end its transaction.
    If it is our backend, which then enforces no timeout while its kernel goes on acknowledging,
    the connection is cut after `patience_s`. That makes the pool drop them all.
    """

    def __init__(self, engine: sa.Engine, patience_s: float | None) -> None:
        self._engine = engine
        self._patience_s = patience_s or math.inf
        self._lock = threading.Lock()
        self._began: dict[socket.socket, float] = {}
        self._watcher: threading.Thread | None = None
        self._evictor: threading.Thread | None = None

    @contextlib.contextmanager
    def watching(self, connection: sa.Connection) -> Iterator[None]:
        """Watches a connection for as long as the block lasts."""
        # A descriptor of our own, since the driver's number may be closed and used again.
        with socket.socket(fileno=socket.dup(driver_of(connection).fileno())) as duplicate:
            with self._lock:
                self._began[duplicate] = time.monotonic()
                if self._watcher is None:
                    self._watcher = _start_thread(self._watch)
            try:
                yield
            finally:
                with self._lock:
                    del self._began[duplicate]

    def finish(self) -> None:
        """Waits for an eviction. Call it before closing the pool, or its connection stays open."""
        if self._evictor:
            self._evictor.join(_FINISH_SECONDS)

    def _watch(self) -> None:
        """Loops only while there is something to watch, so a dropped journal leaves no thread."""
        while True:
            time.sleep(_LOOK_SECONDS)
            with self._lock:
                if not self._began:
                    self._watcher = None
                    return
                now = time.monotonic()
                for duplicate, began in self._began.items():
                    if now - began > self._patience_s:
                        with contextlib.suppress(OSError):
                            duplicate.shutdown(socket.SHUT_RDWR)
                longest = now - min(self._began.values())
                is_evicting = self._evictor is not None and self._evictor.is_alive()
                if longest > _SUSPECT_SECONDS and not is_evicting:
                    # On a thread of its own, since its backend may be frozen too.
                    self._evictor = _start_thread(self._evict)

    def _evict(self) -> None:
        """Ends the transactions of other replicas that hold a lock and have fallen silent."""
        with (
            contextlib.suppress(SQLAlchemyError, OSError),
            self._engine.connect() as connection,
            self.watching(connection),
        ):
            if connection.exec_driver_sql(_EVICT, (_OUR_NAME, _SILENT_SECONDS)).all():
                log.warning(
                    "Another process held a lock in the journal and was silent for %s seconds, "
                    "so its transaction was ended.",
                    _SILENT_SECONDS,
                )


def _start_thread(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="journal-watchdog", daemon=True)
    thread.start()
    return thread
