"""The bet on money is fair, knows no scale, and sees losses that counts can't."""

import copy

import numpy as np
import pytest

from demur.core.maths import pieces_of_evidence
from demur.core.maths.money_bet import MoneyBet, MoneyPiece, MoneyTerms
from demur.core.maths.wealth import THRESHOLD


def bet_on(profits, bet=None, *, variance=1.0, version=1, **piece):
    bet = bet or MoneyBet()
    for profit in profits:
        whole = MoneyPiece(positions=1, trades=1, profit=float(profit), variance=variance, **piece)
        bet.begin(f"{len(bet.pieces)} {profit}", whole, MoneyTerms(version, largest=20))
    return bet


def evidence(bet, now=0.0):
    return bet.course(now).evidence


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


@pytest.mark.parametrize("size", [0.3, 2.0, 50.0, 1e6])
def test_a_gain_and_a_loss_of_any_one_size_leave_the_evidence_as_it_was_on_average(size):
    history = noise(40) - 0.4
    before = evidence(bet_on(history))[-1]
    lost, gained = (evidence(bet_on([*history, profit]))[-1] for profit in (-size, size))
    assert lost > before > gained
    assert (lost + gained) / 2 == pytest.approx(before)


def test_a_version_with_far_larger_or_smaller_positions_adds_the_same_evidence():
    first, later = noise(30) + 0.4, noise(30, seed=1) - 0.6
    paths = [
        evidence(bet_on(scale * later, bet_on(first), variance=scale**2, version=2))
        for scale in (1.0, 1e-3, 1e3)
    ]
    assert paths[0].max() > THRESHOLD
    assert paths[1] == pytest.approx(paths[0]) and paths[2] == pytest.approx(paths[0])


def test_losses_that_grow_larger_but_no_more_frequent_are_seen():
    profits = np.resize([0.7, 0.7, -1.0, 0.7, -1.0], 1000)
    assert evidence(bet_on(profits)).max() < THRESHOLD
    assert evidence(bet_on(np.where(profits < 0, 2.5 * profits, profits))).max() > THRESHOLD


def test_a_sound_model_spends_less_of_the_stake_than_one_that_breaks_even():
    sound, even = (bet_on(noise(500) + mean).course(0.0).unspent[-1] for mean in (0.45, 0.0))
    assert sound > 2 * even


def test_losses_that_are_told_first_prove_nothing_until_the_wait_for_the_others_is_over():
    bet = bet_on([-1.0] * 60, expected=2, heard=1000)
    assert evidence(bet, now=1001.0).max() <= 1
    assert evidence(bet, now=1001.0 + pieces_of_evidence.PATIENCE_SECONDS).max() > THRESHOLD


def test_letting_old_pieces_go_changes_nothing(monkeypatch):
    monkeypatch.setattr(pieces_of_evidence, "KEPT_PIECES", 7)
    whole = bet_on(3 * noise(40, seed=1) - 1, bet_on(noise(40) + 0.2), variance=4.0, version=2)
    settled = copy.deepcopy(whole)
    settled.settle()
    assert len(settled.pieces) == 7
    assert evidence(settled) == pytest.approx(evidence(whole)[-7:])
