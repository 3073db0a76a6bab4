"""Opens a journal's database, brings its format up to date, and words its failures."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any, Self

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from demur.errors import JournalError, quoted
from demur.journal.storage import driver, postgres, sql_tables, sqlite, write_lock
from demur.journal.storage.append_only import guard_against_replacing, guard_events

# The most that one transaction of large work writes. Each row may change a page of its own.
SLICE_ROWS = 2500

_URLS = "sqlite:///journal.db or postgresql://USER:PASSWORD@HOST/DATABASE"
# Any number will do, so long as every replica takes the same lock.
_FORMAT_LOCK = 0x64656D7572
_STAMP = sa.Table(
    "alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True)
)

log = logging.getLogger("demur")


class Database:
    def __init__(
        self, url: str, identity: sqlite.Identity | None = None, patience_s: float | None = None
    ) -> None:
        """Joins a journal that `open` has prepared, and whose files must keep that `identity`.

        A transaction in PostgreSQL is cut off after `patience_s`.
        """
        address = _address(url)
        self.name = address.set(query={}).render_as_string(hide_password=True)
        self.sqlite = address.get_backend_name() == "sqlite"
        self.identity = identity
        self._engine = sqlite.engine(address) if self.sqlite else postgres.engine(address)
        self._files = sqlite.Files(str(address.database)) if self.sqlite else None
        self._watchdog = None if self.sqlite else postgres.Watchdog(self._engine, patience_s)

    @classmethod
    def open(cls, url: str, create: bool = False) -> Self:
        """Without `create`, a journal that isn't there is an error and nothing is made."""
        database = cls(url)
        if database._files:
            database._files.require(create)
        try:
            database._prepare(create)
        except JournalError as error:
            database.close()
            raise JournalError(f"{database.name}: {error}") from error
        # The log lasts for as long as the pool holds a connection, which is until `close`.
        database.identity = database._files.identity() if database._files else None
        return database

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        with self.transaction_after() as (connection, _):
            yield connection

    @contextlib.contextmanager
    def transaction_after(
        self, *opening: driver.Statement, gives_way: bool = False
    ) -> Iterator[tuple[sa.Connection, list[list[Any]]]]:
        """With the rows of its `opening` statements, which share the round trip that begins it.

        One that `gives_way` lets SQLite's waiting writers in first. PostgreSQL keeps a queue.
        """
        self._require_files()
        with self._connection() as connection, connection.begin():
            if self._files:
                self._files.log_length.tell(connection)
            if self._files and gives_way:
                checkpoint = not self._files.log_length.may_grow()
                write_lock.take_after_others(driver.driver_of(connection), checkpoint=checkpoint)
            begin = sqlite.begin if self.sqlite else postgres.begin
            yield connection, begin(connection, opening)
        self._require_files()
        if self._files:
            self._files.reserve.keep()

    @contextlib.contextmanager
    def slice(self) -> Iterator[sa.Connection]:
        """One of the many short transactions of large work. Other writers get in before it."""
        with self.transaction_after(gives_way=True) as (connection, _):
            yield connection

    def insert(self, table: sa.Table) -> Any:
        """An INSERT that can say what to do on a conflict."""
        if self.sqlite:
            from sqlalchemy.dialects.sqlite import insert

            return insert(table)
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table)

    def take_turn(self, connection: sa.Connection, lock: int) -> None:
        """Waits for any other transaction that took this number, and holds it to the end."""
        if self.sqlite:  # which has one writer at a time
            write_lock.take(driver.driver_of(connection))
        else:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(lock)))

    def checkpoint(self) -> None:
        """Moves SQLite's log into its file, which then is whole and holds no deleted row."""
        if self.sqlite:
            with self._connection() as connection:
                sqlite.checkpoint(connection)

    def compact(self) -> None:
        """Writes the files anew, since deleted rows linger in their free space. Writers wait."""
        with self._connection() as connection:
            if self.sqlite:
                sqlite.compact(connection)
            else:
                postgres.compact(connection, sql_tables.metadata.sorted_tables)

    def close(self) -> None:
        if self._watchdog:
            self._watchdog.finish()
        self._engine.dispose()

    @contextlib.contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        try:
            with (
                self._engine.connect() as connection,
                self._watchdog.watching(connection) if self._watchdog else contextlib.nullcontext(),
            ):
                yield connection
                if connection.info.get(driver.SWOLLEN):
                    connection.invalidate()
        except (SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error, OSError) as error:
            # The first line alone: the rest may quote users' rows.
            why = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
            raise JournalError(f"The journal is unavailable: {why.rstrip('.')}.") from error

    def _require_files(self) -> None:
        if self._files and self.identity and self._files.identity() != self.identity:
            raise JournalError(
                "The journal is unavailable: its file or its -wal file was moved, deleted or "
                "replaced. Put it back, or stop the server."
            )

    def _prepare(self, create: bool) -> None:
        with self.transaction() as connection:
            if _format(connection) == sql_tables.FORMAT:
                return
        with self.transaction() as connection:
            # Replicas may start together, so look again under a lock.
            self.take_turn(connection, _FORMAT_LOCK)
            if found := _format(connection):
                if not self.sqlite:
                    postgres.take_as_long_as_needed(connection)
                _upgrade(connection, found)
            elif create:
                sql_tables.metadata.create_all(connection, checkfirst=False)
                guard_events(connection)
                guard_against_replacing(connection)
                _STAMP.create(connection)
                connection.execute(_STAMP.insert().values(version_num=sql_tables.FORMAT))
                log.info("Began a new journal at %s. It knows of no earlier stop.", self.name)
            else:
                raise JournalError("This database holds no journal.")


def _format(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(_STAMP.name):
        return None
    found: str | None = connection.scalar(sa.select(_STAMP.c.version_num))
    return found


def _upgrade(connection: sa.Connection, found: str) -> None:
    if not found.isdecimal() or int(found) > int(sql_tables.FORMAT):
        raise JournalError(
            f"It has format {quoted(found)}, and this Demur reads up to {sql_tables.FORMAT}. "
            "Upgrade Demur, or give the journal a database of its own."
        )
    migrate(connection)


def migrate(connection: sa.Connection) -> None:
    """Runs the migrations that the database lacks. Alembic is slow to import, so only then."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "demur.journal.storage:migrations")
    command.upgrade(config, "head")


def _address(url: str) -> sa.URL:
    try:
        address = sa.make_url(url)
    except (ArgumentError, ValueError):
        raise JournalError(f"A journal is a URL, such as {_URLS}.") from None
    if address.get_backend_name() not in ("sqlite", "postgresql", "postgres"):
        raise JournalError(f"A journal lives in SQLite or PostgreSQL: {_URLS}.")
    return address
