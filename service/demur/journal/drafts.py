"""Large answers whose contexts and case terms are being written, ahead of the answer itself.

A draft holds a key of `answers` that has no row yet. Readers pass over what is stored under such a
key, so all of it appears at once, in the transaction that stores the answer and ends the draft.
"""

import contextlib
import math
import secrets
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import sqlalchemy as sa

from demur.errors import BusyError
from demur.journal import recent_rows, versions
from demur.journal.storage import sql_tables
from demur.journal.storage.database import SLICE_ROWS, Database
from demur.journal.storage.sql_tables import answers, drafts
from demur.journal.versions import Version

T = TypeVar("T")
# Work that pauses after each transaction, so that its thread can take turns at other work.
Instalments: TypeAlias = Iterator[None]

_DRAFTED = (sql_tables.case_terms, sql_tables.contexts)
# A server that is alive adds a slice far more often.
_SILENT_SECONDS = 60


@dataclass(frozen=True)
class Draft:
    answer: int  # the key that it will have
    model: str
    time: float  # that it will have


def begin(database: Database, version: Version) -> Draft:
    """Reserves a key for an answer that will be stored later."""
    now = time.time()
    # The key of a row that is deleted at once, since neither database gives a key twice.
    blank = {"inputs": b"", "reply": b"", "outcomes_seen": 0, "tripped": False}
    reserving = answers.insert().values(
        model=version.model, version_key=version.key, id=secrets.token_bytes(), time=now, **blank
    )
    with database.slice() as connection:
        versions.lock(connection, version.key)  # so that no later key commits before this one
        key = connection.execute(reserving.returning(answers.c.key)).scalar_one()
        connection.execute(answers.delete().filter_by(key=key))
        connection.execute(
            drafts.insert().values(answer=key, model=version.model, time=now, touched_at=now)
        )
    return Draft(key, version.model, now)


@contextlib.contextmanager
def adding_to(database: Database, draft: Draft) -> Iterator[sa.Connection]:
    """Opens a short transaction, during which nobody can discard the draft."""
    touching = drafts.update().filter_by(answer=draft.answer).values(touched_at=time.time())
    with database.slice() as connection:
        if not connection.execute(touching.where(drafts.c.touched_at.is_not(None))).rowcount:
            raise BusyError(
                "The journal gave this request up while it was being stored, as it does when "
                "rows are erased. Retry."
            )
        yield connection


def end(connection: sa.Connection, draft: Draft) -> None:
    """Forgets a draft, so that whatever is stored under its key counts."""
    connection.execute(drafts.delete().filter_by(answer=draft.answer))


def discard(database: Database, draft: Draft) -> Instalments:
    """Deletes a draft whose answer wasn't stored. If this is interrupted, `sweep` finishes it."""
    closing = drafts.update().filter_by(answer=draft.answer).values(touched_at=None)
    with database.slice() as connection:
        if not connection.execute(closing).rowcount:
            return
        recent_rows.disown(database, connection, draft.model, draft.time)
    for table in _DRAFTED:
        while _delete_a_slice(database, table, draft):
            yield
    with database.slice() as connection:
        end(connection, draft)


def any_under_way(model: str, before: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
    """Returns the condition that an answer with a lower key than `before` may yet be stored."""
    is_alive = drafts.c.touched_at >= time.time() - _SILENT_SECONDS
    return sa.exists().where(drafts.c.model == model, drafts.c.answer < before, is_alive)


def sweep(database: Database) -> Instalments:
    """Discards what was left by servers that crashed or gave up."""
    for draft in _untouched_since(database, time.time() - _SILENT_SECONDS):
        yield from discard(database, draft)


def erase(database: Database, model: str | None) -> None:
    """Discards a model's drafts, since any may hold a person's rows. Their requests get 503."""
    for draft in _untouched_since(database, math.inf):
        if model in (None, draft.model):
            finish(discard(database, draft))
            recent_rows.forget_unstored(database, draft.model)


def finish(steps: Instalments) -> None:
    """Takes all the steps at once."""
    for _ in steps:
        pass


def advance(steps: Generator[None, None, T]) -> T | None:
    """Takes one step. After the last one, it returns their result."""
    try:
        next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
    return None


def result_of(steps: Generator[None, None, T]) -> T:
    """Takes all the steps at once, and returns their result."""
    result = None
    while result is None:
        result = advance(steps)
    return result


def _untouched_since(database: Database, since: float) -> list[Draft]:
    with database.transaction() as connection:
        return [
            Draft(row.answer, row.model, row.time)
            for row in connection.execute(sa.select(drafts)).all()
            if row.touched_at is None or row.touched_at < since
        ]


def _delete_a_slice(database: Database, table: sa.Table, draft: Draft) -> bool:
    """Deletes some of a draft's records, and says whether more are left."""
    of_draft = table.c.answer == draft.answer
    position = table.c.position
    with database.slice() as connection:
        beyond = sa.select(position).where(of_draft).order_by(position).offset(SLICE_ROWS).limit(1)
        last = connection.scalar(beyond)
        in_slice = of_draft if last is None else of_draft & (position <= last)
        connection.execute(table.delete().where(in_slice))
    return last is not None
