"""Finds rows that repeat an earlier live row under a later time, as a frozen feed's do.

The latest rows are remembered by their hashes, in one SQL table. A journal has that table, and
without a journal it is in SQLite, in memory.
"""

import itertools
import sqlite3
import threading
from bisect import insort
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.manifest import Manifest
from demur.bundle.schema import Schema
from demur.core.batch import Batch
from demur.core.context import Value, moments_of, value_in
from demur.core.maths.fingerprints import whole_hashes
from demur.core.names import loose
from demur.core.records import Repeats
from demur.core.results import Stopped
from demur.inputs.kind import InputKind
from demur.parts import in_parts
from demur.pipeline.predictor import Predictor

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


class _TimeSpan(NamedTuple):
    earliest: float
    latest: float


class Sighting(NamedTuple):
    """One live row, as it is remembered. Sightings sort by their time."""

    latest: float  # that its time could mean, where the day and the month could be swapped
    time: float
    hash: int
    row: int  # its place in its request


def compared_columns(schema: Schema, time_column: str, rows: Floats) -> Floats:
    """Returns flat rows without their time, which may be a feature too."""
    names = enumerate(schema.features or ())
    of_time = [column for column, name in names if loose(name) == loose(time_column)]
    return np.delete(rows, of_time, axis=1) if of_time else rows


def hashes_of(schema: Schema, time_column: str, rows: Floats) -> Array:
    """Hashes each flat row to a signed number, as SQL's integers are."""
    return whole_hashes(compared_columns(schema, time_column, rows)).view(np.int64)


def sightings_of(manifest: Manifest, kind: InputKind, batch: Batch) -> list[Sighting]:
    """Lists the good rows that carry a time, if this model's rows shouldn't repeat."""
    fitted = manifest.calibration
    if not (batch.contexts and fitted and fitted.repeats and fitted.time_column):
        return []
    hashes = hashes_of(manifest.input_schema, fitted.time_column, kind.identities(batch)).tolist()
    bad_rows = batch.faults or ()
    times = {}
    for row, context in enumerate(batch.contexts):
        time = value_in(context, fitted.time_column)
        if time is not None and row not in bad_rows:
            times[row] = time
    spans = _spans(set(times.values()), fitted.daily)
    return [
        Sighting(latest=spans[time].latest, time=spans[time].earliest, hash=hashes[row], row=row)
        for row, time in times.items()
    ]


def _spans(values: set[Value], daily: bool) -> dict[Value, _TimeSpan]:
    """Works out what each time can mean. 13/07 tells how to read the 01/07 beside it."""
    readings = {value: moments_of(value, daily) for value in values}
    ways_that_fit_all = set.intersection(*map(set, readings.values())) if values else set()
    spans = {}
    for value, by_way in readings.items():
        moments = [by_way[way] for way in ways_that_fit_all or by_way]
        spans[value] = _TimeSpan(earliest=min(moments), latest=max(moments))
    return spans


def find_stale(
    run: RunSql,
    model: str,
    repeats: Repeats,
    requests: Sequence[Sequence[Sighting]],
    answered_at: float | None,
) -> list[set[int]]:
    """Returns each request's stale rows. The caller holds a lock on the model's recent rows."""
    # A change comes first, since that is what begins a transaction in SQLite.
    run(_FORGET_OLDEST, [model, model, repeats.among])
    ((latest,),) = run(_LATEST_TURN, [model])
    # By hash, the earliest times. One more than are allowed is enough to tell.
    earliest = _recall(run, model, [seen.hash for request in requests for seen in request])
    stale_by_request = []
    for request in requests:
        stale = set()
        for seen in sorted(request):
            times = earliest[seen.hash]
            if sum(time < seen.latest and time != seen.time for time in times) > repeats.allowed:
                stale.add(seen.row)
            elif seen.time not in times:
                insort(times, seen.time)
                del times[repeats.allowed + 1 :]
        stale_by_request.append(stale)
    lines = [
        (model, row_hash, msgspec.json.encode(times).decode(), turn, answered_at)
        for turn, (row_hash, times) in enumerate(earliest.items(), latest + 1)
    ]
    for some in in_parts(lines):
        marks = ", ".join("(?, ?, ?, ?, ?)" for _ in some)
        run(_REMEMBER.format(marks), list(itertools.chain.from_iterable(some)))
    return stale_by_request


def _recall(run: RunSql, model: str, hashes: list[int]) -> dict[int, list[float]]:
    remembered: dict[int, list[float]] = {row_hash: [] for row_hash in hashes}
    for some in in_parts(remembered):
        marks = ", ".join("?" for _ in some)
        query = f"SELECT hash, times FROM recent_rows WHERE model = ? AND hash IN ({marks})"
        for row_hash, times in run(query, [model, *some]):
            remembered[row_hash] = _decode_times(times)
    return remembered


class RecentRows:
    """The recent rows of a server with no journal to keep them. Threads may share it."""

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


def stopped_as_stale(memory: RecentRows, predictor: Predictor, batch: Batch) -> Stopped:
    """Finds a batch's stale rows where there is no journal, and remembers its rows."""
    repeats = predictor.manifest.repeats
    sightings = sightings_of(predictor.manifest, predictor.input, batch)
    if not (repeats and sightings):
        return Stopped()
    return Stopped(stale=memory.stale_rows(predictor.name, repeats, sightings))
