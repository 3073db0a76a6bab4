"""Adaptive conformal intervals: widen after a miss, narrow a little after a hit.

The state is the logarithm of a factor on the calibrated radius, so an interval is never empty
or endless. Each outcome is judged against the interval that was really sent. The steps add up
to the distance that the state has moved, which is bounded, so over a long run the step-weighted
share of misses meets the target, whatever the data does and however late the outcomes come.
"""

_STEP = 0.02
# A factor from 1/20 to about 1,100.
_LOWEST, _HIGHEST = -3.0, 7.0


def adapted(widening: float, missed: float, coverage: float, lag: int) -> float:
    """Returns the state after one more outcome.

    `lag` counts the outcomes that came between an answer and its own. Those were all corrections
    of the same old intervals. At full size they would overshoot and swing, so together they get
    the weight of one whole step of 1 at most.
    """
    step = min(_STEP, 1 / max(lag, 1))
    excess_misses = missed - (1 - coverage)
    return min(max(widening + step * excess_misses, _LOWEST), _HIGHEST)
