"""Keeps single records out of the statistics that a bundle stores.

A bundle is copied into images, registries and tickets. A minimum, a median or a rare word is one
person's own, and one wild value can be read back from a mean.
"""

import numpy as np

from demur.arrays import Floats

_STEPS_IN_A_SPREAD = 64


def crowd(rows: int) -> int:
    """Returns how many rows must share a word, or reach a value, for a bundle to keep it."""
    return int(np.clip(rows // 20, 2, 5))


def without_extremes(values: Floats) -> Floats:
    """Clips each column to the range that a crowd of rows reaches at both ends."""
    rank = min(crowd(len(values)) - 1, (len(values) - 1) // 2)
    ends = np.partition(values, [rank, -rank - 1], axis=0)
    return np.asarray(values.clip(ends[rank], ends[-rank - 1]))


def rounded(values: Floats | float, spreads: Floats | float) -> Floats:
    """Rounds values to a step of about a hundredth of their spread, which is a power of two.

    Values with no spread stay as they are.
    """
    steps = power_of_two(spreads) / _STEPS_IN_A_SPREAD
    return np.where(np.asarray(spreads) > 0, np.rint(values / steps) * steps, values)


def power_of_two(sizes: Floats | float) -> Floats:
    """Returns the power of two at or below each size, which gives away only its order.

    For a size of 0 it is 1.
    """
    return np.asarray(2.0 ** np.floor(np.log2(np.where(np.asarray(sizes) > 0, sizes, 1))))


def typical(values: Floats) -> float:
    """Returns the median, rounded unless a crowd shares it. Too few values give 0."""
    fewest = crowd(100)
    if len(values) < fewest:
        return 0.0
    median = float(np.median(values))
    if (values == median).sum() >= fewest:
        return median
    spread = without_extremes(values).std()
    if spread == 0:
        spread = values.std()
    return float(rounded(median, float(spread)))
