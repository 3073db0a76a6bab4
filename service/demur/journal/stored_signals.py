"""Keeps each row's signals beside its answer, since a reply has only those that fired.

They are stored as a line with the signals' names, and then each row's values as raw float64. So a
request pays for no encoding, and a later release may add a signal.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from demur.arrays import Floats
from demur.core.batch import Batch
from demur.pipeline.predictor import SignalRows

_VALUE = np.dtype("<f8")


class StoredSignals(NamedTuple):
    names: list[str]
    values: Floats  # (rows, the gate's columns). They are NaN in a row that was bad, or is removed.


def heading(names: Iterable[str]) -> bytes:
    """Returns the first line, which is the same for all answers of a version."""
    return ",".join(names).encode() + b"\n"


def encoded(first_line: bytes, signals: SignalRows, batch: Batch) -> bytes:
    """Encodes the signals of a batch's good rows, and leaves a place for each bad one."""
    values = np.asarray(signals, _VALUE)
    if batch.faults and len(values):
        every_row = np.full((batch.row_count, values.shape[1]), np.nan, _VALUE)
        every_row[np.delete(np.arange(batch.row_count), list(batch.faults))] = values
        values = every_row
    return first_line + values.tobytes()


def decoded(stored: bytes, row_count: int) -> StoredSignals:
    """Reads what `encoded` gave. If all the rows were bad, the values have no columns."""
    first_line, _, values = stored.partition(b"\n")
    return StoredSignals(
        names=first_line.decode().split(","),
        values=np.frombuffer(values, _VALUE).reshape(row_count, -1),
    )


def without(stored: bytes | None, row_count: int, rows: Collection[int]) -> bytes | None:
    """Blanks the signals of these rows. An answer from before format 5 has none."""
    if not stored:
        return stored
    names, values = decoded(stored, row_count)
    values = values.copy()
    values[list(rows)] = np.nan
    return heading(names) + values.tobytes()
