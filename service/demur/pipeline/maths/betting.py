"""A test, valid at every moment, of the promise that errors come at no more than some rate.

It bets that the rate rose at some outcome. The stake is spread over every outcome at which the
rise might start, and over three sizes of rise. While the promise holds the wealth is a
non-negative supermartingale that starts at 1, so by Ville's inequality it ever reaches 1/a with
a chance of at most a. Stake kept back for later starts is why a long good run doesn't dull it.
"""

import msgspec

# The chance that a version which keeps its promises is ever stopped, shared among them.
FALSE_TRIP_CHANCE = 0.05
_ODDS_RATIOS = (1.5, 2.25, 5.0)
# Half of the stake goes on starts before this outcome.
_HALF_SPENT = 5000
# Far past any threshold, and far from overflow.
_MOST_WEALTH = 1e100


class Bet(msgspec.Struct):
    """The evidence so far against one promise."""

    count: int = 0
    wealth: list[float] = msgspec.field(default_factory=lambda: [0.0] * len(_ODDS_RATIOS))

    def observe(self, wrong: bool, promised: float, early: float = 0.0) -> None:
        """`early` rows came out of turn. A bet that starts here pays as if all were right."""
        stake = _unspent(self.count) - _unspent(self.count + 1)
        self.count += 1
        for index, odds in enumerate(_ODDS_RATIOS):
            right = _ratio_if_right(odds, promised)
            wealth = (self.wealth[index] + stake * right**early) * right * (odds if wrong else 1.0)
            self.wealth[index] = min(wealth, _MOST_WEALTH)

    def after_right(self, rows: float, promised: float) -> "Bet":
        """What would be left, were so many more rows all right."""
        ratios = [_ratio_if_right(odds, promised) ** rows for odds in _ODDS_RATIOS]
        return Bet(self.count, [it * ratio for it, ratio in zip(self.wealth, ratios, strict=True)])

    @property
    def evidence(self) -> float:
        return sum(self.wealth) / len(self.wealth) + _unspent(self.count)

    def won(self, promises: int = 1) -> bool:
        """Whether the promise, one of `promises` watched together, is shown to be broken."""
        return self.evidence >= promises / FALSE_TRIP_CHANCE


def _ratio_if_right(odds: float, promised: float) -> float:
    return 1 / (1 + promised * (odds - 1))


def _unspent(count: int) -> float:
    return 1 / (1 + count / _HALF_SPENT)
