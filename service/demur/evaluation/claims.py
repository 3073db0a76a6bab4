"""A promised rate as some rows show it, with bounds that count dependent rows together."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import betainc

from demur.arrays import Array, Bools, Ints
from demur.bundle.manifest import Manifest
from demur.bundle.words import Words
from demur.calibration.promise import Trials
from demur.core.maths.certify import Rate
from demur.core.replies import REDUCE, TRADE
from demur.errors import quoted
from demur.offline.intervals import Intervals
from demur.offline.tasks.scoring import Facts

CHANCE = 0.05
_HALVINGS = 20


@dataclass(frozen=True)
class Claim:
    what: str
    where: str
    how: str  # its errors were acted on
    counts: Rate  # of a single region
    worth: float  # of a row, in independent ones, where the file doesn't name their groups

    @property
    def errors(self) -> int:
        return int(self.counts.failures[0])

    @property
    def rows(self) -> int:
        return int(self.counts.trials[0])

    @property
    def limit(self) -> float:
        return self.counts.limit

    @property
    def is_over(self) -> bool:
        return self.errors > self.limit * self.rows

    @cached_property
    def upper(self) -> float:
        return _bound(lambda rate: self._tail(self.counts, rate))

    @cached_property
    def lower(self) -> float:
        return 1 - _bound(lambda rate: self._tail(self._rights, rate))

    def broken(self, among: int = 1) -> bool:
        """Whether chance can't explain its errors, even as the worst `among` so many."""
        return self._tail(self._rights, 1 - self.limit) < CHANCE / among

    def facts(self) -> Facts:
        rate = self.errors / self.rows if self.rows else None
        ends = {"low": self.lower, "high": self.upper, "limit": self.limit}
        return {"of": self.what, "rows": self.rows, "error": rate, **ends}

    def __str__(self) -> str:
        if not self.rows:
            return f"there are no {self.what}{self.where}"
        return (
            f"{self.errors:,} of {self.rows:,} {self.what}{self.where} "
            f"({self.errors / self.rows:.1%}) were {self.how} in error, "
            f"against the promised {self.limit:.1%}"
        )

    @property
    def bounded(self) -> str:
        upper = math.ceil(1000 * self.upper) / 1000
        return f"{self}, and the true share could be up to {upper:.1%} (95% bound)"

    @property
    def _rights(self) -> Rate:
        it = self.counts
        groupings = [replace(own, failures=own.trials - own.failures) for own in it.groupings]
        return replace(it, failures=it.trials - it.failures, groupings=groupings)

    def _tail(self, counts: Rate, rate: float) -> float:
        """The chance of so few failures at this rate: Clopper and Pearson's, and Gaffke's."""
        failures, others = counts.failures[0], counts.trials[0] - counts.failures[0]
        if not others:
            return 1.0
        exact = betainc(others * self.worth, failures * self.worth + 1, 1 - rate)
        return float(max([exact, *(it.tail(rate)[0] for it in counts.groupings)]))


def _bound(tail: Callable[[float], float]) -> float:
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (low, middle) if tail(middle) < CHANCE else (middle, high)
    return high


@dataclass(frozen=True)
class Judged:
    """Labelled rows, with what the gate did."""

    manifest: Manifest
    decisions: Array
    wrong: Bools
    truth: Array
    intervals: Intervals

    def claims(self, rows: Ints, where: str = "") -> list[Claim]:
        """Any about all trades comes first."""
        words, classes, found = Words(self.manifest.words), self.manifest.classes or (), []
        dependence, everything = self.intervals.dependence.take(rows), np.arange(len(rows))
        for name, limit, counts_reduce in self.manifest.bounds:
            acted = self.decisions[rows] <= (REDUCE if counts_reduce else TRADE)
            risk = np.where(acted, 0.0, np.inf)
            trials = Trials(risk, self.wrong[rows], self.truth[rows], dependence)
            if name is None:
                what, rate = words.trades, trials.of_trades(everything, np.zeros(1), limit)
            else:
                what = f"rows of the class {quoted(name)}"
                rate = trials.of_class(everything, np.zeros(1), classes.index(name), limit)
            how = "acted on" if counts_reduce or "trade" in words.given else "traded"
            found.append(Claim(what, where, how, rate, self.intervals.worth))
        return found
