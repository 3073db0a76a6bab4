"""The test for drift, where its assumptions bend."""

import numpy as np
import pytest

from demur.core.records import Fit, GroupWeight
from demur.pipeline.drift.signals import Drift, usual_tails

NAMES = ["risk", "novelty"]


def fit_to(signals, largest=1):
    groupings = (GroupWeight(column="day", largest=largest, weight=1),) if largest > 1 else ()
    tails = usual_tails(NAMES, signals)
    return Fit(independent_rows=1, scores=(), usual=tails, groupings=groupings)


def moves(fit, *parts):
    drift = Drift()
    for part in parts:
        drift.observe(fit, dict(zip(NAMES, part.T, strict=True)), 1)
    return drift.moved


def plain(random, rows):
    return random.lognormal(size=(rows, 2))


def coarse(random, rows):
    """A few values, which rounding blurs, and now and then a category that was never seen."""
    values = random.integers(4, size=(rows, 2)) * random.normal(1, 1e-7, (rows, 2))
    return np.where(random.random((rows, 2)) < [0, 0.1], np.inf, values)


def days(random, rows):
    return plain(random, rows // 20).repeat(20, axis=0) * random.normal(1, 0.05, (rows, 2))


@pytest.mark.parametrize(
    ("draw", "calibration_rows", "largest"), [(plain, 20, 1), (coarse, 150, 1), (days, 1000, 20)]
)
def test_rows_like_those_of_calibration_rarely_raise_an_alarm(draw, calibration_rows, largest):
    random = np.random.default_rng(0)
    fits = [fit_to(draw(random, calibration_rows), largest) for _ in range(60)]
    assert sum(bool(moves(fit, *np.split(draw(random, 2000), 5))) for fit in fits) <= 3


def test_days_that_were_not_named_do_raise_alarms():
    random = np.random.default_rng(0)
    fits = [fit_to(days(random, 1000)) for _ in range(10)]
    assert sum(bool(moves(fit, *np.split(days(random, 2000), 20))) for fit in fits) > 5


@pytest.mark.parametrize(("factor", "direction"), [(4, "higher"), (0.25, "lower")])
@pytest.mark.parametrize("quiet_rows", [1, 5000])
def test_it_names_what_moved_and_which_way(factor, direction, quiet_rows):
    random = np.random.default_rng(1)
    fit, quiet = fit_to(plain(random, 300)), plain(random, quiet_rows)
    (move,) = moves(fit, quiet, *np.split(plain(random, 120) * [1, factor], 120))
    assert (move.signal, move.direction) == ("novelty", direction)
    assert move.after_rows > quiet_rows


def test_a_sorted_request_is_no_drift_and_invalid_rows_do_not_count():
    random = np.random.default_rng(2)
    fit, live = fit_to(plain(random, 300)), np.sort(plain(random, 3000), axis=0)
    assert moves(fit, np.full((50, 2), np.nan), live) == []
