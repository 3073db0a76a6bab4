"""Compares two versions on the same rows, with an interval that holds however often it is read.

Each version's figure is a ratio of two sums, such as its errors over its trades. The difference is
linearised, so that every row has a share in its variance, and rows that depend on each other are
summed first. The interval inverts the t-test's mixture martingale (Lai 1976; Wang and Ramdas 2023).
That is exact for normal sums, needs no bound on a profit, and holds for other sums as they add up.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demur.arrays import Bools, Floats, Ints
from demur.core.maths.dependence import Dependence, Grouping
from demur.core.maths.intervals import Figure

# The chance that the interval ever leaves out the true difference.
DOUBT = 0.05
# Fewer independent groups tell too little of their own spread, and of its rare large values.
FEWEST_GROUPS = 20
# The test is sharpest for a difference of 1 / sqrt(this) standard deviations of one group.
_PRIOR_GROUPS = 20
# A suspected grouping that multiplies the variance by this also limits the independent groups.
_SURELY_LINKED = 2


class Ratio(NamedTuple):
    """What each row adds to one version's figure, which is the amounts' sum over the trials'."""

    amounts: Floats
    trials: Bools

    @property
    def value(self) -> float | None:
        trials = np.count_nonzero(self.trials)
        return float(self.amounts.sum() / trials) if trials else None

    def take(self, rows: Ints) -> "Ratio":
        return Ratio(self.amounts[rows], self.trials[rows])


@dataclass(frozen=True)
class Links:
    """How rows go together.

    Attributes:
        known: The groupings in which rows are known to depend on each other.
        suspected: Further ones, such as by any other key of context. Each can only widen the
            interval, and is passed over while it has too few groups to tell a site from a patient.
    """

    known: Dependence
    suspected: Sequence[Grouping] = ()

    def take(self, rows: Ints) -> "Links":
        suspected = Dependence(self.known.rows, tuple(self.suspected)).take(rows)
        return Links(self.known.take(rows), suspected.groupings)


class PairedDifference(NamedTuple):
    """The second figure less the first. It has no interval while there are too few groups."""

    figure: Figure
    groups: int  # independent ones, in which the version with fewer has a trial


def difference(
    first: Ratio, second: Ratio, links: Links, *, are_counts: bool, doubt: float = DOUBT
) -> PairedDifference:
    """Measures how much higher the second figure is. Amounts that `are_counts` are 0 or 1."""
    alone = Grouping(np.arange(len(first.amounts)))
    known = links.known.groupings or (alone,)
    groups = min(_independent_groups(grouping, first, second) for grouping in known)
    if first.value is None or second.value is None:
        return PairedDifference(Figure(), groups)
    apart = second.value - first.value
    if groups < FEWEST_GROUPS:
        return PairedDifference(Figure(apart), groups)

    sway = _sway(second) - _sway(first)
    variance = max(sum(_variance(way, sway) for way in known), _variance(alone, sway))
    independent = groups
    for grouping in links.suspected:
        if grouping.labels.max() + 1 < FEWEST_GROUPS:
            continue
        grouped = _variance(grouping, sway)
        if grouped > _SURELY_LINKED * variance:
            count = _independent_groups(grouping, first, second)
            independent = min(independent, max(count, FEWEST_GROUPS))
        variance = max(variance, grouped)
    if are_counts:
        variance = _at_least_that_of_counts(variance, first, second)
    reach = _standard_errors(independent, doubt) * math.sqrt(variance)
    return PairedDifference(Figure(apart, low=apart - reach, high=apart + reach), groups)


def _at_least_that_of_counts(variance: float, first: Ratio, second: Ratio) -> float:
    """Corrects a variance that few errors so far would make too small.

    The rows that only one version counts vary as much as the pooled rate implies. And versions
    that have never differed still may, so each is given one such row.
    """
    in_first, in_second = np.count_nonzero(first.trials), np.count_nonzero(second.trials)
    pooled = (first.amounts.sum() + second.amounts.sum()) / (in_first + in_second)
    unshared = second.trials / in_second - first.trials / in_first
    least = pooled * (1 - pooled) * (unshared @ unshared)
    return float(max(variance, least) + 1 / in_first**2 + 1 / in_second**2)


def _sway(ratio: Ratio) -> Floats:
    """Returns how far each row moves the ratio."""
    expected = (ratio.value or 0.0) * ratio.trials
    return np.asarray((ratio.amounts - expected) / np.count_nonzero(ratio.trials))


def _variance(grouping: Grouping, sway: Floats) -> float:
    sums = np.bincount(grouping.labels, sway)
    return float(grouping.span * (sums @ sums))


def _independent_groups(grouping: Grouping, *ratios: Ratio) -> int:
    with_trials = (np.count_nonzero(np.bincount(grouping.labels[one.trials])) for one in ratios)
    return int(min(with_trials)) // grouping.span


def _standard_errors(groups: int, doubt: float) -> float:
    """Returns the interval's reach, which is 5.1 for 20 groups, and about 3.1 from 100 on."""
    with_prior = groups + _PRIOR_GROUPS
    explained = -with_prior * math.expm1(math.log(doubt**2 * _PRIOR_GROUPS / with_prior) / groups)
    if explained >= groups:
        return math.inf
    return math.sqrt(groups * explained / (groups - explained))
