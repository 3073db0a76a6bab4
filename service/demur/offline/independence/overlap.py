"""How many successive times err together, as those of a forecast several days ahead do.

That is the integrated autocorrelation time: so many times are worth one independent time. It is
summed by Geyer's initial monotone sequence, once a test of variance ratios shows any at all.
"""

import math

import numpy as np
from scipy.stats import rankdata

from demur.arrays import Floats

_FEWEST_TIMES = 30
_FEWEST_STRETCHES = 10  # of the overlap's length. A longer one can't be told from a trend.
SURE = 3.5  # standard errors
_ROUNDED_UP_FROM = 0.3


def totals_by_time(times: Floats, values: Floats) -> Floats:
    return np.bincount(np.unique(times, return_inverse=True)[1], values).astype(float)


def overlap_of(times: Floats, values: Floats) -> int:
    """1 where successive times are independent, and 5 for sums over the next five times."""
    sizes = totals_by_time(times, np.ones(len(times)))
    series = totals_by_time(times, centred_ranks(values)) / np.sqrt(sizes)
    count = len(series)
    if count < _FEWEST_TIMES or not np.ptp(series):
        return 1
    correlations = autocorrelations(series)[: count // 4 * 2]
    if not _shows_dependence(correlations, count):
        return 1
    pairs = np.minimum.accumulate(correlations.reshape(-1, 2).sum(axis=1))
    overlap = 2 * pairs.clip(min=0).sum() - 1
    return int(np.clip(math.ceil(overlap - _ROUNDED_UP_FROM), 1, count // _FEWEST_STRETCHES))


def centred_ranks(values: Floats) -> Floats:
    """Along the first axis. They stand in for errors, so that a few wild ones don't decide."""
    return np.asarray(rankdata(values, axis=0) - (len(values) + 1) / 2)


def autocorrelations(series: Floats) -> Floats:
    """From lag 0."""
    spectrum = abs(np.fft.rfft(series - series.mean(), 2 * len(series))) ** 2
    products: Floats = np.fft.irfft(spectrum)[: len(series)]
    return products / max(products[0], 1e-9)


def _shows_dependence(correlations: Floats, count: int) -> bool:
    """Lo and MacKinlay's test, over stretches of 2, 4, 8 times and so on."""
    length = 2
    while length <= count // _FEWEST_STRETCHES:
        weights = 1 - np.arange(1, length) / length
        if weights @ correlations[1:length] > SURE * math.sqrt(weights @ weights / count):
            return True
        length *= 2
    return False
