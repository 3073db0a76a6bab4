"""How much evidence rows are worth when some of them depend on each other."""

import math
from dataclasses import dataclass, replace

import numpy as np

from demur.arrays import Array, Ints


@dataclass(frozen=True)
class Grouping:
    """One way in which rows go together, such as by patient or by day."""

    labels: Ints  # each row's group, from 0, and for times in their order
    gap: int = 0  # this many later groups depend on each one
    column: str | None = None
    share: float = 1.0  # of its variance, that comes on top of the other groupings'

    @property
    def span(self) -> int:
        """How many successive groups are together worth one."""
        return self.gap + 1

    @property
    def variance_factor(self) -> float:
        """The factor that turns the variance of its groups' sums into what it adds to the whole."""
        return self.share * self.span


@dataclass(frozen=True)
class Dependence:
    """All the ways in which some rows go together. Independent rows have no groupings."""

    rows: int
    groupings: tuple[Grouping, ...] = ()

    def take(self, positions: Array) -> "Dependence":
        """Returns the dependence among the rows at these positions."""
        groupings = tuple(
            replace(grouping, labels=labels_of(grouping.labels[positions]))
            for grouping in self.groupings
        )
        return Dependence(len(positions), groupings)

    def weight(self, grouping: Grouping) -> float:
        """Returns a group's worth. Rows linked in several ways vary by at most the sum of those."""
        ways_linked = sum(other.share for other in self.groupings)
        return 1 / (grouping.span * ways_linked)

    @property
    def independent(self) -> int:
        """The number of independent groups, in the grouping that has the fewest."""
        counts = (
            math.ceil((grouping.labels.max(initial=-1) + 1) / grouping.span)
            for grouping in self.groupings
        )
        return min(counts, default=self.rows)

    @property
    def effective(self) -> int:
        """How many independent rows have a mean as steady. Unequal groups are worth fewer."""
        if not self.rows:
            return 0
        counts = (
            self.weight(grouping) * self.rows / usual_size(grouping.labels)
            for grouping in self.groupings
        )
        return min((math.ceil(round(count, 6)) for count in counts), default=self.rows)


def labels_of(values: Array) -> Ints:
    """Numbers the distinct values from 0, in sorted order."""
    return np.unique(values, return_inverse=True)[1]


def usual_size(labels: Ints) -> float:
    """Returns the size of the average row's group."""
    return float((np.bincount(labels) ** 2).sum() / len(labels))


def lies_within(inner: Ints, outer: Ints) -> bool:
    """Says whether each `inner` group lies wholly in one `outer` group."""
    return bool(len(np.unique(inner * len(outer) + outer)) == inner.max() + 1)
