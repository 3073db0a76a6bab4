"""A promised rate as some rows show it, with bounds that count dependent rows together."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import betainc

from demur.arrays import Array, Bools, Ints
from demur.bundle.manifest import Promise
from demur.errors import quoted
from demur.offline.calibration.dependence import Dependence
from demur.offline.calibration.promise import Trials
from demur.offline.tasks.scoring import Facts
from demur.pipeline.maths.certify import Rate

CHANCE = 0.05
_HALVINGS = 20


@dataclass(frozen=True)
class Claim:
    what: str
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
        return {"trades": self.rows, "error": rate, "low": self.lower, "high": self.upper}

    def __str__(self) -> str:
        if not self.rows:
            return f"there are no {self.what}"
        return (
            f"{self.errors:,} of {self.rows:,} {self.what} ({self.errors / self.rows:.1%}) were "
            f"traded in error, against the promised {self.limit:.1%}"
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

    promise: Promise
    classes: list[str]
    traded: Bools
    wrong: Bools
    truth: Array
    dependence: Dependence
    worth: float

    def claims(self, rows: Ints, where: str = "") -> list[Claim]:
        """That about all trades comes first."""
        misses = self.promise.max_miss
        risk = np.where(self.traded[rows], 0.0, np.inf)
        trials = Trials(risk, self.wrong[rows], self.truth[rows], self.dependence.take(rows))
        by_position = {self.classes.index(name): limit for name, limit in misses.items()}
        rates = trials.rates(np.arange(len(rows)), np.zeros(1), self.promise.max_error, by_position)
        names = ["trades", *(f"rows of the class {quoted(name)}" for name in misses)]
        return [Claim(name + where, it, self.worth) for name, it in zip(names, rates, strict=True)]
