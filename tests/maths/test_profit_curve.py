import numpy as np
import pytest

from demur.core.maths.profit_curve import EXACT_STEPS, ProfitCurve, as_amount, as_number


def drawdowns(profits):
    sums = np.cumsum([0, *profits])
    return np.maximum.accumulate(sums) - sums


@pytest.mark.parametrize("seed", range(3))
def test_a_long_curve_stays_small_and_keeps_its_profit_and_its_falls(seed):
    profits = np.random.default_rng(seed).integers(-100, 100, size=5000).tolist()
    curve = ProfitCurve()
    for start in range(0, len(profits), 125):
        curve.add({(day, 0): profits[day] for day in range(start, start + 125)})
        curve.condense()
        so_far = profits[: start + 125]
        assert (curve.profit, curve.drawdown) == (sum(so_far), drawdowns(so_far)[-1])
        assert curve.deepest_drawdown == drawdowns(so_far).max()
        assert len(curve.steps) <= EXACT_STEPS + 200


def test_a_false_peak_can_be_corrected_even_after_its_step_was_joined():
    curve = ProfitCurve()
    curve.add({(day, 0): 10_000 if day == 50 else 1 for day in range(1000)})
    curve.condense()
    curve.add({(50, 0): -9999})
    assert (curve.profit, curve.drawdown, curve.deepest_drawdown) == (1000, 0, 0)


@pytest.mark.parametrize("absurd", [3.4e38, float("inf"), float("nan")])
def test_taking_back_an_absurd_amount_leaves_the_others_exact(absurd):
    assert as_number(as_amount(0.25) + as_amount(absurd) - as_amount(absurd)) == 0.25
