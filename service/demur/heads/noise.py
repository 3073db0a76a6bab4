"""The noise of a `mean` head, where calibration has learned how it varies from row to row."""

from collections.abc import Sequence

import numpy as np

from demur.arrays import Floats
from demur.bundle.manifest import Curve


def inputs(filled_rows: Floats, mean: Floats) -> Floats:
    """What a curve's `column` counts in: a row with its gaps filled, and then the mean."""
    return np.hstack([filled_rows, mean])


def squashed(values: Floats, centre: float, scale: float) -> Floats:
    """Linear near the centre and logarithmic far from it, so that no outlier explodes."""
    return np.arcsinh((values - centre) / scale)


def factors(curves: Sequence[Curve], table: Floats) -> Floats:
    """On one target's variance, by row."""
    logs = np.zeros(len(table))
    for it in curves:
        logs += np.interp(squashed(table[:, it.column], it.centre, it.scale), it.knots, it.values)
    return np.exp(logs)
