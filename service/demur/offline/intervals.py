"""95% intervals for figures about rows, in which dependent rows count together."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit
from scipy.stats import rankdata

from demur.arrays import Array, Floats, Ints
from demur.calibration.dependence import Dependence
from demur.core.maths import scores

TAIL = 0.025
RESAMPLES = 400


class Figure(NamedTuple):
    """Each is None where the rows can't say."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    baseline: float | None = None

    def beside(self, baseline: float | None) -> "Figure":
        return self._replace(baseline=None if baseline is None else float(baseline))

    def through(self, rising: Callable[[float], float]) -> "Figure":
        return Figure(*(None if it is None else rising(it) for it in self))

    def above(self, level: float | None) -> bool:
        """This and the next say whether the whole interval is."""
        return self.low is not None and level is not None and self.low > level

    def below(self, level: float | None) -> bool:
        return self.high is not None and level is not None and self.high < level


@dataclass(frozen=True)
class Intervals:
    dependence: Dependence
    worth: float = 1.0  # of a row, in independent ones, where the file doesn't name their groups

    def take(self, rows: Ints) -> "Intervals":
        return Intervals(self.dependence.take(rows), self.worth)

    def mean(self, values: Array, tail: float = TAIL) -> Figure:
        """Student's, with a standard error that is robust to groups."""
        if not len(values):
            return Figure()
        mean, variance, freedom = float(values.mean()), self.variance(values), self.effective - 1
        if freedom < 1 or not math.isfinite(variance):
            return Figure(mean)
        reach = float(stdtrit(freedom, 1 - tail)) * math.sqrt(variance)
        return Figure(mean, mean - reach, mean + reach)

    def share(self, hits: Array) -> Figure:
        """Clopper and Pearson's, or for groups Korn and Graubard's."""
        if not len(hits):
            return Figure()
        share, rows = float(hits.mean()), len(hits) * self.worth
        if self.dependence.groupings:
            variance, freedom = self.variance(hits), self.effective - 1
            rows = min(rows, share * (1 - share) / variance if variance else self.effective)
            rows *= (ndtri(TAIL) / stdtrit(max(freedom, 1), TAIL)) ** 2
        return exact_share(share, rows)

    def among(self, hits: Array, chosen: Array) -> Figure:
        rows = np.flatnonzero(chosen)
        return self.take(rows).share(hits[rows])

    def auroc(self, values: Floats, actual: Array) -> Figure:
        """With DeLong's variance, as that of a share, so that the interval stays within 0 and 1."""
        rows, positives = len(actual), int(actual.sum())
        if not (fewest := min(positives, rows - positives)):
            return Figure()
        area, below = scores.auroc(values[~actual], values[actual]), rankdata(values)
        for own in (actual, ~actual):  # which leaves those of the other class
            below[own] -= rankdata(values[own])
        ranked_right = np.where(actual, below / (rows - positives), 1 - below / positives)
        sway = (ranked_right - area) * rows / np.where(actual, positives, rows - positives)
        variance = self.variance(sway) if fewest > 1 and 0 < area < 1 else 0
        return exact_share(area, area * (1 - area) / variance if variance else fewest).beside(0.5)

    def resampled(self, measure: Callable[[Floats], float]) -> Floats:
        """`measure` takes a weight for each row."""
        return np.array(list(map(measure, self._weights())))

    def _weights(self) -> Iterator[Floats]:
        """The Bayesian bootstrap of whole groups. No weight is 0, so no class ever drops out."""
        random, groupings = np.random.default_rng(0), self.dependence.groupings
        ways = [(grouping.labels, self.worth / grouping.variance_factor) for grouping in groupings]
        ways = ways or [(np.arange(self.dependence.rows), self.worth)]
        for _ in range(RESAMPLES):
            drawn = [random.gamma(worth, size=labels.max() + 1)[labels] for labels, worth in ways]
            yield np.prod(drawn, axis=0) + 1e-100

    @cached_property
    def effective(self) -> float:
        return self.dependence.effective * self.worth

    @np.errstate(all="ignore")
    def variance(self, values: Array) -> float:
        """Of their mean, and never less than if they were independent."""
        rest, grouped = values - values.mean(), 0.0
        for grouping in self.dependence.groupings:
            sums = np.bincount(grouping.labels, rest)
            grouped += grouping.variance_factor * (sums @ sums) * len(sums) / max(len(sums) - 1, 1)
        alone = rest @ rest * len(rest) / max(len(rest) - 1, 1)
        return float(max(grouped, alone) / self.worth / len(rest) ** 2)


def exact_share(share: float, rows: float) -> Figure:
    hits, others = share * rows, (1 - share) * rows
    low = betaincinv(hits, others + 1, TAIL) if hits > 0 else 0.0
    high = betaincinv(hits + 1, others, 1 - TAIL) if others > 0 else 1.0
    return Figure(share, float(low), float(high))


def percentiles(value: float, resampled: Floats | Sequence[float]) -> Figure:
    """The interval always holds the value, which a biased figure's resamples may not."""
    if not np.isfinite([value, *resampled]).all():
        return Figure(value if math.isfinite(value) else None)
    low, high = np.quantile(resampled, [TAIL, 1 - TAIL]).tolist()
    return Figure(value, min(low, value), max(high, value))


def root(square: float) -> float:
    return math.sqrt(max(square, 0.0))
