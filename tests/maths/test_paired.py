import numpy as np
import pytest

from demur.core.maths import paired
from demur.core.maths.dependence import Dependence, Grouping
from demur.core.maths.paired import Links, Ratio

DAYS, SYMBOLS = 120, 10


def every_row(amounts):
    return Ratio(np.asarray(amounts, float), np.ones(len(amounts), bool))


def alone(rows):
    return Links(Dependence(rows))


def ever_wrong(first, second, links, are_counts=False):
    """Reads the interval after every third day. The true difference is 0."""
    for days in range(3, DAYS + 1, 3):
        rows = np.arange(days * SYMBOLS)
        figure, _ = paired.difference(
            first.take(rows), second.take(rows), links.take(rows), are_counts=are_counts
        )
        if figure.above(0) or figure.below(0):
            return True
    return False


def test_the_intervals_ends_are_where_the_t_tests_martingale_reaches_twenty():
    apart = np.random.default_rng(0).normal(0.3, 2, 57)
    figure, groups = paired.difference(
        every_row(0 * apart), every_row(apart), alone(57), are_counts=False
    )
    assert (figure.value, groups) == (pytest.approx(apart.mean()), 57)
    for end in (figure.low, figure.high):
        total, squares = (apart - end).sum(), ((apart - end) ** 2).sum()
        wealth = (20 / 77) ** 0.5 * (77 * squares / (77 * squares - total**2)) ** (57 / 2)
        assert wealth == pytest.approx(20)


@pytest.mark.parametrize("overlap", [1, 4])
def test_days_that_move_together_name_no_false_winner_unless_they_are_ignored(overlap):
    random = np.random.default_rng(1)
    days = np.arange(DAYS).repeat(SYMBOLS)
    by_day = Links(Dependence(len(days), (Grouping(days, gap=overlap - 1),)))
    wrong = np.zeros(2, int)
    for _ in range(30):
        shocks = np.convolve(random.standard_t(4, DAYS + overlap - 1), np.ones(overlap), "valid")
        first = every_row(np.zeros(len(days)))
        second = every_row(shocks[days] + random.normal(size=len(days)))
        wrong += [ever_wrong(first, second, links) for links in (by_day, alone(len(days)))]
    assert wrong[0] <= 2 and wrong[1] >= 15


def test_a_suspected_grouping_counts_once_it_has_enough_groups():
    apart = np.random.default_rng(2).normal(size=40).repeat(25)
    patients = Grouping(np.arange(40).repeat(25))
    sites = Grouping(patients.labels % 3)

    def width(*suspected):
        links = Links(Dependence(1000), suspected)
        figure, _ = paired.difference(
            every_row(0 * apart), every_row(apart), links, are_counts=False
        )
        return figure.high - figure.low

    assert width(sites) == width() < width(patients) / 4


def test_a_version_that_seldom_trades_does_not_win_by_a_lucky_start():
    random = np.random.default_rng(3)
    rows = DAYS * SYMBOLS

    def errors_among(share):
        trades = random.random(rows) < share
        return Ratio((trades & (random.random(rows) < 0.08)).astype(float), trades)

    runs = [ever_wrong(errors_among(0.9), errors_among(0.08), alone(rows), True) for _ in range(60)]
    assert sum(runs) <= 3


def test_versions_that_have_not_yet_differed_are_not_said_to_be_equal():
    no_misses = every_row(np.zeros(100))
    figure, _ = paired.difference(no_misses, no_misses, alone(100), are_counts=True)
    assert figure.low < -0.03 and figure.high > 0.03
