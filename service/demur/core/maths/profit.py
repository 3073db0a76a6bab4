"""The arithmetic of trading a return, which the rule for an edge and an evaluation share."""

import math
from numbers import Real
from typing import Any

import numpy as np

from demur.arrays import Floats
from demur.errors import DemurError, quoted


def net(positions: Any, returns: Any, costs: Any) -> Floats:
    """Gives each position's profit. A cost is that of opening and closing one unit."""
    return np.asarray(positions * returns - abs(positions) * costs)


def require_cost(cost: object, fault: type[DemurError]) -> None:
    """Raises `fault` if `edge=` was given, and is no cost."""
    usable = isinstance(cost, Real) and not isinstance(cost, bool) and 0 <= float(cost) < math.inf
    if cost is not None and not usable:
        raise fault(
            f"`edge=` is {quoted(cost)}. Give a trade's cost, 0 or above, in the target's units."
        )
