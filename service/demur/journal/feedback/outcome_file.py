"""Takes outcomes from a CSV or Parquet file."""

import contextlib
import functools
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from demur.core.context import Context, is_iso_date, key_of
from demur.core.names import loose
from demur.errors import DataError, DemurError, listed, quoted
from demur.files.tables import open_table
from demur.files.tables.table import Chunk, Table
from demur.files.times import as_seconds
from demur.journal import contexts, versions
from demur.journal.feedback import outcomes
from demur.journal.feedback.matching import Outcome
from demur.journal.feedback.spool import Line, spooling
from demur.journal.feedback.stated_context import StatedContext
from demur.journal.storage.database import Database
from demur.journal.versions import Version
from demur.people import Person
from demur.spellings import compact_date

_ROWS_AT_ONCE = 2000
_RECORDED_AT_ONCE = 10_000
_LARGEST_SERIAL = 80_000  # a spreadsheet's count of days since 1900

log = logging.getLogger("demur")


class Options(NamedTuple):
    person: Person
    where: Sequence[str] = ()  # the columns of context that name each row
    why: str | None = None  # makes the lines amendments
    decimal: str | None = None


class _Part(NamedTuple):
    chunk: Chunk
    outcomes: dict[int, Outcome]  # by row of the chunk, which may have none
    stated: StatedContext


def record_file(database: Database, model: str, path: Path, options: Options) -> Counter[str]:
    """Checks and orders the whole file, before it records any of it."""
    with database.transaction() as connection:
        newest = versions.version_at(connection, versions.keys_of(connection, model)[-1])
        sent = contexts.recent(connection, model)
    counts: Counter[str] = Counter()
    with spooling() as spool:
        for chunk, by_row, stated in _read(path, newest, sent, options):
            counts["empty"] += len(chunk.places) - len(by_row)
            places, given = list(map(chunk.where, by_row)), list(by_row.values())
            with _located(places, " Nothing was recorded."):
                if stated.keys and given:
                    with database.transaction() as connection:
                        stated.require_agreement(connection, model, chunk, by_row)
                turns = outcomes.check(database, model, given, spool)
            spool.add(turns, list(map(Line, places, given)))
        for lines in spool.in_turn(_RECORDED_AT_ONCE):
            given, earlier = (
                [line.outcome for line in lines],
                counts["recorded"] + counts["amended"],
            )
            with _located([line.place for line in lines]):
                counts.update(outcomes.record(database, model, given, options.person, earlier))
    return counts


@contextlib.contextmanager
def _located(places: Sequence[str], ending: str = "") -> Iterator[None]:
    try:
        yield
    except DemurError as error:
        if error.row is None:
            raise
        raise DataError(f"{places[error.row]}: {error}{ending}") from None


def _read(path: Path, version: Version, sent: Context, options: Options) -> Iterator[_Part]:
    targets, as_text = list(version.manifest.targets), version.task.outcome is str
    expected = ["id", "row", "value", *targets, *(options.where or sent)]
    table = open_table(path, expected, decimal=options.decimal)
    targets = _value_columns(table, targets)
    values = [it for it in targets if table.find(it)]
    where = options.where or _where_columns(table, sent, values)
    # A spreadsheet writes dates in its own way.
    dated = {loose(name) for name, it in sent.items() if is_iso_date(it)}
    dates = [it for it in where if loose(it) in dated]
    names = [it for it in where if it not in dates] if where else ["id"]
    places = ["row"] if table.find("row") and not where else []
    used = [*values, *dates, *names, *places]
    read_dates = functools.cache(functools.partial(_dates_by_line, table))
    # Context that names the rows can't disagree with them.
    stated = StatedContext(table, {} if where else sent, used, read_dates)
    _warn_of_unused(table, targets, [*used, *stated.keys])
    numbers, texts = (places, values) if as_text else (places + values, [])
    for chunk in table.chunks(numbers, [*names, *texts, *stated.keys], dates, rows=_ROWS_AT_ONCE):
        keys = {it: chunk.texts[it] for it in names}
        keys |= {it: _dates(chunk, it) for it in dates}
        by_row = {}
        for index, cells in enumerate(chunk.numbers.tolist()):
            own = dict(zip(values, cells[len(places) :], strict=False))
            figures = [None if math.isnan(own.get(it, math.nan)) else own[it] for it in targets]
            value = chunk.texts[values[0]][index] if as_text else figures
            if value in (None, [None] * len(targets)):
                continue
            named = {name: column[index] for name, column in keys.items()}
            if lacking := [name for name, it in named.items() if it is None]:
                raise DataError(f"{chunk.where(index)} has an outcome and no {lacking[0]}.")
            by_row[index] = Outcome(
                None if where else named["id"],
                value,
                _row(cells[: len(places)], chunk.where(index)),
                named if where else None,
                options.why is not None,
                options.why or "",
            )
        yield _Part(chunk, by_row, stated)


def _value_columns(table: Table, targets: list[str]) -> list[str]:
    """One for each target. Of several, the file may have only some."""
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
    """None where it names rows by id."""
    if table.find("id"):
        return []
    found = {table.find(name) for name in sent} - set(map(table.find, values))
    if not (columns := [it for it in table.columns if it in found]):
        context = f", or else some of the context {listed([*sent])}" if sent else ""
        raise DataError(
            f"{table.name} needs the columns id (the reply's) and row{context}. "
            f"It has {listed(table.columns)}."
        )
    return columns


def _warn_of_unused(table: Table, targets: list[str], used: list[str]) -> None:
    """Where a column that is passed over may be the one that was meant."""
    taken = set(map(table.find, used))
    unused = [it for it in table.columns if it not in taken]
    if unused and (lacking := [it for it in targets if not table.find(it)]):
        log.warning(
            "%s has no column for %s, which stays unknown. It has %s, which isn't used.",
            table.name,
            listed(lacking),
            listed(unused),
        )


def _dates_by_line(table: Table, column: str) -> dict[str, str | None]:
    return {
        chunk.where(index): date
        for chunk in table.chunks([], [], [column])
        for index, date in enumerate(_dates(chunk, column))
    }


def _dates(chunk: Chunk, column: str) -> list[str | None]:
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
