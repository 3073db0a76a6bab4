"""The distribution through some quantiles, against answers that are known on paper."""

import numpy as np
import pytest
from scipy import stats

from demur.core.maths.quantile_curves import QuantileCurves, normal_scores, pinball_losses

THREE = (0.05, 0.5, 0.95)
PERCENTILES = tuple(np.arange(1, 100) / 100)


@pytest.mark.parametrize("levels", [THREE, (0.1, 0.9), (0.5, 0.9), (0.02, 0.3, 0.6), PERCENTILES])
def test_any_quantiles_of_a_normal_give_that_normal(levels):
    normal, curves = stats.norm(1e6, 0.5), QuantileCurves(levels)
    quantiles = normal.ppf(levels)
    mean, variance = curves.moments(quantiles[None])
    assert (mean[0] - 1e6, variance[0]) == pytest.approx((0, 0.25), abs=1e-7)
    shares = np.array([1e-4, 0.07, 0.5, 0.999])
    assert curves.at(quantiles, normal_scores(shares)) == pytest.approx(
        normal.ppf(shares), abs=1e-6
    )
    chances = curves.chance_below(np.tile(quantiles, (4, 1)), normal.ppf(shares))
    assert chances == pytest.approx(shares, rel=1e-5)


@pytest.mark.parametrize(("levels", "within"), [(THREE, 0.06), (PERCENTILES, 0.015)])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_exponential_keeps_its_skew(levels, within, sign):
    curves, quantiles = QuantileCurves(levels), np.sort(sign * stats.expon.ppf(levels))[None]
    mean, variance = curves.moments(quantiles)
    assert mean[0] == pytest.approx(sign, abs=0.005)
    assert variance[0] == pytest.approx(1, abs=within)
    below_the_mean = 1 - 1 / np.e if sign > 0 else 1 / np.e
    assert curves.chance_below(quantiles, np.array([sign])) == pytest.approx(
        below_the_mean, abs=within
    )


def test_a_curve_rises_through_its_quantiles_and_its_moments_and_chances_are_its_own():
    random = np.random.default_rng(0)
    curves = QuantileCurves((0.02, 0.1, 0.25, 0.3, 0.75, 0.98))
    steps = random.exponential(size=(200, 6)) ** 3 * (random.random((200, 6)) < 0.8)  # with ties
    quantiles = steps.cumsum(axis=1)
    assert (curves.at(quantiles, curves.knots) == quantiles).all()

    z = np.linspace(-8, 8, 4001)
    values, weights = curves.at(quantiles, z), stats.norm.pdf(z) * (z[1] - z[0])
    assert np.diff(values).min() > -1e-12
    mean, variance = curves.moments(quantiles)
    assert mean == pytest.approx(values @ weights, rel=1e-4)
    assert variance == pytest.approx((values - mean[:, None]) ** 2 @ weights, rel=1e-3)
    below = values < mean[:, None]
    assert curves.chance_below(quantiles, mean) == pytest.approx(below @ weights, abs=0.002)


def test_the_pinball_loss_weighs_each_side_by_the_level():
    losses = pinball_losses(np.array([10.0]), np.array([[8.0, 10.0, 13.0]]), (0.1, 0.5, 0.9))
    assert losses[0] == pytest.approx([0.2, 0, 0.3])
