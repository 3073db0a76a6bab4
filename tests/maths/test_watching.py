import math
from collections import deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur.core.maths.adaptive import adapted
from demur.core.maths.betting import Bet, Piece, Terms
from demur.core.maths.pieces_of_evidence import KEPT_PIECES, PATIENCE_SECONDS


def bet_on(terms, *pieces):
    return Bet([terms], {str(number): piece for number, piece in enumerate(pieces)})


def latest(bet):
    return bet.course(now=0).evidence[-1]


def rows(wrong):
    return [Piece(1, int(failed)) for failed in wrong]


@given(st.lists(st.booleans(), min_size=1, max_size=60), st.floats(0.001, 0.9))
def test_the_evidence_is_a_fair_bet_at_the_promised_rate(history, promised):
    def after(*more):
        return latest(bet_on(Terms(promised), *rows([*history, *more])))

    expected = promised * after(True) + (1 - promised) * after(False)
    assert expected == pytest.approx(after()) or after(True) > 1e90
    assert after(True) >= after(False)


def test_the_bet_on_groups_is_fair_where_only_the_large_ones_err():
    # One group in 109 has 12 rows, all wrong, and the others one right row: 10% of rows.
    terms, history = Terms(0.1, True, 12), [Piece(12, 12), Piece(1, 0), Piece(5, 1)]
    now, large, small = (
        latest(bet_on(terms, *history, *more)) for more in ([], [Piece(12, 12)], [Piece(1, 0)])
    )
    assert (large + 108 * small) / 109 == pytest.approx(now)


@given(st.lists(st.tuples(*[st.integers(0, 15)] * 3), min_size=1, max_size=40))
def test_outcomes_that_are_awaited_can_only_add_to_the_evidence(groups):
    """Each has errors that came first, errors still to come, and right rows still to come."""
    terms = Terms(0.1, True, 20)
    known = [Piece(first, first, first + later + right) for first, later, right in groups]
    whole = [Piece(first + later + right, first + later) for first, later, right in groups]
    assert bet_on(terms, *known).evidence() <= bet_on(terms, *whole).evidence() * (1 + 1e-9)


def test_outcomes_that_never_come_are_given_up_on():
    bet = bet_on(Terms(0.1, True, 20), *(Piece(2, 1, expected=20) for _ in range(100)))
    assert bet.evidence(now=PATIENCE_SECONDS - 1) < 1
    assert bet.evidence(now=PATIENCE_SECONDS + 1) > 20


def test_a_long_good_run_does_not_dull_the_breaker():
    random, bet = np.random.default_rng(0), Bet([Terms(0.1)])
    for part in range(20):
        good = rows(random.random(1000) < 0.05)
        bet.pieces |= {f"{part} {number}": piece for number, piece in enumerate(good)}
        assert bet.evidence() < 20
        before = latest(bet)
        bet.settle()
        assert latest(bet) == pytest.approx(before)
    assert len(bet.pieces) == KEPT_PIECES
    bet.pieces |= bet_on(Terms(0.1), *rows(random.random(600) < 0.2)).pieces
    assert bet.evidence() > 20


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
