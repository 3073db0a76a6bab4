"""Profit over time, with its peak and its falls, in little room however long it runs.

Trades that were open together make one step, and steps stand in the order of the trades. So the
curve depends on which outcomes are known, and not on the order in which they came.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple, TypeAlias

import msgspec

StepKey: TypeAlias = tuple[float, float]  # a time, and what orders the steps that share it
# Amounts are whole numbers, whose sums are exact in any order. In floats, the correction of an
# absurd outcome would take the other trades of its day with it.
Amount: TypeAlias = int

EXACT_STEPS = 500  # the latest, which are never joined
_MOST_STEPS = 700  # before old ones are joined
_AGE_OVER_WIDTH = 20  # of a joined step, so that a late outcome is misplaced by little of its delay
_PARTS_OF_ONE = 10**18
_LARGEST = 1e100


def as_amount(profit: float) -> Amount:
    if math.isnan(profit):  # an endless gain, less an endless cost
        return 0
    return round(min(max(profit, -_LARGEST), _LARGEST) * _PARTS_OF_ONE)


def as_number(amount: Amount) -> float:
    return amount / _PARTS_OF_ONE


class Step(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """What the trades of one time made, or those of several old times that were joined."""

    key: StepKey  # of its last time
    profit: Amount
    times: int = 1
    crest: Amount = 0  # how far the highest point within it lay above its end
    is_excused: bool = False  # it was history when the limit was set

    def joined_with(self, later: "Step") -> "Step":
        return Step(
            key=later.key,
            profit=self.profit + later.profit,
            times=self.times + later.times,
            crest=max(self.crest - later.profit, later.crest),
            is_excused=later.is_excused,
        )


class Level(NamedTuple):
    """Where a curve stands after one of its steps."""

    step: Step
    profit: Amount
    drawdown: Amount


class ProfitCurve(msgspec.Struct):
    """A sum of profits over time. It starts at 0, which is its first peak.

    >>> curve = ProfitCurve()
    >>> curve.add({(3, 0): 1, (1, 0): 5, (2, 0): -4})
    >>> curve.profit, curve.drawdown, curve.deepest_drawdown
    (2, 3, 4)
    """

    steps: list[Step] = []
    deepest_joined: Amount = 0  # the largest drawdown within the joined steps

    def add(self, profits: Mapping[StepKey, Amount]) -> None:
        """Adds to the step of each key. Within joined steps, a profit counts at their start."""
        new = []
        for key, profit in profits.items():
            place = bisect_left(self.steps, key, key=attrgetter("key"))
            step = self.steps[place] if place < len(self.steps) else None
            if step and (step.key == key or step.times > 1):
                step.profit += profit
            else:
                new.append(Step(key, profit))
        self.steps = sorted(self.steps + new, key=attrgetter("key"))

    def levels(self) -> Iterator[Level]:
        profit = peak = 0
        for step in self.steps:
            profit += step.profit
            peak = max(peak, profit + step.crest)
            yield Level(step, profit, drawdown=peak - profit)

    @property
    def profit(self) -> Amount:
        return sum(step.profit for step in self.steps)

    @property
    def drawdown(self) -> Amount:
        """How far the profit lies below its peak."""
        drawdown = 0
        for step in self.steps:
            drawdown = max(drawdown - step.profit, step.crest)
        return drawdown

    @property
    def deepest_drawdown(self) -> Amount:
        return max([self.deepest_joined, *(level.drawdown for level in self.levels())])

    @property
    def deepest_unexcused(self) -> Amount:
        """The largest drawdown since `excuse_history`, the one that stood then included."""
        drawdowns = (level.drawdown for level in self.levels() if not level.step.is_excused)
        return max(drawdowns, default=0)

    def excuse_history(self) -> None:
        for step in self.steps[:-1]:
            step.is_excused = True

    def condense(self) -> None:
        """Joins old steps once there are too many. The profit and every drawdown stay the same."""
        if len(self.steps) <= _MOST_STEPS:
            return
        old = list(self.levels())[:-EXACT_STEPS]
        self.deepest_joined = max(self.deepest_joined, *(level.drawdown for level in old))
        age = sum(step.times for step in self.steps)
        joined: list[Step] = []
        for step, _, _ in old:
            age -= step.times
            if joined and joined[-1].times + step.times <= age // _AGE_OVER_WIDTH:
                joined[-1] = joined[-1].joined_with(step)
            else:
                joined.append(step)
        self.steps = joined + self.steps[-EXACT_STEPS:]
