"""Counts the trials and the failures that a promise rests on, for each candidate limit on risk."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.maths.certify import Rate
from demur.core.maths.dependence import Dependence
from demur.core.maths.grouped import Groups


@dataclass(frozen=True)
class Trials:
    """Rows as a promise sees them. Each limit on risk makes a region: the rows at or below it."""

    risk: Floats  # infinite where another signal already holds the row back
    wrong: Bools
    truth: Array
    dependence: Dependence

    def rates(
        self, chosen: Ints, limits: Floats, max_error: float, max_miss: Mapping[int, float]
    ) -> list[Rate]:
        """Counts among the `chosen` rows: the wrong trades first, and then each class's misses."""
        rates = [self.of_trades(chosen, limits, max_error)]
        for position, max_share in max_miss.items():
            rates.append(self.of_class(chosen, limits, position, max_share))
        return rates

    def of_trades(self, chosen: Ints, limits: Floats, max_share: float) -> Rate:
        """Counts the wrong trades, among all the trades."""
        return self._rate(chosen, limits, max_share, np.ones_like(self.wrong), starts=self.risk)

    def of_class(self, chosen: Ints, limits: Floats, position: int, max_share: float) -> Rate:
        """Counts the rows of one class that trade wrongly, among all the rows of that class."""
        always = np.full(len(self.risk), -np.inf)
        return self._rate(chosen, limits, max_share, self.truth == position, starts=always)

    def _rate(
        self, chosen: Ints, limits: Floats, max_share: float, counted: Bools, starts: Floats
    ) -> Rate:
        """Takes each `counted` row for a trial in the regions that reach its start."""
        chosen = chosen[counted[chosen]]
        fails_from = np.where(self.wrong, self.risk, np.inf)[chosen]
        counts_from = starts[chosen]
        groupings = []
        for grouping in self.dependence.groupings:
            sizes = np.bincount(grouping.labels, counted, 1)
            labels = grouping.labels[chosen]
            counts = (
                [
                    np.bincount(labels[fails_from <= limit], minlength=len(sizes)),
                    np.bincount(labels[counts_from <= limit], minlength=len(sizes)),
                ]
                for limit in limits
            )
            largest = max(int(sizes.max()), 1)
            groupings.append(Groups.of(counts, largest, self.dependence.weight(grouping)))
        failures = np.sort(fails_from).searchsorted(limits, "right")
        trials = np.sort(counts_from).searchsorted(limits, "right")
        return Rate(failures, trials, max_share, groupings)
