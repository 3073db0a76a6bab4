"""A bet that live rows meet some condition more often than the calibration rows did.

If live rows are like those, the next meets it about as often as all rows so far did, which is
Pólya's urn. That allows for the luck of a small calibration set.
"""

import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.core.maths.wealth import unspent

ODDS = np.array([2.0, 6.0])  # by which each bet expects the condition's odds to have risen
# A third of the stake is on the first row, since a model often meets other rows from the start.
_AT_START = 1 / 3
_HALF_SPENT = 1000  # rows


def log_gains(met: Bools, met_before: Array, rows_before: Array) -> Floats:
    """Returns what each row gains, with a last axis for the odds.

    The counts are of the calibration rows together with the live rows before each.
    """
    chance = (met_before + 1) / (rows_before + 1)
    return np.asarray(met[..., None] * np.log(ODDS) - np.log1p(chance[..., None] * (ODDS - 1)))


def stakes(rows_before: int, rows: int, weight: Floats | float) -> Floats:
    """Returns the stake on a change at each of these live rows, which is the first axis."""
    seen = np.multiply.outer(rows_before + np.arange(rows + 1.0), weight)
    left = np.where(seen > 0, (1 - _AT_START) * unspent(seen, _HALF_SPENT), 1.0)
    return -np.diff(left, axis=0)
