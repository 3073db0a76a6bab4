"""Sizes an answer's intervals by what its version's outcomes have shown."""

import math
from typing import Any

from demur.core.replies import Reply


def widen(reply: Reply, widening: float | None) -> None:
    """Changes the reply in place. `widening` is None unless intervals adapt."""
    if widening is None:
        return
    reply.interval_method, factor = "adaptive", math.exp(widening)
    for prediction in reply.predictions:
        if prediction.interval:
            prediction.interval = _scaled(prediction.interval, prediction.mean, factor)


def _scaled(interval: Any, mean: Any, factor: float) -> list[Any]:
    if isinstance(mean, list):
        return [_scaled(ends, centre, factor) for ends, centre in zip(interval, mean, strict=True)]
    return [None if end is None else mean + (end - mean) * factor for end in interval]
