import math
from collections import deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur.pipeline.maths.adaptive import adapted
from demur.pipeline.maths.betting import Bet


@given(st.lists(st.booleans(), max_size=60), st.floats(0.001, 0.9))
def test_the_evidence_is_a_fair_bet_at_the_promised_rate(history, promised):
    def after(*more):
        bet = Bet()
        for wrong in (*history, *more):
            bet.observe(wrong, promised)
        return bet.evidence

    expected = promised * after(True) + (1 - promised) * after(False)
    assert expected == pytest.approx(after()) or after(True) > 1e90
    assert after(True) >= after(False)
    assert Bet().evidence == 1


def test_a_long_good_run_does_not_dull_the_breaker():
    random, bet = np.random.default_rng(0), Bet()
    for wrong in random.random(20_000) < 0.05:
        bet.observe(wrong, 0.1)
        assert not bet.won()
    for wrong in random.random(600) < 0.2:
        bet.observe(wrong, 0.1)
    assert bet.won()


@pytest.mark.parametrize("lag", [0, 50, 1000])
def test_adaptive_intervals_settle_however_late_outcomes_come(lag):
    errors = abs(np.random.default_rng(lag).normal(0, 4, 40_000))
    widening, pending, misses, widenings = 0.0, deque(), [], []
    for error in errors:
        misses.append(error > 1.645 * math.exp(widening))
        widenings.append(widening)
        pending.append(misses[-1])
        if len(pending) > lag:
            widening = adapted(widening, pending.popleft(), 0.9, lag)
    assert np.mean(misses[10_000:]) == pytest.approx(0.1, abs=0.005)
    assert np.std(widenings[10_000:]) < 0.15
