"""Split conformal prediction: the score that a new row stays within, with a stated chance."""

import math

import numpy as np

from demur.arrays import Floats

_ROUNDING = 1e-9  # 0.9 * 10 must count as 9


def rows_needed(coverage: float) -> int:
    """Returns the fewest calibration rows that give a finite quantile at this coverage."""
    return math.ceil(coverage / (1 - coverage) - _ROUNDING)


def conformal_quantile(scores: Floats, coverage: float, independent: int | None = None) -> float:
    """Returns the conformal quantile of the scores, which is infinite if they are too few.

    Dependent rows all inform the quantile, but only the `independent` ones narrow its margin.
    """
    count = len(scores) if independent is None else independent
    rank = math.ceil((count + 1) * coverage - _ROUNDING)
    if rank > count:
        return math.inf
    rank_among_all = math.ceil(rank * len(scores) / count - _ROUNDING)
    return float(np.sort(scores)[rank_among_all - 1])
