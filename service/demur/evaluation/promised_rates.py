"""A promised rate as some rows show it, with bounds that count dependent rows together."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import betainc

from demur.arrays import Ints
from demur.core.maths.certify import Rate
from demur.core.maths.trials import Trials
from demur.core.replies import REDUCE, TRADE
from demur.errors import quoted
from demur.evaluation.assessed_rows import AssessedRows

_SIGNIFICANCE = 0.05  # of each one-sided test
_HALVINGS = 20


@dataclass(frozen=True, kw_only=True)
class PromisedRate:
    """The errors among some rows, beside the limit that the promise sets on their share."""

    subject: str  # the rows that the limit is about, such as "trades"
    place: str  # narrows the subject in a sentence, as " in 2022" does. Empty for all the rows.
    verb: str  # what was done in error: "traded" or "acted on"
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
        """Whether the observed share is over the limit, if only by chance."""
        return self.errors > self.limit * self.rows

    @property
    def is_proven(self) -> bool:
        """Whether even the upper bound is within the limit."""
        return self.upper <= self.limit

    @cached_property
    def upper(self) -> float:
        """The 95% upper bound on the true share of errors."""
        return _upper_bound(lambda rate: self._chance_of_so_few(self.counts, rate))

    @cached_property
    def lower(self) -> float:
        """The 95% lower bound on the true share of errors."""
        return 1 - _upper_bound(lambda rate: self._chance_of_so_few(self._right_answers, rate))

    def is_broken(self, among: int = 1) -> bool:
        """Says whether chance can't explain the errors, even in the worst `among` so many rates."""
        return self._chance_of_so_few(self._right_answers, 1 - self.limit) < _SIGNIFICANCE / among

    def text(self) -> str:
        if not self.rows:
            return f"there are no {self.subject}{self.place}"
        return (
            f"{self.errors:,} of {self.rows:,} {self.subject}{self.place} "
            f"({self.errors / self.rows:.1%}) were {self.verb} in error, "
            f"against the promised {self.limit:.1%}"
        )

    def text_with_bound(self) -> str:
        upper = math.ceil(1000 * self.upper) / 1000
        return f"{self.text()}, and the true share could be up to {upper:.1%} (95% bound)"

    @property
    def _right_answers(self) -> Rate:
        """The same counts with right and wrong swapped, so that one test serves both bounds."""
        counts = self.counts
        groupings = [
            replace(grouping, failures=grouping.trials - grouping.failures)
            for grouping in counts.groupings
        ]
        return replace(counts, failures=counts.trials - counts.failures, groupings=groupings)

    def _chance_of_so_few(self, counts: Rate, rate: float) -> float:
        """Gives the chance of so few failures at `rate`: Clopper and Pearson's, and Gaffke's."""
        failures = counts.failures[0]
        successes = counts.trials[0] - failures
        if not successes:
            return 1.0
        exact = betainc(successes * self.worth, failures * self.worth + 1, 1 - rate)
        return float(max([exact, *(grouping.tail(rate)[0] for grouping in counts.groupings)]))


def _upper_bound(chance_at: Callable[[float], float]) -> float:
    """Finds by bisection the lowest rate that the counts rule out."""
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if chance_at(middle) < _SIGNIFICANCE:
            high = middle
        else:
            low = middle
    return high


class PromiseCounter:
    """Counts the errors that a version's promise limits, in any part of some rows."""

    def __init__(self, rows: AssessedRows) -> None:
        promise = rows.manifest.promise
        assert promise
        as_promised = rows.predictor.rule.with_tolerance(promise.tolerance)
        wrong = as_promised.errors(rows.estimate, rows.truth)
        assert wrong is not None
        self._rows = rows
        self._wrong = wrong

    def rates(self, positions: Ints, place: str = "") -> list[PromisedRate]:
        """Gives each promised rate among the rows at `positions`. Any of all trades comes first."""
        rows = self._rows
        classes = rows.predictor.head.classes
        dependence = rows.intervals.dependence.take(positions)
        every_row = np.arange(len(positions))
        # The gate has decided already, so one threshold of 0 lets through just what it acted on.
        threshold = np.zeros(1)

        rates = []
        for bound in rows.manifest.bounds:
            acted = rows.decisions[positions] <= (REDUCE if bound.counts_reduce else TRADE)
            risk = np.where(acted, 0.0, np.inf)
            trials = Trials(risk, self._wrong[positions], rows.truth[positions], dependence)
            if bound.of_class is None:
                subject = rows.words.trades
                counts = trials.of_trades(every_row, threshold, bound.limit)
            else:
                subject = f"rows of the class {quoted(bound.of_class)}"
                true_class = classes.index(bound.of_class)
                counts = trials.of_class(every_row, threshold, true_class, bound.limit)
            verb = "acted on" if bound.counts_reduce or "trade" in rows.words.given else "traded"
            rates.append(
                PromisedRate(
                    subject=subject,
                    place=place,
                    verb=verb,
                    counts=counts,
                    worth=rows.intervals.worth,
                )
            )
        return rates

    def rates_by_subgroup(self) -> dict[str, list[PromisedRate]]:
        """Gives the promised rates of each subgroup that has a promise."""
        data = self._rows.data
        subgroup_of_row = self._rows.predictor.subgroups.of(data.contexts, len(data))
        return {
            subgroup.name: self.rates(
                np.flatnonzero(subgroup_of_row == number), f" of {quoted(subgroup.name)}"
            )
            for number, subgroup in enumerate(self._rows.manifest.subgroups, 1)
            if subgroup.gate
        }
