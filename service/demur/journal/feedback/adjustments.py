"""What is done to an answer after the gate: stops hold it back, and adaptation sizes it."""

import math
from collections.abc import Container, Iterable
from typing import Any

from demur.pipeline.replies import ACTED_ON, BREAKER, HALTED, Prediction, Reason, Reply


def adjust(
    reply: Reply, tripped: bool, widening: float | None, stopped_rows: Container[int] = ()
) -> None:
    """Changes the reply in place. `widening` is None unless intervals adapt.

    `tripped` stops every row, and `stopped_rows` are those of stopped subgroups.
    """
    for row, prediction in enumerate(reply.predictions):
        prediction.gate_decision = prediction.gate_decision or prediction.decision
        if (tripped or row in stopped_rows) and prediction.decision in ACTED_ON:
            _stop(prediction, BREAKER)
    if widening is not None:
        reply.interval_method, factor = "adaptive", math.exp(widening)
        for prediction in reply.predictions:
            if prediction.interval:
                prediction.interval = _scaled(prediction.interval, prediction.mean, factor)


def halt(reply: Reply, rows: Iterable[int]) -> None:
    """After `adjust`. A halted row is no case for a reviewer either, whose verdict could act."""
    for row in rows:
        if not has_reason(reply.predictions[row], HALTED):
            _stop(reply.predictions[row], HALTED)


def has_reason(prediction: Prediction, code: str) -> bool:
    return any(it.code == code for it in prediction.reasons)


def _stop(prediction: Prediction, code: str) -> None:
    prediction.decision, prediction.size = "abstain", 0.0
    if prediction.direction:
        prediction.direction, prediction.position = 0, 0.0
    prediction.reasons = [Reason(code, "abstain"), *prediction.reasons]


def _scaled(interval: Any, mean: Any, factor: float) -> list[Any]:
    if isinstance(mean, list):
        return [_scaled(ends, centre, factor) for ends, centre in zip(interval, mean, strict=True)]
    return [None if end is None else mean + (end - mean) * factor for end in interval]
