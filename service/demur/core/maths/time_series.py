"""How errors behave over time: how many successive times err together, and whether they worsen.

The overlap is the integrated autocorrelation time: so many times are worth one independent time.
It is summed by Geyer's initial monotone sequence, once a test of variance ratios shows any at all.
"""

import math

import numpy as np

from demur.arrays import Floats
from demur.core.maths import lazy_scipy as scipy

SURELY_DEPENDENT = 3.5  # standard errors

_FEWEST_TIMES = 30
_FEWEST_STRETCHES = 10  # of the overlap's length. A longer one can't be told from a trend.
_ROUNDED_UP_FROM = 0.3

_LAST_STRETCHES = (0.025, 0.05, 0.1, 0.2, 0.35)  # shares of the times
_FEWEST_IN_A_LAST_STRETCH = 10  # independent times
_SURELY_WORSE = 3.0  # standard errors, allowing for all the stretches that are tried


def totals_by_time(times: Floats, values: Floats) -> Floats:
    return np.bincount(np.unique(times, return_inverse=True)[1], values).astype(float)


def overlap_of(times: Floats, values: Floats) -> int:
    """Returns 1 where successive times are independent, and 5 for sums over the next five times."""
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
    """Ranks along the first axis. Ranks stand in for errors, so a few wild ones don't decide."""
    return np.asarray(scipy.stats.rankdata(values, axis=0) - (len(values) + 1) / 2)


def autocorrelations(series: Floats) -> Floats:
    """Returns the correlation at each lag, from 0."""
    spectrum = abs(np.fft.rfft(series - series.mean(), 2 * len(series))) ** 2
    products: Floats = np.fft.irfft(spectrum)[: len(series)]
    return products / max(products[0], 1e-9)


def _shows_dependence(correlations: Floats, count: int) -> bool:
    """Runs Lo and MacKinlay's test, over stretches of 2, 4, 8 times and so on."""
    length = 2
    while length <= count // _FEWEST_STRETCHES:
        weights = 1 - np.arange(1, length) / length
        by_chance = math.sqrt(weights @ weights / count)
        if weights @ correlations[1:length] > SURELY_DEPENDENT * by_chance:
            return True
        length *= 2
    return False


def start_of_harm(times: Floats, harm: Floats, gap: int, margin: float = 0.0) -> float | None:
    """Finds the time from which the harm is surely above what came before, if there is one.

    From then on, it must also lie above 0 by `margin` standard errors.
    """
    totals = totals_by_time(times, harm)
    distinct = np.unique(times)
    strongest, start = _SURELY_WORSE, None
    for share in _LAST_STRETCHES:
        length = round(share * len(totals))
        earlier, latest = np.split(totals, [len(totals) - length])
        if length < _FEWEST_IN_A_LAST_STRETCH or latest.sum() <= 0:
            continue
        # Measured on the earlier times alone, or a change would pass for dependence.
        before = times < distinct[-length]
        overlap = max(gap + 1, overlap_of(times[before], harm[before]))
        is_harmful = latest.mean() > margin * np.sqrt(overlap * latest.var() / length)
        if length < _FEWEST_IN_A_LAST_STRETCH * overlap or not is_harmful:
            continue
        variance = max(latest.var(), earlier.var()) / length + earlier.var() / len(earlier)
        strength = (latest.mean() - earlier.mean()) / max(np.sqrt(overlap * variance), 1e-12)
        if strength > strongest:
            strongest, start = strength, float(distinct[-length])
    return start
