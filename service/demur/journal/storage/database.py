"""Opens a journal's database, upgrades its format, and runs its transactions."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from demur.errors import JournalError, quoted
from demur.journal.storage import driver, postgres, sql_tables, sqlite, write_lock
from demur.journal.storage.append_only import guard_against_replacing, guard_events

# The most that one transaction of large work writes. Each row may change a page of its own.
SLICE_ROWS = 2500

_PAGES_AT_ONCE = 500  # that a slice gives back to the disk
_URLS = "sqlite:///journal.db or postgresql://USER:PASSWORD@HOST/DATABASE"
# Any number will do, so long as every replica takes the same lock.
_FORMAT_LOCK = 0x64656D7572
_FORMAT_TABLE = sa.Table(
    "alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True)
)

log = logging.getLogger("demur")


class DuplicateError(JournalError):
    """A transaction was undone, since it wrote a value that must be unique and was there."""


class Database:
    """A pool of connections to one journal. Any failure of the database is a `JournalError`."""

    def __init__(
        self, url: str, identity: sqlite.Identity | None = None, patience_s: float | None = None
    ) -> None:
        """Joins a journal that `open` has prepared, and whose files must keep that `identity`.

        A transaction in PostgreSQL is cut off after `patience_s`.
        """
        address = _parse_url(url)
        self.name = address.set(query={}).render_as_string(hide_password=True)
        self.sqlite = address.get_backend_name() == "sqlite"
        self.identity = identity
        self._engine = sqlite.engine(address) if self.sqlite else postgres.engine(address)
        self._files = sqlite.Files(str(address.database)) if self.sqlite else None
        self._watchdog = None if self.sqlite else postgres.Watchdog(self._engine, patience_s)

    @classmethod
    def open(cls, url: str, create: bool = False) -> Self:
        """Opens a journal and upgrades its format. Only with `create` is a missing one made."""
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

    @property
    def location(self) -> str:
        """Its `name`, as that would be given from any folder."""
        if self.sqlite:
            return f"sqlite:///{Path(str(self._engine.url.database)).resolve()}"
        return self.name

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        with self.transaction_after() as (connection, _):
            yield connection

    @contextlib.contextmanager
    def transaction_after(
        self, *opening: driver.Statement, gives_way: bool = False
    ) -> Iterator[tuple[sa.Connection, list[list[Any]]]]:
        """Begins a transaction, and also yields the rows of each of its `opening` statements.

        Those share the round trip that begins it. A transaction that `gives_way` lets SQLite's
        waiting writers in first. PostgreSQL keeps a queue of its own.
        """
        self._require_files()
        with self._connection() as connection, connection.begin():
            if self._files:
                self._files.log_length.apply_to(connection)
            if self._files and gives_way:
                checkpoint = not self._files.log_length.may_grow()
                write_lock.take_after_others(driver.driver_of(connection), checkpoint=checkpoint)
            begin = sqlite.run_together if self.sqlite else postgres.begin
            yield connection, begin(connection, opening)
        self._require_files()
        if self._files:
            self._files.reserve.keep()

    @contextlib.contextmanager
    def slice(self) -> Iterator[sa.Connection]:
        """Begins one of the many short transactions of large work. Other writers go first."""
        with self.transaction_after(gives_way=True) as (connection, _):
            yield connection

    def run_together(
        self, connection: sa.Connection, statements: Sequence[driver.Statement]
    ) -> list[list[Any]]:
        """Runs statements in one round trip, and returns the rows of each.

        PostgreSQL may keep the plan of each, as it may of an opening one, unless it is marked as
        `driver.PlannedAfresh`.
        """
        if not statements:
            return []
        run = sqlite.run_together if self.sqlite else postgres.run_together
        return run(connection, statements)

    def run_last(self, connection: sa.Connection, statements: Sequence[driver.Statement]) -> None:
        """Runs a transaction's last statements. In PostgreSQL their round trip also commits it."""
        self.run_together(connection, statements if self.sqlite else [*statements, ("COMMIT", ())])

    def insert(self, table: sa.Table) -> Any:
        """Returns the dialect's own INSERT, which can say what to do on a conflict."""
        if self.sqlite:
            from sqlalchemy.dialects.sqlite import insert

            return insert(table)
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table)

    def take_turn(self, connection: sa.Connection, lock: int) -> None:
        """Takes the lock with this number, and holds it until the transaction ends."""
        if self.sqlite:  # which has one writer at a time
            write_lock.take(driver.driver_of(connection))
        else:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(lock)))

    def commit_lazily(self) -> None:
        """Lets commits return before they are on the disk, so that SQLite's lock is free sooner.

        Call it before the first transaction. A power cut may then undo the latest commits, whole.
        """
        if self.sqlite:
            sqlite.commit_lazily(self._engine)

    def checkpoint(self) -> None:
        """Moves SQLite's log into its file, which then is whole and holds no deleted row."""
        if self.sqlite:
            with self._connection() as connection:
                sqlite.checkpoint(connection)

    def shrink(self) -> None:
        """Gives SQLite's free pages back to the disk, a slice at a time."""
        if not self.sqlite:
            return
        with self.transaction() as connection:
            free_pages = sqlite.releasable_pages(connection)
        for _ in range(0, free_pages, _PAGES_AT_ONCE):
            with self.slice() as connection:
                sqlite.release_pages(connection, _PAGES_AT_ONCE)

    def compact(self) -> None:
        """Rewrites the files, since deleted rows linger in their free space. Writers wait."""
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
            is_duplicate = isinstance(error, self._engine.dialect.loaded_dbapi.IntegrityError)
            kind = DuplicateError if is_duplicate else JournalError
            raise kind(f"The journal is unavailable: {why.rstrip('.')}.") from error

    def _require_files(self) -> None:
        if self._files and self.identity and self._files.identity() != self.identity:
            raise JournalError(
                "The journal is unavailable: its file or its -wal file was moved, deleted or "
                "replaced. Put it back, or stop the server."
            )

    def _prepare(self, create: bool) -> None:
        """Upgrades the journal to the newest format, or with `create` begins a new one."""
        with self.transaction() as connection:
            if _read_format(connection) == sql_tables.FORMAT:
                return
        with self.transaction() as connection:
            # Replicas may start together, so look again under a lock.
            self.take_turn(connection, _FORMAT_LOCK)
            stored_format = _read_format(connection)
            if stored_format:
                if not self.sqlite:
                    postgres.take_as_long_as_needed(connection)
                _upgrade(connection, stored_format)
            elif create:
                sql_tables.metadata.create_all(connection, checkfirst=False)
                guard_events(connection)
                guard_against_replacing(connection)
                _FORMAT_TABLE.create(connection)
                connection.execute(_FORMAT_TABLE.insert().values(version_num=sql_tables.FORMAT))
                log.info("Began a new journal at %s. It knows of no earlier stop.", self.name)
            else:
                raise JournalError("This database holds no journal.")


def _read_format(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(_FORMAT_TABLE.name):
        return None
    stored_format: str | None = connection.scalar(sa.select(_FORMAT_TABLE.c.version_num))
    return stored_format


def _upgrade(connection: sa.Connection, stored_format: str) -> None:
    if not stored_format.isdecimal() or int(stored_format) > int(sql_tables.FORMAT):
        raise JournalError(
            f"It has format {quoted(stored_format)}, and this Demur reads up to "
            f"{sql_tables.FORMAT}. Upgrade Demur, or give the journal a database of its own."
        )
    migrate(connection)


def migrate(connection: sa.Connection) -> None:
    """Runs the migrations that the database lacks. Alembic is slow to import, so only then."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "demur.journal.storage:migrations")
    command.upgrade(config, "head")


def _parse_url(url: str) -> sa.URL:
    try:
        address = sa.make_url(url)
    except (ArgumentError, ValueError):
        raise JournalError(f"A journal is a URL, such as {_URLS}.") from None
    if address.get_backend_name() not in ("sqlite", "postgresql", "postgres"):
        raise JournalError(f"A journal lives in SQLite or PostgreSQL: {_URLS}.")
    return address
