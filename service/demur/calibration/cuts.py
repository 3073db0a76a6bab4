"""Finds the boldest cuts that provably keep a sensitivity and a specificity.

A bolder cut can only miss more rows of its class, so the cuts are tested from cautious to bold, and
the doubt is spent once. For independent rows this is the order statistic of Tong, Feng and Li.
One row of a rare class is a large step, so any doubt that is left over moves the cut a part of the
way to the next row, as in Beran and Hall's interpolation.
"""

import math
from bisect import bisect_right

import numpy as np
from scipy.special import expit, logit

from demur.arrays import Bools, Floats
from demur.bundle.manifest import Cuts
from demur.calibration.dependence import Dependence
from demur.calibration.promise import Trials
from demur.calibration.request import Request
from demur.core.maths import certify
from demur.errors import UnprovenError, quoted

# In log-odds. Rounding differs by batch and device, and must not carry a tied row over a cut.
_MARGIN = 1e-4
# Interpolation is close to exact, and no more, so it spends only this much of the doubt.
_INTERPOLATED = 0.9
_DISTINCT = 0.9  # of the values, for them to count as continuous


def fitted_cuts(chance: Floats, positive: Bools, rows: Dependence, request: Request) -> Cuts:
    """`chance` is that of the positive class."""
    if request.threshold:
        return Cuts(rule_out=request.threshold, rule_in=request.threshold)
    found = []
    if request.sensitivity:
        lowest = _boldest(chance, positive, rows, request, "sensitivity")
        found.append(min(expit(logit(lowest) - _MARGIN), lowest))
    if request.specificity:
        highest = -_boldest(-chance, ~positive, rows, request, "specificity")
        found.append(max(expit(logit(highest) + _MARGIN), np.nextafter(highest, 2)))
    if found[0] > found[-1]:  # any one cut between them keeps both
        found = [(found[0] + found[-1]) / 2]
    return Cuts(rule_out=found[0], rule_in=found[-1])


def _boldest(values: Floats, own: Bools, rows: Dependence, request: Request, what: str) -> float:
    """The highest cut below which provably few enough of the `own` rows lie."""
    everything, limit = np.arange(len(values)), 1 - getattr(request, what)
    trials = Trials(values, np.ones_like(own), own.astype(int), rows)

    def tail(cut: float) -> float:
        rate = trials.of_class(everything, np.nextafter([cut], -np.inf), 1, limit)
        return float(certify.p_values([rate])[0])

    candidates = np.unique(values[own]).tolist()
    if passed := bisect_right(candidates, request.doubt, key=tail):
        cut, bolder = candidates[passed - 1], candidates[min(passed, len(candidates) - 1)]
        spare = _INTERPOLATED * request.doubt - tail(cut)
        # Where values repeat, the least step past one would take all the rows that share it.
        if spare > 0 and bolder > cut and len(np.unique(values)) > _DISTINCT * len(values):
            cut += (
                (bolder - cut) * spare / (tail(bolder) - tail(cut)) * (np.sum(values == cut) == 1)
            )
        return float(cut)
    needed = math.ceil(math.log(request.doubt) / math.log(1 - limit))
    which = f"{'are' if what == 'sensitivity' else 'are not'} {quoted(request.positive)}"
    together = ", and rows of one group or time count together" * bool(rows.groupings)
    raise UnprovenError(
        f"A {what} of {1 - limit:g} can't be certified from {own.sum():,} rows that {which}",
        f"It takes at least {needed} independent ones{together}. Give more, or a lower --{what}."
        + " With --max-error, only half of the rows fit the cuts." * bool(request.max_error),
    )
