"""Holds a file's checked outcomes, and sorts them. Years of them wouldn't fit in memory."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from demur.errors import DataError, cause
from demur.heads.fields import Truth
from demur.journal.contexts import Place
from demur.journal.feedback.matching import Outcome, Turn

_TABLES = """
PRAGMA cache_size = -65536;
PRAGMA journal_mode = OFF;
CREATE TABLE lines (answer INTEGER, shuffled BLOB, line BLOB);
CREATE TABLE seen (
    answer INTEGER, position INTEGER, truth BLOB, PRIMARY KEY (answer, position)
) WITHOUT ROWID;
"""


class OutcomeLine(NamedTuple):
    """An outcome, with the line of the file that it came from."""

    place: str  # in the file
    outcome: Outcome


_encode = msgspec.msgpack.encode
_decode_line = msgspec.msgpack.Decoder(OutcomeLine).decode


class Spool:
    """A temporary database of a file's outcomes. It also serves as `outcomes.CheckedTruths`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def add(self, turns: Sequence[Turn], lines: Sequence[OutcomeLine]) -> None:
        rows = [(*turn, _encode(line)) for turn, line in zip(turns, lines, strict=True)]
        self._connection.executemany("INSERT INTO lines VALUES (?, ?, ?)", rows)

    def in_turn(self, at_once: int) -> Iterator[list[OutcomeLine]]:
        """Yields the lines in the order in which they count, so many at a time."""
        cursor = self._connection.execute("SELECT line FROM lines ORDER BY answer, shuffled, rowid")
        while rows := cursor.fetchmany(at_once):
            yield [_decode_line(line) for (line,) in rows]

    def get(self, place: Place) -> Truth | None:
        query = "SELECT truth FROM seen WHERE answer = ? AND position = ?"
        row = self._connection.execute(query, place).fetchone()
        return msgspec.msgpack.decode(row[0]) if row else None

    def __setitem__(self, place: Place, truth: Truth) -> None:
        self._connection.execute("REPLACE INTO seen VALUES (?, ?, ?)", (*place, _encode(truth)))


@contextlib.contextmanager
def spooling() -> Iterator[Spool]:
    """Opens a spool, which stays in memory while it is small, and never leaves a file."""
    try:
        with contextlib.closing(sqlite3.connect("")) as connection:
            connection.executescript(_TABLES)
            yield Spool(connection)
    except sqlite3.Error as error:
        raise DataError(
            f"The outcomes can't be sorted in the temporary folder: {cause(error)}."
        ) from error
