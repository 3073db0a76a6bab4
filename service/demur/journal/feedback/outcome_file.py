"""Records outcomes from a CSV or Parquet file."""

import contextlib
import difflib
import functools
import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from demur.core.context import Context, Value, is_iso_date, key_of, meaning_of, time_key, value_in
from demur.core.names import loose
from demur.errors import DataError, DemurError, NotFoundError, listed, quoted
from demur.files.label_sources import count_marks
from demur.files.tables import open_table
from demur.files.tables.table import Chunk, Table
from demur.files.times import as_seconds
from demur.journal import contexts, states, versions
from demur.journal.feedback import matching, outcomes
from demur.journal.feedback.deliveries import delivering
from demur.journal.feedback.matching import Outcome
from demur.journal.feedback.spool import OutcomeLine, spooling
from demur.journal.storage.database import Database
from demur.journal.versions import Version
from demur.people import Person
from demur.spellings import compact_date

_ROWS_AT_ONCE = 2000
_RECORDED_AT_ONCE = 10_000
_LARGEST_SERIAL = 80_000  # a spreadsheet's count of days since 1900

log = logging.getLogger("demur")

_ROUNDING = 1e-6  # of a fraction, by a spreadsheet or a float32


class OutcomeFileOptions(NamedTuple):
    person: Person
    where: Sequence[str] = ()  # the columns of context that name each row
    why: str | None = None  # makes the lines amendments
    decimal: str | None = None


def record_file(
    database: Database, model: str, path: Path, options: OutcomeFileOptions
) -> Counter[str]:
    """Checks and orders a whole file, and then records it.

    Returns how many lines were recorded, repeated, amended and empty.
    """
    with database.transaction() as connection:
        versions.keys_of(connection, model)  # which refuses an unknown one
        live = versions.version_at(connection, states.live_key(connection, model))
        sent = contexts.recent(connection, model)
    file = _OutcomeFile(path, live, sent, options)
    counts: Counter[str] = Counter()
    with spooling() as spool:
        for chunk in file.chunks():
            by_row = file.outcomes_in(chunk)
            counts["empty"] += len(chunk.places) - len(by_row)
            places = [chunk.where(row) for row in by_row]
            given = list(by_row.values())
            with _naming_the_line(places, f"{file.misspellings} Nothing was recorded."):
                if file.stated.keys and given:
                    with database.transaction() as connection:
                        file.stated.require_agreement(connection, model, chunk, by_row)
                turns = outcomes.check(database, model, given, spool)
            spool.add(turns, list(map(OutcomeLine, places, given)))
        with delivering(database, model) as delivery:
            for lines in spool.in_turn(_RECORDED_AT_ONCE):
                given = [line.outcome for line in lines]
                earlier = counts["recorded"] + counts["amended"]
                with _naming_the_line([line.place for line in lines]):
                    counts.update(outcomes.record_part(delivery, given, options.person, earlier))
    return counts


@contextlib.contextmanager
def _naming_the_line(places: Sequence[str], ending: str = "") -> Iterator[None]:
    """Puts the file's line before any error that is about one outcome."""
    try:
        yield
    except DemurError as error:
        if error.row is None:
            raise
        raise DataError(f"{places[error.row]}: {error}{ending}") from None


class _OutcomeFile:
    """Finds out what a file's columns are for, and reads its lines as outcomes.

    A file names each row by its answer's `id` and its `row`, or else by its context.
    """

    def __init__(
        self, path: Path, version: Version, sent: Context, options: OutcomeFileOptions
    ) -> None:
        """`sent` has the keys of context that callers have been sending, with a value of each."""
        self._why = options.why
        self._head = version.head
        targets = list(version.manifest.targets)
        expected = ["id", "row", "value", *targets, *(options.where or sent)]
        table = self._table = open_table(path, expected, decimal=options.decimal)
        if count_marks(table).verdicts:
            raise DataError(
                f"Some rows of {table.name} are marked as reviewers' verdicts, which are no "
                "outcomes. Remove those rows."
            )
        self._targets = _value_columns(table, targets)
        self._values = [target for target in self._targets if table.find(target)]
        self._values_by_type = {str: [], float: [], version.head.outcome: self._values}
        self._where = options.where or _where_columns(table, sent, self._values)
        # A spreadsheet writes dates in its own way, so they aren't read as text.
        dated = {loose(key) for key, value in sent.items() if is_iso_date(value)}
        self._date_keys = [key for key in self._where if loose(key) in dated]
        if self._where:
            self._text_keys = [key for key in self._where if key not in self._date_keys]
            self._row_column = []
        else:
            self._text_keys = ["id"]
            self._row_column = ["row"] if table.find("row") else []
        used = [*self._values, *self._date_keys, *self._text_keys, *self._row_column]
        # Context that names the rows can't disagree with them.
        self.stated = _StatedContext(table, {} if self._where else sent, used)
        taken = {table.find(name) for name in [*used, *self.stated.keys]}
        unused = [column for column in table.columns if column not in taken]
        _warn_of_missing_targets(table, self._targets, unused)
        # Sentences for the end of an error about a line.
        self.misspellings = _misspellings(table, expected, unused)

    def chunks(self) -> Iterable[Chunk]:
        numbers = [*self._row_column, *self._values_by_type[float]]
        texts = [*self._text_keys, *self._values_by_type[str], *self.stated.keys]
        return self._table.chunks(numbers, texts, self._date_keys, rows=_ROWS_AT_ONCE)

    def outcomes_in(self, chunk: Chunk) -> dict[int, Outcome]:
        """Returns a chunk's outcomes by its rows. A line that has no value is left out."""
        keys = {key: chunk.texts[key] for key in self._text_keys}
        keys |= {key: _dates(chunk, key) for key in self._date_keys}
        first_value = len(self._row_column)
        by_row = {}
        for index, numbers in enumerate(chunk.numbers.tolist()):
            cells: list[Any] = [chunk.texts[name][index] for name in self._values_by_type[str]]
            cells += [None if math.isnan(number) else number for number in numbers[first_value:]]
            value = self._outcome(cells)
            if value is None:
                continue
            named = {key: column[index] for key, column in keys.items()}
            if lacking := [key for key, cell in named.items() if cell is None]:
                raise DataError(f"{chunk.where(index)} has an outcome and no {lacking[0]}.")
            by_row[index] = Outcome(
                id=None if self._where else named["id"],
                value=value,
                row=_row(numbers[:first_value], chunk.where(index)),
                where=named if self._where else None,
                amend=self._why is not None,
                why=self._why or "",
            )
        return by_row

    def _outcome(self, cells: list[Any]) -> Any:
        """Makes a line's outcome of its value cells, or returns None if all are empty."""
        if all(cell is None for cell in cells):
            return None
        by_column = dict(zip(self._values, cells, strict=True))
        return self._head.outcome_in_cells([by_column.get(target) for target in self._targets])


def _warn_of_missing_targets(table: Table, targets: list[str], unused: list[str]) -> None:
    """Warns where a column that is passed over may be the target that was meant."""
    missing = [target for target in targets if not table.find(target)]
    if unused and missing:
        log.warning(
            "%s has no column for %s, which stays unknown. It has %s, which isn't used.",
            table.name,
            listed(missing),
            listed(unused),
        )


def _misspellings(table: Table, expected: list[str], unused: list[str]) -> str:
    """Names each unused column that looks like an expected one which the file lacks."""
    missing = {loose(name): name for name in expected if not table.find(name)}
    sentences = ""
    for column in unused:
        for alike in difflib.get_close_matches(loose(column), missing, n=1):
            meant = quoted(missing[alike])
            sentences += f" The column {quoted(column)} isn't used: did you mean {meant}?"
    return sentences


def _value_columns(table: Table, targets: list[str]) -> list[str]:
    """Returns the name of each target's column. Of several targets, a file may have only some."""
    if len(targets) == 1 and table.find("value"):
        if targets != ["value"] and table.find(targets[0]):
            raise DataError(f"{table.name} has both {listed(['value', *targets])}. Keep one.")
        return ["value"]
    if not any(map(table.find, targets)):
        wanted = listed(["value", *targets] if len(targets) == 1 else targets)
        raise DataError(
            f"{table.name} needs one of the columns {wanted}. It has {listed(table.columns)}."
        )
    return targets


def _where_columns(table: Table, sent: Context, values: Sequence[str]) -> list[str]:
    """Returns the columns of context that name the rows, or none if the file has ids."""
    if table.find("id"):
        return []
    keys = {table.find(name) for name in sent} - set(map(table.find, values))
    if not (columns := [column for column in table.columns if column in keys]):
        context = f", or else some of the context {listed([*sent])}" if sent else ""
        raise DataError(
            f"{table.name} needs the columns id (the reply's) and row{context}. "
            f"It has {listed(table.columns)}."
        )
    return columns


def _dates_by_line(table: Table, column: str) -> dict[str, str | None]:
    return {
        chunk.where(index): date
        for chunk in table.chunks([], [], [column])
        for index, date in enumerate(_dates(chunk, column))
    }


def _dates(chunk: Chunk, column: str) -> list[str | None]:
    """Reads a column of dates or times as the ISO text in which context is compared."""
    times = chunk.times[column].tolist()
    for index, seconds in enumerate(times):
        if 0 < seconds < _LARGEST_SERIAL:
            raise DataError(
                f"{chunk.where(index)} has the plain number {seconds:g} for {quoted(column)}, "
                "and rows were sent with dates. Format that column as dates, and save it again."
            )
    seconds = as_seconds(np.array(times))
    return [_iso(compact_date(time) or time) for time in (times if seconds is None else seconds)]


def _iso(seconds: float) -> str | None:
    with contextlib.suppress(ValueError, OverflowError, OSError):  # a gap, or no date at all
        return key_of(datetime.fromtimestamp(seconds, UTC).isoformat())
    return None


def _row(cells: Sequence[float], where: str) -> int | None:
    if not cells or math.isnan(cells[0]):
        return None
    if not cells[0].is_integer():
        raise DataError(f"{where}: the row must be a whole number, counted from 0.")
    return int(cells[0])


class _StatedContext:
    """Checks a file's columns of context against the rows that its ids name.

    A hospital's or a desk's own `id` can equal the id of some other row's answer.
    """

    def __init__(self, table: Table, sent: Context, taken: Sequence[str]) -> None:
        """`taken` are the file's columns that have another use."""
        others = set(map(table.find, taken))
        self._read_dates = functools.cache(functools.partial(_dates_by_line, table))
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
        by_row: Mapping[int, Outcome],
    ) -> None:
        """Raises if a line's context isn't that of its row.

        `by_row` has the outcomes by row of the chunk. An error's `row` is an index among them.
        """
        try:
            matches = matching.match(connection, model, list(by_row.values()))
        except NotFoundError as error:
            raise DataError(f"{error} {self._advice()}", row=error.row) from None
        stored = contexts.at(connection, [match.place for match in matches])
        for row, match in zip(by_row, matches, strict=True):
            for column, key in self.keys.items():
                cell = chunk.texts[column][row]
                stored_value = value_in(stored[match.place], key)
                if cell is None:
                    continue
                if stored_value is None:
                    agrees = not contexts.was_sent(connection, model, key, cell)
                else:
                    agrees = self._is_same(stored_value, cell, column, chunk.where(row))
                if not agrees:
                    shown = "none" if stored_value is None else quoted(stored_value)
                    raise DataError(
                        f"The file has {quoted(cell)} for {quoted(column)}, but the row with the "
                        f"id {quoted(match.id)} has {shown}. "
                        f"{self._advice()} Otherwise correct or remove that column.",
                        row=match.index,
                    )

    def _is_same(self, stored_value: Value, cell: str, column: str, line: str) -> bool:
        if meaning_of(stored_value) == meaning_of(cell):
            return True
        if is_iso_date(stored_value):
            # A spreadsheet writes dates in its own way, and may drop the time of day.
            date = cell if is_iso_date(cell) else self._read_dates(column)[line]
            return date is not None and _is_same_time(stored_value, date)
        return (
            isinstance(stored_value, float)
            and not stored_value.is_integer()
            and _is_near(stored_value, cell)
        )

    def _advice(self) -> str:
        return (
            "If the column 'id' holds ids of your own, name the rows by their context, with "
            f"`where=` and some of {listed([*self.keys])}."
        )


def _is_same_time(stored: Value, date: str) -> bool:
    """Compares two times, to the day if either has no more than that."""
    times = (stored, date)
    daily = any(time_key(time, daily=False) == time_key(time, daily=True) for time in times)
    return time_key(stored, daily) == time_key(date, daily)


def _is_near(stored: float, cell: str) -> bool:
    try:
        return math.isclose(stored, float(cell.replace(",", ".")), rel_tol=_ROUNDING)
    except ValueError:
        return False
