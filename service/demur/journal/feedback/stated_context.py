"""Holds the context in a file of outcomes against that of the rows which the file's ids name.

A hospital's or a desk's own `id` can equal the id of some other row's answer.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import sqlalchemy as sa

from demur.core.context import Context, Value, is_iso_date, meaning_of, time_key, value_in
from demur.errors import DataError, NotFoundError, listed, quoted
from demur.files.tables.table import Chunk, Table
from demur.journal import contexts
from demur.journal.feedback import matching
from demur.journal.feedback.matching import Outcome

_ROUNDING = 1e-6  # of a fraction, by a spreadsheet or a float32


class StatedContext:
    """The columns of one file that are named like keys of context."""

    def __init__(
        self,
        table: Table,
        sent: Context,
        taken: Sequence[str],
        read_dates: Callable[[str], Mapping[str, str | None]],
    ) -> None:
        """`taken` are the file's other columns. `read_dates` gives a column's dates, by line."""
        others = set(map(table.find, taken))
        self._read_dates = read_dates
        self.keys: dict[str, str] = {}  # by column
        for key in sent:
            # An export renames a key that is spelled like another of its columns.
            column = table.find(f"context_{key}") or table.find(key)
            if column and column not in others:
                self.keys[column] = key

    def require_agreement(
        self,
        connection: sa.Connection,
        model: str,
        chunk: Chunk,
        outcomes: Mapping[int, Outcome],
    ) -> None:
        """`outcomes` are by row of the chunk. An error's `row` is a place among them."""
        try:
            matches = matching.match(connection, model, list(outcomes.values()))
        except NotFoundError as error:
            raise DataError(f"{error} {self._advice()}", row=error.row) from None
        stored = contexts.at(connection, [match.place for match in matches])
        for row, match in zip(outcomes, matches, strict=True):
            for column, key in self.keys.items():
                cell, own = chunk.texts[column][row], value_in(stored[match.place], key)
                if cell is None:
                    continue
                if own is None:
                    agrees = not contexts.was_sent(connection, model, key, cell)
                else:
                    agrees = self._is_same(own, cell, column, chunk.where(row))
                if not agrees:
                    raise DataError(
                        f"The file has {quoted(cell)} for {quoted(column)}, but the row with the "
                        f"id {quoted(match.id)} has {'none' if own is None else quoted(own)}. "
                        f"{self._advice()} Otherwise correct or remove that column.",
                        row=match.index,
                    )

    def _is_same(self, own: Value, cell: str, column: str, line: str) -> bool:
        if meaning_of(own) == meaning_of(cell):
            return True
        if is_iso_date(own):
            # A spreadsheet writes dates in its own way, and may drop the time of day.
            date = cell if is_iso_date(cell) else self._read_dates(column)[line]
            return date is not None and _is_same_time(own, date)
        return isinstance(own, float) and not own.is_integer() and _is_near(own, cell)

    def _advice(self) -> str:
        return (
            "If the column 'id' holds ids of your own, name the rows by their context, with "
            f"--where and some of {listed([*self.keys])}."
        )


def _is_same_time(own: Value, date: str) -> bool:
    """To the day, where either has no more than that."""
    times = (own, date)
    daily = any(time_key(time, daily=False) == time_key(time, daily=True) for time in times)
    return time_key(own, daily) == time_key(date, daily)


def _is_near(own: float, cell: str) -> bool:
    try:
        return math.isclose(own, float(cell.replace(",", ".")), rel_tol=_ROUNDING)
    except ValueError:
        return False
