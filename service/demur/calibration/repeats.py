"""Learns whether a model's rows ever come again under a later time."""

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.bundle.schema import Schema
from demur.core.records import Repeats
from demur.files.labelled import Labelled
from demur.holdout.duplicates import chance_of_equal_rows
from demur.pipeline.stale import compared_columns, hashes_of

_MOST_REMEMBERED = 100_000
_FEWEST_REMEMBERED = 1000
# The chance that a fresh row equals one of those remembered. The estimate takes the features to be
# independent, so each leaves a wide margin below the one false alarm in a thousand that is borne.
_TO_HOLD_THE_FIRST = 1e-5
_TO_HOLD_THE_SECOND = 1e-3
_ODD_ROWS = 0.0005  # the share of calibration rows whose repeats are passed over
_MOST_ALLOWED = 3  # as where a long weekend is filled with Friday's values


def learn_repeats(schema: Schema, data: Labelled) -> Repeats | None:
    """Learns how often a sound row may repeat.

    It gives None where rows have no times, or where a repeat is no sign of a frozen feed.
    """
    if data.times is None or data.time_column is None:
        return None
    chance = chance_of_equal_rows(compared_columns(schema, data.time_column, data.identities))
    among = min(_TO_HOLD_THE_SECOND / chance, _MOST_REMEMBERED)
    earlier = _earlier_times(hashes_of(schema, data.time_column, data.identities), data.times)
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
