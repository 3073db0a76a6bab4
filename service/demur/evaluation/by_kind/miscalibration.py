"""Tests stated probabilities against what happened: in total, over all bins, and in the worst bin.

Each test starts from the likelihood ratio for a shift in the log-odds of some rows, which stays
sound where few events are expected. Rows that depend on each other count for less.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtrc, expit, logit, ndtri, stdtr

from demur.arrays import Bools, Floats, Ints
from demur.core.maths import scores
from demur.core.maths.intervals import Figure, Intervals

_FALSE_ALARMS = 0.05  # of all the tests together
_TESTS = 3  # of each forecast
_SUREST = 1e-6  # since a probability of 0 or 1 has no log-odds
_WIDEST_SHIFT = 50  # in log-odds
_SMALLEST_P = 1e-300


@dataclass(frozen=True)
class Forecast:
    """Each row's stated probability of an event, and whether the event happened."""

    event: str  # completes "rows that ..."
    chances: Floats
    happened: Bools


@dataclass(frozen=True)
class CalibrationTest:
    """How well one forecast's probabilities fit what happened."""

    event: str
    p_value: float  # of its most damning test, after allowing for all the tests
    expected: float  # rows with the event
    observed: int
    stated_in_worst_bin: float
    share_in_worst_bin: Figure

    @property
    def is_off(self) -> bool:
        """Whether the misfit is more than chance can explain."""
        return self.p_value < _FALSE_ALARMS


def worst_calibration(forecasts: Sequence[Forecast], intervals: Intervals) -> CalibrationTest:
    """Tests each forecast, and returns the test of the one that fits least."""
    all_tests = _TESTS * len(forecasts)
    tests = [_test_forecast(forecast, intervals, all_tests) for forecast in forecasts]
    return min(tests, key=lambda test: test.p_value)


def _test_forecast(forecast: Forecast, intervals: Intervals, all_tests: int) -> CalibrationTest:
    chances, happened = forecast.chances, forecast.happened
    bins = np.unique(scores.even_bins(chances, len(chances)), return_inverse=True)[1]
    rows_by_bin = [np.flatnonzero(bins == number) for number in range(bins.max() + 1)]
    in_total = _p_value(chances, happened, intervals)
    by_bin = np.array(
        [_p_value(chances[rows], happened[rows], intervals.take(rows)) for rows in rows_by_bin]
    )
    over_bins = _combined(by_bin, _correlations(happened - chances, bins, intervals))
    worst = rows_by_bin[by_bin.argmin()]
    return CalibrationTest(
        event=forecast.event,
        p_value=all_tests * min(in_total, over_bins, len(by_bin) * by_bin.min()),
        expected=float(chances.sum()),
        observed=int(happened.sum()),
        stated_in_worst_bin=float(chances[worst].mean()),
        share_in_worst_bin=intervals.take(worst).share(happened[worst]),
    )


def _p_value(chances: Floats, happened: Bools, intervals: Intervals) -> float:
    """Tests, on both sides, whether the number of events among these rows fits their chances."""
    chances = np.clip(chances.astype(float), _SUREST, 1 - _SUREST)
    residuals = happened - chances
    surplus = float(residuals.sum())
    freedom = intervals.effective - 1
    if abs(surplus) <= 0.5 or freedom < 1:
        return 1.0
    events = happened.sum() - math.copysign(0.5, surplus)  # the correction for continuity
    odds = logit(chances)
    shift = brentq(lambda shift: expit(odds + shift).sum() - events, -_WIDEST_SHIFT, _WIDEST_SHIFT)
    deviance = 2 * (shift * events - (np.logaddexp(0, odds + shift) - np.logaddexp(0, odds)).sum())
    score = math.sqrt(max(deviance, 0) / _design_effect(residuals, intervals))
    return max(float(2 * stdtr(freedom, -score)), _SMALLEST_P)


def _design_effect(residuals: Floats, intervals: Intervals) -> float:
    """Says how many of these rows are worth one independent row."""
    if np.ptp(residuals) < _SUREST:  # they are all alike, so their spread says nothing
        return len(residuals) / intervals.effective
    return intervals.variance(residuals) / float(residuals.var(ddof=1) / len(residuals))


def _correlations(residuals: Floats, bins: Ints, intervals: Intervals) -> Floats:
    """Correlates the bins' totals, since one bad day or patient can move several bins at once."""
    count = bins.max() + 1
    centred = residuals - (np.bincount(bins, residuals) / np.bincount(bins))[bins]
    covariance = np.zeros((count, count))
    for grouping in intervals.dependence.groupings:
        totals = np.zeros((grouping.labels.max() + 1, count))
        np.add.at(totals, (grouping.labels, bins), centred)
        covariance += grouping.variance_factor * totals.T @ totals
    spreads = np.sqrt(np.maximum(covariance.diagonal(), _SUREST))
    correlations: Floats = covariance / np.outer(spreads, spreads)
    np.fill_diagonal(correlations, 1)
    return correlations


def _combined(p_values: Floats, correlations: Floats) -> float:
    """Combines the bins' tests into one p-value.

    It is Hosmer and Lemeshow's sum of squares, with Satterthwaite's allowance for correlated terms.
    """
    scale = (correlations**2).sum() / len(p_values)
    return float(chdtrc(len(p_values) / scale, (ndtri(p_values / 2) ** 2).sum() / scale))
