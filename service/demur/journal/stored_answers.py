"""Reads answers back. One may hold 64 MiB, so a process carries one large one at a time."""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from demur.errors import NotFoundError, RequestError, quoted
from demur.journal import answers
from demur.journal.storage import driver, lookups, sql_tables
from demur.journal.stored_forms import StoredReply
from demur.parts import by_weight, in_parts

_BYTES_AT_ONCE = 4 * 2**20
_CARRYING_A_LARGE_ONE = threading.Lock()


class StoredAnswer(NamedTuple):
    """A row of the table `answers`, with its reply and inputs as `stored_forms` encodes them."""

    key: int
    id: bytes
    version_key: int
    time: float
    outcomes_seen: int
    tripped: bool
    widening: float | None
    reply: bytes
    inputs: bytes = b""  # unless they were asked for

    def position(self, row: int | None, reply: StoredReply) -> int:
        """Checks the `row` that a caller names, which may be left out of a one-row answer."""
        id = quoted(self.id.decode())
        rows = reply.row_count
        position = row or 0
        if row is None and rows > 1:
            raise RequestError(
                f"The answer {id} has {rows:,} rows. Say which `row`, counting from 0."
            )
        if not 0 <= position < rows:
            raise NotFoundError(f"The answer {id} has no row {row}. Its last is {rows - 1}.")
        if position in reply.removed:
            raise answers.removed(self.id.decode(), position)
        return position


class Portion(NamedTuple):
    """As many answers as may be read at once."""

    keys: list[int]
    size: int  # in bytes


def portions(connection: sa.Connection, keys: Iterable[int]) -> Iterator[Portion]:
    """Groups answers, in the order given, into portions for reading without their inputs."""
    for part in in_parts(keys):
        sizes = reply_bytes(connection, part)
        for portion_keys in by_weight(part, sizes.__getitem__, _BYTES_AT_ONCE):
            yield Portion(portion_keys, sum(sizes[key] for key in portion_keys))


def reply_bytes(connection: sa.Connection, keys: Iterable[int]) -> dict[int, int]:
    """Returns the size of each answer's reply, or 0 for an answer that is gone."""
    size = "SELECT length(reply) FROM answers WHERE key = wanted.answer"
    query = f"SELECT answer, ({size}) FROM wanted"
    asked = [(key,) for key in keys]
    return {key: size or 0 for key, size in lookups.for_each(connection, query, ["answer"], asked)}


def turn_to_carry(size: int) -> contextlib.AbstractContextManager[object]:
    """Waits for the process's one turn to move a large answer to or from the database.

    That takes several copies of it. Hold no lock of the database while you wait.
    """
    return _CARRYING_A_LARGE_ONE if size > _BYTES_AT_ONCE else contextlib.nullcontext()


@contextlib.contextmanager
def reading(
    connection: sa.Connection, portion: Portion, with_inputs: bool = False
) -> Iterator[dict[int, StoredAnswer]]:
    """Reads those of a portion's answers that are still there, by key.

    Keep only what you need of them beyond the block.
    """
    columns = [name for name in StoredAnswer._fields if with_inputs or name != "inputs"]
    marks = ", ".join("?" * len(portion.keys))
    query = f"SELECT {', '.join(columns)} FROM answers WHERE key IN ({marks})"
    with turn_to_carry(portion.size):
        driver.note_size(connection, portion.size)
        rows = driver.read_blobs(connection, query, portion.keys)
        yield {answer.key: answer for answer in (StoredAnswer(*row) for row in rows)}


@contextlib.contextmanager
def with_id(connection: sa.Connection, model: str, id: str) -> Iterator[StoredAnswer]:
    """Reads one answer with its inputs. Keep only what you need of it beyond the block."""
    query = sa.select(sql_tables.answers.c.key, sql_tables.ANSWER_BYTES.label("size"))
    wanted = connection.execute(query.filter_by(id=id.encode(), model=model)).first()
    if wanted is None:
        raise answers.unknown(model, id)
    with reading(connection, Portion([wanted.key], wanted.size), with_inputs=True) as by_key:
        if wanted.key not in by_key:  # pruned just now
            raise answers.unknown(model, id)
        yield by_key[wanted.key]
