"""The single numbers that fit an ensemble's confidence to its errors."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar

from demur.arrays import Floats, Ints
from demur.pipeline.maths import scores

TEMPERATURES = (0.05, 20.0)
VARIANCE_SCALES = (1e-8, 1e8)


def temperature(mean: Callable[[float], Floats], labels: Ints) -> float:
    """The T at which `mean(T)`, the average of the members' softmax(z / T), has the least NLL."""
    return _best(lambda value: float(scores.class_nll(mean(value), labels).mean()), TEMPERATURES)


@np.errstate(over="ignore")
def variance_scale(nll: Callable[[float], Floats]) -> float:
    """The factor at which the rows' `nll` is least."""
    return _best(lambda value: float(nll(value).mean()), VARIANCE_SCALES)


def noise_variance(errors: Floats, epistemic: Floats, factors: Floats | float = 1.0) -> float:
    """Each row's noise is this times its factor."""
    return max(0.0, float(np.mean((errors**2 - epistemic) / factors)))


def _best(loss: Callable[[float], float], bounds: tuple[float, float]) -> float:
    """A grid first, because the loss of a mixture can have several dips."""
    grid = np.geomspace(*bounds, 33)
    at = int(np.argmin([loss(value) for value in grid]))
    if at in (0, len(grid) - 1):
        return bounds[bool(at)]
    around = np.log(grid[[at - 1, at + 1]])
    found = minimize_scalar(lambda it: loss(np.exp(it)), bounds=around, options={"xatol": 1e-7})
    return float(np.exp(found.x))
