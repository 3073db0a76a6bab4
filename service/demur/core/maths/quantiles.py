"""Quantiles that are fit to be stored as thresholds."""

import math

import numpy as np

from demur.arrays import Floats


def rounded_quantile(values: Floats, share: float) -> float:
    """Returns a quantile of the finite values, rounded up to four digits.

    It lies just above the value, so that rounding alone can't lift a tied row over it.
    """
    value = float(np.quantile(values[np.isfinite(values)], share, method="higher"))
    if value <= 0:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(value)) - 3)
    return float(f"{(math.floor(value / step + 0.5) + 1) * step:.4g}")
