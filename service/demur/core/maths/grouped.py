"""Tests an error rate over rows that come in groups, of any sizes and however alike within each.

A group's excess is its errors less `limit` times its trials, and the rate keeps its limit exactly
if the mean excess is at most 0. Gaffke's test of a bounded mean adds one group that is as bad as
can be, weighs all the groups at random, and takes the chance that their sum is above 0. For groups
of one row that is the binomial tail.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from demur.arrays import Array, Floats
from demur.core.maths import lazy_scipy as scipy

_HALVINGS = 40


@dataclass(frozen=True)
class Groups:
    """Counts by region and kind of group, where groups with equal counts are of one kind."""

    failures: Array
    trials: Array
    weights: Floats  # how many groups' worth of evidence there is of each kind
    largest: int  # the most trials that a group can hold

    @classmethod
    def of(cls, counts: Iterable[Sequence[Array]], largest: int, weight: float) -> "Groups":
        """Sorts each region's groups into kinds, from their failures and trials. Most are alike."""
        codes = (failures * (largest + 1) + trials for failures, trials in counts)
        by_region = [np.unique(region_codes, return_counts=True) for region_codes in codes]
        shape = len(by_region), max(len(kinds) for kinds, _ in by_region)
        all_kinds, all_groups = np.zeros(shape, int), np.zeros(shape, int)
        for region, (kinds, groups) in enumerate(by_region):
            all_kinds[region, : len(kinds)] = kinds
            all_groups[region, : len(kinds)] = groups
        failures, trials = np.divmod(all_kinds, largest + 1)
        return cls(failures=failures, trials=trials, weights=weight * all_groups, largest=largest)

    @classmethod
    def joined(cls, parts: Sequence["Groups"]) -> "Groups":
        """Puts the regions of several counts of the same groups one after another."""
        kinds = max(part.weights.shape[1] for part in parts)

        def stacked(tables: Iterable[Array]) -> Array:
            return np.vstack(
                [np.pad(table, [(0, 0), (0, kinds - table.shape[1])]) for table in tables]
            )

        return cls(
            failures=stacked(part.failures for part in parts),
            trials=stacked(part.trials for part in parts),
            weights=stacked(part.weights for part in parts),
            largest=parts[0].largest,
        )

    def tail(self, limit: float, scale: float = 1.0, doubt: float = 0.0) -> Floats:
        """Returns each region's p-value for the hypothesis that its rate exceeds `limit`.

        `scale` pretends to that many times the groups, each time with `doubt` more failures.
        """
        worst = np.ones((len(self.weights), 1))
        excess = np.hstack(
            [self.failures - limit * self.trials, worst * (1 - limit) * self.largest]
        )
        weights = np.hstack([self.weights * scale, worst * (1 + doubt * scale / self.largest)])
        return _chance_above_zero(excess, weights)


@np.errstate(all="ignore")
def _chance_above_zero(values: Floats, shapes: Floats) -> Floats:
    """Returns the chance, for each line, that its values times gamma variables sum to over 0.

    It is a saddlepoint approximation, whose point is found by bisection.
    """
    low = 1 / np.minimum(values.min(axis=1), -1e-9)
    high = 1 / values.max(axis=1)
    for _ in range(_HALVINGS):
        point = (low + high) / 2
        tilted = values / (1 - point[:, None] * values)
        rising = (shapes * tilted).sum(axis=1) > 0
        low, high = np.where(rising, low, point), np.where(rising, point, high)
    root = np.sqrt(2 * (shapes * np.log1p(-point[:, None] * values)).sum(axis=1))
    spread = point * np.sqrt((shapes * tilted**2).sum(axis=1))
    # A sum whose mean is near 0, or above, passes no test, and the formula is unstable there.
    clear = (point > 0) & (root > 0.1)
    return np.where(clear, scipy.special.ndtr(-root - np.log(spread / root) / root), 1.0)
