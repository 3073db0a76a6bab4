"""Learns whether a model's rows ever come again under a later time."""

import math

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.bundle.schema import Schema
from demur.core.records import Repeats
from demur.files.labelled import Labelled
from demur.pipeline.stale import compared_columns, hashes_of

_MOST_REMEMBERED = 100_000
_FEWEST_REMEMBERED = 1000
# The chance that a fresh row equals one of those remembered. The estimate takes the features to be
# independent, so each leaves a wide margin below the one false alarm in a thousand that is borne.
_TO_HOLD_THE_FIRST = 1e-5
_TO_HOLD_THE_SECOND = 1e-3
_ODD_ROWS = 0.0005  # the share of calibration rows whose repeats are passed over
_MOST_ALLOWED = 3  # as where a long weekend is filled with Friday's values
_SURVEYED_ROWS = 5000
_SURVEYED_COLUMNS = 200


def learn_repeats(schema: Schema, data: Labelled) -> Repeats | None:
    """Learns how often a sound row may repeat.

    It gives None where rows have no times, or where a repeat is no sign of a frozen feed.
    """
    if data.times is None or data.time_column is None:
        return None
    chance = _chance_of_equal_rows(compared_columns(schema, data.time_column, data.rows))
    among = min(_TO_HOLD_THE_SECOND / chance, _MOST_REMEMBERED)
    earlier = _earlier_times(hashes_of(schema, data.time_column, data.rows), data.times)
    allowed = int(np.quantile(earlier, 1 - _ODD_ROWS, method="higher"))
    if chance * among > _TO_HOLD_THE_FIRST:
        allowed = max(allowed, 1)
    if among < _FEWEST_REMEMBERED or allowed > _MOST_ALLOWED:
        return None
    return Repeats(allowed=allowed, among=int(among))


def _earlier_times(hashes: Array, times: Floats) -> Ints:
    """Counts for each row at how many earlier times the same row came."""
    rows = np.unique(hashes, return_inverse=True)[1]
    pairs, which = np.unique(np.column_stack([rows, times]), axis=0, return_inverse=True)
    earlier: Ints = np.arange(len(pairs)) - pairs[:, 0].searchsorted(pairs[:, 0])
    return earlier[which.ravel()]


def _chance_of_equal_rows(rows: Floats) -> float:
    """Estimates the chance that two rows are equal, if each feature were drawn by itself."""
    random = np.random.default_rng(0)
    some = rows[random.permutation(len(rows))[:_SURVEYED_ROWS]]
    columns = random.permutation(rows.shape[1])[:_SURVEYED_COLUMNS]
    pairs = math.comb(len(some), 2)
    chance = 1.0
    for values in some[:, columns].astype(np.float32).T:
        counts = np.unique(values, return_counts=True)[1]
        equal_pairs = (counts * (counts - 1) // 2).sum()
        # Values that never met here may still meet among more rows.
        chance *= max(equal_pairs, 0.5) / pairs
    return max(chance, math.ulp(1))
