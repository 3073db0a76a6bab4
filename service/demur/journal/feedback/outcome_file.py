"""Takes outcomes from a CSV or Parquet file."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from demur.errors import DataError, DemurError, listed
from demur.files.tables import open_table
from demur.files.tables.table import Chunk
from demur.journal import versions
from demur.journal.feedback import outcomes
from demur.journal.feedback.outcomes import Outcome
from demur.journal.storage.database import Database

_ROWS_AT_ONCE = 2000


def record_file(database: Database, model: str, path: Path, decimal: str | None) -> Counter[str]:
    """Checks and orders the whole file. Then it writes in parts, so that answers aren't held up."""
    with database.transaction() as connection:
        *_, newest = versions.versions_of(connection, model).values()
    targets, as_text = list(newest.manifest.targets), newest.task.outcome is str
    counts: Counter[str] = Counter()
    seen: outcomes.Seen = {}
    lines: list[tuple[outcomes.Turn, str, Outcome]] = []
    for chunk, rows, given in _read(path, targets, as_text, decimal):
        counts["empty"] += len(chunk.places) - len(given)
        places = list(map(chunk.where, rows))
        with _located(places, 0):
            lines += zip(outcomes.check(database, model, given, seen), places, given, strict=True)
    lines.sort(key=lambda line: line[0])
    for start in range(0, len(lines), _ROWS_AT_ONCE):
        part = lines[start : start + _ROWS_AT_ONCE]
        with _located([place for _, place, _ in part], counts["recorded"]):
            counts.update(outcomes.record(database, model, [outcome for _, _, outcome in part]))
    return counts


@contextlib.contextmanager
def _located(places: Sequence[str], recorded: int) -> Iterator[None]:
    try:
        yield
    except DemurError as error:
        if error.row is None:
            raise
        done = f"{recorded:,} outcomes were" if recorded else "Nothing was"
        raise DataError(f"{places[error.row]}: {error} {done} recorded.") from None


def _read(
    path: Path, targets: list[str], as_text: bool, decimal: str | None
) -> Iterator[tuple[Chunk, list[int], list[Outcome]]]:
    table = open_table(path, ["id", "row", "value", *targets], decimal=decimal)
    if not table.find("id"):
        raise DataError(
            f"{path.name} needs the columns id (the reply's), row and value. "
            f"It has {listed(table.columns)}."
        )
    if len(targets) == 1 and (table.find("value") or not table.find(targets[0])):
        if targets != ["value"] and table.find(targets[0]):
            raise DataError(f"{path.name} has both {listed(['value', *targets])}. Keep one.")
        targets = ["value"]
    places = ["row"] if table.find("row") else []
    numbers, texts = (places, targets) if as_text else (places + targets, [])
    for chunk in table.chunks(numbers, ["id", *texts], rows=_ROWS_AT_ONCE):
        rows, given = [], []
        for index, cells in enumerate(chunk.numbers.tolist()):
            value: Any = chunk.texts[targets[0]][index] if as_text else cells[len(places) :]
            if value is None or (not as_text and all(map(math.isnan, value))):
                continue
            if (id := chunk.texts["id"][index]) is None:
                raise DataError(f"{chunk.where(index)} has an outcome and no id.")
            rows.append(index)
            given.append(Outcome(id, value, _row(cells[: len(places)], chunk.where(index))))
        yield chunk, rows, given


def _row(cells: Sequence[float], where: str) -> int | None:
    if not cells or math.isnan(cells[0]):
        return None
    if not cells[0].is_integer():
        raise DataError(f"{where}: the row must be a whole number, counted from 0.")
    return int(cells[0])
