"""Finds rows that repeat an earlier live row under a later time, as a frozen feed's do.

The latest rows are remembered by their hashes, in one SQL table. A journal has that table, and
without a journal it is in SQLite, in memory.
"""

import itertools
import sqlite3
import threading
from bisect import insort
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.manifest import Manifest, Repeats
from demur.bundle.schema import Schema
from demur.core.context import Contexts, Value, moments_of, value_in
from demur.core.maths.fingerprints import whole_hashes
from demur.core.names import loose
from demur.parts import in_parts
from demur.pipeline.predictor import Predictor
from demur.pipeline.stops import Stopped

# Runs a statement in which ? marks each value, and gives its rows.
RunSql: TypeAlias = Callable[[str, Sequence[Any]], list[Any]]

_TABLE = """
CREATE TABLE IF NOT EXISTS recent_rows (
    model TEXT, hash INTEGER, times TEXT, turn INTEGER, seen_at REAL, PRIMARY KEY (model, hash)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS recent_rows_by_turn ON recent_rows (model, turn);
"""
_LATEST_TURN = "SELECT coalesce(max(turn), 0) FROM recent_rows WHERE model = ?"
_FORGET_OLDEST = f"DELETE FROM recent_rows WHERE model = ? AND turn <= ({_LATEST_TURN}) - ?"
_REMEMBER = (
    "INSERT INTO recent_rows (model, hash, times, turn, seen_at) VALUES {} "
    "ON CONFLICT (model, hash) DO UPDATE "
    "SET times = excluded.times, turn = excluded.turn, seen_at = excluded.seen_at"
)

_decode_times = msgspec.json.Decoder(list[float]).decode


class Sighting(NamedTuple):
    latest: float  # that its time could mean, where the day and the month could be swapped
    time: float
    hash: int
    row: int  # its place in its request


def compared_columns(schema: Schema, time_column: str, rows: Floats) -> Floats:
    """Without the time, which may be a feature too."""
    names = enumerate(schema.features or ())
    own = [column for column, name in names if loose(name) == loose(time_column)]
    return np.delete(rows, own, axis=1) if own else rows


def hashes_of(schema: Schema, time_column: str, rows: Floats) -> Array:
    """Signed, as SQL's integers are."""
    return whole_hashes(compared_columns(schema, time_column, rows)).view(np.int64)


def sightings_of(
    manifest: Manifest, rows: Floats, contexts: Contexts, bad: Container[int]
) -> list[Sighting]:
    """Of the rows that carry a time, if calibration found that this model's rows don't repeat."""
    fitted = manifest.calibration
    if not (contexts and fitted and fitted.repeats and fitted.time_column):
        return []
    hashes = hashes_of(manifest.input_schema, fitted.time_column, rows).tolist()
    values = [value_in(context, fitted.time_column) for context in contexts]
    timed = {row: value for row, value in enumerate(values) if value is not None and row not in bad}
    spans = _spans(set(timed.values()), fitted.daily)
    return [Sighting(*spans[value], hashes[row], row) for row, value in timed.items()]


def _spans(values: set[Value], daily: bool) -> dict[Value, tuple[float, float]]:
    """The latest and the earliest that each can mean. 13/07 tells how to read 01/07 beside it."""
    readings = {value: moments_of(value, daily) for value in values}
    fit_all = set.intersection(*map(set, readings.values())) if values else set()
    found = {}
    for value, own in readings.items():
        moments = [own[way] for way in fit_all or own]
        found[value] = max(moments), min(moments)
    return found


def find_stale(
    run: RunSql,
    model: str,
    repeats: Repeats,
    requests: Sequence[Sequence[Sighting]],
    answered_at: float | None,
) -> list[set[int]]:
    """Each request's stale rows. The caller holds a lock on the model's remembered rows."""
    # A change comes first, since that is what begins a transaction in SQLite.
    run(_FORGET_OLDEST, [model, model, repeats.among])
    ((latest,),) = run(_LATEST_TURN, [model])
    # By hash, the earliest times. One more than are allowed is enough to tell.
    earliest = _recall(run, model, [seen.hash for request in requests for seen in request])
    found = []
    for request in requests:
        stale = set()
        for seen in sorted(request):
            times = earliest[seen.hash]
            if sum(time < seen.latest and time != seen.time for time in times) > repeats.allowed:
                stale.add(seen.row)
            elif seen.time not in times:
                insort(times, seen.time)
                del times[repeats.allowed + 1 :]
        found.append(stale)
    lines = [
        (model, row_hash, msgspec.json.encode(times).decode(), turn, answered_at)
        for turn, (row_hash, times) in enumerate(earliest.items(), latest + 1)
    ]
    for some in in_parts(lines):
        marks = ", ".join("(?, ?, ?, ?, ?)" for _ in some)
        run(_REMEMBER.format(marks), list(itertools.chain.from_iterable(some)))
    return found


def _recall(run: RunSql, model: str, hashes: list[int]) -> dict[int, list[float]]:
    found: dict[int, list[float]] = {row_hash: [] for row_hash in hashes}
    for some in in_parts(found):
        marks = ", ".join("?" for _ in some)
        query = f"SELECT hash, times FROM recent_rows WHERE model = ? AND hash IN ({marks})"
        for row_hash, times in run(query, [model, *some]):
            found[row_hash] = _decode_times(times)
    return found


class LocalMemory:
    """Stands in for a journal's table. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connection = sqlite3.connect(":memory:", check_same_thread=False)
        self._connection.executescript(f"PRAGMA temp_store=MEMORY; {_TABLE}")

    def stale_rows(self, model: str, repeats: Repeats, sightings: Sequence[Sighting]) -> set[int]:
        with self._lock, self._connection:
            (stale,) = find_stale(self._run, model, repeats, [sightings], None)
        return stale

    def __del__(self) -> None:
        self._connection.close()

    def _run(self, sql: str, values: Sequence[Any]) -> list[Any]:
        return self._connection.execute(sql, values).fetchall()


def stopped_as_stale(
    memory: LocalMemory, predictor: Predictor, rows: Floats, contexts: Contexts, bad: Container[int]
) -> Stopped:
    repeats = predictor.manifest.repeats
    sightings = sightings_of(predictor.manifest, rows, contexts, bad)
    if not (repeats and sightings):
        return Stopped()
    return Stopped(memory.stale_rows(predictor.name, repeats, sightings))
