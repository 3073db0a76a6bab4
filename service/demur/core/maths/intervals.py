"""95% confidence intervals for figures about rows, in which dependent rows count together."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.core.maths import lazy_scipy as scipy
from demur.core.maths import scores
from demur.core.maths.dependence import Dependence

TAIL = 0.025
RESAMPLES = 400


class Figure(NamedTuple):
    """A measured value with its interval and its baseline. None means that the rows can't say."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    baseline: float | None = None

    def beside(self, baseline: float | None) -> "Figure":
        """Returns the same figure with this baseline."""
        return self._replace(baseline=None if baseline is None else float(baseline))

    def through(self, rising: Callable[[float], float]) -> "Figure":
        """Maps each of its numbers through a rising function."""
        return Figure._make(None if number is None else rising(number) for number in self)

    def above(self, level: float | None) -> bool:
        """Says whether the whole interval lies above the level."""
        return self.low is not None and level is not None and self.low > level

    def below(self, level: float | None) -> bool:
        """Says whether the whole interval lies below the level."""
        return self.high is not None and level is not None and self.high < level


@dataclass(frozen=True)
class Intervals:
    """Measures figures on rows that have this dependence."""

    dependence: Dependence
    worth: float = 1.0  # of a row, in independent ones, where the file doesn't name their groups

    def take(self, rows: Ints) -> "Intervals":
        return Intervals(self.dependence.take(rows), self.worth)

    def mean(self, values: Array, tail: float = TAIL) -> Figure:
        """Gives a mean Student's interval, with a standard error that is robust to groups."""
        if not len(values):
            return Figure()
        mean = float(values.mean())
        variance = self.variance(values)
        freedom = self.effective - 1
        if freedom < 1 or not math.isfinite(variance):
            return Figure(mean)
        reach = float(scipy.special.stdtrit(freedom, 1 - tail)) * math.sqrt(variance)
        return Figure(mean, low=mean - reach, high=mean + reach)

    def share(self, hits: Array) -> Figure:
        """Gives a share Clopper and Pearson's interval, or for groups Korn and Graubard's."""
        if not len(hits):
            return Figure()
        share = float(hits.mean())
        rows = len(hits) * self.worth
        if self.dependence.groupings:
            variance = self.variance(hits)
            freedom = max(self.effective - 1, 1)
            rows = min(rows, share * (1 - share) / variance if variance else self.effective)
            rows *= (scipy.special.ndtri(TAIL) / scipy.special.stdtrit(freedom, TAIL)) ** 2
        return exact_share(share, rows)

    def among(self, hits: Array, chosen: Array) -> Figure:
        """Measures the share of hits among the rows that a mask chooses."""
        rows = np.flatnonzero(chosen)
        return self.take(rows).share(hits[rows])

    def auroc(self, values: Floats, actual: Array) -> Figure:
        """Measures the area under the ROC curve.

        DeLong's variance is taken for that of a share, so that the interval stays within 0 and 1.
        """
        rows, positives = len(actual), int(actual.sum())
        fewest = min(positives, rows - positives)
        if not fewest:
            return Figure()
        area = scores.auroc(values[~actual], values[actual])
        others_below = scipy.stats.rankdata(values)
        for one_class in (actual, ~actual):
            others_below[one_class] -= scipy.stats.rankdata(values[one_class])
        ranked_right = np.where(
            actual, others_below / (rows - positives), 1 - others_below / positives
        )
        sway = (ranked_right - area) * rows / np.where(actual, positives, rows - positives)
        variance = self.variance(sway) if fewest > 1 and 0 < area < 1 else 0
        return exact_share(area, area * (1 - area) / variance if variance else fewest).beside(0.5)

    def resampled(self, measure: Callable[[Floats], float]) -> Floats:
        """Bootstraps a measure that takes a weight for each row."""
        return np.array([measure(weights) for weights in self._weights()])

    def _weights(self) -> Iterator[Floats]:
        """Draws the Bayesian bootstrap of whole groups. No weight is 0, so no class drops out."""
        random, groupings = np.random.default_rng(0), self.dependence.groupings
        ways = [(grouping.labels, self.worth / grouping.variance_factor) for grouping in groupings]
        if not ways:
            ways = [(np.arange(self.dependence.rows), self.worth)]
        for _ in range(RESAMPLES):
            drawn = [random.gamma(worth, size=labels.max() + 1)[labels] for labels, worth in ways]
            yield np.prod(drawn, axis=0) + 1e-100

    @cached_property
    def effective(self) -> float:
        """How many independent rows these are worth."""
        return self.dependence.effective * self.worth

    @np.errstate(all="ignore")
    def variance(self, values: Array) -> float:
        """Returns the variance of the values' mean. It is never below that of independent rows."""
        rest = values - values.mean()
        grouped = 0.0
        for grouping in self.dependence.groupings:
            sums = np.bincount(grouping.labels, rest)
            grouped += grouping.variance_factor * (sums @ sums) * len(sums) / max(len(sums) - 1, 1)
        alone = rest @ rest * len(rest) / max(len(rest) - 1, 1)
        return float(max(grouped, alone) / self.worth / len(rest) ** 2)


def exact_share(share: float, rows: float) -> Figure:
    """Gives Clopper and Pearson's interval for a share of so many independent rows."""
    hits, others = share * rows, (1 - share) * rows
    low = scipy.special.betaincinv(hits, others + 1, TAIL) if hits > 0 else 0.0
    high = scipy.special.betaincinv(hits + 1, others, 1 - TAIL) if others > 0 else 1.0
    return Figure(share, low=float(low), high=float(high))


def percentiles(value: float, resampled: Floats | Sequence[float]) -> Figure:
    """Gives the bootstrap's interval, widened to hold the value, which biased resamples may not."""
    if not np.isfinite([value, *resampled]).all():
        return Figure(value if math.isfinite(value) else None)
    low, high = np.quantile(resampled, [TAIL, 1 - TAIL]).tolist()
    return Figure(value, low=min(low, value), high=max(high, value))


def root(square: float) -> float:
    """Returns the square root, or 0 for the negative end of an interval."""
    return math.sqrt(max(square, 0.0))
