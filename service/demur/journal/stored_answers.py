"""Reads answers back. One may hold 64 MiB, so a process carries one large one at a time."""

import contextlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from demur.errors import NotFoundError, RequestError, quoted
from demur.journal import answers
from demur.journal.storage import driver, lookups, sql_tables
from demur.parts import by_weight, in_parts

_BYTES_AT_ONCE = 4 * 2**20
_CARRYING_A_LARGE_ONE = threading.Lock()


class StoredAnswer(NamedTuple):
    key: int
    id: bytes
    version_key: int
    time: float
    outcomes_seen: int
    tripped: bool
    widening: float | None
    reply: bytes
    inputs: bytes = b""  # unless they were asked for

    def position(self, row: int | None, undecoded: Sequence[msgspec.Raw]) -> int:
        """The row that a caller means."""
        id, rows = quoted(self.id.decode()), len(undecoded)
        if row is None and rows > 1:
            raise RequestError(
                f"The answer {id} has {rows:,} rows. Say which `row`, counting from 0."
            )
        if not 0 <= (row or 0) < rows:
            raise NotFoundError(f"The answer {id} has no row {row}. Its last is {rows - 1}.")
        if undecoded[row or 0] == answers.REMOVED:
            raise answers.removed(self.id.decode(), row or 0)
        return row or 0


class Portion(NamedTuple):
    """As many answers as may be read at once."""

    keys: list[int]
    size: int  # in bytes


def portions(connection: sa.Connection, keys: Iterable[int]) -> Iterator[Portion]:
    """In the order given, for reading without their inputs."""
    for some in in_parts(keys):
        sizes = reply_bytes(connection, some)
        for few in by_weight(some, sizes.__getitem__, _BYTES_AT_ONCE):
            yield Portion(few, sum(sizes[key] for key in few))


def reply_bytes(connection: sa.Connection, keys: Iterable[int]) -> dict[int, int]:
    """0 for an answer that is gone."""
    size = "SELECT length(reply) FROM answers WHERE key = wanted.answer"
    query, asked = f"SELECT answer, ({size}) FROM wanted", [(key,) for key in keys]
    return {key: size or 0 for key, size in lookups.for_each(connection, query, ["answer"], asked)}


def turn_to_carry(size: int) -> contextlib.AbstractContextManager[object]:
    """To the database or from it, which takes several copies. Hold no lock of the database yet."""
    return _CARRYING_A_LARGE_ONE if size > _BYTES_AT_ONCE else contextlib.nullcontext()


@contextlib.contextmanager
def reading(
    connection: sa.Connection, portion: Portion, with_inputs: bool = False
) -> Iterator[dict[int, StoredAnswer]]:
    """By key, those that are still there. Keep only what you need of them beyond the block."""
    columns = [name for name in StoredAnswer._fields if with_inputs or name != "inputs"]
    marks = ", ".join("?" * len(portion.keys))
    query = f"SELECT {', '.join(columns)} FROM answers WHERE key IN ({marks})"
    with turn_to_carry(portion.size):
        driver.note_size(connection, portion.size)
        rows = driver.read_blobs(connection, query, portion.keys)
        yield {answer.key: answer for answer in (StoredAnswer(*row) for row in rows)}


@contextlib.contextmanager
def with_id(connection: sa.Connection, model: str, id: str) -> Iterator[StoredAnswer]:
    """As `reading`, for one answer and its inputs."""
    table = sql_tables.answers
    size = sa.func.length(table.c.inputs) + sa.func.length(table.c.reply)
    query = sa.select(table.c.key, size.label("size")).filter_by(id=id.encode(), model=model)
    if (wanted := connection.execute(query).first()) is None:
        raise answers.unknown(model, id)
    with reading(connection, Portion([wanted.key], wanted.size), with_inputs=True) as found:
        if wanted.key not in found:  # pruned just now
            raise answers.unknown(model, id)
        yield found[wanted.key]
