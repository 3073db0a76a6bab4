"""False stops and false recoveries of models that just break even, or just keep their promise.

Run: python -m benchmarks.break_even
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from benchmarks import harness
from benchmarks.simulated_breaker import Days, first_day, span

from demur.core.maths.wealth import THRESHOLD

_DAYS = 756
_STOCKS = 20
_MONTH = 21
_GAP = 4
_EDGE_LIMIT = 0.48
_USUAL_LIMIT = 0.1

Random = np.random.Generator


def traded(returns: np.ndarray, random: Random, *, long_only: bool = False, gap: int = 0) -> Days:
    """Takes positions of any size on returns with a mean of 0, and a forecast variance of 1."""
    positions = random.normal(size=returns.shape)
    if long_only:
        positions = abs(positions)
    profits = positions * returns
    return Days(
        profits=profits.sum(axis=1),
        variances=(positions**2).sum(axis=1),
        trades=np.full(_DAYS, returns.shape[1]),
        errors=(profits < 0).sum(axis=1),
        largest=returns.shape[1],
        gap=gap,
    )


def normal(random: Random, stocks: int = _STOCKS) -> np.ndarray:
    return random.normal(size=(_DAYS, stocks))


def heavy(random: Random, stocks: int) -> np.ndarray:
    return random.standard_t(3, (_DAYS, stocks)) / 3**0.5


def skewed(random: Random, skew: float, stocks: int = 1) -> np.ndarray:
    shape = 4 / skew**2
    return np.sign(skew) * (random.gamma(shape, size=(_DAYS, stocks)) - shape) / shape**0.5


def clustered(random: Random) -> np.ndarray:
    """Its variance follows GARCH(1, 1), of which the model knows nothing."""
    returns, variance = normal(random, 1), 1.0
    for day in range(_DAYS):
        returns[day] *= variance**0.5
        variance = 0.02 + 0.1 * returns[day, 0] ** 2 + 0.88 * variance
    return returns


def jumping(random: Random) -> np.ndarray:
    return normal(random) * np.where(np.arange(_DAYS) < random.integers(_DAYS), 1, 5)[:, None]


def with_market(random: Random) -> np.ndarray:
    return (normal(random) + heavy(random, 1)) / 2**0.5


def with_skewed_market(random: Random, skew: float) -> np.ndarray:
    return (normal(random) + skewed(random, skew)) / 2**0.5


def overlapping(random: Random) -> np.ndarray:
    totals = random.normal(size=(_DAYS + _GAP + 1, 1)).cumsum(axis=0)
    return (totals[_GAP + 1 :] - totals[: -_GAP - 1]) / (_GAP + 1) ** 0.5


def promoted(random: Random) -> Days:
    days, months = traded(normal(random), random), np.arange(_DAYS) // _MONTH
    scale = (10.0 ** random.integers(-1, 2, months.max() + 1))[months]
    scaled = {"profits": days.profits * scale, "variances": days.variances * scale**2}
    return replace(days, versions=months, **scaled)


def long(returns: Callable[[Random], np.ndarray], gap: int = 0) -> Callable[[Random], Days]:
    return lambda random: traded(returns(random), random, long_only=True, gap=gap)


_MARKETS: dict[str, Callable[[Random], Days]] = {
    "Normal returns, 20 symbols": lambda random: traded(normal(random), random),
    "One symbol": long(lambda random: normal(random, 1)),
    "Heavy tails (t with 3 degrees of freedom), one symbol": long(lambda random: heavy(random, 1)),
    "Volatility that clusters, one symbol": long(clustered),
    "Volatility that jumps fivefold, 20 symbols": long(jumping),
    "A heavy-tailed market moves 20 long positions": long(with_market),
    "Five-day returns of one symbol, with `--gap 4`": long(overlapping, _GAP),
    "Monthly versions, whose positions differ up to a hundredfold": promoted,
    "Rare large gains (skew 2), 20 symbols": long(lambda random: skewed(random, 2, _STOCKS)),
    "Rare large gains (skew 2), one symbol": long(lambda random: skewed(random, 2)),
    "Rare large gains (skew 5), one symbol": long(lambda random: skewed(random, 5)),
    "A market with skew 2 moves 20 long positions": long(partial(with_skewed_market, skew=2)),
    "A market with skew -2 moves 20 long positions": long(partial(with_skewed_market, skew=-2)),
    "Rare large losses (skew -2), one symbol": long(lambda random: skewed(random, -2)),
    "Rare large losses (skew -5), one symbol": long(lambda random: skewed(random, -5)),
}


def at_both_limits(random: Random) -> Days:
    """Exactly 48% of its trades lose, and they lose just what the others gain."""
    loses = random.random((_DAYS, _STOCKS)) < _EDGE_LIMIT
    sizes = np.where(loses, -0.5 / _EDGE_LIMIT, 0.5 / (1 - _EDGE_LIMIT))
    return traded(abs(normal(random)) * sizes, random, long_only=True)


def erring(random: Random, rate: float, rows: int) -> Days:
    """A day's rows err together, at a rate that varies from day to day."""
    rates = random.beta(10 * rate, 10 * (1 - rate), _DAYS)
    errors, nothing = random.binomial(rows, rates), np.zeros(_DAYS)
    return Days(nothing, nothing, trades=np.full(_DAYS, rows), errors=errors, largest=rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.runs)

    def runs(market: Callable[[Random], Days]) -> list[Days]:
        return [market(np.random.default_rng(seed)) for seed in seeds]

    def share(flags: list[np.ndarray]) -> str:
        return f"{np.mean([run.any() for run in flags]):.1%}"

    lines = []
    for name, market in _MARKETS.items():
        simulated = runs(market)
        stopped = [days.against_profit() >= THRESHOLD for days in simulated]
        kept = [days.profit_shows(claims=1)[0] for days in simulated]
        lines.append([name, share(stopped), share(kept)])
    simulated = runs(at_both_limits)
    stopped = [days.trips(_EDGE_LIMIT) for days in simulated]
    kept = [days.profit_shows(2)[0] & days.promise_shows(_EDGE_LIMIT, 2)[0] for days in simulated]
    lines.append(["Exactly 48% lose too, and both bets run", share(stopped), share(kept)])
    print(harness.table(["Returns", "Ever stopped", "Once stopped, ever shown as kept"], lines))

    lines = []
    for rate in (0.03, 0.05, 0.07, _USUAL_LIMIT):
        simulated = runs(lambda random, rate=rate: erring(random, rate, _STOCKS))
        kept = [days.promise_shows(_USUAL_LIMIT, claims=1)[0] for days in simulated]
        lines.append([f"{rate:.0%}", share(kept), span(np.array(list(map(first_day, kept))))])
    print("", harness.table(["True error", "Ever shown as kept", "Days"], lines), sep="\n")


if __name__ == "__main__":
    main()
