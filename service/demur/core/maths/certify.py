"""Learn-then-Test: which of some nested trade regions provably keeps its error rates.

Each region is a hypothesis, "a rate exceeds its limit", tested by an exact binomial tail. They are
tested from narrow to wide by the fallback procedure: each has its own part of 1 - confidence, and
one that passes hands all of its part on. So a narrow region with too few rows to pass costs little
and doesn't stop the search, while the chance of any wrong pass stays within 1 - confidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur.arrays import Array, Floats
from demur.core.maths import lazy_scipy as scipy
from demur.core.maths.grouped import Groups

FAVOURITE_SHARE = 0.8  # of 1 - confidence


@dataclass(frozen=True)
class Rate:
    """An error rate to certify: each region's `failures` out of `trials` must be within `limit`.

    `groupings` has the same counts by group, for each way in which the rows depend on each other.
    """

    failures: Array
    trials: Array
    limit: float
    groupings: Sequence[Groups] = ()

    @classmethod
    def joined(cls, parts: Sequence["Rate"]) -> "Rate":
        """Puts the regions of several counts of one rate one after another."""
        by_grouping = zip(*(part.groupings for part in parts), strict=True)
        return cls(
            failures=np.concatenate([part.failures for part in parts]),
            trials=np.concatenate([part.trials for part in parts]),
            limit=parts[0].limit,
            groupings=[Groups.joined(of_parts) for of_parts in by_grouping],
        )


def p_values(rates: Sequence[Rate], scale: float = 1.0, doubt: float = 0.0) -> Floats:
    """Returns each region's p-value, which is that of its weakest rate.

    `scale` pretends to that many times the rows, each time with `doubt` more failures.
    """
    tails = []
    for rate in rates:
        failures = (rate.failures + doubt) * scale
        trials = (rate.trials + 2 * doubt) * scale
        tails.append(scipy.special.bdtr(np.ceil(failures), np.ceil(trials).astype(int), rate.limit))
        tails += [groups.tail(rate.limit, scale, doubt) for groups in rate.groupings]
    largest: Floats = np.max(tails, axis=0)
    return largest


def shares_of_doubt(pilot: Sequence[Rate], scale: float) -> Floats:
    """Divides 1 - confidence among the regions, by pilot rows that take no part in the test.

    Most goes to the region that they make likeliest to pass and to those before it, from where it
    is handed on. The rest is spread over all, in case they mislead.
    """
    # With half a failure more, so that a few lucky rows don't look like proof.
    best = int(np.argmin(p_values(pilot, scale, doubt=0.5)))
    sizes = pilot[0].trials + 1.0
    rest = (1 - FAVOURITE_SHARE) / 2
    shares: Floats = rest * sizes / sizes.sum()
    shares[: best + 1] += rest * sizes[: best + 1] / sizes[: best + 1].sum()
    shares[best] += FAVOURITE_SHARE
    return shares


def widest_certified(tails: Floats, shares: Floats, confidence: float) -> int | None:
    """Runs the fallback procedure on the p-values, and returns the widest region that passes."""
    widest = None
    level = 0.0
    for region, (tail, share) in enumerate(zip(tails, shares, strict=True)):
        level += share * (1 - confidence)
        if tail <= level:
            widest = region
        else:
            level = 0.0
    return widest
