"""What outcomes do to an answer: the breaker holds it back, and adaptation sizes its interval."""

import math
from collections.abc import Container
from typing import Any

from demur.pipeline.replies import ACTED_ON, Reason, Reply


def adjust(
    reply: Reply, tripped: bool, widening: float | None, stopped_rows: Container[int] = ()
) -> None:
    """Changes the reply in place. `widening` is None unless intervals adapt.

    `tripped` stops every row, and `stopped_rows` are those of stopped subgroups.
    """
    for row, prediction in enumerate(reply.predictions):
        prediction.gate_decision = prediction.decision
        if (tripped or row in stopped_rows) and prediction.decision in ACTED_ON:
            prediction.decision, prediction.size = "abstain", 0.0
            if prediction.direction:
                prediction.direction, prediction.position = 0, 0.0
            prediction.reasons = [Reason("breaker", "abstain"), *prediction.reasons]
    if widening is not None:
        reply.interval_method, factor = "adaptive", math.exp(widening)
        for prediction in reply.predictions:
            if prediction.interval:
                prediction.interval = _scaled(prediction.interval, prediction.mean, factor)


def _scaled(interval: Any, mean: Any, factor: float) -> list[Any]:
    if isinstance(mean, list):
        return [_scaled(ends, centre, factor) for ends, centre in zip(interval, mean, strict=True)]
    return [None if end is None else mean + (end - mean) * factor for end in interval]
